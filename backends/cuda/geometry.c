/* The choices here are for speed alone: any routine of a pass gives a right answer.
 * Only the extents of the box and the alignment of packs must be sound. */
#include "backends/cuda/geometry.h"

#include "backends/cuda/sizer.h"

enum {
    /* For each multiprocessor: the blocks in a grid; and the sums, or the rows of an attention,
     * that teams do in the time of one tile. */
    MAX_BLOCKS = 512,
    SUMS_PER_TILE = 320,
    ROWS_PER_TILE = 12,

    LEAST_SQUARE_SIDE = 12,
};

dref_divisor dref_divisor_of(int64_t value)
{
    uint64_t divisor = (uint64_t)DREF_MAX_OF(value, 1);
    int shift = dref_count_bits(value);
    __uint128_t excess = (UINT64_C(1) << shift) - divisor;
    return (dref_divisor){(long long)divisor, (uint64_t)((excess << 64) / divisor) + 1, shift};
}

void dref_cuda_set_grid(dref_cuda_geometry *geometry, int64_t trips, int threads,
                        int multiprocessors)
{
    geometry->trips = trips;
    geometry->threads = (unsigned)threads;
    geometry->blocks = (unsigned)DREF_MIN_OF(trips, (int64_t)multiprocessors * MAX_BLOCKS);
}

static int64_t steps_in(const dref_cuda_sizer *s, dref_nest nest)
{
    int64_t steps = 1;
    for (int i = 0; i < nest.count; i++)
        steps = dref_count_times(steps, s->steps[nest.loops[i].index]);
    return steps;
}

/* The index of the box's loop that is `before` places from its end, as a set. */
static uint32_t last_of_box(const dref_cuda_sizer *s, int before)
{
    dref_nest box = s->routine->box;
    return box.count > before ? dref_index_bit(box.loops[box.count - 1 - before].index) : 0;
}

void dref_cuda_count_items(const dref_cuda_sizer *s, uint32_t indices, int64_t size)
{
    dref_cuda_geometry *geometry = s->geometry;
    dref_nest box = s->routine->box;

    geometry->items = 1;
    for (int i = 0; i < box.count; i++) {
        int index = box.loops[i].index;
        geometry->extents[i] =
            dref_count_pieces(s->steps[index], indices & dref_index_bit(index) ? size : 1);
        geometry->items = dref_count_times(geometry->items, geometry->extents[i]);
    }
}

/* ---- Packs ---- */

bool dref_cuda_pack_is_made(const dref_cuda_packed_access *pack, const dref_binding *binding)
{
    for (int i = 0; i < pack->guard_count; i++) {
        if (dref_binding_evaluate(binding, pack->guards[i]).integer != pack->sides[i])
            return false;
    }
    return true;
}

static bool can_pack(const dref_cuda_routine *routine, const dref_binding *binding)
{
    const dref_cuda_packed_access *packs = (const dref_cuda_packed_access *)routine->packs.data;
    for (size_t i = 0; i < routine->packs.size / sizeof *packs; i++) {
        if (dref_cuda_pack_is_made(&packs[i], binding) &&
            !dref_access_is_aligned(packs[i].access, packs[i].index, routine->width, binding))
            return false;
    }
    return routine->width > 1;
}

/* ---- Maps ---- */

static void size_map(const dref_cuda_sizer *s)
{
    dref_cuda_count_items(s, last_of_box(s, 0), dref_cuda_lanes_of(s));
    dref_cuda_set_grid(s->geometry, dref_count_pieces(s->geometry->items, s->routine->threads),
                       s->routine->threads, s->multiprocessors);
}

static void size_squares(const dref_cuda_sizer *s)
{
    dref_cuda_count_items(s, last_of_box(s, 0) | last_of_box(s, 1), DREF_SQUARE_SIDE);
    dref_cuda_set_grid(s->geometry, s->geometry->items, DREF_SQUARE_THREADS, s->multiprocessors);
}

/* Every owner looks at every step, so there are no more than can run at once. */
static void size_scatter(const dref_cuda_sizer *s)
{
    dref_cuda_geometry *geometry = s->geometry;
    const dref_access *target = &s->routine->stages->statement->target;
    dref_cuda_count_items(s, 0, 1);
    geometry->steps = steps_in(s, s->routine->rest);

    int64_t keys = 1;
    for (int axis = 0; axis < target->rank; axis++) {
        if (dref_cuda_is_key(s->routine, target->subscripts[axis]))
            keys = dref_count_times(keys, s->binding->types[target->tensor].shape[axis]);
    }

    int64_t warps = dref_count_pieces(geometry->items, DREF_WARP);
    int64_t room = (int64_t)s->multiprocessors * DREF_CUDA_BUSY_THREADS / DREF_WARP / warps;
    geometry->owner_bits = dref_count_bits(DREF_MIN_OF(room, DREF_MIN_OF(keys, geometry->steps)));
    dref_cuda_set_grid(
        geometry,
        dref_count_pieces(warps << geometry->owner_bits, DREF_SCATTER_THREADS / DREF_WARP),
        DREF_SCATTER_THREADS, s->multiprocessors);
}

