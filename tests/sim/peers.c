/* In place of worker/peer*.c: links between workers, to the contracts of peer.h and peers.h, on
 * simulated sockets. The doorbell is a flag, and poll waits for it. */
#include "worker/peers.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "tests/sim/world.h"

enum {
    BALLOT_ODDS = 40 /* that a fault strikes */
};

struct dref_peer {
    dref_peer *next;
    dref_peers *owner;
    uint64_t incarnation;
    sim_socket *socket;
    bool is_taken; /* the executor has been given it */
    bool is_broken;
    dref_received received;
};

typedef struct news {
    const struct news *next;
    uint64_t key;
    dref_error cause;
} news;

struct dref_peers {
    sim_worker *worker;
    char url[32];
    uint64_t incarnation;
    dref_peer *links; /* the latest first */
    bool is_severed;

    bool is_armed;
    bool is_rung;
    bool is_stopped;
    const news *losses;
    const news *abandons;
    const uint64_t *awaited;
    size_t awaited_count;
};

/* ---- The doorbell ---- */

static void ring(void *context)
{
    dref_peers *peers = context;
    if (!peers->is_armed)
        return;

    peers->is_armed = false;
    peers->is_rung = true;
    sim_fibre_rouse(&peers->worker->process);
}

int dref_peers_arm(dref_peers *peers)
{
    peers->is_armed = true;
    return 0;
}

void dref_peers_disarm(dref_peers *peers, bool rung)
{
    peers->is_armed = false;
    peers->is_rung &= !rung;
}

int sim_poll(struct pollfd *doorbells, nfds_t count, int timeout_ms) SIM_WRAPS(poll);

int sim_poll(struct pollfd *doorbells, nfds_t count, int timeout_ms)
{
    const dref_peers *peers = sim_this_worker()->peers;
    int64_t deadline = timeout_ms < 0 ? SIM_FOREVER : sim_now() + timeout_ms * DREF_MILLISECOND;
    for (int64_t alarm = deadline; !peers->is_rung && sim_now() < deadline; alarm = SIM_FOREVER)
        sim_fibre_pause(alarm);

    for (nfds_t i = 0; i < count; i++)
        doorbells[i].revents = doorbells[i].fd == 0 && peers->is_rung ? POLLIN : 0;
    return peers->is_rung;
}

/* ---- News ---- */

static void record(dref_peers *peers, const news **list, uint64_t key, const dref_error *cause)
{
    news *added = sim_alloc(sizeof *added);
    *added = (news){*list, key, *cause};
    *list = added;
    ring(peers);
}

static bool find(const news *list, uint64_t key, dref_error *out_cause)
{
    const news *oldest = NULL;
    for (; list; list = list->next)
        oldest = list->key == key ? list : oldest;

    if (oldest)
        *out_cause = oldest->cause;
    return oldest != NULL;
}

dref_status dref_peers_notify_loss(dref_peers *peers, uint64_t incarnation, const dref_error *cause,
                                   dref_error *err)
{
    (void)err;
    record(peers, &peers->losses, incarnation, cause);
    return DREF_OK;
}

dref_status dref_peers_notify_abandon(dref_peers *peers, const dref_error *cause, dref_error *err)
{
    (void)err;
    record(peers, &peers->abandons, cause->sequence, cause);
    return DREF_OK;
}

void dref_peers_stop(dref_peers *peers)
{
    peers->is_stopped = true;
    ring(peers);
}

bool dref_peers_have_news(const dref_peers *peers)
{
    return peers->losses || peers->abandons || peers->is_stopped;
}

bool dref_peers_find_loss(dref_peers *peers, uint64_t incarnation, dref_error *out_cause)
{
    return find(peers->losses, incarnation, out_cause);
}

bool dref_peers_find_abandon(dref_peers *peers, uint64_t sequence, uint64_t slice_end,
                             dref_error *out_cause)
{
    return find(peers->abandons, sequence, out_cause) ||
           find(peers->abandons, slice_end, out_cause);
}

bool dref_peers_find_stop(dref_peers *peers, dref_error *out_cause)
{
    if (peers->is_stopped)
        dref_error_set(out_cause, DREF_CANCELLED, "the worker is stopping");
    return peers->is_stopped;
}

