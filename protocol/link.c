/* Sending: frames gather in `waiting`. A flush swaps that with `leaving` and hands it to nng; when
 * nng is done, whatever was flushed meanwhile follows in one write.
 *
 * Receiving: `inbox` belongs to nng while a read is in flight, and otherwise to the receiver, who
 * starts the next read on finding no whole frame.
 *
 * An operation left to nng costs two of its threads a wake-up. So a write is first tried on the
 * spot, and a link that is watched starts no read but tries one whenever it is asked.
 *
 * On a ring, the lane keeps the frames to send, and the receiver fills the inbox itself. The stream
 * is then left idle: the doorbell shows when the other end has gone.
 *
 * A failure on either side closes the stream, which ends the other side's operation too. */
#include "protocol/link.h"

#include <nng/nng.h>
#include <pthread.h>
#include <string.h>

#include "common/clock.h"
#include "common/memory.h"
#include "protocol/alarm.h"
#include "protocol/codec.h"
#include "protocol/handshake.h"
#include "protocol/lane.h"
#include "protocol/stream.h"

enum {
    FIRST_INBOX = 64 << 10,
    BULK_INBOX = 1 << 20,     /* large frames come in runs, so there is room to read several */
    KEPT_BUFFER = 4 << 20,    /* a send buffer that grew past this is given back */
    WORTH_SENDING = 32 << 10, /* this much gains nothing by waiting for more */
    REDIAL_MS = 5,            /* while the listener has too many callers waiting */
    DIAL_MS = 3500,           /* Linux sends its third SYN after 3 s */
};

#define LINGER DREF_MILLISECOND

struct dref_link {
    dref_waker waker;
    dref_scheme scheme;
    dref_caller_role role;
    nng_stream_dialer *dialer;
    dref_handshake *handshake; /* a caller's, on TCP */
    dref_proof proof;
    nng_aio *dial_aio;
    nng_aio *redial_aio;
    nng_aio *send_aio;
    nng_aio *receive_aio;
    nng_aio *try_aio; /* under the lock */

    pthread_mutex_t lock; /* for all below */
    nng_stream *stream;   /* NULL until connected */
    bool is_proving;      /* the stream is the handshake's */
    dref_error failure;
    dref_lane lane; /* only the receiver changes its stage */

    dref_bytes waiting;
    dref_bytes leaving;
    size_t sent; /* of `leaving` */
    bool flushed;
    dref_alarm *linger; /* made when first needed */
    bool lingering;
    bool backlog_awaited;

    char *inbox;
    size_t capacity;
    size_t filled;
    bool reading;
    bool is_drained; /* the stream, by the last read that was tried */
    int watchers;
    bool is_put_off; /* the waker is called when the linger ends, so nothing need be awaited */

    /* The receiver's own: the part of the inbox that it has been handed and has not read. */
    dref_view unread;
    dref_decoder decoder;
};

static void fail(dref_link *link, const dref_error *cause)
{
    if (link->failure.code != DREF_OK)
        return;

    link->failure = *cause;
    dref_lane_close(&link->lane);
    if (link->dialer)
        nng_stream_dialer_close(link->dialer);
    if (link->is_proving && dref_handshake_abort(link->handshake, cause))
        return;
    if (link->stream)
        nng_stream_close(link->stream);
}

static void fail_with_result(dref_link *link, int result)
{
    /* That is how nng's TLS reports an orderly close. */
    bool is_closed = link->stream && result == NNG_ECONNREFUSED;
    dref_error cause;
    dref_stream_fail(&cause, is_closed ? NNG_ECLOSED : result);

    /* Unlike a wrong key, a firewall or a route that forbids it may be gone at the next try. */
    if (link->scheme != DREF_SCHEME_IPC && result == NNG_EPERM)
        dref_error_set(&cause, DREF_UNAVAILABLE, "the network forbids the connection");
    fail(link, &cause);
}

static bool is_open(const dref_link *link)
{
    return link->stream && !link->is_proving && link->failure.code == DREF_OK;
}

/* Ends a callback of nng's. */
static void unlock_and_wake(dref_link *link, bool wake)
{
    pthread_mutex_unlock(&link->lock);
    if (wake)
        link->waker.wake(link->waker.context);
}

/* ---- Sending ---- */

static void write_rest(dref_link *link)
{
    nng_iov rest = {link->leaving.data + link->sent, link->leaving.size - link->sent};
    nng_aio_set_iov(link->send_aio, 1, &rest);
    nng_stream_send(link->stream, link->send_aio);
}

