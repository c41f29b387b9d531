/* A bounded table, keyed by bytes, that drops the entry that was used longest ago. */
#ifndef DREF_BACKENDS_RECENT_H
#define DREF_BACKENDS_RECENT_H

#include "common/bytes.h"
#include "common/map.h"

typedef struct dref_recent_entry dref_recent_entry;

/* Zero it, then set `capacity` and `destroy`. */
typedef struct dref_recent {
    size_t capacity;
    void (*destroy)(void *value);

    dref_map by_hash;
    dref_recent_entry *newest;
    dref_recent_entry *oldest;
} dref_recent;

/* The value under `key`, which becomes the newest, or NULL. Never allocates. */
void *dref_recent_find(dref_recent *table, dref_view key);

/* Takes `value`, and may destroy another to make room. When memory has run out, it destroys `value`
 * and returns false. */
bool dref_recent_add(dref_recent *table, dref_view key, void *value);

/* Destroys the values for which `matches` holds. */
void dref_recent_drop_if(dref_recent *table,
                         bool (*matches)(const void *value, const void *context),
                         const void *context);

void dref_recent_fini(dref_recent *table);

#endif
