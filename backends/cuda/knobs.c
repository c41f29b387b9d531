#include "backends/cuda/knobs.h"

const dref_knob dref_cuda_knobs[] = {
    [DREF_KNOB_PLAIN] = {"plain", "no tiles, no vectors and no library", {1}},
    [DREF_CUDA_KNOB_CUBLASLT] = {"cublaslt",
                                 "which of cuBLASLt's algorithms does a product, by its own rank",
                                 {1, 2, 3, 4}},
    [DREF_CUDA_KNOB_TILE_ROWS] = {"tile_rows",
                                  "rows of a product or an attention in a block",
                                  {16, 32, 64, 128}},
    [DREF_CUDA_KNOB_TILE_COLUMNS] =
        {"tile_columns",
         "columns of a product in a block, or keys of an attention at a time",
         {32, 64, 128}},
    [DREF_CUDA_KNOB_TILE_DEPTH] = {"tile_depth",
                                   "steps of a sum that are in shared memory at once",
                                   {8, 16, 32}},
    [DREF_CUDA_KNOB_THREAD_ROWS] = {"thread_rows",
                                    "rows of four sums in a thread of a tile",
                                    {4, 8, 16}},
    [DREF_CUDA_KNOB_TENSOR_CORES] = {"tensor_cores",
                                     "tiles of f16 or bf16 factors use mma.sync",
                                     {1}},
    [DREF_CUDA_KNOB_BLOCK_THREADS] = {"block_threads",
                                      "threads in a block of a map, or of small teams",
                                      {64, 128, 256, 512}},
    [DREF_CUDA_KNOB_TEAM_THREADS] = {"team_threads",
                                     "threads of a block that share a reduction",
                                     {4, 16, 32, 64, 128, 256, 512, 1024}},
    [DREF_CUDA_KNOB_TEAM_COLUMNS] = {"team_columns",
                                     "rows of weights that a team multiplies by one vector",
                                     {1, 2, 4}},
    [DREF_CUDA_KNOB_VECTOR_WIDTH] = {"vector_width",
                                     "the most elements that a thread moves at once",
                                     {1, 2, 4, 8}},
};

bool dref_cuda_setting_wants_tiles(const dref_setting *setting)
{
    for (int knob = 0; knob < DREF_CUDA_KNOB_COUNT; knob++) {
        if (DREF_CUDA_TILE_KNOBS >> knob & 1 && setting->values[knob])
            return true;
    }
    return false;
}

dref_status dref_cuda_setting_check(const dref_setting *setting, dref_error *err)
{
    bool wants_tiles = dref_cuda_setting_wants_tiles(setting);
    bool wants_library = setting->values[DREF_CUDA_KNOB_CUBLASLT] != 0;
    if (setting->values[DREF_KNOB_PLAIN] + wants_tiles + wants_library > 1)
        return dref_fail(err, DREF_UNSUPPORTED,
                         "a schedule has only one of plain, cublaslt and the knobs of tiles");
    return DREF_OK;
}
