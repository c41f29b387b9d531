/* A backend for the three tasks that clients call. As a CPU it does its work at once. As a GPU it
 * has a stream that runs behind the host, in virtual time, and finds faults late. */
#ifndef DREF_TESTS_SIM_DEVICE_H
#define DREF_TESTS_SIM_DEVICE_H

#include "backends/graph.h"
#include "tests/sim/world.h"

struct dref_memory {
    dref_memory *whole; /* itself, unless it is a view */
    int references;     /* to a whole: the worker's, and those of queued work */
    size_t size;
    char *bytes;
};

enum {
    SIM_WORK_MEMORIES = 3
};

typedef struct sim_work {
    struct sim_work *next;
    uint64_t ticket;
    size_t node;
    sim_run *run; /* of the command that queued it, or NULL */

    /* False if the work must wait; whoever ends that calls sim_device_stir. */
    bool (*perform)(struct sim_work *work);
    dref_memory *memories[SIM_WORK_MEMORIES]; /* the target first; any may be NULL */
    dref_stripe stripe;
    const void *subject;
    int scalar;        /* a kernel's, as it was bound */
    dref_error *fault; /* set by `perform`, if it has failed */
} sim_work;

dref_backend *sim_device_create(sim_worker *worker);
void sim_device_poison(dref_backend *backend);

/* Queues a copy of `work`. Fails if the device is poisoned, or is a CPU and the work fails. */
dref_status sim_device_queue(dref_backend *backend, const sim_work *work, bool is_risk,
                             dref_error *err);
void sim_device_stir(dref_backend *backend);

/* The two halves of a launch: what it takes from its binding, and queueing it. */
int sim_binding_scalar(const struct dref_binding *binding);
dref_status sim_device_launch(dref_backend *backend, const dref_launch_memory *memory, int scalar,
                              dref_error *err);

/* Fills the work's target with garbage, and has it fail unless `cause` is NULL. */
void sim_work_spoil(sim_work *work, const dref_error *cause);

/* ---- graph.c ---- */

extern const dref_graph_ops sim_graph_ops;

/* ---- group.c ---- */

extern const dref_group_ops sim_group_ops;

void sim_groups_begin(void);

/* Has one of the device's groups, if it has any, break by a failure of its own. */
void sim_groups_break_one(const dref_backend *backend);

#endif
