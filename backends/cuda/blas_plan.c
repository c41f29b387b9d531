/* The library is column-major, and a row-major result is its transpose. So it is asked for
 * D = A B + C with the right factor as A and the left as B, and its bias runs down D's columns. */
#include "backends/cuda/blas_plan.h"

#include "backends/cuda/device.h"
#include "common/type.h"

#define LT_TRY(call)                                                                               \
    do {                                                                                           \
        cublasStatus_t tried = (call);                                                             \
        if (tried != CUBLAS_STATUS_SUCCESS)                                                        \
            return tried;                                                                          \
    } while (0)

#define CUBLASLT_ENTRY(name) DREF_DYNLIB_ENTRY(dref_cublaslt, name)
const dref_dynlib_symbol dref_cublaslt_symbols[] = {DREF_CUBLASLT_SYMBOLS(CUBLASLT_ENTRY){0}};

enum {
    MATRIX_A,
    MATRIX_B,
    MATRIX_C,
    MATRIX_D,
};

enum {
    FULL_ALIGNMENT = 256 /* what the library assumes unless told */
};

/* ---- Recipes ---- */

static dref_dtype dtype_of(const dref_blas_product *product, dref_blas_product_part part)
{
    bool is_factor = part == DREF_PRODUCT_LEFT || part == DREF_PRODUCT_RIGHT;
    return is_factor ? product->factor_dtype : product->result_dtype;
}

static size_t bytes_of(const dref_blas_product *product, dref_blas_product_part part,
                       int64_t elements)
{
    return dref_dtype_size(dtype_of(product, part), (size_t)elements);
}

dref_blas_addresses dref_blas_locate(const dref_blas_product *product, const CUdeviceptr *tensors,
                                     CUdeviceptr sums)
{
    dref_blas_addresses at = {0};
    for (int part = 0; part < DREF_PRODUCT_PARTS; part++) {
        int tensor = product->tensors[part];
        if (tensor != DREF_PRODUCT_NONE)
            at.parts[part] = (tensor == DREF_PRODUCT_SUMS ? sums : tensors[tensor]) +
                             bytes_of(product, part, product->starts[part]);
    }
    return at;
}

void dref_blas_advance(const dref_blas_product *product, dref_blas_addresses *at)
{
    for (int part = 0; part < DREF_PRODUCT_PARTS; part++)
        at->parts[part] += bytes_of(product, part, product->calls.strides[part]);
}

static int64_t alignment_of(const dref_blas_product *product, const dref_blas_addresses *first,
                            dref_blas_product_part part, int64_t leading)
{
    int64_t steps = leading | product->batch.strides[part] | product->calls.strides[part];
    uint64_t bits = FULL_ALIGNMENT | first->parts[part] | bytes_of(product, part, steps);
    return (int64_t)(bits & -bits);
}

/* The library's matrix has `down` for its rows and `across` for its columns, once it has been
 * transposed if need be. */
static dref_blas_matrix matrix_of(const dref_blas_product *product,
                                  const dref_blas_addresses *first, dref_blas_product_part part,
                                  const dref_blas_product_axis *down,
                                  const dref_blas_product_axis *across)
{
    bool transposed = down->strides[part] != 1;
    const dref_blas_product_axis *inner = transposed ? across : down;
    const dref_blas_product_axis *outer = transposed ? down : across;
    return (dref_blas_matrix){
        .dtype = dtype_of(product, part),
        .rows = inner->size,
        .columns = outer->size,
        .leading = outer->strides[part],
        .batch_stride = product->batch.strides[part],
        .transposed = transposed,
        .alignment = alignment_of(product, first, part, outer->strides[part]),
    };
}

/* Without an addend, C is D, and is not read. */
static dref_blas_product_part part_for_c(const dref_blas_addresses *at)
{
    return at->parts[DREF_PRODUCT_ADDEND] ? DREF_PRODUCT_ADDEND : DREF_PRODUCT_RESULT;
}

