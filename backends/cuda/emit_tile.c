/* A contraction, one tile to a block, on kernels/tile.cuh.
 *
 * The factors are evaluated only at steps that the statement really has, since nothing was proved
 * of any other; the rest of a slab is zeros. If cuBLASLt has left the sums in scratch, the routine
 * is only their epilogue. */
#include "backends/cuda/emit.h"

static const dref_loop *column_loop(const dref_emitter *e)
{
    return e->stage->contraction->columns.loops;
}

static const dref_cuda_tile *tile_of(dref_emitter *e)
{
    return &dref_cuda_routine_of(e)->tile;
}

/* Opens a block for the tile's row `line`, if the statement has it. */
static void open_row(dref_emitter *e, const char *line)
{
    dref_emit_line(e, "const i64 row = first_row + %s;", line);
    dref_emit_line(e, "if (row < %s) {", DREF_CUDA_COUNT(e, rows));
    dref_cuda_locate_step(e, e->stage->contraction->rows, "row");
}

/* ---- Extents ---- */

static dref_code emit_steps(dref_emitter *e, dref_nest nest)
{
    dref_code steps = dref_emit_variable(e, "i64", "1");
    for (int i = 0; i < nest.count; i++) {
        dref_code bound = dref_emit_scalar(e, nest.loops[i].bound);
        dref_emit_line(e, "%s = i64_multiply(%s, i64_maximum(%s, 0));", steps.text, steps.text,
                       bound.text);
    }
    return steps;
}

/* The most steps that `nest` has in any of the tile's rows. Each row's own are put in `lengths`. */
static dref_code emit_longest(dref_emitter *e, dref_nest nest)
{
    dref_code own = dref_emit_variable(e, "i64", "0");
    dref_emit_line(e, "__syncthreads();");
    dref_emit_line(e, "if (threadIdx.x < %d) {", tile_of(e)->rows);
    open_row(e, "threadIdx.x");
    dref_emit_line(e, "%s = %s;", own.text, emit_steps(e, nest).text);
    dref_emit_line(e, "}");
    dref_emit_line(e, "memory.lengths[threadIdx.x] = %s;", own.text);
    dref_emit_line(e, "}");
    return dref_emit_variable(e, "i64", "combine_team<by_max, DREF_WARP>(%s, 1, %d)", own.text,
                              tile_of(e)->threads);
}

static dref_code emit_extent(dref_emitter *e, dref_nest nest, dref_ragged kind)
{
    return e->stage->contraction->ragged == kind ? emit_longest(e, nest) : emit_steps(e, nest);
}

/* ---- Factors ---- */

static void open_fetch(dref_emitter *e, const char *name)
{
    dref_emit_line(e, "#pragma unroll");
    dref_emit_line(e, "for (int n = 0; n < %s.COUNT; n++) {", name);
    dref_emit_line(e, "const int line = %s.line(n);", name);
    dref_emit_line(e, "const i64 step = start + %s.step(n);", name);
    dref_emit_line(e, "%s.values[n] = 0;", name);
}

static void emit_fetched(dref_emitter *e, const char *name, const dref_dot *term,
                         const dref_expr *factor, const char *condition)
{
    uint32_t scope = e->scope;
    dref_emit_line(e, "if (%s) {", condition);
    dref_cuda_locate_step(e, term->depth, "step");
    dref_emit_line(e, "%s.values[n] = %s;", name, dref_emit_scalar(e, factor).text);
    dref_emit_line(e, "}");
    e->scope = scope;
}

static void fetch_left(dref_emitter *e, const dref_dot *term)
{
    static const char *const conditions[] = {
        [DREF_RAGGED_NONE] = "step < depth",
        [DREF_RAGGED_COLUMNS] = "step < depth && memory.lengths[line] > 0",
        [DREF_RAGGED_DEPTH] = "step < memory.lengths[line]",
    };
    open_fetch(e, "left");
    open_row(e, "line");
    emit_fetched(e, "left", term, term->left, conditions[e->stage->contraction->ragged]);
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");
}

static void fetch_right(dref_emitter *e, const dref_dot *term)
{
    int column = column_loop(e)->index;
    open_fetch(e, "right");
    dref_emit_line(e, "const i64 k%d = first_column + line;", column);
    e->scope |= dref_index_bit(column);
    emit_fetched(e, "right", term, term->right,
                 dref_code_format("step < depth && k%d < columns", column).text);
    e->scope &= ~dref_index_bit(column);
    dref_emit_line(e, "}");
}

/* ---- Sums ---- */

static void declare_fetched(dref_emitter *e, const char *name, bool along_depth)
{
    dref_emit_line(e, "fetched<tile::%s_slab, %d, %s> %s;", name, tile_of(e)->threads,
                   along_depth ? "true" : "false", name);
}

static bool left_runs_along_depth(const dref_contraction *contraction, const dref_dot *term)
{
    int row = contraction->rows.loops[contraction->rows.count - 1].index;
    int step = term->depth.loops[term->depth.count - 1].index;
    return dref_expr_contiguous_loads(term->left, step) >=
           dref_expr_contiguous_loads(term->left, row);
}

