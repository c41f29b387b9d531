/* The worker's I/O thread: one incarnation after another, for as long as it is wanted. */
#ifndef DREF_WORKER_DAEMON_H
#define DREF_WORKER_DAEMON_H

#include "worker/incarnation.h"

/* Serves until SIGTERM or SIGINT, or fails if the controller will not have this worker. If a
 * command outlasts the signal by long, the process exits from here. */
dref_status dref_daemon_run(const dref_worker_setup *setup, dref_error *err);

#endif
