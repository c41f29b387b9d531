#include "backends/cuda/route.h"

#include "backends/cuda/blas_product.h"

dref_cuda_route dref_cuda_route_of(const dref_cuda_pass *pass, dref_cuda_occasion occasion)
{
    dref_blas_product product;
    const dref_stage *stage = pass->plain->stages;
    if (!occasion.has_library || pass->library_rank == 0)
        return DREF_CUDA_BY_ROUTINE;
    if (dref_blas_product_find(stage, occasion.binding, &product))
        return DREF_CUDA_BY_LIBRARY;

    for (int term = 0; term < stage->contraction->term_count; term++) {
        if (!dref_blas_product_find_term(stage, term, occasion.binding, &product))
            return DREF_CUDA_BY_ROUTINE;
    }
    return DREF_CUDA_BY_LIBRARY_SUMS;
}
