#include "worker/doomed.h"

void dref_doomed_init(dref_doomed *doomed)
{
    *doomed = (dref_doomed){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void dref_doomed_fini(dref_doomed *doomed)
{
    dref_map_fini(&doomed->sessions);
    pthread_mutex_destroy(&doomed->lock);
}

void dref_doomed_add(dref_doomed *doomed, uint64_t session, uint64_t after_sequence)
{
    pthread_mutex_lock(&doomed->lock);
    dref_map_entry *entry = session ? dref_map_insert(&doomed->sessions, session) : NULL;
    if (entry) {
        entry->count = after_sequence;
        doomed->any = true;
    }
    pthread_mutex_unlock(&doomed->lock);
}

void dref_doomed_remove(dref_doomed *doomed, uint64_t session)
{
    pthread_mutex_lock(&doomed->lock);
    dref_map_remove(&doomed->sessions, session);
    doomed->any = doomed->sessions.count > 0;
    pthread_mutex_unlock(&doomed->lock);
}

bool dref_doomed_covers(dref_doomed *doomed, uint64_t session, uint64_t sequence)
{
    if (!atomic_load_explicit(&doomed->any, memory_order_relaxed))
        return false;

    pthread_mutex_lock(&doomed->lock);
    const dref_map_entry *entry = dref_map_find(&doomed->sessions, session);
    bool covered = entry && sequence > entry->count;
    pthread_mutex_unlock(&doomed->lock);
    return covered;
}