/* Each slab's loads are in flight while the one before it is multiplied. */
static void emit_term(dref_emitter *e, int number)
{
    const dref_contraction *contraction = e->stage->contraction;
    const dref_dot *term = &contraction->terms[number];
    int slab = tile_of(e)->depth;

    dref_emit_line(e, "if (!%s) {", DREF_CUDA_COUNT(e, gathered));
    dref_emit_line(e, "const i64 depth = %s;", emit_extent(e, term->depth, DREF_RAGGED_DEPTH).text);
    declare_fetched(e, "left", left_runs_along_depth(contraction, term));
    declare_fetched(e, "right", term->along_depth);

    dref_emit_line(e, "#pragma unroll 1");
    dref_emit_line(e, "for (i64 start = 0; start - %d < depth; start += %d) {", slab, slab);
    fetch_left(e, term);
    fetch_right(e, term);
    dref_emit_line(
        e, "if (start > 0) sums%d.add<%s>(memory.left, memory.right, memory.lengths, start - %d);",
        number, contraction->ragged == DREF_RAGGED_DEPTH ? "true" : "false", slab);
    dref_emit_line(e, "__syncthreads();");
    dref_emit_line(e, "left.store(memory.left);");
    dref_emit_line(e, "right.store(memory.right);");

    /* A depth that runs off an axis may be of any length. */
    if (dref_cuda_emitter_of(e)->checks)
        dref_emit_line(e, "if (__syncthreads_or(fault.raised)) break;");
    else
        dref_emit_line(e, "__syncthreads();");
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");
}

/* ---- The epilogue ---- */

static dref_code emit_sum(dref_emitter *e, int term)
{
    const char *type = dref_c_type(e->stage->contraction->dtype);
    dref_code sum = dref_emit_variable(e, type, "sums%d.at[0][lane]", term);
    dref_code lines = dref_emit_variable(e, "i64", "(%d * %s + batch) * %s + row", term,
                                         DREF_CUDA_COUNT(e, items), DREF_CUDA_COUNT(e, rows));
    dref_emit_line(e, "if (%s) %s = ((const %s *)%s)[%s * columns + k%d];",
                   DREF_CUDA_COUNT(e, gathered), sum.text, type,
                   DREF_CUDA_WORD(e, "char *", partials), lines.text, column_loop(e)->index);
    return sum;
}

static void emit_epilogue(dref_emitter *e)
{
    const dref_contraction *contraction = e->stage->contraction;
    const dref_loop *column = column_loop(e);

    dref_emit_line(e, "#pragma unroll 1");
    dref_emit_line(e, "for (int n = 0; n < tile::OWN_ROWS; n++) {");
    open_row(e, "tile::row(n)");
    dref_code bound = dref_emit_scalar(e, column->bound);

    dref_emit_line(e, "#pragma unroll");
    dref_emit_line(e, "for (int lane = 0; lane < tile::OWN_LANES; lane++) {");
    dref_emit_line(e, "const i64 k%d = first_column + tile::column(lane);", column->index);
    dref_emit_line(e, "if (k%d < %s) {", column->index, bound.text);
    e->scope |= dref_index_bit(column->index);
    for (int i = 0; i < contraction->term_count; i++)
        dref_emit_remember(e, contraction->terms[i].sum, emit_sum(e, i));
    dref_cuda_emit_store(e, 1);
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");

    for (int i = 0; i < contraction->term_count; i++)
        dref_emit_line(e, "sums%d.drop_row();", i);
    dref_emit_line(e, "}");
}

void dref_cuda_emit_tiles(dref_emitter *e)
{
    const dref_contraction *contraction = e->stage->contraction;
    const dref_cuda_tile *tile = tile_of(e);
    dref_emit_line(e, "typedef %s_tile<%s%s, %d, %d, %d, %d> tile;",
                   tile->uses_cores ? "mma" : "fma", dref_c_type(tile->slab_dtype),
                   tile->uses_cores ? "_format" : "", tile->rows, tile->columns, tile->depth,
                   tile->thread_rows);
    dref_emit_line(e, "auto &memory = shared_memory<tile_memory<tile>, %d>();", tile->shared_size);

    /* Blocks that run together go down the rows, and so read the same columns. */
    dref_cuda_open_trips(e);
    dref_emit_line(e, "i64 batch = trip;");
    dref_emit_line(e, "const i64 first_row = take_digit(batch, %s) * %d;",
                   DREF_CUDA_DIVISOR(e, row_tiles), tile->rows);
    dref_emit_line(e, "const i64 first_column = take_digit(batch, %s) * %d;",
                   DREF_CUDA_DIVISOR(e, column_tiles), tile->columns);
    dref_cuda_locate_item(e, "batch");
    dref_emit_line(e, "const i64 columns = %s;",
                   emit_extent(e, contraction->columns, DREF_RAGGED_COLUMNS).text);
    dref_emit_line(e, "if (first_column >= columns) continue;");

    for (int i = 0; i < contraction->term_count; i++) {
        dref_emit_line(e, "tile sums%d = {};", i);
        emit_term(e, i);
    }
    emit_epilogue(e);

    dref_cuda_close_trips(e, "trip * blockDim.x + threadIdx.x", false);
    dref_cuda_emit_routine(e, tile->threads);
}