static bool can_try(const dref_link *link)
{
    return link->scheme != DREF_SCHEME_TLS;
}

static void drop_leaving(dref_link *link)
{
    if (link->leaving.capacity > KEPT_BUFFER)
        dref_bytes_fini(&link->leaving);
    dref_bytes_truncate(&link->leaving, 0);
    link->sent = 0;
}

static bool can_write(const dref_link *link)
{
    return link->leaving.size == 0 && is_open(link);
}

/* What the system takes at once need never be copied into the hole. */
static void write_waiting(dref_link *link, dref_frame_hole hole)
{
    dref_bytes empty = link->leaving;
    link->leaving = link->waiting;
    link->waiting = empty;
    link->flushed = false;

    /* A failure is met again by nng, whose callback tells the receiver. */
    if (can_try(link))
        dref_stream_try_write(link->stream, link->try_aio, dref_bytes_view(&link->leaving), hole,
                              &link->sent);

    size_t first = DREF_MAX_OF(link->sent, hole.position);
    size_t end = hole.position + hole.bytes.size;
    if (first < end)
        memcpy(link->leaving.data + first, hole.bytes.data + (first - hole.position), end - first);

    if (link->sent < link->leaving.size)
        write_rest(link);
    else
        drop_leaving(link);
}

static void write_flushed(dref_link *link)
{
    if (link->flushed && can_write(link))
        write_waiting(link, (dref_frame_hole){0});
}

static void flush_stream(dref_link *link)
{
    link->flushed = link->waiting.size > 0;
    write_flushed(link);
}

static void flush(dref_link *link)
{
    dref_error cause;
    if (!dref_lane_sends(&link->lane))
        flush_stream(link);
    else if (dref_lane_flush(&link->lane, &cause) != DREF_OK)
        fail(link, &cause);
}

static void on_written(void *context)
{
    dref_link *link = context;
    pthread_mutex_lock(&link->lock);

    int result = nng_aio_result(link->send_aio);
    if (result != 0)
        fail_with_result(link, result);
    else
        link->sent += nng_aio_count(link->send_aio);

    if (link->sent == link->leaving.size) {
        drop_leaving(link);
        write_flushed(link);
    } else if (is_open(link)) {
        write_rest(link);
    }

    bool wake = result != 0 || link->backlog_awaited;
    link->backlog_awaited = false;
    unlock_and_wake(link, wake);
}

static void on_lingered(void *context)
{
    dref_link *link = context;
    pthread_mutex_lock(&link->lock);
    link->lingering = false;
    flush(link);

    bool wake = link->is_put_off;
    link->is_put_off = false;
    unlock_and_wake(link, wake);
}

/* False if there is no alarm to be had. */
static bool linger(dref_link *link)
{
    if (!link->linger)
        link->linger = dref_alarm_create(LINGER, (dref_waker){on_lingered, link});
    if (link->linger && !link->lingering) {
        link->lingering = true;
        dref_alarm_set(link->linger);
    }
    return link->lingering;
}

dref_status dref_link_queue(dref_link *link, const dref_message *message, size_t *out_size,
                            dref_error *err)
{
    pthread_mutex_lock(&link->lock);
    bool is_on_ring = dref_lane_sends(&link->lane);
    dref_bytes *frames = is_on_ring ? &link->lane.frames : &link->waiting;
    size_t start = frames->size;

    dref_frame_hole hole = {0};
    dref_status status = !is_on_ring && can_write(link)
                             ? dref_encode_around(frames, message, &hole, err)
                             : dref_encode(frames, message, err);
    if (out_size)
        *out_size = frames->size - start;
    if (link->failure.code != DREF_OK)
        dref_bytes_truncate(frames, start);
    else if (status == DREF_OK && hole.bytes.size > 0)
        write_waiting(link, hole);
    pthread_mutex_unlock(&link->lock);
    return status;
}

void dref_link_flush(dref_link *link)
{
    pthread_mutex_lock(&link->lock);
    flush(link);
    pthread_mutex_unlock(&link->lock);
}

void dref_link_flush_soon(dref_link *link)
{
    pthread_mutex_lock(&link->lock);
    size_t gathered = link->waiting.size + link->lane.frames.size - link->lane.flushed;
    if (gathered >= WORTH_SENDING || !linger(link))
        flush(link);
    pthread_mutex_unlock(&link->lock);
}

