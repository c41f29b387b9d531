#include "backends/cpu/product.h"

#include <assert.h>

#include "backends/extent.h"

enum {
    /* Room for unfinished sums. More of it means fewer passes over the right matrix. */
    MOST_SUMS = 9 << 18,
    LEAST_SUMS = 256 << 10,
    SUMS_OF_ALL_THREADS = 16 << 20,
    SUMS_UNIT = 4096,

    MATVEC_COLUMNS = 4096,
};

static int room_for_sums(int threads)
{
    int share = DREF_MIN_OF(MOST_SUMS, SUMS_OF_ALL_THREADS / threads);
    return DREF_MAX_OF(share, LEAST_SUMS);
}

size_t dref_workspace_size(int threads)
{
    return sizeof(dref_workspace) + (size_t)room_for_sums(threads);
}

void dref_product_init(dref_product *product, const dref_cpu_launch *launch,
                       const dref_contraction *contraction, int terms)
{
    const dref_cpu_choices *choices = &launch->recipe->choices;
    int size = contraction->dtype == DREF_F32 ? sizeof(float) : sizeof(double);
    int lanes = launch->recipe->target->vector_size / size;

    *product = (dref_product){
        .contraction = contraction,
        .binding = launch->binding,
        .element_size = size,
        .lanes = lanes,
        .tile_rows = choices->tile_rows,
        .tile_columns = choices->tile_vectors * lanes,
        .sums_capacity = room_for_sums(launch->threads) / terms / SUMS_UNIT * SUMS_UNIT / size,
        .batches = dref_nest_steps(contraction->batch, launch->binding, NULL),
        .rows = dref_nest_steps(contraction->rows, launch->binding, NULL),
        .row_blocks = 1,
        .column_shares = 1,
    };
    product->tiled = product->rows > DREF_MATVEC_MAX_ROWS;

    int64_t usual_columns = choices->slab_size / size / choices->depth_block;
    dref_product_set_slab(product, choices->depth_block,
                          choices->column_block ? choices->column_block : usual_columns);
}

void dref_product_set_slab(dref_product *product, int64_t depth, int64_t columns)
{
    int64_t room =
        DREF_MIN_OF(DREF_PACKED_SIZE / product->element_size / depth, DREF_SLAB_MAX_COLUMNS);
    int64_t tiles = dref_divide_up(columns, product->tile_columns);
    product->slab_depth = depth;
    product->slab_columns =
        DREF_MIN_OF(tiles, room / product->tile_columns) * product->tile_columns;
}

double dref_product_work(const dref_product *product, int64_t *out_columns)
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

/* Rows of sums are a vector longer than their tiles, so that they fall in different cache sets. */
int64_t dref_block_stride(const dref_product *product, int64_t columns)
{
    return dref_round_up(columns, product->tile_columns) + product->lanes;
}

int64_t dref_block_max_columns(const dref_product *product, int64_t rows)
{
    int64_t held = product->tiled ? dref_round_up(rows, product->tile_rows) : rows;
    assert(held > 0);

    int64_t room = product->sums_capacity / held - product->lanes;
    int64_t wanted = product->tiled ? product->slab_columns : MATVEC_COLUMNS;
    return DREF_MIN_OF(wanted, room) / product->tile_columns * product->tile_columns;
}

int64_t dref_block_max_rows(const dref_product *product, int64_t wanted)
{
    int64_t room = product->sums_capacity / dref_block_stride(product, product->slab_columns);
    int64_t tiles = DREF_MIN_OF(dref_divide_up(wanted, product->tile_rows),
                                DREF_MIN_OF(room, DREF_BLOCK_MAX_ROWS) / product->tile_rows);
    return DREF_MAX_OF(tiles, 1) * product->tile_rows;
}
