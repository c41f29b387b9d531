/* The source is generated and thrown away, and the launch is cut up by the code that would run it,
 * so a note cannot drift from the truth. */
#include "backends/cpu/explain.h"

#include <inttypes.h>
#include <string.h>

#include "backends/cpu/generate.h"
#include "backends/cpu/run_attention.h"
#include "backends/cpu/run_contraction.h"
#include "backends/cpu/run_map.h"
#include "backends/extent.h"
#include "common/memory.h"
#include "common/text.h"
#include "common/type.h"

/* Adds a clause to the note's units. */
#define SAY(note, format, ...)                                                                     \
    dref_text_format(strchr((note)->units, 0), sizeof(note)->units - strlen((note)->units),        \
                     "%s" format, (note)->units[0] ? ", " : "", __VA_ARGS__)

static void describe_vectors(const dref_cpu_target *target, const dref_vector_use *uses,
                             dref_kernel_note *note)
{
    dref_vector_use all = {0};
    for (int i = 0; i < note->statement_count; i++) {
        all.dtypes |= uses[i].dtypes;
        all.has_single_lanes |= uses[i].has_single_lanes;
    }

    for (dref_dtype dtype = DREF_F32; dtype <= DREF_I64; dtype++) {
        if (all.dtypes & 1U << dtype)
            SAY(note, "%s vectors of %d %s", target->name,
                target->vector_size / (int)dref_dtype_block_size(dtype), dref_dtype_name(dtype));
    }
    if (!all.dtypes || all.has_single_lanes)
        SAY(note, "%s", all.dtypes ? "some values one at a time" : "no vectors");
}

static void describe_parts(int64_t parts, int threads, dref_kernel_note *note)
{
    int used = (int)DREF_MIN_OF(DREF_MAX_OF(parts, 1), threads);
    if (used == 1)
        dref_text_format(note->launch, sizeof note->launch, "1 thread");
    else
        dref_text_format(note->launch, sizeof note->launch, "%d threads, %" PRId64 " parts", used,
                         parts);
}

/* These return the kernel's parts. */
static int64_t describe_product(const dref_product *product, dref_kernel_note *note)
{
    if (product->tiled)
        SAY(note, "tiles of %" PRId64 " x %" PRId64, product->tile_rows, product->tile_columns);
    else
        SAY(note, "%s", "matrix-vector");
    return product->parts;
}

static int64_t describe_form(const dref_cpu_launch *launch, const dref_stage *stages,
                             dref_kernel_note *note)
{
    if (stages->contraction) {
        dref_product product;
        dref_cpu_cut_contraction(launch, stages->contraction, &product);
        note->form = "contraction";
        return describe_product(&product, note);
    }
    if (stages->attention) {
        dref_attention_job job;
        dref_cpu_cut_attention(launch, stages->attention, &job);
        note->form = "attention";
        return describe_product(&job.averaging, note);
    }

    note->form = stages->transposes ? "transpose" : "map";
    return dref_cpu_map_parts(launch, stages, note->statement_count);
}

static void describe_kernels(const dref_cpu_launch *launch, const dref_vector_use *uses,
                             dref_bytes *notes)
{
    const dref_cpu_recipe *recipe = launch->recipe;
    for (int first = 0, count; first < launch->binding->typed->statement_count; first += count) {
        count = dref_cpu_recipe_joined(recipe, first);
        dref_kernel_note note = {.first_statement = first, .statement_count = count};

        int64_t parts = describe_form(launch, &recipe->schedule.stages[first], &note);
        describe_parts(parts, launch->threads, &note);
        describe_vectors(recipe->target, &uses[first], &note);
        dref_bytes_append(notes, &note, sizeof note);
    }
}

dref_status dref_cpu_explain(const dref_cpu_recipe *recipe, const dref_binding *binding,
                             int threads, dref_bytes *notes, dref_error *err)
{
    int count = binding->typed->statement_count;
    dref_vector_use *uses = dref_calloc((size_t)count + 1, sizeof *uses);
    dref_bytes source = {0};
    dref_status status = uses ? dref_cpu_generate(recipe, &source, uses, err) : DREF_OUT_OF_MEMORY;

    if (status == DREF_OK && dref_schedule_serves(&recipe->schedule, binding)) {
        describe_kernels(&(dref_cpu_launch){recipe, binding, .threads = threads}, uses, notes);
    } else if (status != DREF_OUT_OF_MEMORY) {
        dref_kernel_note note = {0, count, "interpreter", "1 thread", "no vectors"};
        dref_bytes_append(notes, &note, sizeof note);
    }
    dref_bytes_fini(&source);
    dref_dealloc(uses);

    if (status == DREF_OUT_OF_MEMORY || notes->failed)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "explaining a task");
    return DREF_OK;
}
