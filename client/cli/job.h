/* The command of `dref run`. */
#ifndef DREF_CLI_JOB_H
#define DREF_CLI_JOB_H

#include "common/status.h"

/* Runs a command in the foreground, and gives its exit status as a shell would. Signals that ask
 * this process to end are passed on, and stay blocked afterwards. If this process is killed, so is
 * all that the command started. It forks, so call it before any thread starts. */
dref_status cli_job_run(char *const *arguments, int *out_exit_code, dref_error *err);

#endif