void dref_link_post(dref_link *link, const dref_message *message)
{
    dref_error cause;
    if (dref_link_queue(link, message, NULL, &cause) == DREF_OK)
        return;

    pthread_mutex_lock(&link->lock);
    fail(link, &cause);
    pthread_mutex_unlock(&link->lock);
}

void dref_link_send(dref_link *link, const dref_message *message)
{
    dref_link_post(link, message);
    dref_link_flush(link);
}

static size_t backlog(const dref_link *link)
{
    if (link->failure.code != DREF_OK)
        return 0;
    return link->waiting.size + link->leaving.size - link->sent + link->lane.frames.size -
           link->lane.sent;
}

size_t dref_link_backlog(dref_link *link)
{
    pthread_mutex_lock(&link->lock);
    size_t size = backlog(link);
    pthread_mutex_unlock(&link->lock);
    return size;
}

bool dref_link_await_backlog(dref_link *link, size_t size)
{
    pthread_mutex_lock(&link->lock);
    if (backlog(link) > size)
        flush(link);

    bool awaited = backlog(link) > size;
    link->backlog_awaited |= awaited;
    pthread_mutex_unlock(&link->lock);
    return awaited;
}

/* ---- Receiving ---- */

/* The bytes that the inbox must hold before its first frame is whole. */
static size_t wanted(const dref_link *link)
{
    return link->filled < DREF_FRAME_PREFIX ? DREF_FRAME_PREFIX : dref_frame_size(link->inbox);
}

static dref_status make_room(dref_link *link, dref_error *err)
{
    size_t size = wanted(link);
    if (size > DREF_MAX_FRAME)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "a frame of %zu bytes was announced, but the limit is %d", size,
                         DREF_MAX_FRAME);
    if (size <= link->capacity)
        return DREF_OK;

    size_t capacity = size + (size <= FIRST_INBOX ? FIRST_INBOX : BULK_INBOX);
    char *inbox = dref_realloc(link->inbox, capacity);
    if (!inbox)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a frame of %zu bytes", size);

    link->inbox = inbox;
    link->capacity = capacity;
    return DREF_OK;
}

static void read_more(dref_link *link)
{
    dref_error cause;
    if (make_room(link, &cause) != DREF_OK)
        fail(link, &cause);

    link->reading = is_open(link);
    if (link->reading) {
        nng_iov room = {link->inbox + link->filled, link->capacity - link->filled};
        nng_aio_set_iov(link->receive_aio, 1, &room);
        nng_stream_recv(link->stream, link->receive_aio);
    }
}

static void on_read(void *context)
{
    dref_link *link = context;
    pthread_mutex_lock(&link->lock);
    link->reading = false;

    int result = nng_aio_result(link->receive_aio);
    if (result != 0 || nng_aio_count(link->receive_aio) == 0)
        fail_with_result(link, result ? result : NNG_ECLOSED);
    else
        link->filled += nng_aio_count(link->receive_aio);

    if (link->filled < wanted(link))
        read_more(link);
    unlock_and_wake(link, !link->reading);
}

/* Gives the number of bytes. */
static size_t try_read(dref_link *link)
{
    dref_error cause;
    if (make_room(link, &cause) != DREF_OK) {
        fail(link, &cause);
        return 0;
    }

    char *room = link->inbox + link->filled;
    size_t size = link->capacity - link->filled;
    size_t count;
    if (dref_lane_receives(&link->lane)) {
        if (dref_lane_read(&link->lane, room, size, &count, &cause) != DREF_OK)
            fail(link, &cause);
        return count;
    }

    /* A try that finds nothing leaves nng's poller to be woken in vain by the next bytes. */
    if (link->is_drained) {
        link->is_drained = false;
        return 0;
    }

    int result = dref_stream_try_read(link->stream, link->try_aio, room, size, &count);
    if (result != 0)
        fail_with_result(link, result);
    link->is_drained = count > 0 && count < size;
    return count;
}

static bool has_frame(const dref_link *link)
{
    return link->filled >= wanted(link);
}

static void read_what_has_come(dref_link *link)
{
    for (size_t count = 1; count > 0 && !has_frame(link) && is_open(link); link->filled += count)
        count = try_read(link);
}

/* Sees to it that the waker is called when more comes. */
static void await_more(dref_link *link)
{
    if (dref_lane_receives(&link->lane)) {
        dref_lane_await(&link->lane);
        read_what_has_come(link);
    } else {
        read_more(link);
    }
}

