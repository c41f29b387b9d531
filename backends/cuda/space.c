#include "backends/cuda/space.h"

#define KNOB(name) (UINT32_C(1) << DREF_CUDA_KNOB_##name)
#define SET(name, value) [DREF_CUDA_KNOB_##name] = (value)

enum {
    LEAST_TILE_ROWS = 4 /* a product of fewer would leave even the smallest tile all but empty */
};

/* A search starts from each of these whose knobs all matter. */
static const dref_setting seeds[] = {
    {{SET(CUBLASLT, 1)}},
    {{SET(TILE_ROWS, 64)}},
    {{SET(TILE_ROWS, 16)}},
    {{SET(TILE_ROWS, 128), SET(TILE_COLUMNS, 128), SET(TILE_DEPTH, 8), SET(THREAD_ROWS, 16)}},
    {{SET(TENSOR_CORES, 1), SET(TILE_DEPTH, 32)}},
    {{SET(TENSOR_CORES, 1), SET(TILE_ROWS, 128), SET(TILE_COLUMNS, 128), SET(THREAD_ROWS, 16)}},
    {{SET(TEAM_THREADS, 32)}},
    {{SET(TEAM_THREADS, 256)}},
};

static uint32_t knobs_of_tiles(const dref_cuda_program *program, const dref_cuda_routine *routine,
                               dref_cuda_occasion occasion)
{
    dref_cuda_geometry geometry;
    dref_cuda_geometry_of(&geometry, routine, occasion.binding, occasion.multiprocessors);
    if (geometry.rows < LEAST_TILE_ROWS)
        return 0;

    dref_dtype half;
    const dref_contraction *contraction = routine->stages->contraction;
    if (contraction && dref_cuda_suits_tensor_cores(&program->schedule, contraction, &half))
        return DREF_CUDA_TILE_KNOBS;
    return DREF_CUDA_TILE_KNOBS & ~KNOB(TENSOR_CORES);
}

static uint32_t knobs_of_launch(const dref_cuda_geometry *geometry)
{
    uint32_t vectors = geometry->routine->width > 1 ? KNOB(VECTOR_WIDTH) : 0;
    switch (geometry->routine->form) {
    case DREF_CUDA_MAP:
    case DREF_CUDA_ATOMIC:
        return KNOB(BLOCK_THREADS) | vectors;
    case DREF_CUDA_ROWS:
    case DREF_CUDA_COLUMNS:
    case DREF_CUDA_CREWS:
        return KNOB(BLOCK_THREADS) | KNOB(TEAM_THREADS) | vectors |
               (dref_cuda_can_share_vector(geometry->routine) ? KNOB(TEAM_COLUMNS) : 0);
    default:
        return 0;
    }
}

static uint32_t knobs_of_pass(const dref_cuda_program *program, const dref_cuda_pass *pass,
                              dref_cuda_occasion occasion)
{
    bool has_tiles = pass->tiled && pass->tiled->tile.threads > 0;
    uint32_t knobs = has_tiles ? knobs_of_tiles(program, pass->tiled, occasion) : 0;
    if (dref_cuda_route_of(pass, occasion) != DREF_CUDA_BY_ROUTINE)
        return knobs | KNOB(CUBLASLT);

    dref_cuda_geometry geometry;
    dref_cuda_geometry_init(&geometry, pass, occasion.binding, occasion.multiprocessors);
    return geometry.blocks > 0 ? knobs | knobs_of_launch(&geometry) : 0;
}

static bool sets_only(const dref_setting *setting, uint32_t knobs)
{
    for (int knob = 0; knob < DREF_CUDA_KNOB_COUNT; knob++) {
        if (setting->values[knob] && !(knobs >> knob & 1))
            return false;
    }
    return true;
}

dref_search_space dref_cuda_search_space(const dref_cuda_program *program,
                                         dref_cuda_occasion occasion)
{
    _Static_assert(DREF_COUNT(seeds) <= DREF_MAX_SEEDS, "a search has room for every seed");
    dref_search_space space = {0};
    for (int i = 0; i < program->pass_count; i++)
        space.knobs |= knobs_of_pass(program, &program->passes[i], occasion);

    for (size_t i = 0; i < DREF_COUNT(seeds); i++) {
        if (sets_only(&seeds[i], space.knobs))
            space.seeds[space.seed_count++] = seeds[i];
    }
    return space;
}
