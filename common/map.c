/* Linear probing. Removal shifts later entries back, so there are no tombstones. */
#include "common/map.h"

#include <string.h>

#include "common/memory.h"

enum {
    FIRST_CAPACITY = 16,
    CACHED_CAPACITY = 1 << 14, /* a larger table will not stay in the processor's cache */
    LOOK_AHEAD = 4,
};

static uint64_t mix(uint64_t bits)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    bits *= golden_ratio;
    return bits ^ (bits >> 32);
}

static size_t home_of(const dref_map *map, uint64_t key)
{
    return mix(key) & (map->capacity - 1);
}

/* The entry that holds `key`, or the unused one where it would go. */
static dref_map_entry *probe(const dref_map *map, uint64_t key)
{
    size_t index = home_of(map, key);
    while (map->entries[index].key != 0 && map->entries[index].key != key)
        index = (index + 1) & (map->capacity - 1);
    return &map->entries[index];
}

static bool grow(dref_map *map)
{
    dref_map grown = {.capacity = map->capacity ? map->capacity * 2 : FIRST_CAPACITY,
                      .count = map->count};
    grown.entries = dref_calloc(grown.capacity, sizeof *grown.entries);
    if (!grown.entries)
        return false;

    DREF_MAP_EACH (entry, map)
        *probe(&grown, entry->key) = *entry;
    dref_dealloc(map->entries);
    *map = grown;
    return true;
}

dref_map_entry *dref_map_find(const dref_map *map, uint64_t key)
{
    if (map->count == 0)
        return NULL;

    dref_map_entry *entry = probe(map, key);
    return entry->key != 0 ? entry : NULL;
}

dref_map_entry *dref_map_insert(dref_map *map, uint64_t key)
{
    dref_map_entry *entry = dref_map_find(map, key);
    if (entry)
        return entry;
    if (map->count * 2 >= map->capacity && !grow(map))
        return NULL;

    entry = probe(map, key);
    *entry = (dref_map_entry){.key = key};
    map->count++;

    /* Most keys are ids, which rise, so this spares a later insertion its wait for memory. */
    if (map->capacity > CACHED_CAPACITY)
        __builtin_prefetch(&map->entries[home_of(map, key + LOOK_AHEAD)], 1);
    return entry;
}

void *dref_map_get(const dref_map *map, uint64_t key)
{
    dref_map_entry *entry = dref_map_find(map, key);
    return entry ? entry->value : NULL;
}

bool dref_map_put(dref_map *map, uint64_t key, void *value)
{
    dref_map_entry *entry = dref_map_insert(map, key);
    if (entry)
        entry->value = value;
    return entry != NULL;
}

static void remove_at(dref_map *map, size_t hole)
{
    size_t mask = map->capacity - 1;

    for (size_t next = (hole + 1) & mask; map->entries[next].key != 0; next = (next + 1) & mask) {
        size_t displacement = (next - home_of(map, map->entries[next].key)) & mask;
        if (displacement >= ((next - hole) & mask)) {
            map->entries[hole] = map->entries[next];
            hole = next;
        }
    }
    map->entries[hole] = (dref_map_entry){0};
    map->count--;
}

void *dref_map_remove(dref_map *map, uint64_t key)
{
    dref_map_entry *entry = dref_map_find(map, key);
    if (!entry)
        return NULL;

    void *value = entry->value;
    remove_at(map, (size_t)(entry - map->entries));
    return value;
}

void dref_map_remove_if(dref_map *map, bool (*drop)(dref_map_entry *entry, void *context),
                        void *context)
{
    for (size_t i = 0; i < map->capacity; i++) {
        while (map->entries[i].key != 0 && drop(&map->entries[i], context))
            remove_at(map, i);
    }
}

dref_map_entry *dref_map_next(const dref_map *map, dref_map_entry *entry)
{
    for (size_t i = entry ? (size_t)(entry - map->entries) + 1 : 0; i < map->capacity; i++) {
        if (map->entries[i].key != 0)
            return &map->entries[i];
    }
    return NULL;
}

void dref_map_fini(dref_map *map)
{
    dref_dealloc(map->entries);
    *map = (dref_map){0};
}

uint64_t dref_hash(uint64_t seed, const void *data, size_t size)
{
    const char *bytes = data;
    uint64_t hash = mix(seed ^ size);

    for (uint64_t word; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = mix(hash ^ word);
    }

    uint64_t rest = 0;
    while (size > 0)
        rest = rest << 8 | (uint8_t)bytes[--size];
    hash = mix(hash ^ rest);
    return hash ? hash : 1;
}