/* Hands the receiver the inbox if it starts with a whole frame, and otherwise hands it to nng. */
static dref_status refill(dref_link *link, dref_error *err)
{
    if (link->unread.data) {
        memmove(link->inbox, link->unread.data, link->unread.size);
        link->filled = link->unread.size;
        link->unread = (dref_view){0};
    }

    if (link->reading)
        return DREF_OK;

    bool is_watched = link->watchers > 0;
    if (is_watched || dref_lane_receives(&link->lane))
        read_what_has_come(link);
    if (!is_watched && !link->is_put_off && !has_frame(link))
        await_more(link);

    if (!link->reading && has_frame(link)) {
        link->unread = (dref_view){link->inbox, link->filled};
        return DREF_OK;
    }
    return link->failure.code == DREF_OK ? DREF_OK : dref_error_copy(err, &link->failure);
}

/* Breaks the link because of what has come, and drops the rest of that. */
static dref_status refuse(dref_link *link, const dref_error *cause, dref_error *err)
{
    link->unread.size = 0;
    pthread_mutex_lock(&link->lock);
    fail(link, cause);
    pthread_mutex_unlock(&link->lock);
    return dref_error_copy(err, cause);
}

static dref_status take_message(dref_link *link, dref_received *out_received, dref_error *err)
{
    out_received->frame = (dref_view){0};
    if (!dref_frame_take(&link->unread, &out_received->frame)) {
        pthread_mutex_lock(&link->lock);
        dref_status status = refill(link, err);
        pthread_mutex_unlock(&link->lock);
        if (!dref_frame_take(&link->unread, &out_received->frame))
            return status;
    }

    dref_error cause;
    if (dref_decode(&link->decoder, out_received->frame, &out_received->message, &cause) == DREF_OK)
        return DREF_OK;

    out_received->frame = (dref_view){0};
    return refuse(link, &cause, err);
}

static dref_status move_on(dref_link *link, dref_received *received, dref_error *err);

dref_status dref_link_receive(dref_link *link, dref_received *out_received, dref_error *err)
{
    DREF_TRY(take_message(link, out_received, err));
    return dref_lane_is_moving(&link->lane) ? move_on(link, out_received, err) : DREF_OK;
}

dref_view dref_link_unread(const dref_link *link)
{
    return link->unread;
}

void dref_link_skip(dref_link *link, size_t size)
{
    link->unread.data += size;
    link->unread.size -= size;
}

bool dref_link_put_off(dref_link *link)
{
    pthread_mutex_lock(&link->lock);
    bool is_put_off = link->is_put_off = linger(link);
    pthread_mutex_unlock(&link->lock);
    return is_put_off;
}

/* ---- Moving to a ring ---- */

static bool on_doorbell(void *context)
{
    dref_link *link = context;
    dref_error cause;
    pthread_mutex_lock(&link->lock);
    if (dref_lane_answer(&link->lane, &cause) != DREF_OK)
        fail(link, &cause);

    bool is_whole = dref_ring_doorbell(link->lane.ring) >= 0;
    unlock_and_wake(link, true);
    return is_whole;
}

static void lock_lane(dref_link *link, dref_porter *porter)
{
    pthread_mutex_lock(&link->lock);
    link->lane.doorbell = (dref_doorbell){.porter = porter, .answer = on_doorbell, .context = link};
}

static dref_lane_view view_stream(dref_link *link)
{
    if (link->scheme == DREF_SCHEME_IPC)
        return (dref_lane_view){.far_pid = dref_link_pid(link)};

    const char *caller = link->dialer ? NNG_OPT_LOCADDR : NNG_OPT_REMADDR;
    return (dref_lane_view){.caller_port = dref_stream_port(link->stream, caller)};
}

/* This goes by the stream, even as the last word there. */
static void tell_of_ring(dref_link *link, bool has_ring)
{
    dref_error cause;
    dref_message message = {
        .kind = DREF_MESSAGE_RING,
        .has_ring = has_ring,
        .caller_port = view_stream(link).caller_port,
    };
    if (dref_encode(&link->waiting, &message, &cause) != DREF_OK)
        fail(link, &cause);
    flush_stream(link);
}

dref_ring_ticket dref_link_offer_ring(dref_link *link, dref_porter *porter)
{
    lock_lane(link, porter);
    dref_ring_ticket ticket = dref_lane_offer(&link->lane);
    pthread_mutex_unlock(&link->lock);
    return ticket;
}

void dref_link_join_ring(dref_link *link, const dref_ring_ticket *ticket, dref_porter *porter)
{
    lock_lane(link, porter);
    if (is_open(link) && dref_lane_join(&link->lane, ticket))
        tell_of_ring(link, true);
    pthread_mutex_unlock(&link->lock);
}

