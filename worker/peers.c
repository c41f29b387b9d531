#include "worker/peers.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/map.h"
#include "common/memory.h"
#include "worker/peer_callers.h"

struct dref_peers {
    dref_peer_self self;
    dref_callers callers;
    dref_map known; /* connections, by incarnation */

    int doorbell;
    atomic_bool armed;

    atomic_bool have_news;
    pthread_mutex_t lock; /* for all below */
    dref_map losses;      /* causes, by incarnation */
    dref_map abandons;    /* causes, by sequence number */
    dref_error stop;
    const uint64_t *awaited;
    size_t awaited_count;
};

/* ---- The doorbell ---- */

static void wake(dref_peers *peers)
{
    if (atomic_exchange(&peers->armed, false))
        eventfd_write(peers->doorbell, 1);
}

static void on_link(void *context)
{
    dref_peers *peers = context;
    dref_callers_attend(&peers->callers);
    wake(peers);
}

int dref_peers_arm(dref_peers *peers)
{
    peers->armed = true;
    return peers->doorbell;
}

void dref_peers_disarm(dref_peers *peers, bool rung)
{
    peers->armed = false;

    eventfd_t count;
    if (rung)
        eventfd_read(peers->doorbell, &count);
}

/* ---- News ---- */

static void unlock_news(dref_peers *peers)
{
    peers->have_news = peers->losses.count || peers->abandons.count || peers->stop.code != DREF_OK;
    pthread_mutex_unlock(&peers->lock);
}

static dref_status record(dref_peers *peers, dref_map *news, uint64_t key, const dref_error *cause,
                          dref_error *err)
{
    dref_status status = DREF_OK;
    pthread_mutex_lock(&peers->lock);
    if (key != 0 && !dref_map_get(news, key)) {
        dref_error *copy = dref_malloc(sizeof *copy);
        if (copy && dref_map_put(news, key, copy)) {
            *copy = *cause;
        } else {
            dref_dealloc(copy);
            status = dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for news of other workers");
        }
    }
    unlock_news(peers);
    wake(peers);
    return status;
}

dref_status dref_peers_notify_loss(dref_peers *peers, uint64_t incarnation, const dref_error *cause,
                                   dref_error *err)
{
    return record(peers, &peers->losses, incarnation, cause, err);
}

dref_status dref_peers_notify_abandon(dref_peers *peers, const dref_error *cause, dref_error *err)
{
    return record(peers, &peers->abandons, cause->sequence, cause, err);
}

void dref_peers_stop(dref_peers *peers)
{
    pthread_mutex_lock(&peers->lock);
    dref_error_set(&peers->stop, DREF_CANCELLED, "the worker is stopping");
    unlock_news(peers);
    wake(peers);
}

bool dref_peers_have_news(const dref_peers *peers)
{
    return peers->have_news;
}

static bool give_and_unlock(dref_peers *peers, const dref_error *cause, dref_error *out_cause)
{
    if (cause)
        *out_cause = *cause;
    unlock_news(peers);
    return cause != NULL;
}

bool dref_peers_find_loss(dref_peers *peers, uint64_t incarnation, dref_error *out_cause)
{
    pthread_mutex_lock(&peers->lock);
    return give_and_unlock(peers, dref_map_get(&peers->losses, incarnation), out_cause);
}

static bool drop_if_before(dref_map_entry *entry, void *sequence)
{
    if (entry->key >= *(const uint64_t *)sequence)
        return false;

    dref_dealloc(entry->value);
    return true;
}

bool dref_peers_find_abandon(dref_peers *peers, uint64_t sequence, uint64_t slice_end,
                             dref_error *out_cause)
{
    pthread_mutex_lock(&peers->lock);
    dref_map_remove_if(&peers->abandons, drop_if_before, &sequence);

    const dref_error *cause = dref_map_get(&peers->abandons, sequence);
    if (!give_and_unlock(peers, cause ? cause : dref_map_get(&peers->abandons, slice_end),
                         out_cause))
        return false;

    if (!cause)
        out_cause->sequence = out_cause->root;
    return true;
}

bool dref_peers_find_stop(dref_peers *peers, dref_error *out_cause)
{
    pthread_mutex_lock(&peers->lock);
    return give_and_unlock(peers, peers->stop.code != DREF_OK ? &peers->stop : NULL, out_cause);
}

void dref_peers_await(dref_peers *peers, const uint64_t *incarnations, size_t count)
{
    pthread_mutex_lock(&peers->lock);
    peers->awaited = incarnations;
    peers->awaited_count = count;
    pthread_mutex_unlock(&peers->lock);
}

size_t dref_peers_awaited(dref_peers *peers, uint64_t out_incarnations[DREF_MAX_WORKERS])
{
    pthread_mutex_lock(&peers->lock);
    size_t count = peers->awaited_count;
    for (size_t i = 0; i < count; i++)
        out_incarnations[i] = peers->awaited[i];
    pthread_mutex_unlock(&peers->lock);
    return count;
}

/* ---- Heartbeats ---- */

void dref_peers_pace(dref_peers *peers, const dref_welcome *welcome, dref_link *controller)
{
    peers->self.pulses.tick_ns = welcome->tick_ns;
    peers->self.pulses.limit_ns = welcome->heartbeat_limit_ns;
    peers->self.controller = controller;
}

