#include "worker/windows.h"

#include <pthread.h>

#include "common/map.h"
#include "common/memory.h"
#include "protocol/window.h"

enum {
    MAX_WINDOWS = 64
};

struct dref_windows {
    bool are_allowed;
    _Atomic uint64_t traffic;
    pthread_mutex_t lock; /* for the executor to change the map, and for others to use it */
    dref_map map;
    dref_courier courier;
};

dref_status dref_windows_create(bool are_allowed, dref_windows **out_windows, dref_error *err)
{
    *out_windows = dref_calloc(1, sizeof **out_windows);
    if (!*out_windows)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for the table of windows");

    (*out_windows)->are_allowed = are_allowed;
    pthread_mutex_init(&(*out_windows)->lock, NULL);
    return DREF_OK;
}

void dref_windows_destroy(dref_windows *windows)
{
    if (!windows)
        return;

    DREF_MAP_EACH (entry, &windows->map)
        dref_window_destroy(entry->value);
    dref_map_fini(&windows->map);
    pthread_mutex_destroy(&windows->lock);
    dref_dealloc(windows);
}

dref_status dref_windows_open(dref_windows *windows, uint64_t session,
                              const dref_ring_ticket *ticket, dref_error *err)
{
    dref_windows_close(windows, session);
    if (!windows->are_allowed)
        return dref_fail(err, DREF_UNSUPPORTED, "the worker shares no memory");
    if (windows->map.count == MAX_WINDOWS)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "a worker has at most %d windows", MAX_WINDOWS);

    dref_window *window;
    DREF_TRY(dref_window_leave(ticket, &window, err));

    pthread_mutex_lock(&windows->lock);
    bool added = dref_map_put(&windows->map, session, window);
    pthread_mutex_unlock(&windows->lock);
    if (added)
        return DREF_OK;

    dref_window_destroy(window);
    return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a window");
}

void dref_windows_close(dref_windows *windows, uint64_t session)
{
    if (!dref_map_get(&windows->map, session))
        return;

    pthread_mutex_lock(&windows->lock);
    dref_window_destroy(dref_map_remove(&windows->map, session));
    pthread_mutex_unlock(&windows->lock);
}

const char *dref_windows_take(dref_windows *windows, uint64_t session, dref_window_span span)
{
    const char *bytes = dref_window_find(dref_map_get(&windows->map, session), span);
    windows->traffic += bytes ? span.size : 0;
    return bytes;
}

bool dref_windows_give(dref_windows *windows, dref_pins *pins, const dref_transfer *fetch)
{
    dref_transfer wanted = *fetch;
    wanted.size = fetch->span.size;

    pthread_mutex_lock(&windows->lock);
    char *room = dref_window_find(dref_map_get(&windows->map, fetch->session), fetch->span);
    bool is_read = room && dref_pins_read(pins, &wanted, &windows->courier, room);
    pthread_mutex_unlock(&windows->lock);

    windows->traffic += is_read ? wanted.size : 0;
    return is_read;
}

uint64_t dref_windows_traffic(const dref_windows *windows)
{
    return windows->traffic;
}