dref_blas_recipe dref_blas_recipe_of(const dref_blas_product *product,
                                     const dref_blas_addresses *first, bool tf32)
{
    const dref_blas_product_axis *rows = &product->rows;
    const dref_blas_product_axis *columns = &product->columns;
    const dref_blas_product_axis *depth = &product->depth;
    bool biased = first->parts[DREF_PRODUCT_BIAS] != 0;

    return (dref_blas_recipe){
        .matrices = {[MATRIX_A] = matrix_of(product, first, DREF_PRODUCT_RIGHT, columns, depth),
                     [MATRIX_B] = matrix_of(product, first, DREF_PRODUCT_LEFT, depth, rows),
                     [MATRIX_C] = matrix_of(product, first, part_for_c(first), columns, rows),
                     [MATRIX_D] = matrix_of(product, first, DREF_PRODUCT_RESULT, columns, rows)},
        .batch_count = product->batch.size,
        .bias_alignment = biased ? alignment_of(product, first, DREF_PRODUCT_BIAS, 0) : 0,
        .tf32 = tf32 && product->factor_dtype == DREF_F32,
    };
}

/* ---- Descriptors ---- */

static cudaDataType data_type_of(int64_t dtype)
{
    switch (dtype) {
    case DREF_F16:
        return CUDA_R_16F;
    case DREF_BF16:
        return CUDA_R_16BF;
    case DREF_F32:
        return CUDA_R_32F;
    default:
        return CUDA_R_64F;
    }
}

static cublasStatus_t describe_matrix(const dref_cublaslt *lt, const dref_blas_matrix *matrix,
                                      int32_t batch_count, cublasLtMatrixLayout_t *out_layout)
{
    LT_TRY(lt->cublasLtMatrixLayoutCreate(out_layout, data_type_of(matrix->dtype),
                                          (uint64_t)matrix->rows, (uint64_t)matrix->columns,
                                          matrix->leading));
    if (batch_count == 1)
        return CUBLAS_STATUS_SUCCESS;

    LT_TRY(lt->cublasLtMatrixLayoutSetAttribute(*out_layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                &batch_count, sizeof batch_count));
    return lt->cublasLtMatrixLayoutSetAttribute(*out_layout,
                                                CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                &matrix->batch_stride, sizeof(int64_t));
}

static cublasStatus_t set_word(dref_blas_plan *plan, cublasLtMatmulDescAttributes_t attribute,
                               uint32_t word)
{
    return plan->lt->cublasLtMatmulDescSetAttribute(plan->operation, attribute, &word, sizeof word);
}

static cublasStatus_t set_bias(dref_blas_plan *plan, CUdeviceptr address)
{
    const void *bias = dref_cuda_memory(address);
    return plan->lt->cublasLtMatmulDescSetAttribute(
        plan->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, (const void *)&bias, sizeof bias);
}

