/* The commands that defined a session's functions, kept for workers that come back. */
#include <string.h>

#include "common/memory.h"
#include "controller/state.h"

typedef struct definition {
    size_t size;
    char frame[];
} definition;

static void forget(dref_client *client, uint64_t reg)
{
    definition *kept = dref_map_remove(&client->definitions, reg);
    if (kept)
        client->definition_bytes -= kept->size;
    dref_dealloc(kept);
}

/* Workers refuse text beyond the limit. Without memory, a function goes with its worker. */
static void remember(dref_client *client, uint64_t reg, dref_view frame)
{
    bool fits = client->definition_bytes + frame.size <= DREF_SESSION_TEXT;
    definition *kept = fits ? dref_malloc(sizeof *kept + frame.size) : NULL;
    if (!kept || !dref_map_put(&client->definitions, reg, kept)) {
        dref_dealloc(kept);
        return;
    }

    kept->size = frame.size;
    memcpy(kept->frame, frame.data, frame.size);
    client->definition_bytes += frame.size;
}

void dref_definitions_review(dref_client *client, uint64_t reg)
{
    if (dref_map_find(&client->definitions, reg) && !dref_map_find(&client->holds, reg))
        forget(client, reg);
}

void dref_definitions_follow(dref_client *client, const dref_command *command, dref_view frame)
{
    if (command->op != DREF_OPCODE_DEFINE && client->definitions.count == 0)
        return;

    for (size_t i = 0; i < command->output_count; i++) {
        if (command->outputs[i].use == DREF_USE_BORROW)
            forget(client, command->outputs[i].reg);
    }
    for (size_t i = 0; i < command->input_count; i++)
        dref_definitions_review(client, command->inputs[i].reg);

    if (command->op == DREF_OPCODE_DEFINE && command->outputs[0].use != DREF_USE_STALE)
        remember(client, command->outputs[0].reg, frame);
}

void dref_definitions_restore(dref_core *core, const dref_client *client, dref_worker *worker)
{
    DREF_MAP_EACH (entry, &client->definitions) {
        const definition *kept = entry->value;
        const dref_shared *shared = dref_map_get(&core->shared, entry->key);
        if (!shared || shared->writer == client->id)
            dref_order_repeat(core, client, worker, (dref_view){kept->frame, kept->size});
    }
}

void dref_definitions_fini(dref_client *client)
{
    DREF_MAP_EACH (entry, &client->definitions)
        dref_dealloc(entry->value);
    dref_map_fini(&client->definitions);
}
