/* A connection to one other worker. It starts as a link, and moves to a ring if both ends can.
 * Nothing here blocks but the destructor. The first failure sticks. One thread at a time. */
#ifndef DREF_WORKER_PEER_H
#define DREF_WORKER_PEER_H

#include "common/split.h"
#include "protocol/link.h"
#include "protocol/ring.h"
#include "worker/peer_list.h"
#include "worker/peer_pulse.h"

enum {
    DREF_PIECE = 64 << 10 /* bytes of a tensor that are packed, or combined, at a time */
};

typedef struct dref_peer dref_peer;

/* This worker's end of its connections. */
typedef struct dref_peer_self {
    uint64_t incarnation;
    bool shares_memory;
    dref_waker waker; /* for all that happens on links; a ring has its own doorbell */
    _Atomic uint64_t bytes_sent;
    dref_peer_list connected;

    /* On TCP: */
    dref_scheme scheme;
    const dref_keyring *keys;
    dref_link *controller;
    dref_pulses pulses;
    uint64_t dials;
} dref_peer_self;

/* Starts to connect to the worker `incarnation`. `self` must outlive the peer. */
dref_status dref_peer_dial(dref_peer_self *self, uint64_t incarnation, const char *url,
                           dref_peer **out_peer, dref_error *err);

/* The listener's next caller, or NULL if there is none. */
dref_status dref_peer_accept(dref_peer_self *self, dref_listener *listener, dref_peer **out_peer,
                             dref_error *err);

/* Accepts NULL. */
void dref_peer_destroy(dref_peer *peer);

/* Goes on with the handshake, if it is not over, and says whether the connection still stands. */
bool dref_peer_check(dref_peer *peer);

/* The other end's incarnation, or 0 until the handshake is over. */
uint64_t dref_peer_incarnation(const dref_peer *peer);

/* NULL while messages go by the link. */
dref_ring *dref_peer_ring(const dref_peer *peer);

/* True if what comes can be had by peeking again and again, with no other thread's help. On a link
 * it starts to watch, as dref_link_watch does, until the second of these is called. */
bool dref_peer_watch(dref_peer *peer);
void dref_peer_unwatch(dref_peer *peer, bool returns_soon);

/* Breaks the connection, because the other end has said something that makes no sense. */
void dref_peer_break(dref_peer *peer, const dref_error *cause);

/* A tensor's part, from which a piece takes its bytes. */
typedef struct dref_source {
    const char *whole;
    dref_stripe stripe;
} dref_source;

/* Packed bytes [offset, offset + size) of `source`: in place if they lie in a row, and otherwise
 * copied to `spare`. `size` is not zero. */
const char *dref_source_view(const dref_source *source, size_t offset, size_t size, char *spare);

/* Adds a VOTE, or a PIECE whose data is taken from `source`, to what leaves with the next flush.
 * A piece is cut to the size that suits the connection, in whole elements of every dtype.
 * With no `source`, its data is what was written on the tray of the piece just released.
 * `out_posted` is false if the peer cannot take it yet. */
dref_status dref_peer_post(dref_peer *peer, dref_message *message, const dref_source *source,
                           bool *out_posted, dref_error *err);
void dref_peer_flush(dref_peer *peer);

/* Gives the next VOTE or PIECE, or NULL if none has come. It stays the next one until it is
 * released. A piece's data may be unaligned. On TCP it fails once it has found nothing for long. */
dref_status dref_peer_peek(dref_peer *peer, const dref_message **out_message, dref_error *err);
void dref_peer_release(dref_peer *peer);

/* The data of the piece that was peeked at, if it lies on a tray (peer_hatch.h), and so may be
 * written over; or else NULL. */
char *dref_peer_tray(const dref_peer *peer);

#endif
