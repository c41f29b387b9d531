#include "client/failures.h"

#include "common/memory.h"

enum {
    MAX_UNSEEN = 1024,
    MAX_COUNTED = 1 << 16,
    SEEN_GENERATION = 1 << 14, /* more commands than credits let one rank lag behind another */
};

static bool is_seen(const dref_failures *failures, uint64_t root)
{
    return dref_map_find(&failures->seen[0], root) || dref_map_find(&failures->seen[1], root);
}

void dref_failures_add(dref_failures *failures, const dref_error *failure)
{
    if (!failure->root || is_seen(failures, failure->root) ||
        dref_map_find(&failures->counted, failure->root))
        return;

    dref_error *kept = dref_map_get(&failures->unseen, failure->root);
    if (kept) {
        if (dref_error_precedes(failure, kept))
            *kept = *failure;
        return;
    }

    kept = failures->unseen.count < MAX_UNSEEN ? dref_malloc(sizeof *kept) : NULL;
    if (kept && dref_map_put(&failures->unseen, failure->root, kept)) {
        *kept = *failure;
        return;
    }

    dref_dealloc(kept);
    failures->lacked_memory |= failures->unseen.count < MAX_UNSEEN;
    if (failures->counted.count == MAX_COUNTED ||
        !dref_map_insert(&failures->counted, failure->root))
        failures->uncounted = true;
}

void dref_failures_see(dref_failures *failures, uint64_t root)
{
    if (!root)
        return;

    if (failures->seen[0].count == SEEN_GENERATION) {
        dref_map_fini(&failures->seen[1]);
        failures->seen[1] = failures->seen[0];
        failures->seen[0] = (dref_map){0};
    }

    /* Without memory for the mark, the worst is that a sync reports the failure again. */
    dref_map_insert(&failures->seen[0], root);
    dref_dealloc(dref_map_remove(&failures->unseen, root));
    dref_map_remove(&failures->counted, root);
}

dref_status dref_failures_take(dref_failures *failures, dref_error *err)
{
    const dref_error *first = NULL;
    DREF_MAP_EACH (entry, &failures->unseen) {
        if (!first || entry->key < first->root)
            first = entry->value;
    }

    if (first) {
        dref_status code = dref_error_copy(err, first);
        dref_failures_see(failures, first->root);
        return code;
    }

    if (failures->counted.count == 0 && !failures->uncounted)
        return DREF_OK;

    dref_status code = failures->lacked_memory ? DREF_OUT_OF_MEMORY : DREF_LIMIT_EXCEEDED;
    dref_error_set(err, code, "%s%zu more commands failed than the session had room to describe",
                   failures->uncounted ? "over " : "", failures->counted.count);
    dref_map_fini(&failures->counted);
    failures->uncounted = failures->lacked_memory = false;
    return code;
}

void dref_failures_fini(dref_failures *failures)
{
    DREF_MAP_EACH (entry, &failures->unseen)
        dref_dealloc(entry->value);
    dref_map_fini(&failures->unseen);
    dref_map_fini(&failures->counted);
    dref_map_fini(&failures->seen[0]);
    dref_map_fini(&failures->seen[1]);
}
