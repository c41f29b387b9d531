/* Choosing an algorithm, and checking a call against it. The algorithm takes all that the
 * preferences allow: the whole workspace, the full alignments, and the least exact reduction. */
#include <stdlib.h>
#include <string.h>

#include "tests/fakes/cublaslt/objects.h"

enum {
    MAX_BATCH = 65535,
    WORKSPACE_ALIGNMENT = 256,
};

typedef struct algorithm {
    uint64_t problem; /* a digest of what it was chosen for */
    uint64_t bias_alignment;
    lt_preference preference;
} algorithm;

_Static_assert(sizeof(algorithm) <= sizeof(cublasLtMatmulAlgo_t), "it is kept in the caller's");

static void check_types(const lt_product *p)
{
    cublasComputeType_t compute = p->operation.compute;
    cudaDataType factor = p->layouts[MATRIX_A].type;
    cudaDataType result = p->layouts[MATRIX_D].type;
    bool wide = factor == CUDA_R_64F;

    REQUIRE(p->layouts[MATRIX_B].type == factor && p->layouts[MATRIX_C].type == result,
            "A and B, or C and D, differ in type");
    REQUIRE(result == factor || (lt_element_size(factor) == 2 && result == CUDA_R_32F),
            "factors of type %d cannot give type %d", factor, result);
    REQUIRE(compute == (wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) ||
                (factor == CUDA_R_32F && compute == CUBLAS_COMPUTE_32F_FAST_TF32),
            "compute type %d does not go with type %d", compute, factor);
    REQUIRE(p->operation.scale == (wide ? CUDA_R_64F : CUDA_R_32F),
            "scale type %d does not go with type %d", p->operation.scale, factor);
}

/* The layout of op(A) or op(B), as far as its sizes go. */
static lt_layout as_used(const lt_product *p, int matrix)
{
    lt_layout layout = p->layouts[matrix];
    int32_t transpose = p->operation.transposes[matrix];
    REQUIRE(transpose == CUBLAS_OP_N || transpose == CUBLAS_OP_T, "operation %d is not modelled",
            transpose);
    if (transpose == CUBLAS_OP_T) {
        layout.rows = p->layouts[matrix].columns;
        layout.columns = p->layouts[matrix].rows;
    }
    return layout;
}

static void check_shapes(const lt_product *p)
{
    lt_layout a = as_used(p, MATRIX_A);
    lt_layout b = as_used(p, MATRIX_B);
    const lt_layout *c = &p->layouts[MATRIX_C];
    const lt_layout *d = &p->layouts[MATRIX_D];
    REQUIRE(a.columns == b.rows && a.rows == d->rows && b.columns == d->columns &&
                c->rows == d->rows && c->columns == d->columns,
            "the matrices' sizes do not agree");

    REQUIRE(d->batch_count >= 1 && d->batch_count <= MAX_BATCH, "a batch of %d", d->batch_count);
    REQUIRE(d->batch_count == 1 || d->batch_stride >= d->rows, "the results of a batch overlap");
    for (int i = 0; i < MATRICES; i++) {
        REQUIRE(p->layouts[i].batch_count == d->batch_count, "the batch counts do not agree");
        REQUIRE(p->layouts[i].batch_stride >= 0, "a batch stride is negative");
    }
}

static lt_product describe(cublasLtHandle_t light_handle, cublasLtMatmulDesc_t operation,
                           const cublasLtMatrixLayout_t *layouts)
{
    const lt_handle *handle = lt_object(light_handle, LT_HANDLE);
    REQUIRE(handle->device == fake_current_device(), "a handle of device %d was used on %d",
            handle->device, fake_current_device());

    lt_product p = {.operation = *(lt_operation *)lt_object(operation, LT_OPERATION)};
    for (int i = 0; i < MATRICES; i++)
        p.layouts[i] = *(lt_layout *)lt_object(layouts[i], LT_LAYOUT);

    uint32_t epilogue = p.operation.epilogue;
    REQUIRE(epilogue == CUBLASLT_EPILOGUE_DEFAULT || epilogue == CUBLASLT_EPILOGUE_BIAS,
            "epilogue %u is not modelled", epilogue);
    REQUIRE((epilogue == CUBLASLT_EPILOGUE_BIAS) == (p.operation.bias != NULL),
            "the bias's pointer does not go with the epilogue");
    check_types(&p);
    check_shapes(&p);
    return p;
}

static uint64_t mix(uint64_t digest, int64_t word)
{
    return (digest ^ (uint64_t)word) * 0x100000001b3 + 1;
}

