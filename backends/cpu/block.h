/* One block of a contraction's output, worked out by one thread from first load to last store.
 * Blocks share nothing, so threads never wait for one another. */
#ifndef DREF_BACKENDS_CPU_BLOCK_H
#define DREF_BACKENDS_CPU_BLOCK_H

#include <stdalign.h>

#include "backends/cpu/machine.h"
#include "backends/schedule.h"

enum {
    DREF_BLOCK_MAX_ROWS = 2048,
    /* With no more rows than this, packing the right matrix would cost more than it saves. */
    DREF_MATVEC_MAX_ROWS = 4,

    DREF_LEFT_SIZE = 128 << 10,
    DREF_STAGING_SIZE = 128 << 10,
    DREF_PACKED_SIZE = 1024 << 10,
};

/* A thread's workspace. Any of it may hold garbage, which never reaches a stored sum. */
typedef struct dref_workspace {
    alignas(64) char left[DREF_LEFT_SIZE];
    char staging[DREF_STAGING_SIZE]; /* a right panel that is not in place */
    char packed[DREF_PACKED_SIZE];
    int64_t extents[DREF_BLOCK_MAX_ROWS]; /* each row's columns or depth, whichever is ragged */
    char sums[];
} dref_workspace;

/* A contraction in one launch, and how it is cut up. */
typedef struct dref_product {
    const dref_contraction *contraction;
    const dref_stage_code *code;
    const dref_binding *binding;
    int64_t element_size;
    int64_t lanes;
    int64_t tile_rows;
    int64_t tile_columns;
    int64_t slab_depth;
    int64_t slab_columns;
    int64_t sums_capacity; /* elements for each term */

    int64_t batches;
    int64_t rows;
    bool tiled;
    int64_t row_blocks;
    int64_t column_shares;
    int64_t parts;
} dref_product;

typedef struct dref_block {
    const dref_product *product;
    dref_frame *frame;
    dref_workspace *space;
    int64_t indices[DREF_MAX_LOOP_DEPTH];

    int64_t first_row;
    int64_t rows;
    int64_t first_column;
    int64_t columns;
} dref_block;

/* The most columns that a block may have. */
int64_t dref_block_max_columns(const dref_product *product, int64_t rows);

/* The most rows that a tiled block should have: `wanted` in whole tiles, if they fit. */
int64_t dref_block_max_rows(const dref_product *product, int64_t wanted);

/* Sets the workspace's `extents` for `nest`, if it is the one that is `ragged`. Returns its steps
 * in the longest of the block's rows. */
int64_t dref_block_measure(dref_block *block, dref_nest nest, dref_ragged ragged);

/* Works out the block and stores it, by the schedule that the product has chosen. Its columns have
 * been measured. It stops at a fault. */
void dref_block_run(dref_block *block);

#endif
