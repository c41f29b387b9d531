/* One call of cuBLASLt, described to it and given an algorithm. */
#ifndef DREF_BACKENDS_CUDA_BLAS_PLAN_H
#define DREF_BACKENDS_CUDA_BLAS_PLAN_H

#include <cublasLt.h>
#include <cuda.h>

#include "backends/cuda/blas_product.h"
#include "backends/cuda/dynlib.h"

#define DREF_CUBLASLT_SYMBOLS(X)                                                                   \
    X(cublasLtGetProperty)                                                                         \
    X(cublasLtGetStatusName)                                                                       \
    X(cublasLtCreate)                                                                              \
    X(cublasLtDestroy)                                                                             \
    X(cublasLtMatrixLayoutCreate)                                                                  \
    X(cublasLtMatrixLayoutDestroy)                                                                 \
    X(cublasLtMatrixLayoutSetAttribute)                                                            \
    X(cublasLtMatmulDescCreate)                                                                    \
    X(cublasLtMatmulDescDestroy)                                                                   \
    X(cublasLtMatmulDescSetAttribute)                                                              \
    X(cublasLtMatmulPreferenceCreate)                                                              \
    X(cublasLtMatmulPreferenceDestroy)                                                             \
    X(cublasLtMatmulPreferenceSetAttribute)                                                        \
    X(cublasLtMatmulAlgoGetHeuristic)                                                              \
    X(cublasLtMatmul)

typedef struct dref_cublaslt {
    DREF_CUBLASLT_SYMBOLS(DREF_DYNLIB_MEMBER)
} dref_cublaslt;

extern const dref_dynlib_symbol dref_cublaslt_symbols[];

enum {
    DREF_BLAS_MAX_RANK = 4,
    DREF_BLAS_MATRICES = 4,         /* A, B, C and D, as the library calls them */
    DREF_BLAS_WORKSPACE = 32 << 20, /* what the manual advises for Hopper; older cards need less */
};

/* A column-major matrix, as it lies in memory. */
typedef struct dref_blas_matrix {
    int64_t dtype;
    int64_t rows;
    int64_t columns;
    int64_t leading;
    int64_t batch_stride;
    int64_t transposed;
    int64_t alignment; /* in bytes, of every column of every call */
} dref_blas_matrix;

/* All that the choice of an algorithm depends on. It has no padding, so its bytes are a key. */
typedef struct dref_blas_recipe {
    dref_blas_matrix matrices[DREF_BLAS_MATRICES];
    int64_t batch_count;
    int64_t bias_alignment; /* 0 without a bias */
    int64_t tf32;
    int64_t rank; /* of the algorithm among the library's suggestions, from 1; or else its last */
} dref_blas_recipe;

/* Where one call finds its parts. An addend or a bias that is not there is 0. */
typedef struct dref_blas_addresses {
    CUdeviceptr parts[DREF_PRODUCT_PARTS];
} dref_blas_addresses;

/* The first call's, given those of the task's tensors and of the bare sums; and the next call's. */
dref_blas_addresses dref_blas_locate(const dref_blas_product *product, const CUdeviceptr *tensors,
                                     CUdeviceptr sums);
void dref_blas_advance(const dref_blas_product *product, dref_blas_addresses *at);
dref_blas_recipe dref_blas_recipe_of(const dref_blas_product *product,
                                     const dref_blas_addresses *first, bool tf32);

typedef struct dref_blas_plan {
    const dref_cublaslt *lt;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[DREF_BLAS_MATRICES];
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulAlgo_t algorithm;
    bool usable; /* it has an algorithm */
} dref_blas_plan;

/* Makes the descriptors, which needs no device. Call `fini` after a failure too. */
cublasStatus_t dref_blas_plan_init(dref_blas_plan *plan, const dref_cublaslt *lt,
                                   const dref_blas_recipe *recipe,
                                   const dref_blas_addresses *first);
void dref_blas_plan_fini(dref_blas_plan *plan);

/* Makes the plan usable, or fails. Having no algorithm is CUBLAS_STATUS_NOT_SUPPORTED. */
cublasStatus_t dref_blas_plan_choose(dref_blas_plan *plan, cublasLtHandle_t handle, int rank);

/* What the calls on one stream share. */
typedef struct dref_blas_queue {
    cublasLtHandle_t handle;
    CUdeviceptr workspace; /* DREF_BLAS_WORKSPACE bytes, aligned to 256 */
    CUstream stream;
} dref_blas_queue;

cublasStatus_t dref_blas_plan_call(dref_blas_plan *plan, const dref_blas_queue *queue,
                                   const dref_blas_product *product, const dref_blas_addresses *at);

#endif
