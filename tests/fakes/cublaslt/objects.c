/* Handles and descriptors. An attribute that is not modelled here is a misuse. */
#include "tests/fakes/cublaslt/objects.h"

#include <stdlib.h>
#include <string.h>

enum {
    ASSUMED_ALIGNMENT = 256
};

void *lt_object(const void *object, lt_tag tag)
{
    REQUIRE(object && *(const lt_tag *)object == tag, "%p is not a live object of the right kind",
            object);
    return (void *)object;
}

static void *copy_of(const void *object, size_t size)
{
    void *copy = malloc(size);
    REQUIRE(copy, "the host is out of memory");
    return memcpy(copy, object, size);
}

static cublasStatus_t destroy(void *object, lt_tag tag)
{
    *(volatile lt_tag *)lt_object(object, tag) = 0;
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t store(void *member, size_t member_size, const void *value, size_t size)
{
    REQUIRE(value && size == member_size, "an attribute of %zu bytes was given %zu", member_size,
            size);
    memcpy(member, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

#define STORE(member) store((void *)&(member), sizeof(member), buf, sizeInBytes)

/* ---- The library ---- */

cublasStatus_t cublasLtGetProperty(libraryPropertyType type, int *value)
{
    INTERCEPT();
    *value = type == MAJOR_VERSION   ? CUBLAS_VER_MAJOR
             : type == MINOR_VERSION ? CUBLAS_VER_MINOR
                                     : CUBLAS_VER_PATCH;
    return CUBLAS_STATUS_SUCCESS;
}

#define NAME_OF(status)                                                                            \
    case status:                                                                                   \
        return #status

const char *cublasLtGetStatusName(cublasStatus_t status)
{
    switch (status) {
        NAME_OF(CUBLAS_STATUS_SUCCESS);
        NAME_OF(CUBLAS_STATUS_NOT_INITIALIZED);
        NAME_OF(CUBLAS_STATUS_ALLOC_FAILED);
        NAME_OF(CUBLAS_STATUS_INVALID_VALUE);
        NAME_OF(CUBLAS_STATUS_ARCH_MISMATCH);
        NAME_OF(CUBLAS_STATUS_EXECUTION_FAILED);
        NAME_OF(CUBLAS_STATUS_INTERNAL_ERROR);
        NAME_OF(CUBLAS_STATUS_NOT_SUPPORTED);
    default:
        return "<unknown>";
    }
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    INTERCEPT();
    if (fake_is_unsafe_now())
        return CUBLAS_STATUS_NOT_INITIALIZED;

    lt_handle handle = {LT_HANDLE, fake_current_device()};
    REQUIRE(handle.device >= 0, "with no current context, the real library makes one on card 0");

    /* The handle of a dead context is rightly never destroyed, and must not look like a leak. */
    __attribute__((used)) static _Atomic(cublasLtHandle_t) latest;
    latest = *lightHandle = copy_of(&handle, sizeof handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    const lt_handle *handle = lt_object(lightHandle, LT_HANDLE);
    REQUIRE(handle->device == fake_current_device(), "a handle of device %d was destroyed on %d",
            handle->device, fake_current_device());
    return destroy(lightHandle, LT_HANDLE);
}

/* ---- Layouts ---- */

size_t lt_element_size(cudaDataType type)
{
    REQUIRE(type == CUDA_R_16F || type == CUDA_R_16BF || type == CUDA_R_32F || type == CUDA_R_64F,
            "data type %d is not modelled", type);
    return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
}

size_t lt_extent(const lt_layout *layout)
{
    int64_t last_column =
        (layout->batch_count - 1) * layout->batch_stride + (layout->columns - 1) * layout->leading;
    return (size_t)(last_column + layout->rows) * lt_element_size(layout->type);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld)
{
    INTERCEPT();
    REQUIRE(rows > 0 && cols > 0 && rows <= INT32_MAX && cols <= INT32_MAX,
            "a matrix is %zu by %zu", (size_t)rows, (size_t)cols);
    REQUIRE(ld >= (int64_t)rows && ld <= INT32_MAX, "%zu rows have a leading dimension of %td",
            (size_t)rows, (ptrdiff_t)ld);

    lt_layout layout = {
        LT_LAYOUT,    type, .batch_count = 1, .rows = (int64_t)rows, .columns = (int64_t)cols,
        .leading = ld};
    *matLayout = copy_of(&layout, sizeof layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout)
{
    return destroy(matLayout, LT_LAYOUT);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes)
{
    INTERCEPT();
    lt_layout *layout = lt_object(matLayout, LT_LAYOUT);
    switch (attr) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
        return STORE(layout->batch_count);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
        return STORE(layout->batch_stride);
    default:
        fake_misuse("cuBLASLt: layout attribute %d is not modelled", attr);
    }
}

/* ---- Operations ---- */

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType)
{
    INTERCEPT();
    lt_operation operation = {LT_OPERATION, computeType, scaleType,
                              .transposes = {CUBLAS_OP_N, CUBLAS_OP_N},
                              .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    *matmulDesc = copy_of(&operation, sizeof operation);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc)
{
    return destroy(matmulDesc, LT_OPERATION);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes)
{
    INTERCEPT();
    lt_operation *operation = lt_object(matmulDesc, LT_OPERATION);
    switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
        return STORE(operation->transposes[MATRIX_A]);
    case CUBLASLT_MATMUL_DESC_TRANSB:
        return STORE(operation->transposes[MATRIX_B]);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return STORE(operation->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        return STORE(operation->bias);
    default:
        fake_misuse("cuBLASLt: operation attribute %d is not modelled", attr);
    }
}

/* ---- Preferences ---- */

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref)
{
    INTERCEPT();
    lt_preference preference = {LT_PREFERENCE, .reductions = CUBLASLT_REDUCTION_SCHEME_MASK};
    for (int i = 0; i < MATRICES; i++)
        preference.alignments[i] = ASSUMED_ALIGNMENT;
    *pref = copy_of(&preference, sizeof preference);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref)
{
    return destroy(pref, LT_PREFERENCE);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes)
{
    INTERCEPT();
    lt_preference *preference = lt_object(pref, LT_PREFERENCE);
    switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
        return STORE(preference->workspace);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
        return STORE(preference->reductions);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
        return STORE(preference->alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES]);
    default:
        fake_misuse("cuBLASLt: preference %d is not modelled", attr);
    }
}
