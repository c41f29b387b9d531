/* One block of a contraction's output, worked out by one thread from first load to last store.
 * Blocks share nothing, so threads never wait for one another. */
#ifndef DREF_BACKENDS_CPU_BLOCK_H
#define DREF_BACKENDS_CPU_BLOCK_H

#include "backends/cpu/product.h"

typedef struct dref_block dref_block;

struct dref_block {
    const dref_product *product;
    const dref_term_code *terms;
    dref_frame *frame;
    dref_workspace *space;
    dref_operands *operands;
    void *sums;
    /* Takes the sums of some rows, from the block's `row` on, once they are whole. */
    void (*finish)(dref_block *block, int64_t row, const dref_panel *sums);

    int64_t indices[DREF_MAX_LOOP_DEPTH];
    int64_t first_row;
    int64_t rows;
    int64_t first_column;
    int64_t columns;
};

/* Steps [first, first + count) of one term's depth. */
typedef struct dref_slab {
    int term;
    int64_t first;
    int64_t count;
} dref_slab;

/* `number` is 0, or 1 for attention's second product. The block's `finish` stores its sums. */
void dref_block_init(dref_block *block, const dref_product *product, dref_cpu_thread *thread,
                     int number);

/* Gives it a batch, and one of `row_blocks` even shares of the rows. */
void dref_block_place(dref_block *block, int64_t batch, int64_t row_block, int64_t row_blocks);

/* Sets the workspace's `extents` for `nest`, if it is the one that is `ragged`. Returns its steps
 * in the longest of the block's rows. */
int64_t dref_block_measure(dref_block *block, dref_nest nest, dref_ragged ragged);

/* Works out the block and finishes it, by the schedule that the product has chosen. Its columns
 * have been measured. It stops at a fault. */
void dref_block_run(dref_block *block);

/* ---- The same in steps, for a caller that makes the left rows itself ---- */

static inline void *dref_block_element(const dref_block *block, void *array, int64_t at)
{
    return (char *)array + at * block->product->element_size;
}

/* The first term's sums, for `rows` rows from `row` on. */
dref_panel dref_block_sums(const dref_block *block, int64_t row, int64_t rows);

/* How many of the slab's steps lie in `row`. */
int64_t dref_block_depth_in_row(const dref_block *block, int64_t row, dref_slab slab);

/* Only a tiled block needs this, once for each slab. */
void dref_block_pack(const dref_block *block, dref_slab slab);

/* Where `dref_block_add` finds left row `line`. */
void *dref_block_left_row(const dref_block *block, int64_t line);

/* Adds the slab's products to a tile's rows, or if the block is not tiled, to all of its rows. */
void dref_block_add(const dref_block *block, dref_slab slab, int64_t row, int64_t rows);

/* Works out the statement's value from whole sums, and stores it. */
void dref_block_store(dref_block *block, int64_t row, const dref_panel *sums);

#endif