static uint64_t digest_of(const lt_product *p)
{
    uint64_t digest = mix(mix(0, p->operation.compute), p->operation.epilogue);
    digest = mix(mix(digest, p->operation.transposes[MATRIX_A]), p->operation.transposes[MATRIX_B]);
    for (int i = 0; i < MATRICES; i++) {
        const lt_layout *l = &p->layouts[i];
        digest = mix(mix(mix(digest, l->type), l->rows), l->columns);
        digest = mix(mix(mix(digest, l->leading), l->batch_count), l->batch_stride);
    }
    return digest;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount)
{
    INTERCEPT();
    REQUIRE(requestedAlgoCount > 0, "%d algorithms were asked for", requestedAlgoCount);
    lt_product p = describe(lightHandle, operationDesc,
                            (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});

    uintptr_t bias_bits = (uintptr_t)p.operation.bias | WORKSPACE_ALIGNMENT;
    algorithm chosen = {digest_of(&p), bias_bits & -bias_bits,
                        *(lt_preference *)lt_object(preference, LT_PREFERENCE)};
    heuristicResultsArray[0] = (cublasLtMatmulHeuristicResult_t){
        .workspaceSize = chosen.preference.workspace, .wavesCount = 1};
    memcpy(&heuristicResultsArray[0].algo, &chosen, sizeof chosen);
    *returnAlgoCount = 1;
    return CUBLAS_STATUS_SUCCESS;
}

static void check_pointer(const char *what, const void *pointer, size_t alignment)
{
    REQUIRE(fake_memory_device(pointer) == fake_current_device(),
            "%s is not in the memory of device %d", what, fake_current_device());
    REQUIRE(alignment > 0 && (uintptr_t)pointer % alignment == 0,
            "%s, at %p, is not aligned to the %zu bytes that were promised", what, pointer,
            alignment);
}

static bool overlaps_result(const lt_product *p, int matrix)
{
    uintptr_t start = (uintptr_t)p->matrices[matrix];
    uintptr_t result = (uintptr_t)p->matrices[MATRIX_D];
    return start < result + lt_extent(&p->layouts[MATRIX_D]) &&
           result < start + lt_extent(&p->layouts[matrix]);
}

static void check_memory(const lt_product *p, const algorithm *chosen, bool one_layout)
{
    static const char *const names[MATRICES] = {"A", "B", "C", "D"};
    for (int i = 0; i < MATRICES; i++) {
        const lt_layout *layout = &p->layouts[i];
        size_t alignment = chosen->preference.alignments[i];
        check_pointer(names[i], p->matrices[i], alignment);
        REQUIRE((size_t)layout->batch_stride * lt_element_size(layout->type) % alignment == 0,
                "the later matrices of %s are not aligned as was promised", names[i]);
    }
    if (p->operation.bias)
        check_pointer("the bias", p->operation.bias, chosen->bias_alignment);
    if (p->workspace_size > 0)
        check_pointer("the workspace", p->workspace, WORKSPACE_ALIGNMENT);

    bool in_place = p->matrices[MATRIX_C] == p->matrices[MATRIX_D] && one_layout;
    REQUIRE(!overlaps_result(p, MATRIX_A) && !overlaps_result(p, MATRIX_B) &&
                (in_place || !overlaps_result(p, MATRIX_C)),
            "D overlaps an input");
}

static double read_scale(const lt_product *p, const void *scale)
{
    return p->operation.scale == CUDA_R_64F ? *(const double *)scale : *(const float *)scale;
}

static void *copy_product(const void *p)
{
    lt_product *kept = malloc(sizeof *kept);
    REQUIRE(kept, "the host is out of memory");
    return memcpy(kept, p, sizeof *kept);
}

static cublasStatus_t enqueue(const lt_product *p, cudaStream_t stream)
{
    void *kept = copy_product(p);
    fake_operation operation = {"cublasLtMatmul", lt_multiply, .release = free, .state = kept,
                                .copy = copy_product};
    if (fake_enqueue(stream, &operation) == CUDA_SUCCESS)
        return CUBLAS_STATUS_SUCCESS;

    free(kept);
    return CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream)
{
    INTERCEPT();
    lt_product p =
        describe(lightHandle, computeDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    REQUIRE(fake_stream_device(stream) == fake_current_device(),
            "the stream is not one of device %d", fake_current_device());
    REQUIRE(algo, "a call without an algorithm is not modelled");

    algorithm chosen;
    memcpy(&chosen, algo, sizeof chosen);
    REQUIRE(chosen.problem == digest_of(&p), "the algorithm was chosen for another problem");
    REQUIRE(workspaceSizeInBytes >= chosen.preference.workspace,
            "the algorithm needs a workspace of %zu bytes", (size_t)chosen.preference.workspace);

    memcpy((void *)p.matrices, (const void *[]){A, B, C, D}, sizeof p.matrices);
    p.alpha = read_scale(&p, alpha);
    p.beta = read_scale(&p, beta);
    p.rounds_parts = (chosen.preference.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0;
    p.workspace = workspace;
    p.workspace_size = chosen.preference.workspace;
    check_memory(&p, &chosen, Cdesc == Ddesc);
    return enqueue(&p, stream);
}
