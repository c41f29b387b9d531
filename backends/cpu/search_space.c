/* A search moves one knob at a time, so it cannot reach a tile of another shape, or a slab that is
 * shallower and wider, by way of a slower setting. Those are the seeds. */
#include "backends/cpu/search_space.h"

#include "backends/cpu/run_attention.h"
#include "backends/extent.h"

#define KNOB(name) (UINT32_C(1) << DREF_CPU_KNOB_##name)

static void add_seed(dref_search_space *space, dref_cpu_knob a, int a_value, dref_cpu_knob b,
                     int b_value)
{
    dref_setting *seed = &space->seeds[space->seed_count++];
    seed->values[a] = a_value;
    seed->values[b] = b_value;
}

static void seed_tiles(const dref_cpu_target *target, dref_search_space *space)
{
    /* Rows by vectors, each filling this many registers or nearly. */
    static const int tiles[][3] = {{4, 3, 16}, {6, 2, 16}, {6, 4, 32}, {8, 3, 32}, {12, 2, 32}};
    for (size_t i = 0; i < DREF_COUNT(tiles); i++) {
        if (tiles[i][2] == target->registers && tiles[i][0] != target->tile_rows)
            add_seed(space, DREF_CPU_KNOB_TILE_ROWS, tiles[i][0], DREF_CPU_KNOB_TILE_VECTORS,
                     tiles[i][1]);
    }
}

static void seed_slabs(dref_search_space *space)
{
    static const int slabs[][2] = {{128, 512}, {256, 256}, {384, 192}, {512, 128}, {512, 384}};
    for (size_t i = 0; i < DREF_COUNT(slabs); i++)
        add_seed(space, DREF_CPU_KNOB_DEPTH_BLOCK, slabs[i][0], DREF_CPU_KNOB_COLUMN_BLOCK,
                 slabs[i][1]);
}

static uint32_t knobs_of(const dref_schedule *schedule, const dref_stage *stage,
                         const dref_binding *binding)
{
    if (!stage->contraction && !stage->attention)
        return KNOB(THREAD_PARTS) | (dref_stage_can_bypass(schedule, stage) ? KNOB(STORES) : 0);

    dref_nest rows = stage->attention ? stage->attention->rows : stage->contraction->rows;
    int untiled = stage->attention ? DREF_DECODING_MAX_ROWS : DREF_MATVEC_MAX_ROWS;
    if (dref_nest_steps(rows, binding, NULL) <= untiled)
        return KNOB(STREAMS) | KNOB(THREAD_PARTS);

    uint32_t tiled = KNOB(TILE_ROWS) | KNOB(TILE_VECTORS) | KNOB(THREAD_PARTS);
    if (stage->attention)
        return tiled | KNOB(QUERY_BLOCK) | KNOB(KEY_BLOCK);
    return tiled | KNOB(DEPTH_BLOCK) | KNOB(COLUMN_BLOCK) | KNOB(ROW_BLOCK) | KNOB(SPLIT);
}

void dref_cpu_search_space(const dref_cpu_recipe *recipe, const dref_binding *binding, int threads,
                           dref_search_space *out_space)
{
    *out_space = (dref_search_space){0};
    for (int i = 0; i < binding->typed->statement_count; i++)
        out_space->knobs |= knobs_of(&recipe->schedule, &recipe->schedule.stages[i], binding);
    if (threads == 1)
        out_space->knobs &= ~(KNOB(SPLIT) | KNOB(THREAD_PARTS));

    if (out_space->knobs & KNOB(TILE_ROWS))
        seed_tiles(recipe->target, out_space);
    if (out_space->knobs & KNOB(DEPTH_BLOCK))
        seed_slabs(out_space);
}
