/* What a worker remembers of tuning, for each task's structure and bucket of sizes. It stands
 * before the disk cache, and serves alone where that cannot be written. Executor thread only. */
#ifndef DREF_BACKENDS_TUNE_LEDGER_H
#define DREF_BACKENDS_TUNE_LEDGER_H

#include "backends/recent.h"
#include "backends/tune/winner.h"

typedef struct dref_ledger {
    dref_backend *backend; /* the functions below need it to have a generator */
    dref_cache cache;
    dref_recent records;
    int64_t news;      /* of the cache, at the latest review */
    int64_t review_ns; /* when the next is due */
    uint64_t edition;  /* rises with the news, from 1 */
    bool tunes_first_use;
    bool changed; /* plans rest on what no longer holds. The library clears it */
} dref_ledger;

typedef struct dref_record {
    bool has_winner;
    bool wants_tuning;
    dref_setting winner;
    uint64_t edition; /* the ledger's, when the disk was last read for it */
} dref_record;

void dref_ledger_init(dref_ledger *ledger, dref_backend *backend);
void dref_ledger_fini(dref_ledger *ledger);

/* Notices, within a tenth of a second, that any process has cached a winner. It is cheap enough for
 * every call, and needs no generator. */
void dref_ledger_review(dref_ledger *ledger);

/* A hash of the task's structure, for `find`. */
dref_status dref_ledger_identify(const struct dref_typed_task *task, uint64_t *out_structure,
                                 dref_error *err);

/* The record for a binding, which holds until the next `find`. It reads the disk only for a new
 * record, or after news. */
dref_status dref_ledger_find(dref_ledger *ledger, uint64_t structure,
                             const struct dref_binding *binding, dref_record **out_record,
                             dref_error *err);

/* A search has ended, with `winner` or with NULL. Calls do not ask for another. */
void dref_ledger_settle(dref_ledger *ledger, dref_record *record, const dref_setting *winner);

/* The record's winner has failed. It leaves the disk too, and the call is to be tuned again. */
void dref_ledger_revoke(dref_ledger *ledger, dref_record *record,
                        const struct dref_binding *binding, const dref_error *cause);

#endif
