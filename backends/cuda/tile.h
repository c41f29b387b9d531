/* The shape of a routine's tiles, and what a block of them needs of the card. */
#ifndef DREF_BACKENDS_CUDA_TILE_H
#define DREF_BACKENDS_CUDA_TILE_H

#include "backends/cuda/knobs.h"
#include "backends/schedule.h"

typedef struct dref_cuda_tile {
    int rows;
    int columns;     /* and the keys of an attention */
    int groups;      /* tiles of results side by side in a block */
    int depth;       /* of a slab */
    int thread_rows; /* a thread has this many times DREF_TILE_LANES of the sums */
    bool uses_cores; /* the tensor cores multiply its slabs */
    dref_dtype slab_dtype;

    int width; /* the most neighbouring factors that a thread can fetch together */
    int threads;
    int shared_size; /* bytes */
    int registers;   /* the fewest with which a thread does not spill */
} dref_cuda_tile;

/* For a contraction or an attention. Fails with `unsupported` if the knobs make no tile. */
dref_status dref_cuda_tile_init(dref_cuda_tile *tile, const dref_schedule *schedule,
                                const dref_stage *stage, const dref_setting *setting,
                                dref_error *err);

/* Of a contraction or an attention. */
static inline dref_nest dref_cuda_tiled_rows(const dref_stage *stage)
{
    return stage->attention ? stage->attention->rows : stage->contraction->rows;
}

/* True if every factor has only values that one 16-bit float holds, so that tensor cores would
 * round none. Gives that dtype. */
bool dref_cuda_suits_tensor_cores(const dref_schedule *schedule,
                                  const dref_contraction *contraction, dref_dtype *out_dtype);

#endif
