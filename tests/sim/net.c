#include "tests/sim/net.h"

#include <stdlib.h>
#include <string.h>

#include "protocol/codec.h"
#include "tests/sim/process.h"

typedef struct sim_frame {
    struct sim_frame *next;
    int64_t arrival;
    size_t size;
    char bytes[];
} sim_frame;

static struct net {
    int64_t longest_delay[SIM_HOSTS][SIM_HOSTS];
    int64_t stalled_until[SIM_HOSTS][SIM_HOSTS];
    sim_socket *sockets;
    dref_bytes encoded;
} net;

void sim_net_begin(int64_t longest_delay)
{
    net = (struct net){0};
    for (int from = 0; from < SIM_HOSTS; from++) {
        for (int to = 0; to < SIM_HOSTS; to++)
            net.longest_delay[from][to] = sim_span(20 * DREF_MICROSECOND, longest_delay);
    }
}

/* Drops the frames that would arrive after `time`. */
static void drop_after(sim_socket *socket, int64_t time)
{
    sim_frame **link = &socket->first;
    for (socket->last = NULL; *link && (*link)->arrival <= time; link = &(*link)->next)
        socket->last = *link;

    for (sim_frame *dropped; (dropped = *link);) {
        *link = dropped->next;
        free(dropped);
    }
}

void sim_net_end(void)
{
    for (sim_socket *socket = net.sockets; socket; socket = socket->next_made) {
        drop_after(socket, -1);
        free(socket->current);
        dref_decoder_fini(socket->decoder);
    }
    dref_bytes_fini(&net.encoded);
}

static sim_socket *make_socket(int host)
{
    sim_socket *socket = sim_alloc(sizeof *socket);
    socket->host = host;
    socket->decoder = sim_alloc(sizeof *socket->decoder);
    socket->next_made = net.sockets;
    return net.sockets = socket;
}

sim_socket *sim_socket_connect(int host, int other_host, dref_waker waker)
{
    sim_socket *socket = make_socket(host);
    socket->waker = waker;
    socket->other = make_socket(other_host);
    socket->other->other = socket;
    return socket;
}

/* ---- Frames ---- */

static void wake(void *subject)
{
    const sim_socket *socket = subject;
    if (!socket->is_closed && socket->waker.wake)
        socket->waker.wake(socket->waker.context);
}

static int64_t arrival_at(const sim_socket *to)
{
    int from = to->other->host;
    int64_t start = DREF_MAX_OF(sim_now(), net.stalled_until[from][to->host]);
    return start + sim_span(10 * DREF_MICROSECOND, net.longest_delay[from][to->host]);
}

size_t sim_socket_send(sim_socket *socket, const dref_message *message)
{
    sim_process *sender = sim_become(NULL);
    dref_error err;
    dref_bytes_truncate(&net.encoded, 0);
    if (dref_encode(&net.encoded, message, &err) != DREF_OK)
        sim_fail("a message of kind %d cannot be encoded: %s", message->kind, err.message);
    sim_become(sender);

    sim_socket *to = socket->other;
    sim_frame *frame =
        socket->is_closed || to->breaks_at ? NULL : malloc(sizeof *frame + net.encoded.size);
    if (!frame)
        return net.encoded.size;

    int64_t arrival = arrival_at(to);
    if (arrival > to->last_arrival) {
        to->last_arrival = arrival;
        sim_after(arrival - sim_now(), wake, to);
    }

    *frame = (sim_frame){.arrival = to->last_arrival, .size = net.encoded.size};
    memcpy(frame->bytes, net.encoded.data, frame->size);
    *(to->last ? &to->last->next : &to->first) = frame;
    to->last = frame;
    return frame->size;
}

dref_status sim_socket_receive(sim_socket *socket, dref_received *out_received, dref_error *err)
{
    free(socket->current);
    socket->current = NULL;
    out_received->frame = (dref_view){0};

    sim_frame *frame = socket->first;
    if (socket->is_closed || (!frame && socket->breaks_at && socket->breaks_at <= sim_now()))
        return dref_fail(err, DREF_UNAVAILABLE, "the connection ended");
    if (!frame || frame->arrival > sim_now())
        return DREF_OK;

    socket->current = frame;
    socket->first = frame->next;
    if (!socket->first)
        socket->last = NULL;

    dref_error cause;
    out_received->frame = (dref_view){frame->bytes, frame->size};
    if (dref_decode(socket->decoder, out_received->frame, &out_received->message, &cause) !=
        DREF_OK)
        sim_fail("a frame cannot be decoded: %s", cause.message);
    return DREF_OK;
}

/* ---- Faults ---- */

static void end_stream(sim_socket *to, bool loses_frames, int64_t delay)
{
    if (to->breaks_at)
        return;

    if (loses_frames)
        drop_after(to, sim_now() + sim_span(1, net.longest_delay[to->other->host][to->host]));

    int64_t arrival = arrival_at(to) + delay;
    to->breaks_at = DREF_MAX_OF(arrival, to->last ? to->last->arrival : 0);
    sim_after(to->breaks_at - sim_now(), wake, to);
}

void sim_socket_close(sim_socket *socket)
{
    if (!socket || socket->is_closed)
        return;

    socket->is_closed = true;
    end_stream(socket->other, sim_one_in(2), 0);
}

void sim_net_cut(int host, int other_host)
{
    for (sim_socket *socket = net.sockets; socket; socket = socket->next_made) {
        if (socket->host == host && socket->other->host == other_host) {
            end_stream(socket, true, sim_span(DREF_MILLISECOND / 8, SIM_HEARTBEAT_LIMIT));
            end_stream(socket->other, true, sim_span(DREF_MILLISECOND / 8, SIM_HEARTBEAT_LIMIT));
        }
    }
}

void sim_net_stall(int from, int to, int64_t span)
{
    net.stalled_until[from][to] = DREF_MAX_OF(net.stalled_until[from][to], sim_now() + span);
}
