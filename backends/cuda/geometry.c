/* The choices here are for speed alone: any team size, spread or number of parts gives a right
 * answer. Only the extents of the box and the alignment of packs must be sound. */
#include "backends/cuda/geometry.h"

#include "backends/access.h"
#include "backends/extent.h"

enum {
    /* For each multiprocessor: the threads that keep memory busy, and the blocks in a grid. */
    BUSY_THREADS = 1024,
    MAX_BLOCKS = 512,

    USUAL_STEP_BITS = 2, /* a member's steps, as a power of two: enough to have loads in flight */
    MOST_STEP_BITS = 8,  /* more would let a sum's rounding errors grow */
    PART_STEP_BITS = 4,  /* fewer are not worth a second launch */
    MAX_PART_BITS = 12,
    LEAST_SPREAD_BITS = 2,   /* of packs; two sectors of memory */
    LEAST_SKEWED_PACKS = 16, /* in a row; a shorter one is too much its two loose ends */

    /* For each multiprocessor: the sums that teams do in the time of one tile, and the rows of an
     * attention. */
    SUMS_PER_TILE = 320,
    ROWS_PER_TILE = 12,
    LEAST_SQUARE_SIDE = 12,
};

/* Counts saturate here. A launch of so many steps can only end in a fault. */
#define MAX_COUNT (INT64_C(1) << 50)

static int64_t times(int64_t a, int64_t b)
{
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? MAX_COUNT : DREF_MIN_OF(product, MAX_COUNT);
}

static int64_t pieces(int64_t count, int64_t size)
{
    return count / size + (count % size != 0);
}

/* The least n for which 2^n is not below `count`. */
static int bits_for(int64_t count)
{
    return count <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)count - 1);
}

static int clamp(int value, int low, int high)
{
    return DREF_MAX_OF(low, DREF_MIN_OF(value, high));
}

dref_divisor dref_divisor_of(int64_t value)
{
    uint64_t divisor = (uint64_t)DREF_MAX_OF(value, 1);
    int shift = bits_for(value);
    __uint128_t excess = (UINT64_C(1) << shift) - divisor;
    return (dref_divisor){(long long)divisor, (uint64_t)((excess << 64) / divisor) + 1, shift};
}

typedef struct sizer {
    dref_cuda_geometry *geometry;
    const dref_cuda_routine *routine;
    const dref_binding *binding;
    int multiprocessors;
    int64_t steps[DREF_MAX_LOOP_DEPTH]; /* of the first statement's loops, at most */
} sizer;

static void set_grid(dref_cuda_geometry *geometry, int64_t trips, int threads, int multiprocessors)
{
    geometry->trips = trips;
    geometry->threads = (unsigned)threads;
    geometry->blocks = (unsigned)DREF_MIN_OF(trips, (int64_t)multiprocessors * MAX_BLOCKS);
}

static int64_t steps_in(const sizer *s, dref_nest nest)
{
    int64_t steps = 1;
    for (int i = 0; i < nest.count; i++)
        steps = times(steps, s->steps[nest.loops[i].index]);
    return steps;
}

/* The index of the box's loop that is `before` places from its end, as a set. */
static uint32_t last_of_box(const sizer *s, int before)
{
    dref_nest box = s->routine->box;
    return box.count > before ? dref_index_bit(box.loops[box.count - 1 - before].index) : 0;
}

/* The loops of the box that are among `indices` go by `size` steps at a time. */
static void count_items(const sizer *s, uint32_t indices, int64_t size)
{
    dref_cuda_geometry *geometry = s->geometry;
    dref_nest box = s->routine->box;

    geometry->items = 1;
    for (int i = 0; i < box.count; i++) {
        int index = box.loops[i].index;
        geometry->extents[i] = pieces(s->steps[index], indices & dref_index_bit(index) ? size : 1);
        geometry->items = times(geometry->items, geometry->extents[i]);
    }
}

/* ---- Packs ---- */

