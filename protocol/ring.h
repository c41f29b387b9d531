/* A ring carries bytes both ways between two processes of one host, through shared memory.
 *
 * One thread at a time uses an end, and nothing here blocks. The other end is not trusted: it can
 * break the ring or change bytes that have been peeked at, but no more. The first failure sticks.
 */
#ifndef DREF_PROTOCOL_RING_H
#define DREF_PROTOCOL_RING_H

#include "protocol/ring_offer.h"

enum {
    DREF_RING_CAPACITY = 256 << 10, /* bytes in each direction */
    DREF_RING_ANNEX = 256 << 10,
    DREF_RING_HEAD =
        (64 << 10) + DREF_RING_ANNEX, /* bytes before them: whole pages on every host */
    DREF_RING_MEMORY = DREF_RING_HEAD + 2 * DREF_RING_CAPACITY,
};

typedef struct dref_ring dref_ring;

/* ---- Meeting ---- */

/* Makes a ring and leaves its other end at the offer. Fails if that is not on this host. */
dref_status dref_ring_join(const dref_ring_ticket *ticket, dref_ring **out_ring, dref_error *err);

/* Takes the end that the ticket's holder has left. */
dref_status dref_ring_accept(const dref_ring_offer *offer, dref_ring **out_ring, dref_error *err);

/* What those two end with: maps `memory` as end 0 or 1, once sure that it can never fault. The
 * caller keeps `memory`. The ring owns `doorbell`, a connected socket, even on failure. */
dref_status dref_ring_create(int memory, int doorbell, int end, dref_ring **out_ring,
                             dref_error *err);

/* The process at the other end, or 0 if that cannot be seen from here. */
int dref_ring_far_pid(const dref_ring *ring);

/* Breaks the ring, so that the other end knows at once. */
void dref_ring_close(dref_ring *ring);

/* Accepts NULL. */
void dref_ring_destroy(dref_ring *ring);

/* ---- Bytes ---- */

/* Gives `size` bytes in a row to write in, or NULL while there is no room for them. */
dref_status dref_ring_reserve(dref_ring *ring, size_t size, char **out_room, dref_error *err);

/* Adds reserved bytes to those that the next flush shows to the other end. */
void dref_ring_commit(dref_ring *ring, size_t size);
void dref_ring_flush(dref_ring *ring);

/* All three at once, for as many of `bytes` as there is room for. */
dref_status dref_ring_write(dref_ring *ring, dref_view bytes, size_t *out_count, dref_error *err);

/* Gives all unread bytes, in a row. Copy them out before parsing them. That the other end has gone
 * is a failure only when none are left. */
dref_status dref_ring_peek(dref_ring *ring, dref_view *out_bytes, dref_error *err);

/* Gives the room of the first `size` unread bytes back. */
void dref_ring_consume(dref_ring *ring, size_t size);

/* DREF_RING_ANNEX bytes that both ends may write, as they agree. Only those in use take memory. */
char *dref_ring_annex(const dref_ring *ring);

/* ---- Sleeping: arm, try once more, poll the doorbell for input, disarm ---- */

/* Asks for the doorbell when bytes come, or room that a reservation lacked. Returns its descriptor,
 * or -1 if the ring is broken. */
int dref_ring_arm(dref_ring *ring);

/* The same result, without asking. Breaking the ring rings its doorbell for good. */
int dref_ring_doorbell(const dref_ring *ring);

/* `rung` says whether poll reported anything for the doorbell. */
void dref_ring_disarm(dref_ring *ring, bool rung);

#endif