void dref_peers_await(dref_peers *peers, const uint64_t *incarnations, size_t count)
{
    peers->awaited = incarnations;
    peers->awaited_count = count;
}

size_t dref_peers_awaited(dref_peers *peers, uint64_t out_incarnations[DREF_MAX_WORKERS])
{
    size_t count = peers->awaited_count;
    for (size_t i = 0; i < count; i++)
        out_incarnations[i] = peers->awaited[i];
    return count;
}

/* ---- One link ---- */

static dref_status check(const dref_peer *peer, dref_error *err)
{
    if (!peer->is_broken)
        return DREF_OK;

    sim_trouble_note();
    return dref_fail(err, DREF_UNAVAILABLE, "the connection ended");
}

static void receive(dref_peer *peer)
{
    if (!peer->is_broken && peer->received.frame.size == 0)
        peer->is_broken = sim_socket_receive(peer->socket, &peer->received, NULL) != DREF_OK;
}

dref_ring *dref_peer_ring(const dref_peer *peer)
{
    (void)peer;
    return NULL;
}

char *dref_peer_tray(const dref_peer *peer)
{
    (void)peer;
    return NULL;
}

bool dref_peer_watch(dref_peer *peer)
{
    (void)peer;
    return false;
}

void dref_peer_unwatch(dref_peer *peer, bool returns_soon)
{
    (void)peer;
    (void)returns_soon;
}

void dref_peer_break(dref_peer *peer, const dref_error *cause)
{
    /* Only a claim that there was no memory to record can be without a root. */
    if (!sim_past.has_starved_worker && peer->owner->worker->process.starvings == 0)
        sim_fail("w%d refuses another worker: %s", peer->owner->worker->index, cause->message);

    peer->is_broken = true;
    sim_socket_close(peer->socket);
}

const char *dref_source_view(const dref_source *source, size_t offset, size_t size, char *spare)
{
    dref_stripe_pack(&source->stripe, source->whole, offset, size, spare);
    return spare;
}

dref_status dref_peer_post(dref_peer *peer, dref_message *message, const dref_source *source,
                           bool *out_posted, dref_error *err)
{
    *out_posted = false;
    DREF_TRY(check(peer, err));
    if (sim_one_in(16)) {
        sim_after(sim_span(DREF_MICROSECOND, DREF_MILLISECOND), ring, peer->owner);
        return DREF_OK;
    }

    static char piece[DREF_PIECE];
    if (message->kind == DREF_MESSAGE_PIECE) {
        size_t most = sim_one_in(4) ? DREF_MAX_OF(message->parcel.size / 16 * 8, 8) : DREF_PIECE;
        message->parcel.size = DREF_MIN_OF(message->parcel.size, DREF_MIN_OF(most, DREF_PIECE));
    }

    dref_message sent = *message;
    if (sent.kind == DREF_MESSAGE_PIECE)
        sent.parcel.data =
            (dref_view){dref_source_view(source, sent.parcel.offset, sent.parcel.size, piece),
                        sent.parcel.size};

    /* The votes that end an iteration belong to no step. One that only some hear divides a run. */
    const sim_worker *worker = peer->owner->worker;
    if (worker->slice && !worker->op && !worker->replay && !worker->election)
        sim_faults_tempt_at(worker->index, BALLOT_ODDS);

    sim_socket_send(peer->socket, &sent);
    *out_posted = true;
    return DREF_OK;
}

void dref_peer_flush(dref_peer *peer)
{
    (void)peer;
}

dref_status dref_peer_peek(dref_peer *peer, const dref_message **out_message, dref_error *err)
{
    receive(peer);
    *out_message = !peer->is_broken && peer->received.frame.size ? &peer->received.message : NULL;
    return check(peer, err);
}

void dref_peer_release(dref_peer *peer)
{
    peer->received.frame.size = 0;
}

/* ---- All links ---- */