static bool is_made(const dref_cuda_packed_access *pack, const dref_binding *binding)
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
        if (is_made(&packs[i], binding) &&
            !dref_access_is_aligned(packs[i].access, packs[i].index, routine->width, binding))
            return false;
    }
    return routine->width > 1;
}

/* True if `pack` runs along row number `item` of its tensor, from that row's first element. */
static bool follows_items(const sizer *s, const dref_cuda_packed_access *pack)
{
    dref_nest box = s->routine->box;
    const dref_access *access = pack->access;
    const int64_t *shape = s->binding->types[access->tensor].shape;
    if (s->routine->results > 1 || access->rank != box.count + 1 ||
        access->subscripts[box.count]->op != DREF_OP_INDEX)
        return false;

    for (int axis = 0; axis < box.count; axis++) {
        const dref_expr *subscript = access->subscripts[axis];
        if (subscript->op != DREF_OP_INDEX || subscript->index != box.loops[axis].index ||
            shape[axis] != s->steps[subscript->index])
            return false;
    }
    return true;
}

/* Rows of any length have packs between their loose ends, if those lie alike in every tensor.
 * Gives 0 if they do not. */
static int64_t find_skew(const sizer *s)
{
    const dref_cuda_routine *routine = s->routine;
    const dref_cuda_packed_access *packs = (const dref_cuda_packed_access *)routine->packs.data;
    int64_t skew = -1;

    for (size_t i = 0; i < routine->packs.size / sizeof *packs; i++) {
        if (!is_made(&packs[i], s->binding))
            continue;

        const dref_type *type = &s->binding->types[packs[i].access->tensor];
        int64_t length = type->shape[type->rank - 1];
        if (!follows_items(s, &packs[i]) || length / routine->width < LEAST_SKEWED_PACKS ||
            (skew >= 0 && skew != length % routine->width))
            return 0;
        skew = length % routine->width;
    }
    return DREF_MAX_OF(skew, 0);
}

static int lanes_of(const sizer *s)
{
    return s->geometry->packed ? s->routine->width : 1;
}

/* ---- Maps ---- */

static void size_map(const sizer *s)
{
    count_items(s, last_of_box(s, 0), lanes_of(s));
    set_grid(s->geometry, pieces(s->geometry->items, s->routine->threads), s->routine->threads,
             s->multiprocessors);
}

static void size_squares(const sizer *s)
{
    count_items(s, last_of_box(s, 0) | last_of_box(s, 1), DREF_SQUARE_SIDE);
    set_grid(s->geometry, s->geometry->items, DREF_SQUARE_THREADS, s->multiprocessors);
}

/* Every owner looks at every step, so there are no more than can run at once. */
static void size_scatter(const sizer *s)
{
    dref_cuda_geometry *geometry = s->geometry;
    const dref_access *target = &s->routine->stages->statement->target;
    count_items(s, 0, 1);
    geometry->steps = steps_in(s, s->routine->rest);

    int64_t keys = 1;
    for (int axis = 0; axis < target->rank; axis++) {
        if (dref_cuda_is_key(s->routine, target->subscripts[axis]))
            keys = times(keys, s->binding->types[target->tensor].shape[axis]);
    }

    int64_t warps = pieces(geometry->items, DREF_WARP);
    int64_t room = (int64_t)s->multiprocessors * BUSY_THREADS / DREF_WARP / warps;
    geometry->owner_bits = bits_for(DREF_MIN_OF(room, DREF_MIN_OF(keys, geometry->steps)));
    set_grid(geometry, pieces(warps << geometry->owner_bits, DREF_SCATTER_THREADS / DREF_WARP),
             DREF_SCATTER_THREADS, s->multiprocessors);
}

/* ---- Teams ---- */

/* The bits of a worker's number that each loop of a total has steps for, innermost first. */
typedef struct appetite {
    int count;
    int bits[DREF_SHARED_LOOPS];
    int sum;
} appetite;

