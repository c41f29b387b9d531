/* A program as a worker keeps it: its listing, how long each temporary lives, and the itinerary
 * that repeats it quickly. Executor thread only. */
#ifndef DREF_WORKER_PROGRAM_H
#define DREF_WORKER_PROGRAM_H

#include "protocol/listing.h"
#include "worker/graphing.h"
#include "worker/table.h"

typedef struct dref_worker_program {
    dref_listing listing; /* its steps give each temporary up at its last use */

    /* For each local, the last step that names it; or `step_count`, if it must last until the end
     * of the iteration. */
    size_t *last_steps;

    /* The EMIT and STOP_IF steps, which the end of an iteration attends to. */
    const dref_command **closers;
    size_t closer_count;
    bool may_stop;

    bool *has_told;           /* for each step: the client has heard of its failure in this run */
    struct dref_trace *trace; /* NULL until needed */
    struct dref_itinerary *itinerary; /* or NULL */
    dref_graphing graphing;
} dref_worker_program;

/* `size` is the session's. */
dref_status dref_worker_program_create(const dref_op_record *record, int size,
                                       dref_worker_program **out_program, dref_error *err);

/* Accepts NULL. */
void dref_worker_program_destroy(dref_worker_program *program);

/* Frees the outputs of step `index` that no later step names. */
void dref_worker_program_end_step(const dref_worker_program *program, size_t index,
                                  dref_table *table);

#endif
