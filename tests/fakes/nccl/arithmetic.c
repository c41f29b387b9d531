#include "tests/fakes/nccl/arithmetic.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "common/half.h"

/* Older headers show this type only to C++. */
enum {
    BFLOAT16 = ncclFloat64 + 1,
    TYPE_COUNT,
};

size_t fake_nccl_width(ncclDataType_t type)
{
    static const size_t widths[TYPE_COUNT] = {
        [ncclInt8] = 1,   [ncclUint8] = 1,   [ncclInt32] = 4, [ncclUint32] = 4,  [ncclInt64] = 8,
        [ncclUint64] = 8, [ncclFloat16] = 2, [BFLOAT16] = 2,  [ncclFloat32] = 4, [ncclFloat64] = 8,
    };
    return (int)type < TYPE_COUNT ? widths[type] : 0;
}

/* A double has room for a narrower type's one operation to round as if it were done in that. */
static double combine_floats(double a, double b, ncclRedOp_t op)
{
    if (op == ncclSum || op == ncclProd)
        return op == ncclSum ? a + b : a * b;
    return op == ncclMin ? fmin(a, b) : fmax(a, b);
}

static uint16_t combine_halves(uint16_t a, uint16_t b, ncclDataType_t type, ncclRedOp_t op)
{
    if ((int)type == BFLOAT16)
        return dref_bf16_narrow((float)combine_floats(dref_bf16_widen(a), dref_bf16_widen(b), op));
    return dref_f16_narrow((float)combine_floats(dref_f16_widen(a), dref_f16_widen(b), op));
}

/* The host is little-endian. Flipping the sign bit orders signed integers as unsigned ones. */
static void combine_integers(char *total, const char *term, ncclDataType_t type, ncclRedOp_t op)
{
    size_t width = fake_nccl_width(type);
    bool is_signed = type == ncclInt8 || type == ncclInt32 || type == ncclInt64;
    uint64_t sign = is_signed && width > 0 ? UINT64_C(1) << (8 * width - 1) : 0;
    uint64_t a = 0;
    uint64_t b = 0;
    memcpy(&a, total, width);
    memcpy(&b, term, width);

    if (op == ncclSum || op == ncclProd)
        a = op == ncclSum ? a + b : a * b;
    else if (((b ^ sign) < (a ^ sign)) == (op == ncclMin))
        a = b;
    memcpy(total, &a, width);
}

void fake_nccl_combine(void *total, const void *term, size_t count, ncclDataType_t type,
                       ncclRedOp_t op)
{
    size_t width = fake_nccl_width(type);
    for (size_t i = 0; i < count; i++) {
        void *a = (char *)total + i * width;
        const void *b = (const char *)term + i * width;
        if (type == ncclFloat64)
            *(double *)a = combine_floats(*(double *)a, *(const double *)b, op);
        else if (type == ncclFloat32)
            *(float *)a = (float)combine_floats(*(float *)a, *(const float *)b, op);
        else if (type == ncclFloat16 || (int)type == BFLOAT16)
            *(uint16_t *)a = combine_halves(*(uint16_t *)a, *(const uint16_t *)b, type, op);
        else
            combine_integers(a, b, type, op);
    }
}
