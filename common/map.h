/* A hash map from nonzero 64-bit keys to pointers or counts. A zeroed map is empty and ready. */
#ifndef DREF_COMMON_MAP_H
#define DREF_COMMON_MAP_H

#include "common/status.h"

typedef struct dref_map_entry {
    uint64_t key; /* 0 in an unused entry */
    union {
        void *value;
        uint64_t count;
    };
} dref_map_entry;

typedef struct dref_map {
    dref_map_entry *entries;
    size_t capacity; /* 0 or a power of two */
    size_t count;
} dref_map;

/* Entries move: a pointer to one holds until the next insertion or removal. */
dref_map_entry *dref_map_find(const dref_map *map, uint64_t key);

/* Finds `key`, or adds it with a zero value. NULL when memory has run out. */
dref_map_entry *dref_map_insert(dref_map *map, uint64_t key);

/* The value under `key`, or NULL. */
void *dref_map_get(const dref_map *map, uint64_t key);

/* Adds or replaces. False when memory has run out. */
bool dref_map_put(dref_map *map, uint64_t key, void *value);

/* Removes `key` and returns its value, or NULL. Never allocates. */
void *dref_map_remove(dref_map *map, uint64_t key);

/* Removes the entries for which `drop` returns true; it may be asked twice about one that stays. */
void dref_map_remove_if(dref_map *map, bool (*drop)(dref_map_entry *entry, void *context),
                        void *context);

/* The used entry after `entry`, or the first if it is NULL. */
dref_map_entry *dref_map_next(const dref_map *map, dref_map_entry *entry);

void dref_map_fini(dref_map *map);

/* Visits every entry, in no set order. The body must not insert or remove. */
#define DREF_MAP_EACH(entry, map)                                                                  \
    for (dref_map_entry * (entry) = dref_map_next(map, NULL); (entry);                             \
         (entry) = dref_map_next(map, entry))

/* A nonzero hash of `size` bytes. Chain calls through `seed`, starting at 0. Not for secrets. */
uint64_t dref_hash(uint64_t seed, const void *data, size_t size);

#endif