/* ---- Tiles ---- */

static void size_tiles(const dref_cuda_sizer *s)
{
    dref_cuda_geometry *geometry = s->geometry;
    const dref_stage *stage = s->routine->stages;
    const dref_cuda_tile *tile = &s->routine->tile;
    dref_cuda_count_items(s, 0, 1);

    geometry->rows = steps_in(s, dref_cuda_tiled_rows(stage));
    geometry->columns = s->steps[stage->statement->loop_count - 1];
    geometry->row_tiles = dref_count_pieces(geometry->rows, tile->rows);
    geometry->column_tiles =
        dref_count_pieces(geometry->columns, (int64_t)tile->columns * tile->groups);
    dref_cuda_set_grid(geometry,
                       dref_count_times(geometry->items, dref_count_times(geometry->row_tiles,
                                                                          geometry->column_tiles)),
                       tile->threads, s->multiprocessors);
}

static bool is_worth_tiling(const dref_cuda_sizer *s)
{
    const dref_cuda_geometry *geometry = s->geometry;
    dref_nest box = s->routine->box;
    if (s->routine->form == DREF_CUDA_SQUARES)
        return s->steps[box.loops[box.count - 1].index] >= LEAST_SQUARE_SIDE &&
               s->steps[box.loops[box.count - 2].index] >= LEAST_SQUARE_SIDE;

    int64_t rows = dref_count_times(geometry->items, geometry->rows);
    int64_t places = dref_count_times(dref_count_pieces(geometry->trips, s->multiprocessors),
                                      s->multiprocessors);
    if (s->routine->form == DREF_CUDA_ATTENTION)
        return dref_count_times(rows, geometry->column_tiles) >
               dref_count_times(places, ROWS_PER_TILE);
    return dref_count_times(rows, geometry->columns) > dref_count_times(places, SUMS_PER_TILE);
}

/* ---- Launches ---- */

static void size_routine(dref_cuda_sizer *s, const dref_cuda_routine *routine)
{
    s->routine = routine;
    *s->geometry = (dref_cuda_geometry){.routine = routine};

    /* Later stages may have work in a row where the first has none. */
    if (steps_in(s, routine->box) == 0 ||
        (routine->stage_count == 1 && steps_in(s, routine->rest) == 0))
        return;

    static void (*const sizers[])(const dref_cuda_sizer *) = {
        [DREF_CUDA_MAP] = size_map,
        [DREF_CUDA_ATOMIC] = size_map,
        [DREF_CUDA_SCATTER] = size_scatter,
        [DREF_CUDA_SQUARES] = size_squares,
        [DREF_CUDA_ROWS] = dref_cuda_size_teams,
        [DREF_CUDA_COLUMNS] = dref_cuda_size_teams,
        [DREF_CUDA_TILES] = size_tiles,
        [DREF_CUDA_CREWS] = dref_cuda_size_teams,
        [DREF_CUDA_ATTENTION] = size_tiles,
    };
    s->geometry->packed = can_pack(routine, s->binding);
    sizers[routine->form](s);
}

static void sizer_init(dref_cuda_sizer *s, dref_cuda_geometry *geometry,
                       const dref_cuda_routine *routine, const dref_binding *binding,
                       int multiprocessors)
{
    *s = (dref_cuda_sizer){geometry, .binding = binding, .multiprocessors = multiprocessors};
    dref_statement_limits(routine->stages->statement, binding, s->steps);
    size_routine(s, routine);
}

void dref_cuda_geometry_of(dref_cuda_geometry *geometry, const dref_cuda_routine *routine,
                           const dref_binding *binding, int multiprocessors)
{
    dref_cuda_sizer s;
    sizer_init(&s, geometry, routine, binding, multiprocessors);
}

void dref_cuda_geometry_init(dref_cuda_geometry *geometry, const dref_cuda_pass *pass,
                             const dref_binding *binding, int multiprocessors)
{
    dref_cuda_sizer s;
    sizer_init(&s, geometry, pass->tiled ? pass->tiled : pass->plain, binding, multiprocessors);
    if (pass->tiled && !pass->always_tiled && !is_worth_tiling(&s))
        size_routine(&s, pass->plain);
}