static dref_peer *add_link(dref_peers *peers, uint64_t incarnation, sim_socket *socket)
{
    dref_peer *peer = sim_alloc(sizeof *peer);
    *peer = (dref_peer){peers->links, peers, incarnation, .socket = socket};
    socket->waker = (dref_waker){ring, peers};
    return peers->links = peer;
}

/* The callee may not have read its welcome yet, but then the call waits for that. */
static dref_peer *dial(dref_peers *peers, uint64_t incarnation, const char *url)
{
    int index = (int)strtol(url + strlen("tcp://"), NULL, 10);
    sim_socket *socket = sim_socket_connect(peers->worker->index, index, (dref_waker){0});
    dref_peers *callee = sim_worker_at(index) ? sim_worker_at(index)->peers : NULL;

    if (callee && strcmp(callee->url, url) == 0 && !callee->is_severed && !peers->is_severed)
        add_link(callee, peers->incarnation, socket->other);
    else
        sim_socket_close(socket->other);
    return add_link(peers, incarnation, socket);
}

/* The latest link that stands, of those that have been taken or of those that have not. */
static dref_peer *find_link(const dref_peers *peers, uint64_t incarnation, bool is_taken)
{
    for (dref_peer *peer = peers->links; peer; peer = peer->next) {
        if (peer->incarnation != incarnation || peer->is_taken != is_taken)
            continue;

        receive(peer);
        if (!peer->is_broken)
            return peer;
        sim_socket_close(peer->socket);
    }
    return NULL;
}

dref_status dref_peers_reach(dref_peers *peers, uint64_t incarnation, const char *url,
                             dref_peer **out_peer, dref_error *err)
{
    (void)err;
    dref_peer *peer = find_link(peers, incarnation, true);
    if (!peer)
        peer = peers->incarnation < incarnation ? dial(peers, incarnation, url)
                                                : find_link(peers, incarnation, false);
    if (peer)
        peer->is_taken = true;
    *out_peer = peer;
    return DREF_OK;
}

void dref_peers_forget(dref_peers *peers, uint64_t incarnation)
{
    for (const dref_peer *peer = peers->links; peer; peer = peer->next) {
        if (peer->incarnation == incarnation)
            sim_socket_close(peer->socket);
    }
}

/* ---- Lifetime ---- */

dref_status dref_peers_create(const dref_peer_site *site, dref_peers **out_peers, dref_error *err)
{
    (void)site;
    (void)err;
    sim_worker *worker = sim_this_worker();
    dref_peers *peers = worker->peers = *out_peers = sim_alloc(sizeof *peers);
    peers->worker = worker;
    peers->is_severed = worker->is_dead;
    dref_text_format(peers->url, sizeof peers->url, "%s://%d/%u",
                     sim_world.is_remote ? "tcp" : "ipc", worker->index, (unsigned)sim_moment());
    return DREF_OK;
}

void sim_peers_sever(dref_peers *peers)
{
    if (!peers)
        return;

    peers->is_severed = true;
    for (const dref_peer *peer = peers->links; peer; peer = peer->next)
        sim_socket_close(peer->socket);
}

void dref_peers_destroy(dref_peers *peers)
{
    sim_peers_sever(peers);
}

const char *dref_peers_url(const dref_peers *peers)
{
    return peers->url;
}

size_t dref_peers_links(dref_peers *peers, dref_peer_link out_links[DREF_MAX_WORKERS])
{
    (void)peers;
    (void)out_links;
    return 0;
}

uint64_t dref_peers_bytes_sent(const dref_peers *peers)
{
    (void)peers;
    return 0;
}

void dref_peers_start(dref_peers *peers, uint64_t incarnation)
{
    peers->incarnation = incarnation;
}

/* ---- Heartbeats, which faults.c stands in for ---- */

void dref_peers_pace(dref_peers *peers, const dref_welcome *welcome, dref_link *controller)
{
    (void)peers;
    (void)welcome;
    (void)controller;
}

void dref_peers_tick(dref_peers *peers, bool has_work)
{
    (void)peers;
    (void)has_work;
}

void dref_peers_sever(dref_peers *peers, const dref_introduction *notice)
{
    (void)notice;
    sim_fail("w%d got a SEVER that no worker sent", peers->worker->index);
}
