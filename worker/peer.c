/* The handshake, on the link:
 *
 *     caller:  HELLO, PEER     who calls whom, with a ticket if it wants a ring
 *     callee:  HELLO, RING     whether it has left a ring at the offer
 *     caller:  RING            whether it has taken it
 *
 * After two yeses all messages go by the ring, and the link only shows that the other end is there.
 */
#include "worker/peer.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "common/log.h"
#include "common/memory.h"
#include "worker/peer_hatch.h"

enum {
    MAX_BACKLOG = 2 * DREF_PIECE /* on a link */
};

typedef enum stage {
    AWAITS_HELLO,
    AWAITS_INTRODUCTION,
    AWAITS_RING,
    READY,
} stage;

struct dref_peer {
    dref_peer_self *self;
    uint64_t incarnation;
    uint64_t number; /* among the caller's links */
    bool is_caller;
    stage stage;
    dref_error failure;

    dref_link *link;
    atomic_bool stirred; /* the link has something to say */
    bool is_watched;
    dref_peer_listing listing;
    dref_pulse pulse;
    dref_ring_offer offer;
    dref_ring *ring;
    dref_hatch hatch; /* on the ring, once both ends have it */

    bool has_next; /* a message has been peeked at */
    dref_received next;
};

static bool is_on_network(const dref_peer *peer)
{
    return peer->self->scheme != DREF_SCHEME_IPC && !dref_peer_ring(peer);
}

void dref_peer_break(dref_peer *peer, const dref_error *cause)
{
    if (peer->failure.code != DREF_OK)
        return;

    peer->failure = *cause;
    dref_peer_list_remove(&peer->self->connected, &peer->listing);
    dref_link_close(peer->link);
    if (peer->ring)
        dref_ring_close(peer->ring);
}

/* ---- The handshake ---- */

static void send_hello(dref_peer *peer)
{
    dref_message hello = dref_hello_message();
    dref_link_send(peer->link, &hello);
}

static void tell_of_ring(dref_peer *peer)
{
    dref_message message = {.kind = DREF_MESSAGE_RING, .has_ring = peer->ring != NULL};
    dref_link_send(peer->link, &message);
}

/* On TCP the usual cause is that the other worker is on another host. */
static void note_no_ring(const dref_peer *peer, const dref_error *cause)
{
    dref_log(is_on_network(peer) ? DREF_LOG_DEBUG : DREF_LOG_INFO,
             "no shared memory with incarnation %" PRIu64 ": %s", peer->incarnation,
             cause->message);
}

static void introduce(dref_peer *peer)
{
    dref_error cause;
    if (peer->self->shares_memory && dref_ring_offer_init(&peer->offer, &cause) != DREF_OK)
        note_no_ring(peer, &cause);

    dref_message message = {
        .kind = DREF_MESSAGE_PEER,
        .introduction = {peer->self->incarnation, peer->incarnation, peer->offer.ticket,
                         peer->number},
    };
    dref_link_send(peer->link, &message);
}

static dref_status hear_introduction(dref_peer *peer, const dref_introduction *introduction,
                                     dref_error *err)
{
    if (introduction->to != peer->self->incarnation || introduction->from == 0 ||
        introduction->from >= introduction->to)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "incarnation %" PRIu64 " called %" PRIu64 ", but reached %" PRIu64,
                         introduction->from, introduction->to, peer->self->incarnation);
    peer->incarnation = introduction->from;
    peer->number = introduction->link;

    dref_error cause;
    if (peer->self->shares_memory && introduction->ticket.address[0] &&
        dref_ring_join(&introduction->ticket, &peer->ring, &cause) != DREF_OK)
        note_no_ring(peer, &cause);

    tell_of_ring(peer);
    peer->stage = AWAITS_RING;
    return DREF_OK;
}

