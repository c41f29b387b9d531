/* The workers that have called this one, until a collective asks for them.
 *
 * Calls are answered on nng's threads, as they come. The executor may not need a caller for a long
 * time, or ever, and nng 1.5 spins on a stream that is hung up before a read has had to wait. */
#ifndef DREF_WORKER_PEER_CALLERS_H
#define DREF_WORKER_PEER_CALLERS_H

#include <pthread.h>
#include <stdatomic.h>

#include "worker/peer.h"
#include "worker/peer_socket.h"

typedef struct dref_callers {
    dref_peer_self *self;
    char url[DREF_MAX_URL + 1];
    dref_listener *listener;

    pthread_mutex_t lock; /* for all below, and for the connections themselves */
    bool answering;
    atomic_size_t count;
    dref_peer *peers[DREF_MAX_WORKERS]; /* oldest first */
} dref_callers;

/* Starts to listen. `self` must outlive the callers. Call `fini` after a failure too. */
dref_status dref_callers_init(dref_callers *callers, dref_peer_self *self,
                              const dref_peer_site *site, dref_error *err);
void dref_callers_fini(dref_callers *callers);

/* Starts to answer, now that `self` has its incarnation. */
void dref_callers_start(dref_callers *callers);

/* For `self`'s waker: goes on with the handshakes. */
void dref_callers_attend(dref_callers *callers);

/* Hands over the latest connection from this worker, or NULL if it has none yet. */
dref_status dref_callers_take(dref_callers *callers, uint64_t incarnation, dref_peer **out_peer,
                              dref_error *err);

#endif
