/* The tools that list and clear the cache. */
#include "backends/cache.h"
#include "common/text.h"
#include "worker/tool.h"

/* A path, or what a damaged file holds, need not be UTF-8. */
static json_t *repaired(const char *text)
{
    char copy[PATH_MAX];
    dref_text_format(copy, sizeof copy, "%s", text);
    return json_string(copy);
}

static void add_entry(void *context, const dref_cache_entry *entry)
{
    json_t **entries = context;
    *entries = dref_json_append(
        *entries,
        json_pack("{so ss so so sI sI}", "name", repaired(entry->name), "kind", entry->kind,
                  "target", repaired(entry->target), "about", repaired(entry->about), "bytes",
                  (json_int_t)entry->size, "used", (json_int_t)entry->used));
}

dref_status dref_tool_list_cache(json_t **out_findings, dref_error *err)
{
    dref_cache cache;
    dref_cache_init(&cache);

    json_t *entries = json_array();
    dref_status status = dref_cache_list(&cache, add_entry, &entries, err);
    if (status == DREF_OK)
        *out_findings = json_pack("{so sI sO}", "cache", repaired(cache.path), "limit_bytes",
                                  (json_int_t)cache.size_limit, "entries", entries);
    json_decref(entries);
    return status;
}

dref_status dref_tool_clear_cache(json_t **out_findings, dref_error *err)
{
    dref_cache cache;
    dref_cache_init(&cache);

    size_t count;
    uint64_t size;
    DREF_TRY(dref_cache_clear(&cache, &count, &size, err));
    *out_findings = json_pack("{so sI sI}", "cache", repaired(cache.path), "removed",
                              (json_int_t)count, "bytes", (json_int_t)size);
    return DREF_OK;
}