static void hear_of_ring(dref_peer *peer, bool has_ring)
{
    if (peer->is_caller) {
        dref_error cause;
        if (has_ring && dref_ring_accept(&peer->offer, &peer->ring, &cause) != DREF_OK)
            note_no_ring(peer, &cause);
        dref_ring_offer_fini(&peer->offer);
        tell_of_ring(peer);
    } else if (!has_ring) {
        dref_ring_destroy(peer->ring);
        peer->ring = NULL;
    }

    if (peer->ring)
        dref_hatch_init(&peer->hatch, peer->ring, peer->is_caller);
    peer->stage = READY;
    dref_peer_list_add(&peer->self->connected, &peer->listing,
                       (dref_peer_link){peer->incarnation, peer->ring != NULL});
    peer->stirred = true;
    if (is_on_network(peer))
        dref_pulse_start(&peer->self->pulses, &peer->pulse, peer->link, peer->incarnation,
                         peer->number);
    dref_log(DREF_LOG_DEBUG, "linked to incarnation %" PRIu64 " by %s", peer->incarnation,
             peer->ring ? "shared memory" : "nng");
}

static dref_status refuse(const dref_message *message, dref_error *err)
{
    return dref_fail(err, DREF_INVALID_ARGUMENT, "a message of kind %d came out of turn",
                     (int)message->kind);
}

static dref_status hear(dref_peer *peer, const dref_message *message, dref_error *err)
{
    if (peer->stage == AWAITS_HELLO) {
        peer->stage = peer->is_caller ? AWAITS_RING : AWAITS_INTRODUCTION;
        return dref_hello_check(message, "the other worker", "this one", err);
    }
    if (peer->stage == AWAITS_INTRODUCTION && message->kind == DREF_MESSAGE_PEER)
        return hear_introduction(peer, &message->introduction, err);
    if (peer->stage != AWAITS_RING || message->kind != DREF_MESSAGE_RING)
        return refuse(message, err);

    hear_of_ring(peer, message->has_ring);
    return DREF_OK;
}

/* Reads the link for as long as it carries no parcels. */
static dref_status attend_link(dref_peer *peer, dref_error *err)
{
    while (peer->stage != READY || peer->ring) {
        dref_received received;
        DREF_TRY(dref_link_receive(peer->link, &received, err));
        if (received.frame.size == 0)
            break;

        dref_pulse_hear(&peer->self->pulses, &peer->pulse);
        DREF_TRY(hear(peer, &received.message, err));
    }
    return DREF_OK;
}

/* Makes a failure stick. `cause` has been written only if `status` is one. */
static dref_status settle(dref_peer *peer, dref_status status, const dref_error *cause,
                          dref_error *err)
{
    if (status != DREF_OK)
        dref_peer_break(peer, cause);
    return peer->failure.code == DREF_OK ? DREF_OK : dref_error_copy(err, &peer->failure);
}

static dref_status shake_hands(dref_peer *peer, dref_error *err)
{
    dref_error cause;
    if (peer->pulse.is_severed)
        return settle(
            peer,
            dref_fail(&cause, DREF_UNAVAILABLE, "its other end has heard nothing from this one"),
            &cause, err);

    bool is_due = peer->stage != READY && peer->failure.code == DREF_OK;
    return settle(peer, is_due ? attend_link(peer, &cause) : DREF_OK, &cause, err);
}

static dref_status look(dref_peer *peer, dref_error *err);

bool dref_peer_check(dref_peer *peer)
{
    if (shake_hands(peer, NULL) != DREF_OK)
        return false;

    if (!dref_peer_ring(peer))
        return look(peer, NULL) == DREF_OK;

    dref_error cause;
    bool stirred = peer->stirred && atomic_exchange(&peer->stirred, false);
    return !stirred || settle(peer, attend_link(peer, &cause), &cause, NULL) == DREF_OK;
}

uint64_t dref_peer_incarnation(const dref_peer *peer)
{
    return peer->stage == READY ? peer->incarnation : 0;
}

dref_ring *dref_peer_ring(const dref_peer *peer)
{
    return peer->hatch.ring;
}

