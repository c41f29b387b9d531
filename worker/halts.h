/* Early notices that a session's queued commands need not run: its client has cancelled them, or
 * has died. The I/O thread adds one ahead of those commands, so that the executor can skip them.
 * A search, which is long, looks for them as it runs. */
#ifndef DREF_WORKER_HALTS_H
#define DREF_WORKER_HALTS_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/map.h"
#include "protocol/message.h"

typedef struct dref_halts {
    atomic_bool any; /* so that the usual case takes no lock */
    pthread_mutex_t lock;
    dref_map sessions;
} dref_halts;

void dref_halts_init(dref_halts *halts);
void dref_halts_fini(dref_halts *halts);

/* Takes a HALT. Without memory this does nothing, and the commands simply run. */
void dref_halts_add(dref_halts *halts, const dref_halt *halt);

/* Takes a STOP, likewise. */
void dref_halts_stop(dref_halts *halts, const dref_stop *stop);

/* The executor has reached a session's CANCEL, or its END. */
void dref_halts_lift(dref_halts *halts, uint64_t session);
void dref_halts_remove(dref_halts *halts, uint64_t session);

/* The root of the halt that covers this command, or 0. */
uint64_t dref_halts_find(dref_halts *halts, dref_place command);

/* Whether the search that a session has asked for under `request` is to end. */
bool dref_halts_end_search(dref_halts *halts, uint64_t session, uint64_t request);

#endif
