/* The socket on which a worker is called by the others. */
#ifndef DREF_WORKER_PEER_SOCKET_H
#define DREF_WORKER_PEER_SOCKET_H

#include "protocol/link.h"

/* Where a worker listens. With only `controller_url` set, that is beside the controller's socket.
 */
typedef struct dref_peer_site {
    const char *controller_url;
    const dref_keyring *keys;
    dref_address bound;
    dref_address advertised; /* a host and a port, each as `bound` has it unless it is set */
} dref_peer_site;

/* On ipc, listens under a new name beside the controller's socket; failing that, in a folder that
 * only this user can open. Removes the sockets that killed workers have left there. `out_url` is
 * what the others are to dial, and has room for DREF_MAX_URL bytes and a NUL. */
dref_status dref_peer_socket_listen(const dref_peer_site *site, dref_waker waker,
                                    dref_listener **out_listener, char *out_url, dref_error *err);

#endif