static int64_t guess_steps(const sizer *s, dref_nest nest, int64_t *out_steps)
{
    int64_t indices[DREF_MAX_LOOP_DEPTH] = {0};
    for (int i = 0; i < s->routine->stages->statement->loop_count; i++)
        indices[i] = s->steps[i] / 2;

    for (int i = 0; i < nest.count; i++) {
        out_steps[i] = dref_loop_guess(&nest.loops[i], s->binding, indices);
        indices[nest.loops[i].index] = out_steps[i] / 2;
    }
    return out_steps[nest.count - 1];
}

static appetite appetite_of(const sizer *s, dref_nest nest, int lanes)
{
    int64_t steps[DREF_MAX_LOOP_DEPTH];
    steps[nest.count - 1] = pieces(guess_steps(s, nest, steps), lanes);

    appetite found = {.count = DREF_MIN_OF(nest.count, DREF_SHARED_LOOPS)};
    for (int i = 0; i < found.count; i++) {
        found.bits[i] = bits_for(steps[nest.count - 1 - i]);
        found.sum += found.bits[i];
    }
    return found;
}

/* The outermost loop takes all that is left, so that no two workers have the same steps. */
static int64_t share_out(const appetite *wanted, int bits)
{
    int64_t fields = 0;
    for (int i = 0; i < wanted->count; i++) {
        int taken = i == wanted->count - 1 ? bits : DREF_MIN_OF(bits, wanted->bits[i]);
        fields |= (int64_t)taken << i * DREF_SHARE_FIELD_BITS;
        bits -= taken;
    }
    return fields;
}

/* How many a team has. */
static int results_of(const dref_cuda_geometry *geometry)
{
    const dref_cuda_routine *routine = geometry->routine;
    return dref_cuda_runs_across(routine) && geometry->packed ? routine->width : routine->results;
}

/* The bits of workers for each item that would keep the card busy. */
static int bits_to_fill(const dref_cuda_geometry *geometry, int multiprocessors)
{
    return bits_for(pieces((int64_t)multiprocessors * BUSY_THREADS, geometry->items));
}

static void set_team_grid(dref_cuda_geometry *geometry, int multiprocessors)
{
    int threads =
        DREF_MAX_OF(geometry->routine->threads, 1 << (geometry->spread_bits + geometry->team_bits));
    int64_t blocks = pieces(geometry->items, threads >> geometry->team_bits);
    set_grid(geometry, blocks << geometry->part_bits, threads, multiprocessors);
}

static int unless_set(const sizer *s, int team_bits)
{
    return s->routine->team_threads ? bits_for(s->routine->team_threads) : team_bits;
}

/* Teams that come back to their rows are large, so that the rows in hand fit in the cache. Others
 * are kept to a warp, which needs no barrier, as long as that fills the card. */
static void seat_rows(const sizer *s, int step_bits, bool returns)
{
    dref_cuda_geometry *geometry = s->geometry;
    int fill = bits_to_fill(geometry, s->multiprocessors);
    int bits = step_bits - USUAL_STEP_BITS;
    if (!returns)
        bits = DREF_MIN_OF(bits, DREF_MAX_OF(DREF_WARP_BITS, step_bits - MOST_STEP_BITS));

    bits = DREF_MAX_OF(bits, DREF_MIN_OF(fill, step_bits));
    bits = unless_set(s, bits);
    geometry->team_bits = clamp(bits, step_bits > 0, bits_for(DREF_ROWS_THREADS));
}

/* A narrower spread gives more blocks, which is cheaper than more parts. */
static void seat_columns(const sizer *s, int step_bits)
{
    dref_cuda_geometry *geometry = s->geometry;
    int bits = DREF_MIN_OF(bits_to_fill(geometry, s->multiprocessors), step_bits - USUAL_STEP_BITS);
    bits = unless_set(s, DREF_MAX_OF(bits, step_bits - MOST_STEP_BITS));

    int block_bits = bits_for(DREF_COLUMNS_THREADS);
    int least = geometry->packed ? LEAST_SPREAD_BITS : 2 * LEAST_SPREAD_BITS;
    int spread = clamp(block_bits - bits, least, DREF_WARP_BITS);
    if (s->routine->form == DREF_CUDA_COLUMNS)
        geometry->spread_bits = DREF_MIN_OF(spread, bits_for(geometry->items));
    geometry->team_bits = clamp(bits, 0, block_bits - (int)geometry->spread_bits);
}