static dref_status hear_of_ring(dref_link *link, const dref_message *message, dref_error *err)
{
    if (!is_open(link))
        return dref_error_copy(err, &link->failure);

    bool answers;
    DREF_TRY(dref_lane_hear(&link->lane, message, view_stream(link), &answers, err));
    if (dref_lane_receives(&link->lane) && link->unread.size > 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "bytes followed the move to shared memory");

    if (answers)
        tell_of_ring(link, dref_lane_sends(&link->lane));
    return DREF_OK;
}

/* Shows the lane what was received, and takes the next message in place of one that is its own. */
static dref_status move_on(dref_link *link, dref_received *received, dref_error *err)
{
    if (received->frame.size == 0)
        return DREF_OK;

    dref_error cause;
    dref_status status = DREF_OK;
    bool is_own = received->message.kind == DREF_MESSAGE_RING;
    pthread_mutex_lock(&link->lock);
    if (is_own)
        status = hear_of_ring(link, &received->message, &cause);
    else
        dref_lane_note(&link->lane, &received->message);
    pthread_mutex_unlock(&link->lock);

    if (!is_own)
        return DREF_OK;
    received->frame = (dref_view){0};
    return status == DREF_OK ? dref_link_receive(link, received, err) : refuse(link, &cause, err);
}

bool dref_link_is_on_ring(dref_link *link)
{
    pthread_mutex_lock(&link->lock);
    bool is_on_ring = dref_lane_sends(&link->lane);
    pthread_mutex_unlock(&link->lock);
    return is_on_ring;
}

const char *dref_link_transport(dref_link *link)
{
    return dref_link_is_on_ring(link) ? "shm" : dref_scheme_name(link->scheme);
}

/* ---- Watching ---- */

bool dref_link_watch(dref_link *link)
{
    pthread_mutex_lock(&link->lock);
    bool is_on_ring = dref_lane_receives(&link->lane);
    if (is_on_ring)
        dref_lane_watch(&link->lane);

    bool is_watched = is_on_ring || can_try(link);
    link->watchers += is_watched;
    link->is_put_off = false;
    pthread_mutex_unlock(&link->lock);
    return is_watched;
}

void dref_link_unwatch(dref_link *link, bool returns_soon)
{
    pthread_mutex_lock(&link->lock);
    link->watchers--;

    /* Asking for the doorbell is soon undone, but a read that nng has started is not. */
    link->is_put_off = returns_soon && !dref_lane_receives(&link->lane) && linger(link);
    pthread_mutex_unlock(&link->lock);
}

/* ---- Lifetime ---- */

static void open_and_unlock(dref_link *link)
{
    write_flushed(link);
    read_more(link);
    unlock_and_wake(link, !link->reading || link->backlog_awaited);
}

static void on_handshake(void *context)
{
    dref_link *link = context;
    pthread_mutex_lock(&link->lock);
    link->is_proving = false;

    dref_caller_role role;
    dref_error cause;
    if (dref_handshake_result(link->handshake, &role, &cause) != DREF_OK)
        fail(link, &cause);
    open_and_unlock(link);
}

static void on_dialled(void *context)
{
    dref_link *link = context;
    pthread_mutex_lock(&link->lock);

    int result = nng_aio_result(link->dial_aio);
    if (result == NNG_EAGAIN && link->failure.code == DREF_OK) {
        nng_sleep_aio(REDIAL_MS, link->redial_aio);
    } else if (result != 0) {
        fail_with_result(link, result);
    } else {
        link->stream = nng_aio_get_output(link->dial_aio, 0);
        link->is_proving = link->handshake && link->failure.code == DREF_OK;
        if (link->is_proving)
            dref_handshake_start(link->handshake, link->stream, &link->proof);
    }
    open_and_unlock(link);
}

static void on_redial(void *context)
{
    dref_link *link = context;
    pthread_mutex_lock(&link->lock);
    if (link->failure.code == DREF_OK)
        nng_stream_dialer_dial(link->dialer, link->dial_aio);
    pthread_mutex_unlock(&link->lock);
}

static dref_link *create(dref_waker waker)
{
    dref_link *link = dref_calloc(1, sizeof *link);
    if (!link)
        return NULL;

    link->waker = waker;
    pthread_mutex_init(&link->lock, NULL);
    if (nng_aio_alloc(&link->dial_aio, on_dialled, link) != 0 ||
        nng_aio_alloc(&link->redial_aio, on_redial, link) != 0 ||
        nng_aio_alloc(&link->try_aio, NULL, NULL) != 0 ||
        nng_aio_alloc(&link->send_aio, on_written, link) != 0 ||
        nng_aio_alloc(&link->receive_aio, on_read, link) != 0) {
        dref_link_destroy(link);
        return NULL;
    }
    return link;
}

