/* What the `dref` program needs of local clusters, beyond dref.h.
 *
 * A local cluster belongs to a supervisor, `dref supervise`, whose standard input is a socket to
 * the process that owns it. The supervisor answers once, with a NUL-terminated "0 URL" or
 * "CODE message". It ends the cluster when the socket is shut down or the owner is gone, and then
 * shuts its own end down. */
#ifndef DREF_CLIENT_LOCAL_H
#define DREF_CLIENT_LOCAL_H

#include <dref.h>

enum {
    DREF_LOCAL_MAX_THREADS = 1024
};

/* As dref_cluster_start, with `program` as the supervisor. A background cluster is the one of
 * `dref up`: once it is ready it has no owner, and dref_cluster_stop only frees the handle. */
dref_status dref_cluster_launch(const char *program, bool background,
                                const dref_cluster_options *options, dref_cluster **out_cluster,
                                dref_error *err);

/* Removes the sockets in a cluster's folder, and then the folder if it is empty. */
void dref_cluster_sweep(const char *folder);

#endif
