/* The two schedules for a block.
 *
 * Tiled: a slab of the right matrix is packed to fit the second-level cache. A tile's worth of left
 * rows is then gathered into the first-level cache, and the micro-kernel sweeps it across the slab.
 * Rows are finished as soon as their last slab is in, while their sums are still near.
 *
 * Matvec: each weight is used a few times at most, so it is read where it lies. */
#include "backends/cpu/block.h"

#include <assert.h>
#include <string.h>

#include "backends/extent.h"

enum {
    /* Tiles of rows that a transposed target takes at once, so as to get whole cache lines. */
    TURNED_TILES = 8,
    /* Lines of depth that are packed, or shared by a matvec's rows, at once. */
    STAGED_LINES = 16,
};

_Static_assert(sizeof(double) * DREF_MATVEC_MAX_ROWS * DREF_ABI_MATVEC_DEPTH <= DREF_LEFT_SIZE,
               "a matvec's left rows fit");
_Static_assert((int)DREF_MAX_TERMS == DREF_ABI_MAX_TERMS, "generated code has room for all terms");

static const dref_panel nothing;

static int64_t clamp(int64_t value, int64_t highest)
{
    return value < 0 ? 0 : DREF_MIN_OF(value, highest);
}

static int64_t left_stride(const dref_block *block)
{
    return block->product->tiled ? DREF_ABI_LEFT_STRIDE : DREF_ABI_MATVEC_DEPTH;
}

void dref_block_init(dref_block *block, const dref_product *product, dref_cpu_thread *thread,
                     int number)
{
    block->product = product;
    block->terms = &product->code->terms[number];
    block->frame = &thread->frame;
    block->space = thread->workspace;
    block->operands = &block->space->operands[number];
    block->sums = dref_block_element(block, block->space->sums, number * product->sums_capacity);
    block->finish = dref_block_store;
}

/* ---- Sizes ---- */

void dref_block_place(dref_block *block, int64_t batch, int64_t row_block, int64_t row_blocks)
{
    const dref_product *product = block->product;
    int64_t unit = product->tiled ? product->tile_rows : 1;
    dref_nest_locate(product->contraction->batch, product->binding, batch, block->indices);
    block->first_row = dref_share_in_units(product->rows, unit, row_block, row_blocks);
    block->rows =
        dref_share_in_units(product->rows, unit, row_block + 1, row_blocks) - block->first_row;
}

dref_panel dref_block_sums(const dref_block *block, int64_t row, int64_t rows)
{
    int64_t stride = dref_block_stride(block->product, block->columns);
    return (dref_panel){dref_block_element(block, block->sums, row * stride), stride, rows,
                        .length = block->columns};
}

void *dref_block_left_row(const dref_block *block, int64_t line)
{
    return dref_block_element(block, block->operands->left, line * left_stride(block));
}

int64_t dref_block_measure(dref_block *block, dref_nest nest, dref_ragged ragged)
{
    const dref_product *product = block->product;
    if (product->contraction->ragged != ragged)
        return dref_nest_steps(nest, product->binding, block->indices);

    int64_t longest = 0;
    for (int64_t row = 0; row < block->rows; row++) {
        dref_nest_locate(product->contraction->rows, product->binding, block->first_row + row,
                         block->indices);
        block->space->extents[row] = dref_nest_steps(nest, product->binding, block->indices);
        longest = DREF_MAX_OF(longest, block->space->extents[row]);
    }
    return longest;
}

/* How many of the `count` columns from the block's column `first` on lie in `row`. */
static int64_t columns_in_row(const dref_block *block, int64_t row, int64_t first, int64_t count)
{
    if (block->product->contraction->ragged != DREF_RAGGED_COLUMNS)
        return count;
    return clamp(block->space->extents[row] - block->first_column - first, count);
}

int64_t dref_block_depth_in_row(const dref_block *block, int64_t row, dref_slab slab)
{
    if (block->product->contraction->ragged != DREF_RAGGED_DEPTH)
        return slab.count;
    return clamp(block->space->extents[row] - slab.first, slab.count);
}

/* ---- Calls into the kernel ---- */

/* Returns the memory that the next tile is likely to need. */
static dref_panel gather_left(const dref_block *block, dref_slab slab, int64_t row, int64_t rows)
{
    dref_window window = {
        block->indices, block->first_row + row, slab.first,
        .panel = {block->operands->left, left_stride(block), rows, .length = slab.count}};
    block->terms[slab.term].left(block->frame, &window);
    return window.ahead;
}

/* Elements from one line of the staging area to the next. */
static int64_t staging_stride(const dref_product *product, int term, int64_t length)
{
    bool along_depth = product->contraction->terms[term].along_depth;
    return along_depth ? length : dref_round_up(length, product->tile_columns);
}

/* The right panel for `slab` and `columns` of the block's columns. It must fit the staging area,
 * unless the term is in place. */
