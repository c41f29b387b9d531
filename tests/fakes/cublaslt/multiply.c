/* The arithmetic of a call, done when the stream comes to it. */
#include <stdlib.h>
#include <string.h>

#include "common/half.h"
#include "tests/fakes/cublaslt/objects.h"

enum {
    TF32_DROPPED_BITS = 13,
    SCRIBBLED_BYTES = 256,
};

static double load(cudaDataType type, const void *array, int64_t at)
{
    switch (type) {
    case CUDA_R_16F:
        return dref_f16_widen(((const uint16_t *)array)[at]);
    case CUDA_R_16BF:
        return dref_bf16_widen(((const uint16_t *)array)[at]);
    case CUDA_R_32F:
        return ((const float *)array)[at];
    default:
        return ((const double *)array)[at];
    }
}

static void store(cudaDataType type, void *array, int64_t at, double value)
{
    if (type == CUDA_R_64F)
        ((double *)array)[at] = value;
    else if (type == CUDA_R_32F)
        ((float *)array)[at] = (float)value;
    else
        ((uint16_t *)array)[at] =
            type == CUDA_R_16F ? dref_f16_narrow((float)value) : dref_bf16_narrow((float)value);
}

static double round_to(cudaDataType type, double value)
{
    union {
        uint16_t half;
        float single;
        double wide;
    } element;
    store(type, &element, 0, value);
    return load(type, &element, 0);
}

static double round_to_tf32(double value)
{
    const uint32_t unit = 1U << TF32_DROPPED_BITS;
    dref_f32_bits number = {.value = (float)value};
    if (__builtin_isfinite(value))
        number.bits = (number.bits + unit / 2) & -unit;
    return number.value;
}

static int64_t depth_of(const lt_product *p)
{
    const lt_layout *a = &p->layouts[MATRIX_A];
    return p->operation.transposes[MATRIX_A] == CUBLAS_OP_T ? a->rows : a->columns;
}

/* Copies one factor of a batch, so that each of its lines along the depth is contiguous. */
static double *pack(const lt_product *p, int matrix, const void *view, int64_t batch)
{
    const lt_layout *layout = &p->layouts[matrix];
    bool is_along_depth = (p->operation.transposes[matrix] == CUBLAS_OP_T) == (matrix == MATRIX_A);
    bool is_tf32 = p->operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    double *packed = calloc((size_t)(layout->rows * layout->columns), sizeof *packed);
    REQUIRE(packed, "the host is out of memory");

    for (int64_t column = 0; column < layout->columns; column++) {
        int64_t start = batch * layout->batch_stride + column * layout->leading;
        for (int64_t row = 0; row < layout->rows; row++) {
            double value = load(layout->type, view, start + row);
            int64_t at =
                is_along_depth ? column * layout->rows + row : row * layout->columns + column;
            packed[at] = is_tf32 ? round_to_tf32(value) : value;
        }
    }
    return packed;
}

static double dot(const lt_product *p, const double *a, const double *b, int64_t count)
{
    double wide = 0;
    float narrow = 0;
    if (p->operation.compute == CUBLAS_COMPUTE_64F) {
        for (int64_t i = 0; i < count; i++)
            wide += a[i] * b[i];
        return wide;
    }

    for (int64_t i = 0; i < count; i++)
        narrow += (float)(a[i] * b[i]);
    return narrow;
}

static double scaled_sum(const lt_product *p, const double *a, const double *b)
{
    int64_t depth = depth_of(p);
    if (p->alpha == 0)
        return 0;
    if (!p->rounds_parts)
        return p->alpha * dot(p, a, b, depth);

    cudaDataType type = p->layouts[MATRIX_D].type;
    int64_t half = depth / 2;
    return round_to(type, p->alpha * dot(p, a, b, half)) +
           round_to(type, p->alpha * dot(p, a + half, b + half, depth - half));
}

static void multiply_one(const lt_product *p, void *const *views, const void *bias, int64_t batch)
{
    const lt_layout *c = &p->layouts[MATRIX_C];
    const lt_layout *d = &p->layouts[MATRIX_D];
    int64_t depth = depth_of(p);
    double *a = pack(p, MATRIX_A, views[MATRIX_A], batch);
    double *b = pack(p, MATRIX_B, views[MATRIX_B], batch);

    for (int64_t column = 0; column < d->columns; column++) {
        int64_t c_start = batch * c->batch_stride + column * c->leading;
        int64_t d_start = batch * d->batch_stride + column * d->leading;
        for (int64_t row = 0; row < d->rows; row++) {
            double value = scaled_sum(p, a + row * depth, b + column * depth);
            if (p->beta != 0)
                value += p->beta * load(c->type, views[MATRIX_C], c_start + row);
            if (bias)
                value += load(d->type, bias, row);
            store(d->type, views[MATRIX_D], d_start + row, value);
        }
    }
    free(a);
    free(b);
}

static bool use_workspace(const lt_product *p)
{
    if (p->workspace_size < SCRIBBLED_BYTES)
        return true;

    char *workspace = fake_view(p->workspace, p->workspace_size);
    if (workspace) {
        memset(workspace, 0xff, SCRIBBLED_BYTES);
        memset(workspace + p->workspace_size - SCRIBBLED_BYTES, 0xff, SCRIBBLED_BYTES);
    }
    return workspace != NULL;
}

/* A view that fails has killed the context, which ends the work. */
bool lt_multiply(void *state)
{
    const lt_product *p = state;
    const lt_layout *d = &p->layouts[MATRIX_D];
    void *views[MATRICES];
    for (int i = 0; i < MATRICES; i++) {
        views[i] = fake_view(p->matrices[i], lt_extent(&p->layouts[i]));
        if (!views[i])
            return true;
    }

    size_t bias_size = (size_t)d->rows * lt_element_size(d->type);
    const void *bias = p->operation.bias ? fake_view(p->operation.bias, bias_size) : NULL;
    if ((p->operation.bias && !bias) || !use_workspace(p))
        return true;

    for (int64_t batch = 0; batch < d->batch_count; batch++)
        multiply_one(p, views, bias, batch);
    return true;
}
