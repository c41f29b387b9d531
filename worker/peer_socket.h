/* The socket on which a worker is called by the others. */
#ifndef DREF_WORKER_PEER_SOCKET_H
#define DREF_WORKER_PEER_SOCKET_H

#include "protocol/link.h"

/* Listens under a new name beside the controller's socket; failing that, in a folder that only this
 * user can open. Removes the sockets that killed workers have left there. `out_url` has room for
 * DREF_MAX_URL bytes and a NUL. */
dref_status dref_peer_socket_listen(const char *controller_url, dref_waker waker,
                                    dref_listener **out_listener, char *out_url, dref_error *err);

#endif
