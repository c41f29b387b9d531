#include "worker/peer_callers.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static bool is_full(const dref_callers *callers)
{
    return callers->count == DREF_COUNT(callers->peers);
}

static dref_status answer(dref_callers *callers, dref_error *err)
{
    dref_status status = DREF_OK;
    pthread_mutex_lock(&callers->lock);

    while (callers->answering && !is_full(callers)) {
        dref_peer *peer;
        status = dref_peer_accept(callers->self, callers->listener, &peer, err);
        if (!peer)
            break;

        callers->peers[callers->count++] = peer;
        dref_peer_check(peer);
    }

    pthread_mutex_unlock(&callers->lock);
    return status;
}

static void on_call(void *context)
{
    dref_callers *callers = context;
    answer(callers, NULL);
    callers->self->waker.wake(callers->self->waker.context);
}

dref_status dref_callers_init(dref_callers *callers, dref_peer_self *self,
                              const dref_peer_site *site, dref_error *err)
{
    *callers = (dref_callers){.self = self, .lock = PTHREAD_MUTEX_INITIALIZER};
    return dref_peer_socket_listen(site, (dref_waker){on_call, callers}, &callers->listener,
                                   callers->url, err);
}

static void set_answering(dref_callers *callers, bool answering)
{
    pthread_mutex_lock(&callers->lock);
    callers->answering = answering;
    pthread_mutex_unlock(&callers->lock);
}

void dref_callers_start(dref_callers *callers)
{
    set_answering(callers, true);
    answer(callers, NULL);
}

void dref_callers_fini(dref_callers *callers)
{
    set_answering(callers, false);
    dref_listener_destroy(callers->listener);
    while (callers->count > 0)
        dref_peer_destroy(callers->peers[--callers->count]);
    pthread_mutex_destroy(&callers->lock);
}

void dref_callers_attend(dref_callers *callers)
{
    if (callers->count == 0)
        return;

    pthread_mutex_lock(&callers->lock);
    for (size_t i = 0; callers->answering && i < callers->count; i++)
        dref_peer_check(callers->peers[i]);
    pthread_mutex_unlock(&callers->lock);
}

/* Removes the latest caller that is broken or is the one wanted; or the oldest, to make room. */
static dref_peer *remove_one(dref_callers *callers, uint64_t incarnation, bool *out_wanted)
{
    pthread_mutex_lock(&callers->lock);
    size_t index = callers->count;
    bool found = false;
    *out_wanted = false;

    while (index > 0 && !found) {
        dref_peer *peer = callers->peers[--index];
        bool stands = dref_peer_check(peer);
        *out_wanted = stands && dref_peer_incarnation(peer) == incarnation;
        found = *out_wanted || !stands;
    }

    dref_peer *removed = NULL;
    if (found || is_full(callers)) {
        removed = callers->peers[index];
        callers->count--;
        memmove(&callers->peers[index], &callers->peers[index + 1],
                (callers->count - index) * sizeof *callers->peers);
    }
    pthread_mutex_unlock(&callers->lock);
    return removed;
}

/* Without a descriptor to spare the listener takes no calls, and says nothing of it. */
static dref_status check_descriptors(dref_error *err)
{
    int spare = eventfd(0, EFD_CLOEXEC);
    if (spare < 0)
        return dref_fail_errno(err, errno, "cannot take its call");

    close(spare);
    return DREF_OK;
}

/* A caller whose handshake has failed is just dropped: it sees the break, and acts on it.
 * Destroying waits for its waker, so that is done without the lock. */
dref_status dref_callers_take(dref_callers *callers, uint64_t incarnation, dref_peer **out_peer,
                              dref_error *err)
{
    bool wanted;
    while ((*out_peer = remove_one(callers, incarnation, &wanted)) && !wanted)
        dref_peer_destroy(*out_peer);
    if (*out_peer)
        return DREF_OK;

    DREF_TRY(answer(callers, err));
    return check_descriptors(err);
}
