/* Finding the controller, and the folder of the user's own background cluster. */
#ifndef DREF_CLIENT_LOCATE_H
#define DREF_CLIENT_LOCATE_H

#include <limits.h>
#include <sys/types.h>

#include "common/status.h"

/* In a local cluster's folder. The supervisor of `dref up` holds a POSIX lock on the second. */
#define DREF_SOCKET_FILE "controller.sock"
#define DREF_LOCK_FILE "lock"
#define DREF_LOG_FILE "log"

/* Gives the first of: `given` (which may be NULL), DREF_CONTROLLER, the user's `dref up` cluster if
 * it is running, and the system's, which DREF_SYSTEM_CONTROLLER can move. Dials nothing. */
dref_status dref_locate_controller(const char *given, char *url, size_t capacity, dref_error *err);

/* Gives $XDG_RUNTIME_DIR/dref, or else /tmp/dref-UID, and makes it if asked to. Fails if it is
 * missing, or if it is anything but a folder that only this user can enter. */
dref_status dref_locate_user_folder(bool create, char out_folder[PATH_MAX], dref_error *err);

/* True if `dref up` runs in `folder`. The pid is 0 if it is in another pid namespace. */
bool dref_locate_supervisor(const char *folder, pid_t *out_pid);

/* Records whether the user expects a cluster in `folder`: from `dref up` until it is told to stop.
 * The record serves only dref_locate_explain, so a failure to keep it is ignored. */
void dref_locate_expect(const char *folder, bool expected);

/* Adds to a failure to reach the controller that `given` led to, if that was the system's only
 * because the user's own cluster has ended unasked. */
void dref_locate_explain(const char *given, dref_error *err);

#endif
