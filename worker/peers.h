/* This worker's links to the others, for one incarnation. They are made when first needed.
 * Executor thread only, except where a function says otherwise. */
#ifndef DREF_WORKER_PEERS_H
#define DREF_WORKER_PEERS_H

#include "protocol/message.h"

typedef struct dref_peers dref_peers;

/* Listens beside the controller's socket. Called, as is the destructor, while no executor runs. */
dref_status dref_peers_create(const char *controller_url, dref_peers **out_peers, dref_error *err);

/* Accepts NULL. */
void dref_peers_destroy(dref_peers *peers);

/* Where the others reach this worker. */
const char *dref_peers_url(const dref_peers *peers);

/* Says who this worker is, before the first command. */
void dref_peers_start(dref_peers *peers, uint64_t incarnation);

/* Any thread: news that overtakes queued commands, and ends waits. The first is a LOST notice and
 * the second an ABANDON. After the third, every wait fails at once. */
void dref_peers_notify_loss(dref_peers *peers, uint64_t incarnation, const dref_error *cause);
void dref_peers_notify_abandon(dref_peers *peers, const dref_error *cause);
void dref_peers_stop(dref_peers *peers);

/* The executor has reached the loss in order, so no roster names this incarnation any more. */
void dref_peers_forget(dref_peers *peers, uint64_t incarnation);

#endif
