/* This worker's links to the others, for one incarnation. They are made when first needed.
 * Executor thread only, except where a function says otherwise. */
#ifndef DREF_WORKER_PEERS_H
#define DREF_WORKER_PEERS_H

#include "worker/peer.h"
#include "worker/peer_socket.h"

typedef struct dref_peers dref_peers;

/* Starts to listen. Called, as is the destructor, while no executor runs. The site's keys must
 * outlive the peers. */
dref_status dref_peers_create(const dref_peer_site *site, dref_peers **out_peers, dref_error *err);

/* Accepts NULL. */
void dref_peers_destroy(dref_peers *peers);

/* Where the others reach this worker. */
const char *dref_peers_url(const dref_peers *peers);

/* Says who this worker is, before the first command. */
void dref_peers_start(dref_peers *peers, uint64_t incarnation);

/* Links on TCP need heartbeats (peer_pulse.h). The first of these comes before the start, with a
 * link that outlives the peers. The others are the I/O thread's: at each tick, and for a SEVER. */
void dref_peers_pace(dref_peers *peers, const dref_welcome *welcome, dref_link *controller);
void dref_peers_tick(dref_peers *peers, bool has_work);
void dref_peers_sever(dref_peers *peers, const dref_introduction *notice);

/* Any thread: news that overtakes queued commands, and ends waits. The first is a LOST notice and
 * the second an ABANDON. After the third, every wait fails at once. A wait could last for ever
 * without its news, so the incarnation must end if there is no memory for that. */
dref_status dref_peers_notify_loss(dref_peers *peers, uint64_t incarnation, const dref_error *cause,
                                   dref_error *err);
dref_status dref_peers_notify_abandon(dref_peers *peers, const dref_error *cause, dref_error *err);
void dref_peers_stop(dref_peers *peers);

/* The executor has reached the loss in order, so no roster names this incarnation any more. */
void dref_peers_forget(dref_peers *peers, uint64_t incarnation);

/* ---- For collectives ---- */

/* Gives the connection to a worker, in place of one that has broken since it was last asked for.
 * The lower incarnation dials; the higher one gets NULL until it has been called. The connection
 * lasts until it is asked for again, or until any worker is forgotten. */
dref_status dref_peers_reach(dref_peers *peers, uint64_t incarnation, const char *url,
                             dref_peer **out_peer, dref_error *err);

/* False if none of the next three would find anything. */
bool dref_peers_have_news(const dref_peers *peers);

/* Whether the worker is lost; the collective at `sequence` is abandoned; or no wait may go on.
 * Sequences are asked about in rising order. To abandon `slice_end` abandons all of its slice. */
bool dref_peers_find_loss(dref_peers *peers, uint64_t incarnation, dref_error *out_cause);
bool dref_peers_find_abandon(dref_peers *peers, uint64_t sequence, uint64_t slice_end,
                             dref_error *out_cause);
bool dref_peers_find_stop(dref_peers *peers, dref_error *out_cause);

/* Says for whom the executor is sleeping, and borrows the list until it is next called; and, on
 * any thread, copies that list and gives its length. */
void dref_peers_await(dref_peers *peers, const uint64_t *incarnations, size_t count);
size_t dref_peers_awaited(dref_peers *peers, uint64_t out_incarnations[DREF_MAX_WORKERS]);

/* Any thread: the bytes of all votes and pieces so far, with their framing. */
uint64_t dref_peers_bytes_sent(const dref_peers *peers);

/* The connections that are up. Gives their number. */
size_t dref_peers_links(dref_peers *peers, dref_peer_link out_links[DREF_MAX_WORKERS]);

/* The doorbell for news and for all that happens on links. It is used as a ring's is. */
int dref_peers_arm(dref_peers *peers);
void dref_peers_disarm(dref_peers *peers, bool rung);

#endif
