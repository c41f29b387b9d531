#include "protocol/lane.h"

#include <string.h>

#include "common/log.h"

enum {
    KEPT_BUFFER = 4 << 20 /* a send buffer that grew past this is given back */
};

void dref_lane_close(dref_lane *lane)
{
    if (lane->ring)
        dref_ring_close(lane->ring);
}

void dref_lane_fini(dref_lane *lane)
{
    dref_doorbell_take_down(&lane->doorbell);
    dref_ring_offer_fini(&lane->offer);
    dref_ring_destroy(lane->ring);
    dref_bytes_fini(&lane->frames);
}

/* ---- Moving ---- */

static void give_up(dref_lane *lane)
{
    dref_ring_offer_fini(&lane->offer);
    dref_ring_destroy(lane->ring);
    lane->ring = NULL;
    lane->stage = DREF_LANE_UNUSED;
}

static dref_status hang_doorbell(dref_lane *lane, dref_error *err)
{
    lane->doorbell.descriptor = dref_ring_doorbell(lane->ring);
    return dref_doorbell_hang(&lane->doorbell, err);
}

dref_ring_ticket dref_lane_offer(dref_lane *lane)
{
    if (dref_ring_is_allowed() && dref_ring_offer_init(&lane->offer, NULL) == DREF_OK)
        lane->stage = DREF_LANE_OFFERED;
    return lane->offer.ticket;
}

bool dref_lane_join(dref_lane *lane, const dref_ring_ticket *ticket)
{
    if (lane->stage != DREF_LANE_UNUSED || !ticket->address[0] || !dref_ring_is_allowed())
        return false;

    dref_error cause;
    if (dref_ring_join(ticket, &lane->ring, &cause) != DREF_OK) {
        dref_log(DREF_LOG_DEBUG, "no shared memory with a caller: %s", cause.message);
        return false;
    }

    lane->stage = DREF_LANE_LEFT;
    return true;
}

void dref_lane_note(dref_lane *lane, const dref_message *message)
{
    if (lane->stage == DREF_LANE_OFFERED && message->kind != DREF_MESSAGE_HELLO)
        give_up(lane);
}

/* Whoever has put a relay or a tunnel between the two ends wants their messages to pass through it.
 */
static bool is_direct(const dref_lane *lane, const dref_message *message, dref_lane_view view)
{
    if (view.caller_port)
        return view.caller_port == message->caller_port;
    return view.far_pid == dref_ring_far_pid(lane->ring);
}

static bool take_ring(dref_lane *lane, const dref_message *message, dref_lane_view view)
{
    return message->has_ring && dref_ring_accept(&lane->offer, &lane->ring, NULL) == DREF_OK &&
           is_direct(lane, message, view) && hang_doorbell(lane, NULL) == DREF_OK;
}

dref_status dref_lane_hear(dref_lane *lane, const dref_message *message, dref_lane_view view,
                           bool *out_answers, dref_error *err)
{
    *out_answers = false;

    if (lane->stage == DREF_LANE_OFFERED) {
        if (take_ring(lane, message, view))
            lane->stage = DREF_LANE_ENTERING;
        else
            give_up(lane);
        dref_ring_offer_fini(&lane->offer);
        *out_answers = true;
    } else if (lane->stage == DREF_LANE_LEFT && !message->has_ring) {
        give_up(lane);
    } else if (lane->stage == DREF_LANE_LEFT) {
        DREF_TRY(hang_doorbell(lane, err));
        lane->stage = DREF_LANE_ENTERED;
        *out_answers = true;
    } else if (lane->stage == DREF_LANE_ENTERING && message->has_ring) {
        lane->stage = DREF_LANE_ENTERED;
    } else {
        return dref_fail(err, DREF_INVALID_ARGUMENT, "a message about a ring came out of turn");
    }
    return DREF_OK;
}

/* ---- Sending ---- */

static dref_status write_some(dref_lane *lane, dref_error *err)
{
    size_t count;
    dref_view rest = {lane->frames.data + lane->sent, lane->flushed - lane->sent};
    DREF_TRY(dref_ring_write(lane->ring, rest, &count, err));

    lane->sent += count;
    return DREF_OK;
}

/* Drops what has been sent, once that is most of the buffer. */
static void drop_sent(dref_lane *lane)
{
    dref_bytes *frames = &lane->frames;
    size_t rest = frames->size - lane->sent;
    if (rest > lane->sent)
        return;

    memmove(frames->data, frames->data + lane->sent, rest);
    dref_bytes_truncate(frames, rest);
    lane->flushed -= lane->sent;
    lane->sent = 0;
    if (rest == 0 && frames->capacity > KEPT_BUFFER)
        dref_bytes_fini(frames);
}

static dref_status write_flushed(dref_lane *lane, dref_error *err)
{
    if (lane->sent == lane->flushed)
        return DREF_OK;

    DREF_TRY(write_some(lane, err));
    if (lane->sent < lane->flushed) {
        dref_ring_arm(lane->ring);
        DREF_TRY(write_some(lane, err));
    }

    drop_sent(lane);
    return DREF_OK;
}

dref_status dref_lane_flush(dref_lane *lane, dref_error *err)
{
    lane->flushed = lane->frames.size;
    return write_flushed(lane, err);
}

/* ---- Receiving ---- */

dref_status dref_lane_read(dref_lane *lane, char *room, size_t size, size_t *out_count,
                           dref_error *err)
{
    *out_count = 0;
    dref_view unread;
    DREF_TRY(dref_ring_peek(lane->ring, &unread, err));
    if (unread.size == 0)
        return DREF_OK;

    *out_count = DREF_MIN_OF(size, unread.size);
    memcpy(room, unread.data, *out_count);
    dref_ring_consume(lane->ring, *out_count);
    return DREF_OK;
}

void dref_lane_await(dref_lane *lane)
{
    dref_ring_arm(lane->ring);
}

dref_status dref_lane_answer(dref_lane *lane, dref_error *err)
{
    dref_ring_disarm(lane->ring, true);
    return write_flushed(lane, err);
}

void dref_lane_watch(dref_lane *lane)
{
    if (lane->sent == lane->flushed)
        dref_ring_disarm(lane->ring, false);
}
