/* An entry's value is three lines of text:
 *
 *     linear f32[128, 768] f32[3072, 768], 2 threads: tile_rows=4    for people
 *     tile_rows=4                                                    the setting
 *     5210344 5730021 10000000000 1 0                                the other fields, in order
 *
 * Later releases may add numbers and lines. Any other change needs a new FORMAT. */
#include "backends/tune/winner.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "common/map.h"
#include "common/text.h"
#include "task/binding.h"
#include "task/identity.h"

enum {
    FORMAT = 1,
    NUMBER_COUNT = 5,
};

/* ---- The key ---- */

static uint64_t round_size(int64_t size)
{
    return size <= 1 ? (uint64_t)size : UINT64_C(2) << (63 - __builtin_clzll((uint64_t)size - 1));
}

static int count_ports(const dref_typed_task *task)
{
    return task->first_output + (int)dref_task_signature(task->task)->output_count;
}

uint64_t dref_bucket_hash(uint64_t seed, const dref_binding *binding)
{
    for (int i = 0; i < count_ports(binding->typed); i++) {
        for (int axis = 0; axis < binding->types[i].rank; axis++)
            seed = dref_hash(seed, &(uint64_t){round_size(binding->types[i].shape[axis])},
                             sizeof(uint64_t));
    }
    return seed;
}

static void write_recipe(dref_winner_slot *slot)
{
    const dref_generator *generator = slot->device.generator;
    const dref_binding *binding = slot->binding;
    dref_bytes_printf(
        &slot->recipe, DREF_CACHE_WINNER "%s format %d, generator %" PRIu32 ", threads %d, %s\n",
        generator->target, FORMAT, generator->version, slot->device.threads, generator->hardware);

    for (int i = 0; i < count_ports(binding->typed); i++) {
        for (int axis = 0; axis < binding->types[i].rank; axis++)
            dref_bytes_printf(&slot->recipe, "%" PRIu64 " ",
                              round_size(binding->types[i].shape[axis]));
        dref_bytes_printf(&slot->recipe, "\n");
    }
    dref_typed_task_identify(binding->typed, &slot->recipe);
}

dref_status dref_winner_slot_init(dref_winner_slot *slot, dref_cache *cache,
                                  dref_device_identity device, const dref_binding *binding,
                                  dref_error *err)
{
    *slot = (dref_winner_slot){.device = device, .binding = binding};
    write_recipe(slot);
    if (slot->recipe.failed) {
        dref_bytes_fini(&slot->recipe);
        return dref_fail(err, DREF_OUT_OF_MEMORY, "looking for a tuned schedule");
    }

    dref_cache_key key = {dref_bytes_view(&slot->recipe), device.generator->compiler};
    dref_cache_slot_open(&slot->entry, cache, &key);
    return DREF_OK;
}

void dref_winner_slot_fini(dref_winner_slot *slot)
{
    dref_cache_slot_fini(&slot->entry);
    dref_bytes_fini(&slot->recipe);
}

/* ---- The value ---- */

static bool parse_numbers(const char *line, uint64_t out_numbers[NUMBER_COUNT])
{
    for (int i = 0; i < NUMBER_COUNT; i++) {
        char *end;
        errno = 0;
        out_numbers[i] = strtoull(line, &end, 10);
        if (end == line || errno != 0)
            return false;
        line = end;
    }
    return true;
}

static bool parse(const dref_knobs *knobs, char *text, dref_winner *out_winner)
{
    strsep(&text, "\n");
    const char *setting = strsep(&text, "\n");
    uint64_t numbers[NUMBER_COUNT];
    if (!text || !parse_numbers(text, numbers))
        return false;

    *out_winner = (dref_winner){.time_ns = (int64_t)numbers[0],
                                .default_ns = (int64_t)numbers[1],
                                .budget_ns = (int64_t)numbers[2],
                                .complete = numbers[3],
                                .again = numbers[4]};
    return dref_setting_parse(knobs, setting, &out_winner->setting, NULL) == DREF_OK;
}

bool dref_winner_slot_read(const dref_winner_slot *slot, dref_winner *out_winner)
{
    dref_bytes text = {0};
    bool found = dref_cache_slot_read(&slot->entry, &text) &&
                 parse(&slot->device.generator->knobs, text.data, out_winner);
    dref_bytes_fini(&text);
    return found;
}

void dref_winner_slot_write(const dref_winner_slot *slot, const dref_winner *winner)
{
    const dref_binding *binding = slot->binding;
    int threads = slot->device.threads;
    dref_setting_text setting =
        dref_setting_format(&slot->device.generator->knobs, &winner->setting);

    dref_bytes text = {0};
    dref_bytes_printf(&text, "%s", binding->typed->name);
    for (int i = 0; i < binding->typed->first_output; i++)
        dref_bytes_printf(&text, " %s", dref_type_format(&binding->types[i]).text);
    dref_bytes_printf(&text, ", %d thread%s: %s\n", threads, dref_text_plural((size_t)threads),
                      setting.text);
    dref_bytes_printf(&text, "%s\n%" PRId64 " %" PRId64 " %" PRId64 " %d %" PRIu64 "\n",
                      setting.text, winner->time_ns, winner->default_ns, winner->budget_ns,
                      winner->complete, winner->again);

    dref_error err;
    if (!text.failed &&
        dref_cache_slot_write(&slot->entry, dref_bytes_view(&text), &err) == DREF_OK)
        dref_cache_slot_announce(&slot->entry);
    else if (!text.failed && slot->entry.folder >= 0)
        dref_log(DREF_LOG_WARNING, "the winner for %s is not kept: %s", binding->typed->name,
                 err.message);
    dref_bytes_fini(&text);
}
