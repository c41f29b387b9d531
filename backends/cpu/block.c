/* The two schedules for a block.
 *
 * Tiled: a slab of the right matrix is packed to fit the second-level cache. A tile's worth of left
 * rows is then gathered into the first-level cache, and the micro-kernel sweeps it across the slab.
 * Rows are finished as soon as their last slab is in, while their sums are still near.
 *
 * Matvec: each weight is used a few times at most, so it is read where it lies. */
#include "backends/cpu/block.h"

#include <string.h>

#include "backends/extent.h"

enum {
    /* Lines of depth that are packed, or shared by a matvec's rows, at once. */
    STAGED_LINES = 16,
    MATVEC_DEPTH = DREF_LEFT_SIZE / DREF_MATVEC_MAX_ROWS / sizeof(double),
    MATVEC_COLUMNS = 4096,
};

_Static_assert((int)DREF_MAX_TERMS == DREF_ABI_MAX_TERMS, "generated code has room for all terms");

/* Steps [first, first + count) of one term's depth. */
typedef struct slab {
    int term;
    int64_t first;
    int64_t count;
} slab;

static int64_t round_up(int64_t count, int64_t unit)
{
    return dref_divide_up(count, unit) * unit;
}

static int64_t clamp(int64_t value, int64_t highest)
{
    return value < 0 ? 0 : DREF_MIN_OF(value, highest);
}

static void *element(const dref_block *block, void *array, int64_t at)
{
    return (char *)array + at * block->product->element_size;
}

/* ---- Sizes ---- */

/* Rows of sums are a vector longer than their tiles, so that they fall in different cache sets. */
static int64_t sums_stride(const dref_product *product, int64_t columns)
{
    return round_up(columns, product->tile_columns) + product->lanes;
}

int64_t dref_block_max_columns(const dref_product *product, int64_t rows)
{
    int64_t room = product->sums_capacity / rows - product->lanes;
    int64_t wanted = product->tiled ? product->slab_columns : MATVEC_COLUMNS;
    return DREF_MIN_OF(wanted, room) / product->tile_columns * product->tile_columns;
}

