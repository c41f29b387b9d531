#include "worker/peers.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/config.h"
#include "common/map.h"
#include "common/memory.h"
#include "worker/peer_socket.h"

struct dref_peers {
    dref_peer_self self;
    char url[DREF_MAX_URL + 1];
    dref_listener *listener;
    dref_map known;                       /* connections, by incarnation */
    dref_peer *callers[DREF_MAX_WORKERS]; /* those not yet asked for, oldest first */
    size_t caller_count;

    int doorbell;
    atomic_bool armed;

    atomic_bool have_news;
    pthread_mutex_t lock; /* for all below */
    dref_map losses;      /* causes, by incarnation */
    dref_map abandons;    /* causes, by sequence number */
    dref_error stop;
};

/* ---- The doorbell ---- */

static void wake(void *context)
{
    dref_peers *peers = context;
    if (atomic_exchange(&peers->armed, false))
        eventfd_write(peers->doorbell, 1);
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

/* A wait could last for ever without the news that ends it, so dropping any ends them all. */
static void record(dref_peers *peers, dref_map *news, uint64_t key, const dref_error *cause)
{
    pthread_mutex_lock(&peers->lock);
    if (key != 0 && !dref_map_get(news, key)) {
        dref_error *copy = dref_malloc(sizeof *copy);
        if (copy && dref_map_put(news, key, copy)) {
            *copy = *cause;
        } else {
            dref_dealloc(copy);
            dref_error_set(&peers->stop, DREF_OUT_OF_MEMORY, "no memory for news of other workers");
        }
    }
    unlock_news(peers);
    wake(peers);
}

void dref_peers_notify_loss(dref_peers *peers, uint64_t incarnation, const dref_error *cause)
{
    record(peers, &peers->losses, incarnation, cause);
}

void dref_peers_notify_abandon(dref_peers *peers, const dref_error *cause)
{
    record(peers, &peers->abandons, cause->sequence, cause);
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

bool dref_peers_find_abandon(dref_peers *peers, uint64_t sequence, dref_error *out_cause)
{
    pthread_mutex_lock(&peers->lock);
    dref_map_remove_if(&peers->abandons, drop_if_before, &sequence);
    return give_and_unlock(peers, dref_map_get(&peers->abandons, sequence), out_cause);
}

bool dref_peers_find_stop(dref_peers *peers, dref_error *out_cause)
{
    pthread_mutex_lock(&peers->lock);
    return give_and_unlock(peers, peers->stop.code != DREF_OK ? &peers->stop : NULL, out_cause);
}

/* ---- Connections ---- */

static dref_peer *remove_caller(dref_peers *peers, size_t index)
{
    dref_peer *caller = peers->callers[index];
    peers->caller_count--;
    memmove(&peers->callers[index], &peers->callers[index + 1],
            (peers->caller_count - index) * sizeof *peers->callers);
    return caller;
}

static dref_status accept_caller(dref_peers *peers, dref_error *err)
{
    dref_peer *caller;
    DREF_TRY(dref_peer_accept(&peers->self, peers->listener, &caller, err));
    if (!caller)
        return DREF_OK;

    if (peers->caller_count == DREF_COUNT(peers->callers))
        dref_peer_destroy(remove_caller(peers, 0));
    peers->callers[peers->caller_count++] = caller;
    return DREF_OK;
}

/* Without a descriptor to spare the listener takes no calls, and says nothing of it. */
static dref_status check_descriptors(const dref_peers *peers, dref_error *err)
{
    int spare = fcntl(peers->doorbell, F_DUPFD_CLOEXEC, 0);
    if (spare < 0)
        return dref_fail_errno(err, errno, "cannot take its call");

    close(spare);
    return DREF_OK;
}

/* A caller whose handshake fails is just dropped: it sees the break, and acts on it. */
static dref_status find_caller(dref_peers *peers, uint64_t incarnation, dref_peer **out_peer,
                               dref_error *err)
{
    DREF_TRY(accept_caller(peers, err));

    for (size_t i = peers->caller_count; i-- > 0;) {
        if (!dref_peer_check(peers->callers[i])) {
            dref_peer_destroy(remove_caller(peers, i));
        } else if (dref_peer_incarnation(peers->callers[i]) == incarnation) {
            *out_peer = remove_caller(peers, i);
            return DREF_OK;
        }
    }
    return check_descriptors(peers, err);
}

dref_status dref_peers_reach(dref_peers *peers, uint64_t incarnation, const char *url,
                             dref_peer **out_peer, dref_error *err)
{
    *out_peer = dref_map_get(&peers->known, incarnation);
    if (*out_peer && dref_peer_check(*out_peer))
        return DREF_OK;

    dref_peer_destroy(dref_map_remove(&peers->known, incarnation));
    *out_peer = NULL;

    dref_peer *peer = NULL;
    if (peers->self.incarnation < incarnation)
        DREF_TRY(dref_peer_dial(&peers->self, incarnation, url, &peer, err));
    else
        DREF_TRY(find_caller(peers, incarnation, &peer, err));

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
    for (size_t i = peers->caller_count; i-- > 0;) {
        if (dref_peer_incarnation(peers->callers[i]) == incarnation)
            dref_peer_destroy(remove_caller(peers, i));
    }

    pthread_mutex_lock(&peers->lock);
    dref_dealloc(dref_map_remove(&peers->losses, incarnation));
    unlock_news(peers);
}

/* ---- Lifetime ---- */

dref_status dref_peers_create(const char *controller_url, dref_peers **out_peers, dref_error *err)
{
    *out_peers = NULL;
    dref_peers *peers = dref_calloc(1, sizeof *peers);
    if (!peers)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for links to other workers");

    pthread_mutex_init(&peers->lock, NULL);
    peers->self.shares_memory = !dref_config_flag("DREF_NO_SHM");
    peers->self.waker = (dref_waker){wake, peers};
    peers->doorbell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

    dref_status status = peers->doorbell < 0
                             ? dref_fail_errno(err, errno, "cannot make an eventfd")
                             : dref_peer_socket_listen(controller_url, peers->self.waker,
                                                       &peers->listener, peers->url, err);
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

    dref_listener_destroy(peers->listener);
    for (size_t i = 0; i < peers->caller_count; i++)
        dref_peer_destroy(peers->callers[i]);
    DREF_MAP_EACH (entry, &peers->known)
        dref_peer_destroy(entry->value);
    dref_map_fini(&peers->known);

    discard_news(&peers->losses);
    discard_news(&peers->abandons);
    pthread_mutex_destroy(&peers->lock);
    if (peers->doorbell >= 0)
        close(peers->doorbell);
    dref_dealloc(peers);
}

const char *dref_peers_url(const dref_peers *peers)
{
    return peers->url;
}

void dref_peers_start(dref_peers *peers, uint64_t incarnation)
{
    peers->self.incarnation = incarnation;
}
