/* The sizes of a launch choose its schedule and cut its output into pieces: a batch, a block of its
 * rows, and a share of their columns. */
#include "backends/cpu/run_contraction.h"

#include "backends/extent.h"

enum {
    /* Room for unfinished sums. More of it means fewer passes over the right matrix. */
    MOST_SUMS = 9 << 18,
    LEAST_SUMS = 256 << 10,
    SUMS_OF_ALL_THREADS = 16 << 20,

    SLAB_SIZE = 512 << 10,
    MOST_SLAB_COLUMNS = 1024,

    /* Multiplications that are worth another thread's waking. */
    TILED_PART_WORK = 1 << 20,
    MATVEC_PART_WORK = 1 << 16,
    PARTS_PER_THREAD = 4,
    SUMS_UNIT = 4096,
};

static int room_for_sums(int threads)
{
    int share = DREF_MIN_OF(MOST_SUMS, SUMS_OF_ALL_THREADS / threads);
    return DREF_MAX_OF(share, LEAST_SUMS);
}

size_t dref_cpu_contraction_workspace(int threads)
{
    return sizeof(dref_workspace) + (size_t)room_for_sums(threads);
}

/* ---- Doing a part ---- */

/* Where share `part` starts, when `total` things are shared out in whole units. */
static int64_t share_start(int64_t total, int64_t unit, int64_t part, int64_t parts)
{
    if (part == 0 || part == parts)
        return part == 0 ? 0 : total;

    int64_t start = dref_share_start(dref_divide_up(total, unit), part, parts) * unit;
    return DREF_MIN_OF(start, total);
}

static void do_columns(dref_block *block, int64_t share)
{
    const dref_product *product = block->product;
    int64_t unit = product->tile_columns;
    int64_t total = dref_block_measure(block, product->contraction->columns, DREF_RAGGED_COLUMNS);
    int64_t first = share_start(total, unit, share, product->column_shares);
    int64_t count = share_start(total, unit, share + 1, product->column_shares) - first;

    int64_t rows = product->tiled
                       ? dref_divide_up(block->rows, product->tile_rows) * product->tile_rows
                       : block->rows;
    int64_t blocks = dref_divide_up(count, dref_block_max_columns(product, rows));
    for (int64_t i = 0; i < blocks && !block->frame->faulted; i++) {
        int64_t start = share_start(count, unit, i, blocks);
        block->first_column = first + start;
        block->columns = share_start(count, unit, i + 1, blocks) - start;
        dref_block_run(block);
    }
}

static void do_pieces(const void *job, int64_t part, dref_cpu_thread *thread)
{
    const dref_product *product = job;
    int64_t per_batch = product->row_blocks * product->column_shares;
    int64_t pieces = product->batches * per_batch;
    int64_t last = dref_share_start(pieces, part + 1, product->parts);

    dref_block block;
    block.product = product;
    block.frame = &thread->frame;
    block.space = thread->workspace;

    for (int64_t piece = dref_share_start(pieces, part, product->parts);
         piece < last && !thread->frame.faulted; piece++) {
        int64_t row_block = piece % per_batch / product->column_shares;
        dref_nest_locate(product->contraction->batch, product->binding, piece / per_batch,
                         block.indices);
        block.first_row =
            share_start(product->rows, product->tile_rows, row_block, product->row_blocks);
        block.rows =
            share_start(product->rows, product->tile_rows, row_block + 1, product->row_blocks) -
            block.first_row;
        do_columns(&block, piece % product->column_shares);
    }
}

/* ---- Cutting it up ---- */

/* Takes the last row of the last batch to stand for all. */
static double estimate_work(const dref_product *product, int64_t *out_columns)
{
    const dref_contraction *contraction = product->contraction;
    int64_t indices[DREF_MAX_LOOP_DEPTH];
    dref_nest_locate(contraction->batch, product->binding, product->batches - 1, indices);
    dref_nest_locate(contraction->rows, product->binding, product->rows - 1, indices);

    double depth = 0;
    for (int i = 0; i < contraction->term_count; i++)
        depth += (double)dref_nest_steps(contraction->terms[i].depth, product->binding, indices);
    *out_columns = dref_nest_steps(contraction->columns, product->binding, indices);
    return (double)product->batches * (double)product->rows * (double)*out_columns * depth;
}