bool dref_peer_watch(dref_peer *peer)
{
    if (peer->stage == READY && !peer->ring && !peer->is_watched)
        peer->is_watched = dref_link_watch(peer->link);
    return peer->is_watched || dref_peer_ring(peer);
}

void dref_peer_unwatch(dref_peer *peer, bool returns_soon)
{
    if (peer->is_watched)
        dref_link_unwatch(peer->link, returns_soon);
    peer->is_watched = false;
}

/* ---- Lifetime ---- */

static void on_link(void *context)
{
    dref_peer *peer = context;
    peer->stirred = true;
    peer->self->waker.wake(peer->self->waker.context);
}

static dref_status create(dref_peer_self *self, dref_peer **out_peer, dref_error *err)
{
    *out_peer = dref_calloc(1, sizeof **out_peer);
    if (!*out_peer)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a link to another worker");

    (*out_peer)->self = self;
    return DREF_OK;
}

dref_status dref_peer_dial(dref_peer_self *self, uint64_t incarnation, const char *url,
                           dref_peer **out_peer, dref_error *err)
{
    *out_peer = NULL;
    dref_peer *peer;
    DREF_TRY(create(self, &peer, err));
    peer->incarnation = incarnation;
    peer->is_caller = true;
    if (self->scheme != DREF_SCHEME_IPC)
        peer->number = ++self->dials;
    dref_pulse_hear(&self->pulses, &peer->pulse);

    dref_credentials credentials = {self->keys, DREF_ROLE_PEER};
    dref_status status =
        dref_link_dial(url, &credentials, (dref_waker){on_link, peer}, &peer->link, err);
    if (status != DREF_OK) {
        dref_peer_destroy(peer);
        return status;
    }

    send_hello(peer);
    introduce(peer);
    *out_peer = peer;
    return DREF_OK;
}

dref_status dref_peer_accept(dref_peer_self *self, dref_listener *listener, dref_peer **out_peer,
                             dref_error *err)
{
    *out_peer = NULL;
    dref_peer *peer;
    DREF_TRY(create(self, &peer, err));

    peer->link = dref_listener_accept(listener, (dref_waker){on_link, peer});
    if (!peer->link) {
        dref_peer_destroy(peer);
        return DREF_OK;
    }

    send_hello(peer);
    *out_peer = peer;
    return DREF_OK;
}

void dref_peer_destroy(dref_peer *peer)
{
    if (!peer)
        return;

    dref_peer_list_remove(&peer->self->connected, &peer->listing);
    dref_pulse_stop(&peer->self->pulses, &peer->pulse);
    dref_link_destroy(peer->link);
    dref_ring_offer_fini(&peer->offer);
    dref_ring_destroy(peer->ring);
    dref_hatch_fini(&peer->hatch);
    dref_dealloc(peer);
}

/* ---- Sending ---- */

const char *dref_source_view(const dref_source *source, size_t offset, size_t size, char *spare)
{
    size_t run;
    size_t start = dref_stripe_locate(&source->stripe, offset, &run);
    if (run >= size)
        return source->whole + start;

    dref_stripe_pack(&source->stripe, source->whole, offset, size, spare);
    return spare;
}

/* A source with gaps is packed a piece of the usual size at a time. */
static size_t largest_piece(const dref_peer *peer, const dref_source *source)
{
    return peer->ring || source->stripe.count > 1 ? DREF_PIECE : DREF_MAX_PIECE;
}

static dref_status post_on_link(dref_peer *peer, dref_message message, const dref_source *source,
                                size_t *out_sent, dref_error *err)
{
    *out_sent = 0;
    if (dref_link_await_backlog(peer->link, MAX_BACKLOG))
        return DREF_OK;

    char spare[DREF_PIECE];
    dref_parcel *piece = &message.parcel;
    if (message.kind == DREF_MESSAGE_PIECE)
        piece->data =
            (dref_view){dref_source_view(source, piece->offset, piece->size, spare), piece->size};
    return dref_link_queue(peer->link, &message, out_sent, err);
}

