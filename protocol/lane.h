/* The part of a link that moves it to a ring, and then carries its bytes. Only link.c uses this,
 * under its lock.
 *
 *     caller:    a CONNECT or a JOIN, with a ticket
 *     listener:  RING, if it has left a ring at the offer; otherwise it goes straight on
 *     caller:    RING: whether it has taken that. After a yes it sends by the ring
 *     listener:  RING, after a yes, and it sends by the ring too
 *
 * Each end reads the ring only after the other's last word on the stream, so order is kept. */
#ifndef DREF_PROTOCOL_LANE_H
#define DREF_PROTOCOL_LANE_H

#include "protocol/porter.h"
#include "protocol/ring.h"

typedef enum dref_lane_stage {
    DREF_LANE_UNUSED,
    DREF_LANE_OFFERED,  /* the caller awaits the listener's RING, if there is to be one */
    DREF_LANE_LEFT,     /* the listener awaits the caller's RING */
    DREF_LANE_ENTERING, /* the caller sends by the ring, and awaits the last RING */
    DREF_LANE_ENTERED,
} dref_lane_stage;

/* What one end of a stream sees of it. A relay between the two ends makes their views differ. */
typedef struct dref_lane_view {
    int far_pid;          /* on ipc */
    uint32_t caller_port; /* on TCP */
} dref_lane_view;

/* A zeroed lane is unused. Set up `doorbell`, but for its descriptor, before it is used. */
typedef struct dref_lane {
    dref_lane_stage stage;
    dref_ring_offer offer;
    dref_ring *ring;
    dref_doorbell doorbell;

    dref_bytes frames; /* to send */
    size_t flushed;    /* of those */
    size_t sent;
} dref_lane;

/* Waits for the doorbell's answer, so the lock must not be held. Close the lane first. */
void dref_lane_fini(dref_lane *lane);
void dref_lane_close(dref_lane *lane);

/* ---- Moving. What goes wrong here leaves the link on its stream, unless a status says so. ---- */

/* The caller's first step. The ticket is empty if there is no offer. */
dref_ring_ticket dref_lane_offer(dref_lane *lane);

/* The listener's. True if it is to send RING. */
bool dref_lane_join(dref_lane *lane, const dref_ring_ticket *ticket);

static inline bool dref_lane_is_moving(const dref_lane *lane)
{
    return lane->stage != DREF_LANE_UNUSED && lane->stage != DREF_LANE_ENTERED;
}

/* While it is moving, it must hear of each message. `note` takes one that is not its own. `hear`
 * takes a RING, and says whether to answer with one; that has `dref_lane_sends` as its yes or no.
 */
void dref_lane_note(dref_lane *lane, const dref_message *message);
dref_status dref_lane_hear(dref_lane *lane, const dref_message *message, dref_lane_view view,
                           bool *out_answers, dref_error *err);

static inline bool dref_lane_sends(const dref_lane *lane)
{
    return lane->stage >= DREF_LANE_ENTERING;
}

static inline bool dref_lane_receives(const dref_lane *lane)
{
    return lane->stage == DREF_LANE_ENTERED;
}

/* ---- Bytes ---- */

/* Writes all of `frames`: what fits now, and the rest as the doorbell is answered. */
dref_status dref_lane_flush(dref_lane *lane, dref_error *err);

/* Copies out up to `size` bytes. */
dref_status dref_lane_read(dref_lane *lane, char *room, size_t size, size_t *out_count,
                           dref_error *err);

/* Has the doorbell rung when bytes come, if a further read finds none. */
void dref_lane_await(dref_lane *lane);

/* For when the doorbell has been rung. Read afterwards. */
dref_status dref_lane_answer(dref_lane *lane, dref_error *err);

/* Spares the other end the ringing, until the next `await`. */
void dref_lane_watch(dref_lane *lane);

#endif
