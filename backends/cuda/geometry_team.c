/* How many threads a team has, where they sit, and which steps fall to each. Any choice gives a
 * right answer, as long as the items and the alignment of packs are sound. */
#include "backends/cuda/sizer.h"

enum {
    USUAL_STEP_BITS = 2, /* a member's steps, as a power of two: enough to have loads in flight */
    MOST_STEP_BITS = 8,  /* more would let a sum's rounding errors grow */
    PART_STEP_BITS = 4,  /* fewer are not worth a second launch */
    MAX_PART_BITS = 12,
    LEAST_SPREAD_BITS = 2,   /* of packs; two sectors of memory */
    LEAST_SKEWED_PACKS = 16, /* in a row; a shorter one is too much its two loose ends */
};

static int clamp(int value, int low, int high)
{
    return DREF_MAX_OF(low, DREF_MIN_OF(value, high));
}

/* ---- Skewed rows ---- */

/* True if `pack` runs along row number `item` of its tensor, from that row's first element. */
static bool follows_items(const dref_cuda_sizer *s, const dref_cuda_packed_access *pack)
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
static int64_t find_skew(const dref_cuda_sizer *s)
{
    const dref_cuda_routine *routine = s->routine;
    const dref_cuda_packed_access *packs = (const dref_cuda_packed_access *)routine->packs.data;
    int64_t skew = -1;

    for (size_t i = 0; i < routine->packs.size / sizeof *packs; i++) {
        if (!dref_cuda_pack_is_made(&packs[i], s->binding))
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

/* ---- Shares and seats ---- */

/* The bits of a worker's number that each loop of a total has steps for, innermost first. */
typedef struct appetite {
    int count;
    int bits[DREF_SHARED_LOOPS];
    int sum;
} appetite;

static int64_t guess_steps(const dref_cuda_sizer *s, dref_nest nest, int64_t *out_steps)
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

static appetite appetite_of(const dref_cuda_sizer *s, dref_nest nest, int lanes)
{
    int64_t steps[DREF_MAX_LOOP_DEPTH];
    steps[nest.count - 1] = dref_count_pieces(guess_steps(s, nest, steps), lanes);

    appetite found = {.count = DREF_MIN_OF(nest.count, DREF_SHARED_LOOPS)};
    for (int i = 0; i < found.count; i++) {
        found.bits[i] = dref_count_bits(steps[nest.count - 1 - i]);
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
    return dref_count_bits(
        dref_count_pieces((int64_t)multiprocessors * DREF_CUDA_BUSY_THREADS, geometry->items));
}

static void set_team_grid(dref_cuda_geometry *geometry, int multiprocessors)
{
    int threads =
        DREF_MAX_OF(geometry->routine->threads, 1 << (geometry->spread_bits + geometry->team_bits));
    int64_t blocks = dref_count_pieces(geometry->items, threads >> geometry->team_bits);
    dref_cuda_set_grid(geometry, blocks << geometry->part_bits, threads, multiprocessors);
}

static int unless_set(const dref_cuda_sizer *s, int team_bits)
{
    return s->routine->team_threads ? dref_count_bits(s->routine->team_threads) : team_bits;
}

/* Teams that come back to their rows are large, so that the rows in hand fit in the cache. Others
 * are kept to a warp, which needs no barrier, as long as that fills the card. */
static void seat_rows(const dref_cuda_sizer *s, int step_bits, bool returns)
{
    dref_cuda_geometry *geometry = s->geometry;
    int fill = bits_to_fill(geometry, s->multiprocessors);
    int bits = step_bits - USUAL_STEP_BITS;
    if (!returns)
        bits = DREF_MIN_OF(bits, DREF_MAX_OF(DREF_WARP_BITS, step_bits - MOST_STEP_BITS));

    bits = DREF_MAX_OF(bits, DREF_MIN_OF(fill, step_bits));
    bits = unless_set(s, bits);
    geometry->team_bits = clamp(bits, step_bits > 0, dref_count_bits(s->routine->most_threads));
}

/* A narrower spread gives more blocks, which is cheaper than more parts. */
static void seat_columns(const dref_cuda_sizer *s, int step_bits)
{
    dref_cuda_geometry *geometry = s->geometry;
    int bits = DREF_MIN_OF(bits_to_fill(geometry, s->multiprocessors), step_bits - USUAL_STEP_BITS);
    bits = unless_set(s, DREF_MAX_OF(bits, step_bits - MOST_STEP_BITS));

    int block_bits = dref_count_bits(s->routine->most_threads);
    int least = geometry->packed ? LEAST_SPREAD_BITS : 2 * LEAST_SPREAD_BITS;
    int spread = clamp(block_bits - bits, least, DREF_WARP_BITS);
    if (s->routine->form == DREF_CUDA_COLUMNS)
        geometry->spread_bits = DREF_MIN_OF(spread, dref_count_bits(geometry->items));
    geometry->team_bits = clamp(bits, 0, block_bits - (int)geometry->spread_bits);
}

/* A crew is as wide as a row of means or a query, and has only one row. So a row's items are padded
 * to whole crews. */
static void form_crews(const dref_cuda_sizer *s)
{
    dref_cuda_geometry *geometry = s->geometry;
    int64_t *packs = &geometry->extents[s->routine->box.count - 1];
    appetite query =
        appetite_of(s, s->routine->stages->attention->scores.depth, dref_cuda_lanes_of(s));
    int bits = DREF_MAX_OF(query.bits[0], dref_count_bits(*packs));
    geometry->spread_bits = DREF_MIN_OF(bits, DREF_WARP_BITS);

    int64_t padded = dref_count_pieces(*packs, INT64_C(1) << geometry->spread_bits)
                     << geometry->spread_bits;
    geometry->items = dref_count_times(geometry->items / *packs, padded);
    *packs = padded;
}

static int count_part_bits(const dref_cuda_sizer *s, int step_bits)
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

/* Columns have no loose ends, and nor have the queries of a crew. */
static bool has_whole_packs(const dref_cuda_sizer *s)
{
    const dref_cuda_routine *routine = s->routine;
    if (s->steps[routine->box.count - 1] % routine->width != 0)
        return false;
    if (routine->form != DREF_CUDA_CREWS)
        return true;

    dref_nest depth = routine->stages->attention->scores.depth;
    dref_nest innermost = {1, &depth.loops[depth.count - 1]};
    return dref_nest_steps(innermost, s->binding, NULL) % routine->width == 0;
}

static void count_team_items(const dref_cuda_sizer *s)
{
    dref_cuda_geometry *geometry = s->geometry;
    const dref_cuda_routine *routine = s->routine;
    bool across = dref_cuda_runs_across(routine);
    if (across && !has_whole_packs(s))
        geometry->packed = false;
    if (!across && !geometry->packed) {
        geometry->skew = find_skew(s);
        geometry->packed = geometry->skew != 0;
    }

    uint32_t column = routine->box.count > 0 ? dref_index_bit(routine->box.count - 1) : 0;
    dref_cuda_count_items(s, column, results_of(geometry));
    if (routine->form == DREF_CUDA_CREWS)
        form_crews(s);
}

void dref_cuda_size_teams(const dref_cuda_sizer *s)
{
    dref_cuda_geometry *geometry = s->geometry;
    const dref_cuda_routine *routine = s->routine;
    bool across = dref_cuda_runs_across(routine);
    count_team_items(s);

    int step_bits = 0;
    appetite wanted[DREF_CUDA_MAX_TOTALS];
    for (int i = 0; i < routine->total_count; i++) {
        const dref_reduce *reduce = routine->totals[i].expr->reduce;
        wanted[i] = appetite_of(s, dref_reduce_nest(reduce), across ? 1 : dref_cuda_lanes_of(s));
        step_bits = DREF_MAX_OF(step_bits, wanted[i].sum);
    }

    bool returns = routine->stage_count > 1;
    for (int i = 0; i < routine->stage_count; i++) {
        const dref_loop *loop = dref_cuda_team_loop(routine, &routine->stages[i]);
        int loop_bits = loop ? appetite_of(s, (dref_nest){1, loop}, dref_cuda_lanes_of(s)).sum : 0;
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