/* A crew is as wide as a row of means or a query, and has only one row. So a row's items are padded
 * to whole crews. */
static void form_crews(const sizer *s)
{
    dref_cuda_geometry *geometry = s->geometry;
    int64_t *packs = &geometry->extents[s->routine->box.count - 1];
    appetite query = appetite_of(s, s->routine->stages->attention->scores.depth, lanes_of(s));
    int bits = DREF_MAX_OF(query.bits[0], bits_for(*packs));
    geometry->spread_bits = DREF_MIN_OF(bits, DREF_WARP_BITS);

    int64_t padded = pieces(*packs, INT64_C(1) << geometry->spread_bits) << geometry->spread_bits;
    geometry->items = times(geometry->items / *packs, padded);
    *packs = padded;
}

static int count_part_bits(const sizer *s, int step_bits)
{
    const dref_cuda_geometry *geometry = s->geometry;
    int team_bits = (int)geometry->team_bits;
    int fill = bits_to_fill(geometry, s->multiprocessors);

    /* A short launch that has a quarter of the threads gains less than a second one costs. */
    if (fill - team_bits <= 2 && step_bits - team_bits < MOST_STEP_BITS)
        return 0;

    int bits = DREF_MIN_OF(fill, step_bits - PART_STEP_BITS) - team_bits;
    return clamp(bits, 0, MAX_PART_BITS);
}

static void count_team_items(const sizer *s)
{
    dref_cuda_geometry *geometry = s->geometry;
    const dref_cuda_routine *routine = s->routine;
    bool across = dref_cuda_runs_across(routine);
    if (across && s->steps[routine->box.count - 1] % routine->width != 0)
        geometry->packed = false;
    if (!across && !geometry->packed) {
        geometry->skew = find_skew(s);
        geometry->packed = geometry->skew != 0;
    }

    uint32_t column = routine->box.count > 0 ? dref_index_bit(routine->box.count - 1) : 0;
    count_items(s, column, results_of(geometry));
    if (routine->form == DREF_CUDA_CREWS)
        form_crews(s);
}

static void size_teams(const sizer *s)
{
    dref_cuda_geometry *geometry = s->geometry;
    const dref_cuda_routine *routine = s->routine;
    bool across = dref_cuda_runs_across(routine);
    count_team_items(s);

    int step_bits = 0;
    appetite wanted[DREF_CUDA_MAX_TOTALS];
    for (int i = 0; i < routine->total_count; i++) {
        const dref_reduce *reduce = routine->totals[i].expr->reduce;
        wanted[i] = appetite_of(s, dref_reduce_nest(reduce), across ? 1 : lanes_of(s));
        step_bits = DREF_MAX_OF(step_bits, wanted[i].sum);
    }

    bool returns = routine->stage_count > 1;
    for (int i = 0; i < routine->stage_count; i++) {
        const dref_loop *loop = dref_cuda_team_loop(routine, &routine->stages[i]);
        int loop_bits = loop ? appetite_of(s, (dref_nest){1, loop}, lanes_of(s)).sum : 0;
        step_bits = DREF_MAX_OF(step_bits, loop_bits);
        returns |= loop != NULL;
    }

    if (across)
        seat_columns(s, step_bits);
    else
        seat_rows(s, step_bits, returns);
    geometry->part_bits = returns ? 0 : count_part_bits(s, step_bits);

    for (int i = 0; i < routine->total_count; i++)
        geometry->shares[i] =
            share_out(&wanted[i], (int)(geometry->team_bits + geometry->part_bits));
    set_team_grid(geometry, s->multiprocessors);
}

size_t dref_cuda_partials_size(const dref_cuda_geometry *geometry)
{
    if (geometry->part_bits == 0)
        return 0;

    int totals = geometry->routine->total_count * results_of(geometry);
    return (size_t)(geometry->items * totals * DREF_PARTIAL_SIZE) << geometry->part_bits;
}

