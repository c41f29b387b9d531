/* The kernels of one typed task, and the rules of choice.h: which a call gets, and what follows
 * when it fails. Executor thread only. */
#ifndef DREF_BACKENDS_REPERTOIRE_H
#define DREF_BACKENDS_REPERTOIRE_H

#include "backends/choice.h"
#include "backends/tune/ledger.h"

typedef struct dref_repertoire {
    dref_backend *backend;
    dref_ledger *ledger;

    bool is_pinned;
    dref_setting pin;
    bool has_fallen_back;

    /* NULL, or the form of the task that has `structure`. */
    const struct dref_typed_task *identified;
    uint64_t structure;
    struct dref_kept_kernel *kernels;
} dref_repertoire;

/* What a call is to run. */
typedef struct dref_pick {
    dref_choice choice;
    dref_kernel *kernel; /* the repertoire's */
    size_t scratch_size;
    bool wants_tuning;
    bool has_failed; /* in its latest launch, and perhaps by its schedule's fault */
} dref_pick;

/* `pin` is a setting's text, or NULL; a device that only interprets ignores it. A zeroed
 * repertoire, and one that this has failed to make, may be given to `fini`. */
dref_status dref_repertoire_init(dref_repertoire *repertoire, dref_backend *backend,
                                 dref_ledger *ledger, const char *pin, dref_error *err);

/* The device must be done with the kernels. */
void dref_repertoire_fini(dref_repertoire *repertoire);

/* The schedule that `pick` would try first. Compiles nothing. */
dref_status dref_repertoire_choose(dref_repertoire *repertoire, const struct dref_binding *binding,
                                   dref_choice *out_choice, dref_error *err);

/* Chooses, compiles if need be, and falls back as far as the chooser allows. Blocks. */
dref_status dref_repertoire_pick(dref_repertoire *repertoire, const struct dref_binding *binding,
                                 dref_pick *out_pick, dref_error *err);

/* Queues a pick's kernel. After a failure, later picks avoid its schedule if they may. */
dref_status dref_repertoire_launch(dref_repertoire *repertoire, const struct dref_binding *binding,
                                   dref_pick *pick, const dref_launch_memory *memory,
                                   dref_error *err);

#endif