dref_status dref_peer_post(dref_peer *peer, dref_message *message, const dref_source *source,
                           bool *out_posted, dref_error *err)
{
    *out_posted = false;
    DREF_TRY(shake_hands(peer, err));
    if (peer->stage != READY)
        return DREF_OK;

    if (message->kind == DREF_MESSAGE_PIECE)
        message->parcel.size = DREF_MIN_OF(message->parcel.size, largest_piece(peer, source));

    size_t sent;
    dref_error cause;
    dref_status status = peer->ring ? dref_hatch_post(&peer->hatch, message, source, &sent, &cause)
                                    : post_on_link(peer, *message, source, &sent, &cause);
    DREF_TRY(settle(peer, status, &cause, err));

    /* Only the executor sends, so no update is lost. */
    _Atomic uint64_t *total = &peer->self->bytes_sent;
    atomic_store_explicit(total, *total + sent, memory_order_relaxed);
    *out_posted = sent > 0;
    return DREF_OK;
}

void dref_peer_flush(dref_peer *peer)
{
    if (peer->ring)
        dref_ring_flush(peer->ring);
    else
        dref_link_flush(peer->link);
}

/* ---- Receiving ---- */

static dref_status receive_on_link(dref_peer *peer, dref_error *err)
{
    do {
        dref_status status = dref_link_receive(peer->link, &peer->next, err);
        peer->has_next = peer->next.frame.size > 0;
        if (!peer->has_next)
            return status;
        dref_pulse_hear(&peer->self->pulses, &peer->pulse);
    } while (peer->next.message.kind == DREF_MESSAGE_PING);
    return DREF_OK;
}

static dref_status receive(dref_peer *peer, dref_error *err)
{
    dref_message *message = &peer->next.message;
    DREF_TRY(peer->ring ? dref_hatch_receive(&peer->hatch, message, &peer->has_next, err)
                        : receive_on_link(peer, err));

    if (!peer->has_next || message->kind == DREF_MESSAGE_VOTE)
        return DREF_OK;
    if (message->kind != DREF_MESSAGE_PIECE)
        return refuse(message, err);
    if (message->parcel.data.size != message->parcel.size)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "a piece of %" PRIu64 " bytes came with %zu",
                         message->parcel.size, message->parcel.data.size);
    return DREF_OK;
}

static dref_status look(dref_peer *peer, dref_error *err)
{
    DREF_TRY(shake_hands(peer, err));

    dref_error cause;
    if (peer->stage == READY && !peer->has_next)
        return settle(peer, receive(peer, &cause), &cause, err);
    return DREF_OK;
}

static dref_status miss(dref_peer *peer, dref_error *err)
{
    dref_error cause;
    dref_peer_self *self = peer->self;
    dref_status status = dref_pulse_miss(&self->pulses, &peer->pulse, &cause);
    if (status != DREF_OK) {
        dref_introduction notice = {.to = peer->incarnation, .link = peer->number};
        dref_link_send(self->controller,
                       &(dref_message){.kind = DREF_MESSAGE_SEVER, .introduction = notice});
    }
    return settle(peer, status, &cause, err);
}

dref_status dref_peer_peek(dref_peer *peer, const dref_message **out_message, dref_error *err)
{
    *out_message = NULL;
    DREF_TRY(look(peer, err));

    if (peer->has_next)
        *out_message = &peer->next.message;
    else if (is_on_network(peer))
        return miss(peer, err);
    return DREF_OK;
}

char *dref_peer_tray(const dref_peer *peer)
{
    return peer->ring ? dref_hatch_tray(&peer->hatch) : NULL;
}

void dref_peer_release(dref_peer *peer)
{
    peer->has_next = false;
    if (peer->ring)
        dref_hatch_release(&peer->hatch);
}
