#include "worker/halts.h"

#include "common/memory.h"

typedef struct halted {
    uint64_t root;    /* the latest notice's */
    uint64_t cancels; /* that the executor has yet to reach */
    bool has_died;
    uint64_t last_visible; /* if so: nobody can see what the commands after this one write */
    uint64_t last_stopped; /* the searches up to this request are to end */
} halted;

void dref_halts_init(dref_halts *halts)
{
    *halts = (dref_halts){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void dref_halts_fini(dref_halts *halts)
{
    DREF_MAP_EACH (entry, &halts->sessions)
        dref_dealloc(entry->value);
    dref_map_fini(&halts->sessions);
    pthread_mutex_destroy(&halts->lock);
}

static halted *find_or_add(dref_halts *halts, uint64_t session)
{
    halted *found = dref_map_get(&halts->sessions, session);
    if (found || !session)
        return found;

    found = dref_calloc(1, sizeof *found);
    if (found && dref_map_put(&halts->sessions, session, found))
        return found;

    dref_dealloc(found);
    return NULL;
}

void dref_halts_add(dref_halts *halts, const dref_halt *halt)
{
    pthread_mutex_lock(&halts->lock);
    halted *session = find_or_add(halts, halt->session);
    if (session) {
        session->root = halt->root;
        session->cancels += !halt->has_died;
        session->has_died |= halt->has_died;
        session->last_visible = halt->last_visible;
        halts->any = true;
    }
    pthread_mutex_unlock(&halts->lock);
}

void dref_halts_stop(dref_halts *halts, const dref_stop *stop)
{
    pthread_mutex_lock(&halts->lock);
    halted *session = find_or_add(halts, stop->session);
    if (session) {
        session->last_stopped = stop->request;
        halts->any = true;
    }
    pthread_mutex_unlock(&halts->lock);
}

static void remove_locked(dref_halts *halts, uint64_t session)
{
    dref_dealloc(dref_map_remove(&halts->sessions, session));
    halts->any = halts->sessions.count > 0;
}

void dref_halts_lift(dref_halts *halts, uint64_t session)
{
    pthread_mutex_lock(&halts->lock);
    halted *found = dref_map_get(&halts->sessions, session);
    if (found && found->cancels > 0 && --found->cancels == 0 && !found->has_died &&
        !found->last_stopped)
        remove_locked(halts, session);
    pthread_mutex_unlock(&halts->lock);
}

void dref_halts_remove(dref_halts *halts, uint64_t session)
{
    pthread_mutex_lock(&halts->lock);
    remove_locked(halts, session);
    pthread_mutex_unlock(&halts->lock);
}

uint64_t dref_halts_find(dref_halts *halts, dref_place command)
{
    if (!atomic_load_explicit(&halts->any, memory_order_relaxed))
        return 0;

    pthread_mutex_lock(&halts->lock);
    const halted *found = dref_map_get(&halts->sessions, command.session);
    bool covered = found && (found->cancels > 0 ||
                             (found->has_died && command.sequence > found->last_visible));
    uint64_t root = covered ? found->root : 0;
    pthread_mutex_unlock(&halts->lock);
    return root;
}

bool dref_halts_end_search(dref_halts *halts, uint64_t session, uint64_t request)
{
    pthread_mutex_lock(&halts->lock);
    const halted *found = dref_map_get(&halts->sessions, session);
    bool ends = found && (found->cancels > 0 || found->has_died || request <= found->last_stopped);
    pthread_mutex_unlock(&halts->lock);
    return ends;
}
