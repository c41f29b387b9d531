/* What every part of the simulator stands on: chance, virtual time, the trace and the tallies.
 * There is one thread, and all that happens follows from the seed. */
#ifndef DREF_TESTS_SIM_SIM_H
#define DREF_TESTS_SIM_SIM_H

#include "common/clock.h"
#include "common/status.h"

enum {
    SIM_MAX_WORKERS = 4
};

#define SIM_HEARTBEAT_LIMIT DREF_SECOND

/* The linker's --wrap sends the product's calls of `name` to the function so labelled. */
#define SIM_WRAPS(name) __asm__("__wrap_" #name)
#define SIM_WRAPPED(name) __asm__("__real_" #name)

/* Starts a run at time 0, and ends it, freeing all that sim_alloc gave. */
void sim_begin(uint64_t seed);
void sim_end(void);

/* Zeroed memory that lasts for the run, so that a late event never finds its subject gone. */
void *sim_alloc(size_t size);

/* ---- Chance ---- */

int sim_below(int bound);
bool sim_one_in(int odds); /* never, if `odds` is 0 */

/* A time up to `longest`, of which each order of magnitude is as likely as the next. */
int64_t sim_span(int64_t shortest, int64_t longest);

/* ---- Time ---- */

int64_t sim_now(void);

/* Rises with each call, and so orders what happens at one time. */
uint64_t sim_moment(void);
#define SIM_NEVER UINT64_MAX

typedef void sim_handler(void *subject);
void sim_after(int64_t delay, sim_handler *handler, void *subject);

/* Runs events until `is_done`. Fails, saying what was `awaited`, if that takes too long. */
void sim_run_until(bool (*is_done)(void), const char *awaited);

/* ---- Reports ---- */

extern bool sim_tracing;
void sim_print(const char *format, ...) DREF_PRINTF(1);
#define sim_trace(...) (sim_tracing ? sim_print(__VA_ARGS__) : (void)0)

/* Reports a broken promise, and exits. */
_Noreturn void sim_fail(const char *format, ...) DREF_PRINTF(1);

/* Sums up the time of every event of the run, so that two runs can be compared. */
uint64_t sim_fingerprint(void);

#define SIM_TALLIES(X)                                                                             \
    X(COMMAND, "commands")                                                                         \
    X(LONG_COMMAND, "commands longer than the heartbeat limit")                                    \
    X(FLOOD, "floods")                                                                             \
    X(SEARCH_FINISHED, "searches finished")                                                        \
    X(SEARCH_CANCELLED, "searches cancelled")                                                      \
    X(CREDIT_SPENT, "batches that used up a worker's credit")                                      \
    X(CLIENT_WAITED, "waits for a client's credit")                                                \
    X(CLIENT_KILLED, "clients killed")                                                             \
    X(CLIENT_REFUSED, "clients refused")                                                           \
    X(WORKER_CRASHED, "workers crashed")                                                           \
    X(WORKER_STOPPED, "workers stopped")                                                           \
    X(WORKER_SILENT, "workers lost by silence")                                                    \
    X(WORKER_REJOINED, "workers that came back")                                                   \
    X(POISON, "devices poisoned")                                                                  \
    X(CONTROLLER_RESTARTED, "controllers restarted")                                               \
    X(LINK_CUT, "links cut")                                                                       \
    X(LINK_STALLED, "links stalled one way")                                                       \
    X(WORKER_STARVED, "allocations failed in workers")                                             \
    X(CONTROLLER_STARVED, "allocations failed in controllers")                                     \
    X(KERNEL_FAULT, "faults found at once")                                                        \
    X(LATE_FAULT, "faults found late")                                                             \
    X(GROUP_WORK, "collectives finished on devices")                                               \
    X(GROUP_ABORTED, "collectives aborted on devices")                                             \
    X(GROUP_SPILLED, "collectives that ended in garbage unawares")                                 \
    X(SKIPPED, "commands skipped by a halt")                                                       \
    X(CANCEL_CAUGHT_UP, "finished writes that a cancel had to claim")                              \
    X(READ_CERTAIN, "reads that had to give a value")                                              \
    X(READ_EITHER, "reads that could give a claim, and gave the value")                            \
    X(READ_UNCHECKED, "reads of a value that the model had lost track of")                         \
    X(READ_PINNED, "reads that were fetched")                                                      \
    X(READ_INHERITED, "reads of a value that had outlived a controller")                           \
    X(DURABLE, "registers that had to outlive a controller")                                       \
    X(CLAIM_COMMAND, "claims read: a command's own failure")                                       \
    X(CLAIM_LOSS, "claims read: a lost worker")                                                    \
    X(CLAIM_MEMORY, "claims read: memory or a quota")                                              \
    X(CLAIM_CANCEL, "claims read: a cancel")                                                       \
    X(CLAIM_LINK, "claims read: a link or a group")                                                \
    X(CLAIM_SPOILED, "claims read: half-written at a restart")                                     \
    X(ROLLED_BACK, "claims rolled back")                                                           \
    X(ROLLBACK_REFUSED, "rollbacks refused")                                                       \
    X(FAILURE_HEARD, "failures that a sync had to hear of")                                        \
    X(NAME_OPENED, "names opened")                                                                 \
    X(NAME_REFUSED, "names refused by the quota")                                                  \
    X(RUN_ISSUED, "runs of programs")                                                              \
    X(RUN_OF_DISCARDED, "runs that were going when their program was discarded")                   \
    X(RUN_PAUSED, "runs paused")                                                                   \
    X(RUN_OVERTAKEN, "writes by another session to a capture in mid-run")                          \
    X(RUN_REJOINED, "runs that a worker came back into")                                           \
    X(RUN_STOPPED, "runs that a true condition had to stop")                                       \
    X(RUN_CLAIMED, "runs that a claimed condition had to stop")                                    \
    X(RUN_PARTED, "runs that one rank stopped and another went on with")                           \
    X(RUN_CANCELLED, "runs cut short by a cancel or a close")                                      \
    X(RUN_ORPHANED, "runs cut short by their client's death")                                      \
    X(RUN_ROLLED_BACK, "captures rolled back after a run was cut short")                           \
    X(RUN_INHERITED, "reads of what a run had written before a restart")                           \
    X(ITERATION, "iterations")                                                                     \
    X(REPLAYED, "iterations that followed an itinerary")                                           \
    X(REPLAY_LEFT, "iterations that left their itinerary")                                         \
    X(REPLAY_FAULT, "faults on an itinerary")                                                      \
    X(REPLAY_GROUP_WORK, "collectives queued on devices from an itinerary")                        \
    X(GRAPH_CAPTURED, "graphs captured")                                                           \
    X(GRAPH_REPLAYED, "iterations replayed as graphs")                                             \
    X(GRAPH_FAULT, "faults in a graph")                                                            \
    X(GRAPH_ABORTED, "collectives aborted in a graph")                                             \
    X(GRAPH_DIVIDED, "iterations that one member replayed as a graph and another did not")         \
    X(EMITTED_VALUE, "values emitted")                                                             \
    X(EMITTED_CLAIM, "claims emitted")                                                             \
    X(STEP_NAMED, "errors that had to name an iteration and a step")

typedef enum sim_tally {
#define SIM_TALLY_NAME(name, words) SIM_##name,
    SIM_TALLIES(SIM_TALLY_NAME) SIM_TALLY_COUNT
#undef SIM_TALLY_NAME
} sim_tally;

/* How often each thing has happened, over all runs. */
extern uint64_t sim_tallies[SIM_TALLY_COUNT];

#endif
