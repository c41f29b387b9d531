#include "backends/recent.h"

#include <string.h>

#include "common/memory.h"

struct dref_recent_entry {
    dref_recent_entry *newer;
    dref_recent_entry *older;
    void *value;
    uint64_t hash;
    size_t key_size;
    char key[];
};

static void take_out(dref_recent *table, const dref_recent_entry *entry)
{
    *(entry->newer ? &entry->newer->older : &table->newest) = entry->older;
    *(entry->older ? &entry->older->newer : &table->oldest) = entry->newer;
}

static void put_first(dref_recent *table, dref_recent_entry *entry)
{
    entry->newer = NULL;
    entry->older = table->newest;
    *(entry->older ? &entry->older->newer : &table->oldest) = entry;
    table->newest = entry;
}

static void drop(dref_recent *table, dref_recent_entry *entry)
{
    take_out(table, entry);
    dref_map_remove(&table->by_hash, entry->hash);
    table->destroy(entry->value);
    dref_dealloc(entry);
}

void *dref_recent_find(dref_recent *table, dref_view key)
{
    dref_recent_entry *entry = dref_map_get(&table->by_hash, dref_hash(0, key.data, key.size));
    if (!entry || entry->key_size != key.size || memcmp(entry->key, key.data, key.size) != 0)
        return NULL;

    take_out(table, entry);
    put_first(table, entry);
    return entry->value;
}

bool dref_recent_add(dref_recent *table, dref_view key, void *value)
{
    uint64_t hash = dref_hash(0, key.data, key.size);
    dref_recent_entry *displaced = dref_map_get(&table->by_hash, hash);
    if (!displaced && table->by_hash.count >= table->capacity)
        displaced = table->oldest;
    if (displaced)
        drop(table, displaced);

    dref_recent_entry *entry = dref_malloc(sizeof *entry + key.size);
    if (!entry || !dref_map_put(&table->by_hash, hash, entry)) {
        dref_dealloc(entry);
        table->destroy(value);
        return false;
    }

    *entry = (dref_recent_entry){.value = value, .hash = hash, .key_size = key.size};
    memcpy(entry->key, key.data, key.size);
    put_first(table, entry);
    return true;
}

void dref_recent_drop_if(dref_recent *table,
                         bool (*matches)(const void *value, const void *context),
                         const void *context)
{
    for (dref_recent_entry *entry = table->newest, *older; entry; entry = older) {
        older = entry->older;
        if (matches(entry->value, context))
            drop(table, entry);
    }
}

void dref_recent_fini(dref_recent *table)
{
    for (dref_recent_entry *entry = table->newest, *older; entry; entry = older) {
        older = entry->older;
        drop(table, entry);
    }
    dref_map_fini(&table->by_hash);
}
