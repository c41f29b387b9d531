/* Who does a pass in one launch: cuBLASLt, a routine, or both. Nothing here allocates, or needs a
 * device. */
#ifndef DREF_BACKENDS_CUDA_ROUTE_H
#define DREF_BACKENDS_CUDA_ROUTE_H

#include "backends/cuda/geometry.h"

/* All that a launch's choices depend on, beside its program. */
typedef struct dref_cuda_occasion {
    const dref_binding *binding;
    int multiprocessors;
    bool has_library;
} dref_cuda_occasion;

/* The library may still decline, and the pass's own routine then serves. */
typedef enum dref_cuda_route {
    DREF_CUDA_BY_ROUTINE,
    DREF_CUDA_BY_LIBRARY,
    DREF_CUDA_BY_LIBRARY_SUMS, /* it leaves them in scratch, and the tiles are their epilogue */
} dref_cuda_route;

dref_cuda_route dref_cuda_route_of(const dref_cuda_pass *pass, dref_cuda_occasion occasion);

#endif