void dref_cuda_geometry_gather(dref_cuda_geometry *geometry, int multiprocessors)
{
    geometry->gathered = INT64_C(1) << geometry->part_bits;
    geometry->team_bits = DREF_MIN_OF(geometry->team_bits, geometry->part_bits);
    geometry->part_bits = 0;
    set_team_grid(geometry, multiprocessors);
}

/* ---- Tiles ---- */

static void size_tiles(const sizer *s)
{
    dref_cuda_geometry *geometry = s->geometry;
    const dref_stage *stage = s->routine->stages;
    const dref_cuda_tile *tile = &s->routine->tile;
    count_items(s, 0, 1);

    geometry->rows = steps_in(s, dref_cuda_tiled_rows(stage));
    geometry->columns = s->steps[stage->statement->loop_count - 1];
    geometry->row_tiles = pieces(geometry->rows, tile->rows);
    geometry->column_tiles = pieces(geometry->columns, (int64_t)tile->columns * tile->groups);
    set_grid(geometry, times(geometry->items, times(geometry->row_tiles, geometry->column_tiles)),
             tile->threads, s->multiprocessors);
}

static bool is_worth_tiling(const sizer *s)
{
    const dref_cuda_geometry *geometry = s->geometry;
    dref_nest box = s->routine->box;
    if (s->routine->form == DREF_CUDA_SQUARES)
        return s->steps[box.loops[box.count - 1].index] >= LEAST_SQUARE_SIDE &&
               s->steps[box.loops[box.count - 2].index] >= LEAST_SQUARE_SIDE;

    int64_t rows = times(geometry->items, geometry->rows);
    int64_t places = times(pieces(geometry->trips, s->multiprocessors), s->multiprocessors);
    if (s->routine->form == DREF_CUDA_ATTENTION)
        return times(rows, geometry->column_tiles) > times(places, ROWS_PER_TILE);
    return times(rows, geometry->columns) > times(places, SUMS_PER_TILE);
}

/* ---- Launches ---- */

static void size_routine(sizer *s, const dref_cuda_routine *routine)
{
    s->routine = routine;
    *s->geometry = (dref_cuda_geometry){.routine = routine};

    /* Later stages may have work in a row where the first has none. */
    if (steps_in(s, routine->box) == 0 ||
        (routine->stage_count == 1 && steps_in(s, routine->rest) == 0))
        return;

    static void (*const sizers[])(const sizer *) = {
        [DREF_CUDA_MAP] = size_map,         [DREF_CUDA_ATOMIC] = size_map,
        [DREF_CUDA_SCATTER] = size_scatter, [DREF_CUDA_SQUARES] = size_squares,
        [DREF_CUDA_ROWS] = size_teams,      [DREF_CUDA_COLUMNS] = size_teams,
        [DREF_CUDA_TILES] = size_tiles,     [DREF_CUDA_CREWS] = size_teams,
        [DREF_CUDA_ATTENTION] = size_tiles,
    };
    s->geometry->packed = can_pack(routine, s->binding);
    sizers[routine->form](s);
}

static void sizer_init(sizer *s, dref_cuda_geometry *geometry, const dref_cuda_routine *routine,
                       const dref_binding *binding, int multiprocessors)
{
    *s = (sizer){geometry, .binding = binding, .multiprocessors = multiprocessors};
    dref_statement_limits(routine->stages->statement, binding, s->steps);
    size_routine(s, routine);
}

void dref_cuda_geometry_of(dref_cuda_geometry *geometry, const dref_cuda_routine *routine,
                           const dref_binding *binding, int multiprocessors)
{
    sizer s;
    sizer_init(&s, geometry, routine, binding, multiprocessors);
}

void dref_cuda_geometry_init(dref_cuda_geometry *geometry, const dref_cuda_pass *pass,
                             const dref_binding *binding, int multiprocessors)
{
    sizer s;
    sizer_init(&s, geometry, pass->tiled ? pass->tiled : pass->plain, binding, multiprocessors);
    if (pass->tiled && !pass->always_tiled && !is_worth_tiling(&s))
        size_routine(&s, pass->plain);
}
