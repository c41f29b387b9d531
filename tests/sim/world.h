/* The cluster of one run, and the daemons' shells, which stand in for controller/server.c and
 * worker/daemon.c. */
#ifndef DREF_TESTS_SIM_WORLD_H
#define DREF_TESTS_SIM_WORLD_H

#include "controller/core.h"
#include "tests/sim/history.h"
#include "tests/sim/net.h"
#include "tests/sim/process.h"
#include "worker/incarnation.h"
#include "worker/step.h"

typedef enum sim_device_kind {
    SIM_CPU,
    SIM_LONE_GPU, /* its collectives are staged */
    SIM_GROUP_GPU,
} sim_device_kind;

/* What the seed has chosen. Odds of 0 turn a thing off. */
typedef struct sim_settings {
    int worker_count;
    bool is_remote; /* workers behave as on TCP */
    sim_device_kind devices[SIM_MAX_WORKERS];
    bool has_graphs[SIM_MAX_WORKERS];
    uint64_t memory_limits[SIM_MAX_WORKERS]; /* or 0 */
    uint64_t session_memory_limit;           /* or 0 */
    int64_t longest_step[SIM_MAX_WORKERS];
    sim_lineup lineups[2]; /* the first has every worker */
    dref_quotas quotas;
    int large_odds;  /* that a tensor needs a pin */
    int kernel_odds; /* that a kernel, or a stage of forming a group, fails */
    int slow_odds;   /* that a command outlasts the heartbeat limit */
} sim_settings;

extern sim_settings sim_world;

/* ---- controller.c ---- */

void sim_controller_begin(void);
void sim_controller_start(void);
void sim_controller_kill(void);

/* NULL while there is none. */
sim_process *sim_controller_process(void);

/* A connection to the controller, which breaks at once if there is none. */
sim_socket *sim_controller_dial(int host, dref_waker waker);

/* The life that was welcomed at the other end of a worker's socket. */
sim_life *sim_controller_life(const sim_socket *socket);

/* Whether every worker is in service; and whether each has since said that it holds nothing. */
bool sim_controller_has_all_workers(void);
bool sim_controller_finds_all_empty(void);

/* ---- worker.c ---- */

typedef struct sim_worker {
    sim_process process; /* first, so that sim_self leads here */
    int index;
    dref_worker_setup setup;
    dref_incarnation *incarnation;
    sim_socket *socket;
    struct dref_peers *peers;
    int64_t retry;
    bool is_awake;
    bool is_leaving;
    bool is_dead;

    const sim_op *op; /* the command in hand, or NULL */
    sim_run *run;
    const sim_op *slice;                   /* in hand, or NULL */
    const struct dref_iteration *replay;   /* or NULL: the iteration that follows an itinerary */
    int replayed_steps;                    /* of that, which are in the history */
    const struct dref_iteration *election; /* or NULL: the one that may be replayed as a graph */
    const sim_op *capture; /* or NULL: the closing at which the graph in hand was made */
    size_t node;           /* of that graph: what a fault would be put down to */
} sim_worker;

static inline sim_worker *sim_this_worker(void)
{
    return (sim_worker *)sim_self;
}

void sim_workers_start(void);

/* Kills them all for good; and says whether each has been taken apart. */
void sim_workers_end(void);
bool sim_workers_are_gone(void);

/* The process that has this name now, or NULL. */
sim_worker *sim_worker_at(int index);

/* Another starts a while later. */
void sim_worker_crash(sim_worker *worker);

/* Makes `op` the command in hand, which the worker runs as `rank`. */
void sim_worker_take_up(sim_worker *worker, sim_op *op, int rank);

/* For as long as a command may take. */
void sim_worker_pass_time(const sim_worker *worker);

/* ---- slices.c ---- */

/* The op for a step of the slice in hand. */
sim_op *sim_slices_find_step(const sim_worker *worker, const dref_step *step);

/* Steps that follow an itinerary pass no hook. Call this before using the command in hand. */
void sim_slices_catch_up(sim_worker *worker);

/* In an election: the closing of its iteration; and, for a graph's next node, takes up the next
 * step that launches a kernel, or else the next that gives a group work. */
const sim_op *sim_slices_find_closing(const sim_worker *worker);
void sim_slices_advance(sim_worker *worker, bool to_group);

/* ---- peers.c ---- */

/* Breaks the worker's links to the others, and takes no more calls. Accepts NULL. */
void sim_peers_sever(struct dref_peers *peers);

/* ---- faults.c ---- */

void sim_faults_begin(void);

/* May have a fault strike soon. Clients call this as they go, so that faults meet work. */
void sim_faults_tempt(void);

/* The same, for a fault that strikes this worker before what it has just sent can arrive. */
void sim_faults_tempt_at(int worker, int odds);

/* No fault strikes from now on; and whether the effects of the earlier ones are over. */
void sim_faults_end(void);
bool sim_faults_are_over(void);

/* Whether a fault can explain why the controller has just given this worker up. */
bool sim_faults_explain_loss(const sim_life *life);

/* ---- names.c ---- */

void sim_names_begin(void);
void sim_names_forget_controller(void);

/* Says which register has an id; and finds it, or NULL. */
void sim_names_identify(uint64_t id, sim_register *reg);
sim_register *sim_names_register(uint64_t id);
sim_register *sim_names_born_at(dref_moment born);

/* Follows what the controller says of names, as it says it, and checks its answers. */
void sim_names_follow(const dref_message *message);

/* ---- model.c ---- */

/* Fails unless all that clients saw is allowed. */
void sim_model_judge(void);

#endif
