/* A session's programs. The controller keeps each one's frame, for workers that come back, and
 * holds the registers that it has captured. runs.c repeats them. */
#include <inttypes.h>
#include <string.h>

#include "common/memory.h"
#include "controller/state.h"
#include "protocol/listing.h"

/* Its captures and its frame follow it in one block. Stale captures are left out. */
static dref_kept_program *create(const dref_listing *listing, dref_view frame)
{
    dref_kept_program *program =
        dref_malloc(sizeof *program + listing->capture_count * sizeof(uint64_t) + frame.size);
    if (!program)
        return NULL;

    *program = (dref_kept_program){.span = dref_listing_span(listing),
                                   .parameter_count = listing->parameter_count};
    for (size_t i = 0; i < listing->capture_count; i++) {
        if (dref_capture_is_written(&listing->captures[i]))
            program->captures[program->capture_count++] = listing->captures[i].reg;
    }

    program->written_count = program->capture_count;
    for (size_t i = 0; i < listing->capture_count; i++) {
        const dref_capture *capture = &listing->captures[i];
        if (!capture->is_stale && !dref_capture_is_written(capture))
            program->captures[program->capture_count++] = capture->reg;
    }

    char *copy = (char *)&program->captures[listing->capture_count];
    program->frame = (dref_view){memcpy(copy, frame.data, frame.size), frame.size};
    return program;
}

dref_status dref_programs_record(dref_client *client, const dref_op_record *record, dref_view frame,
                                 dref_error *err)
{
    if (dref_map_find(&client->programs, record->id))
        return dref_fail(err, DREF_INVALID_ARGUMENT, "program %" PRIu64 " exists", record->id);

    /* A client refuses this itself, and keeps its session. */
    size_t cost = dref_record_cost(record);
    if (client->program_bytes + cost > DREF_SESSION_PROGRAMS)
        return dref_fail_programs(err);

    dref_listing listing;
    DREF_TRY(dref_listing_init(&listing, record, client->size, err));
    dref_kept_program *program = create(&listing, frame);
    dref_listing_fini(&listing);
    if (!program || !dref_map_put(&client->programs, record->id, program)) {
        dref_dealloc(program);
        return dref_fail(err, DREF_OUT_OF_MEMORY, "the controller has no memory for a program");
    }

    program->cost = cost;
    client->program_bytes += cost;
    for (size_t i = 0; i < program->capture_count; i++)
        dref_registers_capture(client, program->captures[i]);
    return DREF_OK;
}

void dref_programs_discard(dref_core *core, dref_client *client, uint64_t id)
{
    dref_kept_program *program = dref_map_remove(&client->programs, id);
    if (!program)
        return;

    dref_freeing freeing = {.count = 0};
    for (size_t i = 0; i < program->capture_count; i++) {
        if (dref_registers_uncapture(core, client, program->captures[i]))
            dref_order_add_free(core, client, &freeing, program->captures[i]);
        dref_definitions_review(client, program->captures[i]);
    }
    dref_order_end_frees(core, client, &freeing);

    client->program_bytes -= program->cost;
    dref_dealloc(program);
}

void dref_programs_restore(dref_core *core, const dref_client *client, dref_worker *worker)
{
    DREF_MAP_EACH (entry, &client->programs) {
        const dref_kept_program *program = entry->value;
        dref_order_repeat(core, client, worker, program->frame);
    }
}

void dref_programs_fini(dref_client *client)
{
    DREF_MAP_EACH (entry, &client->programs)
        dref_dealloc(entry->value);
    dref_map_fini(&client->programs);
    dref_map_fini(&client->runs);
}