void dref_peers_tick(dref_peers *peers, bool has_work)
{
    dref_pulses_tick(&peers->self.pulses, has_work);
    wake(peers);
}

void dref_peers_sever(dref_peers *peers, const dref_introduction *notice)
{
    dref_pulses_sever(&peers->self.pulses, notice);
    wake(peers);
}

/* ---- Connections ---- */

/* A dial on TCP that an earlier collective left unanswered is deep in the system's backoff. */
static bool is_usable(const dref_peers *peers, dref_peer *peer)
{
    return dref_peer_check(peer) &&
           (peers->self.scheme == DREF_SCHEME_IPC || dref_peer_incarnation(peer) != 0);
}

/* Either may be the one to dial, so each must be able to; and neither may be led out of TLS. */
static dref_status check_scheme(const dref_peers *peers, const char *url, dref_error *err)
{
    if (dref_scheme_of(url) == peers->self.scheme)
        return DREF_OK;
    return dref_fail(err, DREF_UNSUPPORTED,
                     "it listens at %s, but this worker at %s; workers that work together need one "
                     "scheme, which dref-worker --bind sets",
                     url, peers->callers.url);
}

dref_status dref_peers_reach(dref_peers *peers, uint64_t incarnation, const char *url,
                             dref_peer **out_peer, dref_error *err)
{
    *out_peer = dref_map_get(&peers->known, incarnation);
    if (*out_peer && is_usable(peers, *out_peer))
        return DREF_OK;

    dref_peer_destroy(dref_map_remove(&peers->known, incarnation));
    *out_peer = NULL;
    DREF_TRY(check_scheme(peers, url, err));

    dref_peer *peer = NULL;
    if (peers->self.incarnation < incarnation)
        DREF_TRY(dref_peer_dial(&peers->self, incarnation, url, &peer, err));
    else
        DREF_TRY(dref_callers_take(&peers->callers, incarnation, &peer, err));

    if (peer && !dref_map_put(&peers->known, incarnation, peer)) {
        dref_peer_destroy(peer);
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a link to another worker");
    }

    *out_peer = peer;
    return DREF_OK;
}

void dref_peers_forget(dref_peers *peers, uint64_t incarnation)
{
    dref_peer_destroy(dref_map_remove(&peers->known, incarnation));

    dref_peer *caller;
    dref_callers_take(&peers->callers, incarnation, &caller, NULL);
    dref_peer_destroy(caller);

    pthread_mutex_lock(&peers->lock);
    dref_dealloc(dref_map_remove(&peers->losses, incarnation));
    unlock_news(peers);
}

/* ---- Lifetime ---- */

static dref_status open_doorbell(dref_peers *peers, dref_error *err)
{
    peers->doorbell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return peers->doorbell < 0 ? dref_fail_errno(err, errno, "cannot make an eventfd") : DREF_OK;
}

dref_status dref_peers_create(const dref_peer_site *site, dref_peers **out_peers, dref_error *err)
{
    *out_peers = NULL;
    dref_peers *peers = dref_calloc(1, sizeof *peers);
    if (!peers)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for links to other workers");

    pthread_mutex_init(&peers->lock, NULL);
    peers->self.shares_memory = dref_ring_is_allowed();
    peers->self.waker = (dref_waker){on_link, peers};
    peers->self.scheme = site->bound.scheme;
    peers->self.keys = site->keys;
    pthread_mutex_init(&peers->self.pulses.lock, NULL);
    pthread_mutex_init(&peers->self.connected.lock, NULL);
    peers->doorbell = -1;

    dref_status status = dref_callers_init(&peers->callers, &peers->self, site, err);
    if (status == DREF_OK)
        status = open_doorbell(peers, err);
    if (status != DREF_OK) {
        dref_peers_destroy(peers);
        return status;
    }

    *out_peers = peers;
    return DREF_OK;
}

static void discard_news(dref_map *news)
{
    DREF_MAP_EACH (entry, news)
        dref_dealloc(entry->value);
    dref_map_fini(news);
}

void dref_peers_destroy(dref_peers *peers)
{
    if (!peers)
        return;

    DREF_MAP_EACH (entry, &peers->known)
        dref_peer_destroy(entry->value);
    dref_map_fini(&peers->known);
    dref_callers_fini(&peers->callers);

    discard_news(&peers->losses);
    discard_news(&peers->abandons);
    pthread_mutex_destroy(&peers->lock);
    pthread_mutex_destroy(&peers->self.pulses.lock);
    pthread_mutex_destroy(&peers->self.connected.lock);
    if (peers->doorbell >= 0)
        close(peers->doorbell);
    dref_dealloc(peers);
}

const char *dref_peers_url(const dref_peers *peers)
{
    return peers->callers.url;
}

uint64_t dref_peers_bytes_sent(const dref_peers *peers)
{
    return peers->self.bytes_sent;
}

size_t dref_peers_links(dref_peers *peers, dref_peer_link out_links[DREF_MAX_WORKERS])
{
    return dref_peer_list_copy(&peers->self.connected, out_links);
}

void dref_peers_start(dref_peers *peers, uint64_t incarnation)
{
    peers->self.incarnation = incarnation;
    dref_callers_start(&peers->callers);
}