int64_t dref_block_max_rows(const dref_product *product, int64_t wanted)
{
    int64_t rows =
        product->sums_capacity / sums_stride(product, dref_block_max_columns(product, 1));
    int64_t tiles = DREF_MIN_OF(dref_divide_up(wanted, product->tile_rows),
                                DREF_MIN_OF(rows, DREF_BLOCK_MAX_ROWS) / product->tile_rows);
    return DREF_MAX_OF(tiles, 1) * product->tile_rows;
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

static int64_t depth_in_row(const dref_block *block, int64_t row, slab part)
{
    if (block->product->contraction->ragged != DREF_RAGGED_DEPTH)
        return part.count;
    return clamp(block->space->extents[row] - part.first, part.count);
}

/* ---- Calls into the kernel ---- */

static void gather_left(const dref_block *block, slab part, int64_t row, int64_t rows,
                        int64_t stride)
{
    dref_window window = {block->indices, block->first_row + row, part.first,
                          .panel = {block->space->left, stride, rows, .length = part.count}};
    block->product->code->terms[part.term].left(block->frame, &window);
}

/* The right panel for `part` and `columns` of the block's columns. It must fit the staging area,
 * unless the term is in place. */
static dref_panel find_right(const dref_block *block, slab part, int64_t column, int64_t columns)
{
    const dref_product *product = block->product;
    dref_window window = {block->indices, part.first, block->first_column + column,
                          .panel = {block->space->staging, 0, part.count, .length = columns}};
    if (product->contraction->terms[part.term].along_depth)
        window = (dref_window){block->indices, block->first_column + column, part.first,
                               .panel = {block->space->staging, 0, columns, .length = part.count}};

    window.panel.stride = window.panel.length;
    product->code->terms[part.term].right(block->frame, &window);
    return window.panel;
}

static void finish(const dref_block *block, int64_t row, const dref_panel *sums)
{
    dref_window window = {block->indices, block->first_row + row, block->first_column, *sums,
                          block->product->sums_capacity};
    block->product->code->finish(block->frame, &window);
}

/* ---- Tiled ---- */

static int64_t tile_stride(const dref_block *block, slab part)
{
    return round_up(part.count, block->product->lanes) * block->product->tile_columns;
}

static void pack(const dref_block *block, slab part)
{
    const dref_product *product = block->product;
    const dref_term_code *code = &product->code->terms[part.term];
    int64_t stride = tile_stride(block, part);
    int64_t width = product->tile_columns;

    if (product->contraction->terms[part.term].along_depth) {
        for (int64_t at = 0; at < block->columns && !block->frame->faulted; at += width) {
            dref_panel panel = find_right(block, part, at, DREF_MIN_OF(width, block->columns - at));
            if (!block->frame->faulted)
                code->pack(&panel, element(block, block->space->packed, at / width * stride),
                           stride);
        }
        return;
    }

    for (int64_t at = 0; at < part.count && !block->frame->faulted; at += STAGED_LINES) {
        slab lines = {part.term, part.first + at, DREF_MIN_OF(STAGED_LINES, part.count - at)};
        dref_panel panel = find_right(block, lines, 0, block->columns);
        if (!block->frame->faulted)
            code->pack(&panel, element(block, block->space->packed, at * width), stride);
    }
}

/* Under a ragged depth, the tile goes as far as its shortest row, and the others go on alone.
 * Padding rows with zeros would not do: zero times a NaN beyond a row's end is a NaN. */
static void multiply(const dref_block *block, slab part, int64_t row, const dref_panel *sums)
{
    const dref_product *product = block->product;
    dref_workspace *space = block->space;
    dref_panel tile = {sums->data, sums->stride, .lines = product->tile_rows};
    int64_t stride = tile_stride(block, part);
    int64_t common = part.count;

    for (int64_t i = 0; i < sums->lines; i++) {
        common = DREF_MIN_OF(common, depth_in_row(block, row + i, part));
        tile.length = DREF_MAX_OF(tile.length, columns_in_row(block, row + i, 0, block->columns));
    }
    if (tile.length > 0 && part.count > 0)
        gather_left(block, part, row, sums->lines, DREF_ABI_LEFT_STRIDE);
    product->code->multiply(space->left, space->packed, stride, common, &tile, part.first > 0);

    for (int64_t i = 0; i < sums->lines; i++) {
        dref_panel line = {element(block, sums->data, i * sums->stride), 0, 1,
                           .length = tile.length};
        int64_t rest = depth_in_row(block, row + i, part) - common;
        if (rest > 0)
            product->code->multiply(element(block, space->left, i * DREF_ABI_LEFT_STRIDE + common),
                                    element(block, space->packed, common * product->tile_columns),
                                    stride, rest, &line, true);
    }
}

static void sweep(const dref_block *block, slab part, bool is_last)
{
    const dref_product *product = block->product;
    int64_t stride = sums_stride(product, block->columns);
    bool is_only = is_last && part.first == 0 && part.term == 0;

    for (int64_t row = 0; row < block->rows && !block->frame->faulted; row += product->tile_rows) {
        dref_panel sums = {element(block, block->space->sums, is_only ? 0 : row * stride), stride,
                           DREF_MIN_OF(product->tile_rows, block->rows - row),
                           .length = block->columns};
        dref_panel own = sums;
        own.data = element(block, sums.data, part.term * product->sums_capacity);

        multiply(block, part, row, &own);
        if (is_last && !block->frame->faulted)
            finish(block, row, &sums);
    }
}

static void run_tiled(dref_block *block)
{
    const dref_contraction *contraction = block->product->contraction;
    for (int term = 0; term < contraction->term_count; term++) {
        int64_t depth =
            dref_block_measure(block, contraction->terms[term].depth, DREF_RAGGED_DEPTH);

        /* Even a depth of zero has one slab, which clears the sums. */
        slab part = {.term = term};
        do {
            part.count = DREF_MIN_OF(block->product->slab_depth, depth - part.first);
            if (part.count > 0)
                pack(block, part);
            sweep(block, part,
                  term == contraction->term_count - 1 && part.first + part.count == depth);
            part.first += part.count;
        } while (part.first < depth && !block->frame->faulted);
    }
}

/* ---- Matvec ---- */

/* Adds one right panel, which starts `at` steps into the left rows and at the block's column
 * `column`, to each row of `sums`. */
static void apply_panel(const dref_block *block, slab part, int64_t at, int64_t column,
                        int64_t columns, const dref_panel *sums)
{
    const dref_product *product = block->product;
    bool along_depth = product->contraction->terms[part.term].along_depth;
    dref_panel panel = find_right(block, part, column, columns);

    for (int64_t row = 0; row < block->rows && !block->frame->faulted; row++) {
        int64_t depth = depth_in_row(block, row, part);
        int64_t width = columns_in_row(block, row, column, columns);
        panel.lines = along_depth ? width : depth;
        panel.length = along_depth ? depth : width;
        product->code->terms[part.term].matvec(
            &panel, element(block, block->space->left, row * MATVEC_DEPTH + at),
            element(block, sums->data, row * sums->stride + column));
    }
}

/* A lone row takes weights that are in place all at once. Else they come in panels that fit the
 * staging area, and so stay in the cache from one row to the next. */
static void apply_slab(const dref_block *block, slab part, const dref_panel *sums)
{
    const dref_dot *term = &block->product->contraction->terms[part.term];
    if (block->rows == 1 && term->in_place) {
        apply_panel(block, part, 0, 0, block->columns, sums);
        return;
    }

    int64_t length = term->along_depth ? part.count : block->columns;
    int64_t total = term->along_depth ? block->columns : part.count;
    int64_t most = DREF_STAGING_SIZE / block->product->element_size / length;
    most = most > STAGED_LINES ? most / STAGED_LINES * STAGED_LINES : most;

    for (int64_t at = 0; at < total && !block->frame->faulted; at += most) {
        int64_t lines = DREF_MIN_OF(most, total - at);
        if (term->along_depth)
            apply_panel(block, part, 0, at, lines, sums);
        else
            apply_panel(block, (slab){part.term, part.first + at, lines}, at, 0, length, sums);
    }
}

static void run_matvec(dref_block *block)
{
    const dref_product *product = block->product;
    const dref_contraction *contraction = product->contraction;
    dref_panel sums = {NULL, sums_stride(product, block->columns), block->rows,
                       .length = block->columns};

    for (int term = 0; term < contraction->term_count; term++) {
        int64_t depth =
            dref_block_measure(block, contraction->terms[term].depth, DREF_RAGGED_DEPTH);
        sums.data = element(block, block->space->sums, term * product->sums_capacity);
        memset(sums.data, 0, (size_t)(sums.lines * sums.stride * product->element_size));

        for (int64_t first = 0; first < depth && !block->frame->faulted; first += MATVEC_DEPTH) {
            slab part = {term, first, DREF_MIN_OF(MATVEC_DEPTH, depth - first)};
            gather_left(block, part, 0, block->rows, MATVEC_DEPTH);
            if (!block->frame->faulted)
                apply_slab(block, part, &sums);
        }
    }

    sums.data = block->space->sums;
    if (!block->frame->faulted)
        finish(block, 0, &sums);
}

void dref_block_run(dref_block *block)
{
    if (block->product->tiled)
        run_tiled(block);
    else
        run_matvec(block);
}
