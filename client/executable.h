/* Starting dref's own programs from the library. */
#ifndef DREF_CLIENT_EXECUTABLE_H
#define DREF_CLIENT_EXECUTABLE_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "common/status.h"

/* The program that was built or installed with this code, or else `name`, to be found on PATH. */
const char *dref_executable_find(const char *name, char path[PATH_MAX]);

/* Starts `program` out of reach of the terminal's Ctrl-C, and in a session of its own if it
 * `outlives` the caller. Its standard input is a socket, whose other end the caller closes. It
 * prints nothing unless DREF_LOG is set. `user` says in an error what needs it. */
dref_status dref_executable_start(const char *user, const char *program, char *const *arguments,
                                  bool outlives, pid_t *out_pid, int *out_socket, dref_error *err);

#endif