dref_link *dref_link_adopt(nng_stream *stream, dref_scheme scheme, dref_caller_role role,
                           dref_waker waker)
{
    dref_link *link = create(waker);
    if (!link) {
        nng_stream_free(stream);
        return NULL;
    }

    link->stream = stream;
    link->scheme = scheme;
    link->role = role;
    return link;
}

static bool prepare_proof(dref_link *link, const dref_credentials *credentials)
{
    nng_aio_set_timeout(link->dial_aio, DIAL_MS);
    dref_proof_init(&link->proof, credentials, true, link->scheme == DREF_SCHEME_TLS);
    link->handshake = dref_handshake_create((dref_waker){on_handshake, link});
    return link->handshake != NULL;
}

dref_status dref_link_dial(const char *url, const dref_credentials *credentials, dref_waker waker,
                           dref_link **out_link, dref_error *err)
{
    *out_link = NULL;
    dref_address address;
    DREF_TRY(dref_address_parse(url, &address, err));
    DREF_TRY(dref_stream_enter(err));

    /* This is also what starts nng, so it comes before the link's own operations are made. */
    nng_stream_dialer *dialer;
    DREF_TRY(dref_stream_make_dialer(&address, credentials, &dialer, err));

    dref_link *link = create(waker);
    if (!link) {
        nng_stream_dialer_free(dialer);
        return dref_stream_fail(err, NNG_ENOMEM);
    }

    link->dialer = dialer;
    link->scheme = address.scheme;
    if (link->scheme != DREF_SCHEME_IPC && !prepare_proof(link, credentials)) {
        dref_link_destroy(link);
        return dref_stream_fail(err, NNG_ENOMEM);
    }

    *out_link = link;
    nng_stream_dialer_dial(dialer, link->dial_aio);
    return DREF_OK;
}

dref_caller_role dref_link_role(const dref_link *link)
{
    return link->role;
}

dref_address dref_link_local_address(dref_link *link)
{
    dref_address address = {.scheme = link->scheme, .path = ""};
    dref_host_text host;
    if (link->scheme != DREF_SCHEME_IPC && dref_stream_host(link->stream, NNG_OPT_LOCADDR, &host))
        memcpy(address.host, host.text, sizeof host.text);
    return address;
}

void dref_link_inspect(dref_link *link)
{
    if (link->scheme != DREF_SCHEME_TLS)
        return;

    dref_host_text host;
    pthread_mutex_lock(&link->lock);
    bool is_gone = is_open(link) && !dref_stream_host(link->stream, NNG_OPT_REMADDR, &host);
    if (is_gone)
        fail_with_result(link, NNG_ECLOSED);
    unlock_and_wake(link, is_gone);
}

int dref_link_pid(dref_link *link)
{
    uint64_t pid;
    return nng_stream_get_uint64(link->stream, NNG_OPT_IPC_PEER_PID, &pid) == 0 ? (int)pid : 0;
}

void dref_link_close(dref_link *link)
{
    pthread_mutex_lock(&link->lock);
    fail_with_result(link, NNG_ECLOSED);
    pthread_mutex_unlock(&link->lock);
}

void dref_link_destroy(dref_link *link)
{
    if (!link)
        return;

    dref_link_close(link);
    dref_handshake_destroy(link->handshake);
    dref_proof_fini(&link->proof);
    nng_aio *operations[] = {link->dial_aio, link->redial_aio, link->send_aio, link->receive_aio,
                             link->try_aio};
    for (size_t i = 0; i < DREF_COUNT(operations); i++)
        nng_aio_stop(operations[i]);
    for (size_t i = 0; i < DREF_COUNT(operations); i++)
        nng_aio_free(operations[i]);
    dref_alarm_destroy(link->linger);
    dref_lane_fini(&link->lane);

    if (link->stream)
        nng_stream_free(link->stream);
    if (link->dialer)
        nng_stream_dialer_free(link->dialer);
    pthread_mutex_destroy(&link->lock);
    dref_bytes_fini(&link->waiting);
    dref_bytes_fini(&link->leaving);
    dref_decoder_fini(&link->decoder);
    dref_dealloc(link->inbox);
    dref_dealloc(link);
}
