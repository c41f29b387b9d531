/* The sizes of a contraction in one launch, and of the blocks that fit a thread's workspace. */
#ifndef DREF_BACKENDS_CPU_PRODUCT_H
#define DREF_BACKENDS_CPU_PRODUCT_H

#include <stdalign.h>

#include "backends/cpu/machine.h"

enum {
    DREF_BLOCK_MAX_ROWS = 2048,
    DREF_SLAB_MAX_COLUMNS = 1024,
    /* With no more rows than this, packing the right matrix would cost more than it saves. */
    DREF_MATVEC_MAX_ROWS = 4,

    DREF_LEFT_SIZE = 128 << 10,
    DREF_STAGING_SIZE = 128 << 10,
    DREF_PACKED_SIZE = 1024 << 10,
};

/* The two matrices, as the kernel's routines read them. */
typedef struct dref_operands {
    alignas(64) char left[DREF_LEFT_SIZE];
    char packed[DREF_PACKED_SIZE + DREF_SLAB_MAX_COLUMNS * sizeof(double)];
} dref_operands;

/* A thread's workspace. Any of it may hold garbage, which never reaches a stored sum. */
typedef struct dref_workspace {
    dref_operands operands[2];            /* attention has two products under way */
    char staging[DREF_STAGING_SIZE];      /* a right panel not yet in tiles or in place */
    int64_t extents[DREF_BLOCK_MAX_ROWS]; /* each row's columns or depth, whichever is ragged */
    dref_weighing weighings[DREF_BLOCK_MAX_ROWS];
    char sums[];
} dref_workspace;

/* The workspace that each of `threads` threads needs. */
size_t dref_workspace_size(int threads);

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

/* Leaves it uncut, with no parts and no code. `terms` sums share the workspace. */
void dref_product_init(dref_product *product, const dref_cpu_launch *launch,
                       const dref_contraction *contraction, int terms);

/* A slab has at least these columns, in whole tiles, unless the workspace has no room for them. */
void dref_product_set_slab(dref_product *product, int64_t depth, int64_t columns);

/* Its multiplications, taking the last row of the last batch to stand for all. It has rows. */
double dref_product_work(const dref_product *product, int64_t *out_columns);

/* Elements from one row of a block's sums to the next. */
int64_t dref_block_stride(const dref_product *product, int64_t columns);

/* The most columns that a block may have. */
int64_t dref_block_max_columns(const dref_product *product, int64_t rows);

/* The most rows that a tiled block should have: `wanted` in whole tiles, if they fit. */
int64_t dref_block_max_rows(const dref_product *product, int64_t wanted);

#endif