static cublasStatus_t describe_operation(dref_blas_plan *plan, const dref_blas_recipe *recipe,
                                         CUdeviceptr bias)
{
    const dref_blas_matrix *a = &recipe->matrices[MATRIX_A];
    const dref_blas_matrix *b = &recipe->matrices[MATRIX_B];
    bool wide = a->dtype == DREF_F64;
    cublasComputeType_t narrow = recipe->tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;

    LT_TRY(plan->lt->cublasLtMatmulDescCreate(&plan->operation, wide ? CUBLAS_COMPUTE_64F : narrow,
                                              wide ? CUDA_R_64F : CUDA_R_32F));
    LT_TRY(set_word(plan, CUBLASLT_MATMUL_DESC_TRANSA, a->transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    LT_TRY(set_word(plan, CUBLASLT_MATMUL_DESC_TRANSB, b->transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    if (!bias)
        return CUBLAS_STATUS_SUCCESS;

    /* The choice takes the bias's alignment from this pointer, which later calls may better. */
    CUdeviceptr worst = (bias & -(CUdeviceptr)FULL_ALIGNMENT) | (CUdeviceptr)recipe->bias_alignment;
    LT_TRY(set_word(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
    return set_bias(plan, recipe->bias_alignment == FULL_ALIGNMENT ? bias : worst);
}

static cublasStatus_t prefer(dref_blas_plan *plan, cublasLtMatmulPreferenceAttributes_t attribute,
                             uint32_t word)
{
    return plan->lt->cublasLtMatmulPreferenceSetAttribute(plan->preference, attribute, &word,
                                                          sizeof word);
}

static cublasStatus_t describe_preference(dref_blas_plan *plan, const dref_blas_recipe *recipe)
{
    static const cublasLtMatmulPreferenceAttributes_t alignments[DREF_BLAS_MATRICES] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
    };
    const uint64_t workspace = DREF_BLAS_WORKSPACE;

    LT_TRY(plan->lt->cublasLtMatmulPreferenceCreate(&plan->preference));
    LT_TRY(plan->lt->cublasLtMatmulPreferenceSetAttribute(
        plan->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace));
    for (int i = 0; i < DREF_BLAS_MATRICES; i++)
        LT_TRY(prefer(plan, alignments[i], (uint32_t)recipe->matrices[i].alignment));

    /* The other ways of splitting a sum round its parts to the result's dtype. */
    return prefer(plan, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
}

cublasStatus_t dref_blas_plan_init(dref_blas_plan *plan, const dref_cublaslt *lt,
                                   const dref_blas_recipe *recipe, const dref_blas_addresses *first)
{
    *plan = (dref_blas_plan){.lt = lt};
    for (int i = 0; i < DREF_BLAS_MATRICES; i++)
        LT_TRY(describe_matrix(lt, &recipe->matrices[i], (int32_t)recipe->batch_count,
                               &plan->layouts[i]));

    LT_TRY(describe_operation(plan, recipe, first->parts[DREF_PRODUCT_BIAS]));
    return describe_preference(plan, recipe);
}

void dref_blas_plan_fini(dref_blas_plan *plan)
{
    if (plan->preference)
        plan->lt->cublasLtMatmulPreferenceDestroy(plan->preference);
    if (plan->operation)
        plan->lt->cublasLtMatmulDescDestroy(plan->operation);
    for (int i = 0; i < DREF_BLAS_MATRICES; i++) {
        if (plan->layouts[i])
            plan->lt->cublasLtMatrixLayoutDestroy(plan->layouts[i]);
    }
}

/* ---- Using a plan ---- */

cublasStatus_t dref_blas_plan_choose(dref_blas_plan *plan, cublasLtHandle_t handle, int rank)
{
    cublasLtMatmulHeuristicResult_t best[DREF_BLAS_MAX_RANK] = {0};
    int count = 0;
    cublasLtMatrixLayout_t *layouts = plan->layouts;
    LT_TRY(plan->lt->cublasLtMatmulAlgoGetHeuristic(
        handle, plan->operation, layouts[MATRIX_A], layouts[MATRIX_B], layouts[MATRIX_C],
        layouts[MATRIX_D], plan->preference, DREF_MIN_OF(rank, DREF_BLAS_MAX_RANK), best, &count));
    LT_TRY(count > 0 ? best[count - 1].state : CUBLAS_STATUS_NOT_SUPPORTED);

    plan->algorithm = best[count - 1].algo;
    plan->usable = true;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t dref_blas_plan_call(dref_blas_plan *plan, const dref_blas_queue *queue,
                                   const dref_blas_product *product, const dref_blas_addresses *at)
{
    const CUdeviceptr *parts = at->parts;
    if (parts[DREF_PRODUCT_BIAS])
        LT_TRY(set_bias(plan, parts[DREF_PRODUCT_BIAS]));

    const double wide[] = {product->scale, parts[DREF_PRODUCT_ADDEND] ? 1 : 0};
    const float narrow[] = {(float)wide[0], (float)wide[1]};
    bool is_wide = product->factor_dtype == DREF_F64;
    const void *alpha = is_wide ? (const void *)&wide[0] : &narrow[0];
    const void *beta = is_wide ? (const void *)&wide[1] : &narrow[1];

    /* In place, the manual asks for one descriptor, and not merely for two that are alike. */
    CUdeviceptr c = parts[part_for_c(at)];
    bool in_place = c == parts[DREF_PRODUCT_RESULT];
    cublasLtMatrixLayout_t *layouts = plan->layouts;
    return plan->lt->cublasLtMatmul(
        queue->handle, plan->operation, alpha, dref_cuda_memory(parts[DREF_PRODUCT_RIGHT]),
        layouts[MATRIX_A], dref_cuda_memory(parts[DREF_PRODUCT_LEFT]), layouts[MATRIX_B], beta,
        dref_cuda_memory(c), layouts[in_place ? MATRIX_D : MATRIX_C],
        dref_cuda_memory(parts[DREF_PRODUCT_RESULT]), layouts[MATRIX_D], &plan->algorithm,
        dref_cuda_memory(queue->workspace), DREF_BLAS_WORKSPACE, queue->stream);
}