static dref_panel find_right(const dref_block *block, dref_slab slab, int64_t column,
                             int64_t columns)
{
    const dref_product *product = block->product;
    dref_window window = {block->indices, slab.first, block->first_column + column,
                          .panel = {block->space->staging, 0, slab.count, .length = columns}};
    if (product->contraction->terms[slab.term].along_depth)
        window = (dref_window){block->indices, block->first_column + column, slab.first,
                               .panel = {block->space->staging, 0, columns, .length = slab.count}};

    window.panel.stride = staging_stride(product, slab.term, window.panel.length);
    window.tile_stride = product->tile_columns;
    block->terms[slab.term].right(block->frame, &window);
    return window.panel;
}

void dref_block_store(dref_block *block, int64_t row, const dref_panel *sums)
{
    dref_window window = {block->indices, block->first_row + row, block->first_column, *sums,
                          .term_stride = block->product->sums_capacity};
    block->product->code->finish(block->frame, &window);
}

/* ---- Tiled ---- */

/* A tile has a line to spare, or all tiles would be written through the same cache set. */
static int64_t tile_stride(const dref_block *block, dref_slab slab)
{
    return (dref_round_up(slab.count, block->product->lanes) + 1) * block->product->tile_columns;
}

void dref_block_pack(const dref_block *block, dref_slab slab)
{
    const dref_product *product = block->product;
    const dref_term_code *code = &block->terms[slab.term];
    int64_t stride = tile_stride(block, slab);
    int64_t width = product->tile_columns;

    if (!code->pack) {
        dref_window window = {block->indices, slab.first, block->first_column,
                              .panel = {block->operands->packed, width, slab.count, block->columns},
                              .tile_stride = stride};
        code->right(block->frame, &window);
        return;
    }

    if (product->contraction->terms[slab.term].along_depth) {
        for (int64_t at = 0; at < block->columns && !block->frame->faulted; at += width) {
            dref_panel panel = find_right(block, slab, at, DREF_MIN_OF(width, block->columns - at));
            if (!block->frame->faulted)
                code->pack(&panel,
                           dref_block_element(block, block->operands->packed, at / width * stride),
                           stride);
        }
        return;
    }

    for (int64_t at = 0; at < slab.count && !block->frame->faulted; at += STAGED_LINES) {
        dref_slab lines = {slab.term, slab.first + at, DREF_MIN_OF(STAGED_LINES, slab.count - at)};
        dref_panel panel = find_right(block, lines, 0, block->columns);
        if (!block->frame->faulted)
            code->pack(&panel, dref_block_element(block, block->operands->packed, at * width),
                       stride);
    }
}

/* The columns of the tile's longest row. */
static int64_t tile_length(const dref_block *block, int64_t row, int64_t rows)
{
    int64_t length = 0;
    for (int64_t i = 0; i < rows; i++)
        length = DREF_MAX_OF(length, columns_in_row(block, row + i, 0, block->columns));
    return length;
}

/* Under a ragged depth, the tile goes as far as its shortest row, and the others go on alone.
 * Padding rows with zeros would not do: zero times a NaN beyond a row's end is a NaN. */
static void multiply(const dref_block *block, dref_slab slab, int64_t row, const dref_panel *sums,
                     bool adds, const dref_panel *ahead)
{
    const dref_product *product = block->product;
    void *packed = block->operands->packed;
    int64_t stride = tile_stride(block, slab);
    int64_t common = slab.count;
    for (int64_t i = 0; i < sums->lines; i++)
        common = DREF_MIN_OF(common, dref_block_depth_in_row(block, row + i, slab));

    if (common > 0 || !adds)
        product->code->multiply(block->operands->left, packed, stride, common, sums, adds, ahead);

    for (int64_t i = 0; i < sums->lines && common < slab.count; i++) {
        dref_panel line = {dref_block_element(block, sums->data, i * sums->stride), 0, 1,
                           .length = sums->length};
        int64_t rest = dref_block_depth_in_row(block, row + i, slab) - common;
        if (rest > 0)
            product->code->multiply(
                dref_block_element(block, dref_block_left_row(block, i), common),
                dref_block_element(block, packed, common * product->tile_columns), stride, rest,
                &line, true, &nothing);
    }
}

static void sweep(dref_block *block, dref_slab slab, bool is_last)
{
    const dref_product *product = block->product;
    bool is_only = is_last && slab.first == 0 && slab.term == 0;
    int64_t band = product->tile_rows * (product->contraction->transposes ? TURNED_TILES : 1);

    for (int64_t row = 0; row < block->rows && !block->frame->faulted; row += product->tile_rows) {
        int64_t rows = DREF_MIN_OF(product->tile_rows, block->rows - row);
        int64_t first = row - row % band;
        dref_panel own = dref_block_sums(block, is_only ? row - first : row, rows);
        own.data = dref_block_element(block, own.data, slab.term * product->sums_capacity);
        own.length = tile_length(block, row, rows);
        if (own.length == 0)
            continue;

        dref_panel ahead = slab.count > 0 ? gather_left(block, slab, row, rows) : nothing;
        multiply(block, slab, row, &own, slab.first > 0, &ahead);

        dref_panel sums = dref_block_sums(block, is_only ? 0 : first, row + rows - first);
        if (is_last && (sums.lines == band || row + rows == block->rows) && !block->frame->faulted)
            block->finish(block, first, &sums);
    }
}

