#include "backends/cuda/tile.h"

#include "backends/cuda/kernels/abi.h"
#include "common/type.h"

enum {
    USUAL_SIDE = 64,
    USUAL_DEPTH = 16,
    MEAN_ROW_SIZE =
        512, /* bytes; the means of a longer row have several blocks, which all score it */
    SPARE_REGISTERS = 24, /* for addresses, counters and the factors in hand */
    REGISTER_SIZE = 4,
};

/* ---- Tensor cores ---- */

static bool is_exact_in(const dref_schedule *schedule, const dref_expr *expr, dref_dtype dtype)
{
    switch (expr->op) {
    case DREF_OP_LOAD:
        return schedule->task->tensors[expr->load->tensor].dtype == dtype;
    case DREF_OP_CAST:
        return expr->storage == dtype ||
               (expr->storage == DREF_F32 && is_exact_in(schedule, expr->operands[0], dtype));
    case DREF_OP_CONSTANT:
        return expr->constant.natural == 0;
    case DREF_OP_SELECT:
        return is_exact_in(schedule, expr->operands[1], dtype) &&
               is_exact_in(schedule, expr->operands[2], dtype);
    default:
        return false;
    }
}

static bool has_factors_of(const dref_schedule *schedule, const dref_contraction *contraction,
                           dref_dtype dtype)
{
    for (int i = 0; i < contraction->term_count; i++) {
        if (!is_exact_in(schedule, contraction->terms[i].left, dtype) ||
            !is_exact_in(schedule, contraction->terms[i].right, dtype))
            return false;
    }
    return true;
}

/* They multiply whole slabs, and so cannot stop each row at a depth of its own. */
bool dref_cuda_suits_tensor_cores(const dref_schedule *schedule,
                                  const dref_contraction *contraction, dref_dtype *out_dtype)
{
    *out_dtype = has_factors_of(schedule, contraction, DREF_F16) ? DREF_F16 : DREF_BF16;
    return contraction->dtype == DREF_F32 && contraction->ragged != DREF_RAGGED_DEPTH &&
           has_factors_of(schedule, contraction, *out_dtype);
}

/* ---- Shapes ---- */

/* As the slabs of kernels/tile.cuh and kernels/mma.cuh have it. */
static int slab_size(const dref_cuda_tile *tile, int lines, int depth)
{
    int elements =
        tile->uses_cores ? lines * (depth + DREF_MMA_PADDING) : depth * (lines + DREF_TILE_LANES);
    return elements * (int)dref_dtype_block_size(tile->slab_dtype);
}

/* A block fetches whole lines of a slab, so it has no fewer threads than either side is long. */
static int most_thread_rows(const dref_cuda_tile *tile)
{
    return DREF_MIN_OF(tile->rows, tile->columns) / DREF_TILE_LANES;
}

static dref_status check_shape(const dref_cuda_tile *tile, dref_error *err)
{
    if (tile->thread_rows > most_thread_rows(tile))
        return dref_fail(err, DREF_UNSUPPORTED, "a tile of %d x %d can have thread_rows=%d at most",
                         tile->rows, tile->columns, most_thread_rows(tile));
    if (tile->uses_cores && tile->depth < DREF_MMA_DEPTH)
        return dref_fail(err, DREF_UNSUPPORTED, "tensor cores need tile_depth=%d at least",
                         DREF_MMA_DEPTH);
    return DREF_OK;
}

/* Each thread keeps `sets` sets of sums. */
static void count_needs(dref_cuda_tile *tile, dref_dtype dtype, int sets)
{
    int sums = tile->thread_rows * DREF_TILE_LANES;
    tile->threads = tile->rows * tile->columns / sums;
    tile->shared_size = slab_size(tile, tile->rows, tile->depth) +
                        slab_size(tile, tile->columns, tile->depth) +
                        tile->rows * (int)sizeof(int64_t);

    int fewest = DREF_MIN_OF(tile->rows, tile->columns) * tile->depth / tile->threads;
    tile->width = DREF_MIN_OF(fewest, (tile->uses_cores ? 2 : 1) * DREF_TILE_LANES);

    int fetched = (tile->rows + tile->columns) * tile->depth / tile->threads;
    int words = (int)dref_dtype_block_size(dtype) / REGISTER_SIZE;
    tile->registers = (sets * sums + fetched) * words + SPARE_REGISTERS;
}

static void shape_contraction(dref_cuda_tile *tile, const dref_schedule *schedule,
                              const dref_contraction *contraction, const dref_setting *setting)
{
    dref_dtype half;
    tile->uses_cores = dref_cuda_suits_tensor_cores(schedule, contraction, &half) &&
                       setting->values[DREF_CUDA_KNOB_TENSOR_CORES];
    tile->slab_dtype = tile->uses_cores ? half : contraction->dtype;
    tile->columns = dref_cuda_knob_or(setting, DREF_CUDA_KNOB_TILE_COLUMNS, USUAL_SIDE);
    tile->groups = 1;

    bool has_registers = contraction->term_count == 1 && contraction->dtype == DREF_F32;
    int usual = DREF_MIN_OF((has_registers ? 2 : 1) * DREF_TILE_LANES, most_thread_rows(tile));
    tile->thread_rows = dref_cuda_knob_or(setting, DREF_CUDA_KNOB_THREAD_ROWS, usual);
    count_needs(tile, contraction->dtype, contraction->term_count);
}

static void shape_attention(dref_cuda_tile *tile, dref_dtype dtype, const dref_setting *setting)
{
    int usual_keys = dtype == DREF_F32 ? USUAL_SIDE : USUAL_SIDE / 2;
    tile->slab_dtype = dtype;
    tile->columns = dref_cuda_knob_or(setting, DREF_CUDA_KNOB_TILE_COLUMNS, usual_keys);
    tile->groups =
        DREF_MAX_OF(1, MEAN_ROW_SIZE / (int)dref_dtype_block_size(dtype) / tile->columns);
    tile->thread_rows = dref_cuda_knob_or(setting, DREF_CUDA_KNOB_THREAD_ROWS, DREF_TILE_LANES);

    /* Beside the means there are the scores, and about as much again that each row keeps. */
    count_needs(tile, dtype, tile->groups + 2);
    tile->shared_size += slab_size(tile, tile->rows, tile->columns);
}

dref_status dref_cuda_tile_init(dref_cuda_tile *tile, const dref_schedule *schedule,
                                const dref_stage *stage, const dref_setting *setting,
                                dref_error *err)
{
    *tile = (dref_cuda_tile){
        .rows = dref_cuda_knob_or(setting, DREF_CUDA_KNOB_TILE_ROWS, USUAL_SIDE),
        .depth = dref_cuda_knob_or(setting, DREF_CUDA_KNOB_TILE_DEPTH, USUAL_DEPTH),
    };
    if (stage->attention)
        shape_attention(tile, stage->attention->dtype, setting);
    else
        shape_contraction(tile, schedule, stage->contraction, setting);
    return check_shape(tile, err);
}
