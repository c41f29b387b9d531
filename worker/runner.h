/* The executor's thread, and the queue that feeds it. The controller's credits bound the queue.
 * Any thread may submit and stop. */
#ifndef DREF_WORKER_RUNNER_H
#define DREF_WORKER_RUNNER_H

#include "protocol/link.h"
#include "worker/executor.h"

typedef struct dref_runner dref_runner;

/* Both wakers are called on the runner's thread. */
typedef struct dref_runner_config {
    dref_executor *executor;
    dref_link *link;  /* which it watches for a while when it runs out of work */
    dref_waker hear;  /* receives all that has come there, and submits the executor's part */
    dref_waker ended; /* when it has nothing more to do with the executor */
} dref_runner_config;

dref_status dref_runner_create(const dref_runner_config *config, dref_runner **out_runner,
                               dref_error *err);

/* Stops it, and waits for the command in progress. Accepts NULL. */
void dref_runner_destroy(dref_runner *runner);

/* Copies a frame into the queue. */
dref_status dref_runner_submit(dref_runner *runner, dref_view frame, dref_error *err);

/* Asks it to end after the command in progress. */
void dref_runner_stop(dref_runner *runner);

/* Why it has ended, or NULL if it has not. */
const dref_error *dref_runner_ending(const dref_runner *runner);

#endif