static void run_tiled(dref_block *block)
{
    const dref_contraction *contraction = block->product->contraction;
    for (int term = 0; term < contraction->term_count; term++) {
        int64_t depth =
            dref_block_measure(block, contraction->terms[term].depth, DREF_RAGGED_DEPTH);

        /* Even a depth of zero has one slab, which clears the sums. */
        dref_slab slab = {.term = term};
        do {
            slab.count = DREF_MIN_OF(block->product->slab_depth, depth - slab.first);
            if (slab.count > 0)
                dref_block_pack(block, slab);
            sweep(block, slab,
                  term == contraction->term_count - 1 && slab.first + slab.count == depth);
            slab.first += slab.count;
        } while (slab.first < depth && !block->frame->faulted);
    }
}

/* ---- Matvec ---- */

/* Adds one right panel, which starts `at` steps into the left rows and at the block's column
 * `column`, to each row of `sums`. */
static void apply_panel(const dref_block *block, dref_slab slab, int64_t at, int64_t column,
                        int64_t columns, const dref_panel *sums)
{
    const dref_product *product = block->product;
    bool along_depth = product->contraction->terms[slab.term].along_depth;
    dref_panel panel = find_right(block, slab, column, columns);

    for (int64_t row = 0; row < block->rows && !block->frame->faulted; row++) {
        int64_t depth = dref_block_depth_in_row(block, row, slab);
        int64_t width = columns_in_row(block, row, column, columns);
        panel.lines = along_depth ? width : depth;
        panel.length = along_depth ? depth : width;
        block->terms[slab.term].matvec(
            &panel, dref_block_element(block, dref_block_left_row(block, row), at),
            dref_block_element(block, sums->data, row * sums->stride + column));
    }
}

/* A lone row takes weights that are in place all at once. Else they come in panels that fit the
 * staging area, and so stay in the cache from one row to the next. */
static void apply_slab(const dref_block *block, dref_slab slab, const dref_panel *sums)
{
    const dref_dot *term = &block->product->contraction->terms[slab.term];
    if (block->rows == 1 && term->in_place) {
        apply_panel(block, slab, 0, 0, block->columns, sums);
        return;
    }

    int64_t length = term->along_depth ? slab.count : block->columns;
    int64_t total = term->along_depth ? block->columns : slab.count;
    int64_t stride = staging_stride(block->product, slab.term, length);
    assert(stride > 0);

    int64_t most = DREF_STAGING_SIZE / block->product->element_size / stride;
    most = most > STAGED_LINES ? most / STAGED_LINES * STAGED_LINES : most;

    for (int64_t at = 0; at < total && !block->frame->faulted; at += most) {
        int64_t lines = DREF_MIN_OF(most, total - at);
        if (term->along_depth)
            apply_panel(block, slab, 0, at, lines, sums);
        else
            apply_panel(block, (dref_slab){slab.term, slab.first + at, lines}, at, 0, length, sums);
    }
}

static void run_matvec(dref_block *block)
{
    const dref_product *product = block->product;
    const dref_contraction *contraction = product->contraction;
    dref_panel sums = dref_block_sums(block, 0, block->rows);

    for (int term = 0; term < contraction->term_count; term++) {
        int64_t depth =
            dref_block_measure(block, contraction->terms[term].depth, DREF_RAGGED_DEPTH);
        sums.data = dref_block_element(block, block->sums, term * product->sums_capacity);
        memset(sums.data, 0, (size_t)(sums.lines * sums.stride * product->element_size));

        for (int64_t first = 0; first < depth && !block->frame->faulted;
             first += DREF_ABI_MATVEC_DEPTH) {
            dref_slab slab = {term, first, DREF_MIN_OF(DREF_ABI_MATVEC_DEPTH, depth - first)};
            gather_left(block, slab, 0, block->rows);
            if (!block->frame->faulted)
                apply_slab(block, slab, &sums);
        }
    }

    sums.data = block->sums;
    if (!block->frame->faulted)
        block->finish(block, 0, &sums);
}

void dref_block_add(const dref_block *block, dref_slab slab, int64_t row, int64_t rows)
{
    dref_panel sums = dref_block_sums(block, row, rows);
    if (block->product->tiled)
        multiply(block, slab, row, &sums, true, &nothing);
    else
        apply_slab(block, slab, &sums);
}

void dref_block_run(dref_block *block)
{
    if (block->product->tiled)
        run_tiled(block);
    else
        run_matvec(block);
}
