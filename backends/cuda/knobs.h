/* The choices that the CUDA generator leaves open. */
#ifndef DREF_BACKENDS_CUDA_KNOBS_H
#define DREF_BACKENDS_CUDA_KNOBS_H

#include "backends/knobs.h"

enum {
    DREF_CUDA_KNOB_CUBLASLT = DREF_KNOB_PLAIN + 1,

    /* Any of these asks for tiles wherever there can be some, and so for no library. */
    DREF_CUDA_KNOB_TILE_ROWS,
    DREF_CUDA_KNOB_TILE_COLUMNS,
    DREF_CUDA_KNOB_TILE_DEPTH,
    DREF_CUDA_KNOB_THREAD_ROWS,
    DREF_CUDA_KNOB_TENSOR_CORES,

    DREF_CUDA_KNOB_BLOCK_THREADS,
    DREF_CUDA_KNOB_TEAM_THREADS,
    DREF_CUDA_KNOB_TEAM_COLUMNS,
    DREF_CUDA_KNOB_VECTOR_WIDTH,

    DREF_CUDA_KNOB_COUNT,
    DREF_CUDA_TILE_KNOBS = (1 << DREF_CUDA_KNOB_BLOCK_THREADS) - (1 << DREF_CUDA_KNOB_TILE_ROWS),
};

extern const dref_knob dref_cuda_knobs[DREF_CUDA_KNOB_COUNT];

static inline int dref_cuda_knob_or(const dref_setting *setting, int knob, int otherwise)
{
    return setting->values[knob] ? setting->values[knob] : otherwise;
}

bool dref_cuda_setting_wants_tiles(const dref_setting *setting);

/* Fails with `unsupported` if two knobs contradict each other. */
dref_status dref_cuda_setting_check(const dref_setting *setting, dref_error *err);

#endif
