/* The sizes of a launch choose its schedule and cut its output into pieces: a batch, a block of its
 * rows, and a share of their columns. */
#include "backends/cpu/run_contraction.h"

#include "backends/extent.h"

enum {
    /* Multiplications that are worth another thread's waking. */
    TILED_PART_WORK = 1 << 20,
    MATVEC_PART_WORK = 1 << 16,
    LONG_MATVEC_PART = 32, /* times that */
    PARTS_PER_THREAD = 4,
    FREE_PARTS_PER_THREAD = 16,
};

/* ---- Doing a part ---- */

/* A matvec's columns are whole lines of weights, if all its terms run along their depth. Its
 * shares then need no whole tiles, which would leave one thread a tile more than another. */
static int64_t share_unit(const dref_product *product)
{
    bool has_lines = !product->tiled;
    for (int i = 0; i < product->contraction->term_count; i++)
        has_lines &= product->contraction->terms[i].along_depth;
    return has_lines ? product->lanes : product->tile_columns;
}

static void do_columns(dref_block *block, int64_t share)
{
    const dref_product *product = block->product;
    int64_t unit = share_unit(product);
    int64_t total = dref_block_measure(block, product->contraction->columns, DREF_RAGGED_COLUMNS);
    int64_t first = dref_share_in_units(total, unit, share, product->column_shares);
    int64_t count = dref_share_in_units(total, unit, share + 1, product->column_shares) - first;

    int64_t blocks = dref_divide_up(count, dref_block_max_columns(product, block->rows));
    for (int64_t i = 0; i < blocks && !block->frame->faulted; i++) {
        int64_t start = dref_share_in_units(count, unit, i, blocks);
        block->first_column = first + start;
        block->columns = dref_share_in_units(count, unit, i + 1, blocks) - start;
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
    dref_block_init(&block, product, thread, 0);
    for (int64_t piece = dref_share_start(pieces, part, product->parts);
         piece < last && !thread->frame.faulted; piece++) {
        dref_block_place(&block, piece / per_batch, piece % per_batch / product->column_shares,
                         product->row_blocks);
        do_columns(&block, piece % product->column_shares);
    }
}

/* ---- Cutting it up ---- */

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
    double worth = dref_product_work(product, &columns) /
                   (product->tiled ? TILED_PART_WORK : MATVEC_PART_WORK);
    int64_t most = threads * (choices->thread_parts ? choices->thread_parts : PARTS_PER_THREAD);
    int64_t wanted = (int64_t)DREF_MIN_OF(worth, (double)most);
    int64_t pieces = product->batches * product->row_blocks;

    /* Cutting between long lines of weights is free, and lets a quick thread relieve a slow one. */
    bool cuts_freely = !product->tiled && product->contraction->terms[0].along_depth &&
                       worth > (double)most * LONG_MATVEC_PART;
    while (pieces < wanted && (choices->thread_parts || cuts_freely || pieces % threads != 0) &&
           cut_again(product, columns, choices->split))
        pieces = product->batches * product->row_blocks * product->column_shares;

    /* Pieces that there are anyway are dealt out in small parts, so that threads end together. */
    if (product->tiled && !choices->thread_parts)
        most =
            DREF_MAX_OF(most, (int64_t)DREF_MIN_OF(worth, (double)threads * FREE_PARTS_PER_THREAD));
    product->parts = wanted > 1 ? DREF_MIN_OF(pieces, most) : 1;
}

void dref_cpu_cut_contraction(const dref_cpu_launch *launch, const dref_contraction *contraction,
                              dref_product *out_product)
{
    const dref_cpu_choices *choices = &launch->recipe->choices;
    dref_product *product = out_product;
    dref_product_init(product, launch, contraction, contraction->term_count);

    /* An empty output may still have a vast number of rows. */
    bool has_no_columns = dref_expr_is_uniform(contraction->columns.loops[0].bound) &&
                          dref_nest_steps(contraction->columns, launch->binding, NULL) == 0;
    if (product->batches <= 0 || product->rows <= 0 || has_no_columns)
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
