/* A collective's plan, as work for a group of devices.
 *
 * Where the group has a pattern that means the same, that is all. Otherwise the plan's lanes are
 * exchanged. A reduction then brings the members' parts together as rows, and a task *folds* them;
 * in an allreduce each member folds one slice, and a second exchange shares those out. */
#ifndef DREF_WORKER_GROUP_EXCHANGE_H
#define DREF_WORKER_GROUP_EXCHANGE_H

#include "backends/group.h"
#include "worker/collective_plan.h"

enum {
    DREF_GROUP_TEMPORARIES = 4
};

/* What the votes of a collective have settled, so that a graph can do it again without them. */
typedef struct dref_group_terms {
    size_t room_size;   /* for its temporaries */
    dref_type inputs[]; /* one for each member */
} dref_group_terms;

/* It is large, so dref_group_exchange_init sets only what `fini` needs. */
typedef struct dref_group_exchange {
    dref_group_work first;
    dref_group_work second; /* if the first `is_followed` */
    dref_group_lane first_lanes[DREF_MAX_WORKERS];
    dref_group_lane second_lanes[DREF_MAX_WORKERS];
    const dref_plan *fold; /* or NULL */
    dref_plan_request fold_request;
    dref_task_arg rows;
    dref_memory *folded;
    dref_memory *fold_scratch;

    const dref_buffer *room;
    size_t room_size; /* that the temporaries take, or would */
    size_t borrowed_count;
    dref_buffer *borrowed[DREF_GROUP_TEMPORARIES];
} dref_group_exchange;

/* Its temporaries will lie in `room`; or, if that is NULL, come from the pool. */
void dref_group_exchange_init(dref_group_exchange *exchange, const dref_buffer *room);
void dref_group_exchange_fini(dref_group_exchange *exchange);

/* Does all that may fail: it allocates, and compiles. `plan` has been routed into `lanes`, with
 * `always_slices`. `input` and `output` are NULL where there is none to read, or to write. */
dref_status dref_group_exchange_prepare(dref_group_exchange *exchange,
                                        const dref_collective_plan *plan,
                                        const dref_member_lane *lanes, const dref_item *input,
                                        const dref_item *output, dref_error *err);

/* After `prepare`. */
void dref_group_exchange_record(const dref_group_exchange *exchange,
                                const dref_collective_plan *plan, dref_group_terms *out_terms);

/* No other call may have been planned since `prepare`. A failure leaves the others waiting. */
dref_status dref_group_exchange_queue(const dref_group_exchange *exchange,
                                      const dref_backend *backend, dref_group *group,
                                      dref_error *err);

#endif