/* False if the pieces are too small for another cut. */
static bool cut_again(dref_product *product, int64_t columns, dref_split_side split)
{
    int64_t height = product->rows / product->row_blocks;
    int64_t width = columns / product->column_shares;
    bool can_cut_rows = product->tiled && height >= 2 * product->tile_rows;
    bool prefers_columns =
        split == DREF_SPLIT_LONGER ? width >= height : split == DREF_SPLIT_COLUMNS;

    if (width > product->tile_columns && (prefers_columns || !can_cut_rows))
        product->column_shares++;
    else if (can_cut_rows)
        product->row_blocks++;
    else
        return false;
    return true;
}

/* Every cut makes a thread read one matrix again, so unless more are asked for, there are only as
 * many as keep the threads evenly busy. */
static void share_out(dref_product *product, const dref_cpu_choices *choices, int64_t threads)
{
    int64_t columns;
    double worth =
        estimate_work(product, &columns) / (product->tiled ? TILED_PART_WORK : MATVEC_PART_WORK);
    int64_t most = threads * (choices->thread_parts ? choices->thread_parts : PARTS_PER_THREAD);
    int64_t wanted = (int64_t)DREF_MIN_OF(worth, (double)most);
    int64_t pieces = product->batches * product->row_blocks;

    while (pieces < wanted && (choices->thread_parts || pieces % threads != 0) &&
           cut_again(product, columns, choices->split))
        pieces = product->batches * product->row_blocks * product->column_shares;
    product->parts = wanted > 1 ? DREF_MIN_OF(pieces, most) : 1;
}

static dref_product measure(const dref_cpu_launch *launch, const dref_contraction *contraction)
{
    const dref_cpu_choices *choices = &launch->recipe->choices;
    int size = contraction->dtype == DREF_F32 ? sizeof(float) : sizeof(double);
    int sums = room_for_sums(launch->threads) / contraction->term_count;
    int lanes = launch->recipe->target->vector_size / size;
    int usual_columns = DREF_MIN_OF(SLAB_SIZE / size / choices->depth_block, MOST_SLAB_COLUMNS);

    return (dref_product){
        .contraction = contraction,
        .binding = launch->binding,
        .element_size = size,
        .lanes = lanes,
        .tile_rows = choices->tile_rows,
        .tile_columns = choices->tile_vectors * lanes,
        .slab_depth = choices->depth_block,
        .slab_columns = choices->column_block ? choices->column_block : usual_columns,
        .sums_capacity = sums / SUMS_UNIT * SUMS_UNIT / size,
        .batches = dref_nest_steps(contraction->batch, launch->binding, NULL),
        .rows = dref_nest_steps(contraction->rows, launch->binding, NULL),
        .row_blocks = 1,
        .column_shares = 1,
    };
}

void dref_cpu_cut_contraction(const dref_cpu_launch *launch, const dref_contraction *contraction,
                              dref_product *out_product)
{
    const dref_cpu_choices *choices = &launch->recipe->choices;
    dref_product *product = out_product;
    *product = measure(launch, contraction);
    product->tiled = product->rows > DREF_MATVEC_MAX_ROWS;

    /* An empty output may still have a vast number of rows. */
    bool has_no_columns = dref_expr_is_uniform(contraction->columns.loops[0].bound) &&
                          dref_nest_steps(contraction->columns, launch->binding, NULL) == 0;
    if (product->batches == 0 || product->rows == 0 || has_no_columns)
        return;

    if (product->tiled) {
        int64_t wanted = choices->row_block ? choices->row_block : DREF_BLOCK_MAX_ROWS;
        product->row_blocks = dref_divide_up(product->rows, dref_block_max_rows(product, wanted));
    }
    product->batches = DREF_MIN_OF(product->batches, INT64_MAX / product->row_blocks);
    product->parts = 1;
    if (launch->threads > 1)
        share_out(product, choices, launch->threads);
}

dref_status dref_cpu_run_contraction(const dref_cpu_launch *launch,
                                     const dref_contraction *contraction,
                                     const dref_stage_code *code, dref_error *err)
{
    dref_product product;
    dref_cpu_cut_contraction(launch, contraction, &product);
    product.code = code;
    return dref_machine_run(launch, do_pieces, &product, product.parts, err);
}
