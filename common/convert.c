/* Conversion between dtypes on the host. A block of elements is widened to the 64-bit member of
 * its class, which is exact, and then narrowed once. Neither side needs to be aligned. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "common/half.h"
#include "common/quantised.h"

enum {
    BLOCK = 8 * DREF_QUANT_BLOCK
};

typedef struct wide_block {
    dref_class class; /* float, signed or unsigned */
    union {
        double reals[BLOCK];
        int64_t integers[BLOCK];
        uint64_t naturals[BLOCK];
    };
} wide_block;

static void dequantise(dref_dtype dtype, const uint8_t *block, double *reals)
{
    float values[DREF_QUANT_BLOCK];
    dref_dequantise_block(dtype, block, values);
    for (int i = 0; i < DREF_QUANT_BLOCK; i++)
        reals[i] = values[i];
}

#define WIDEN(element, wide_class, member, expression)                                             \
    wide->class = wide_class;                                                                      \
    for (size_t i = 0; i < count; i++) {                                                           \
        element x;                                                                                 \
        memcpy(&x, source + i * sizeof x, sizeof x);                                               \
        wide->member[i] = (expression);                                                            \
    }                                                                                              \
    return

static void widen(dref_dtype dtype, const uint8_t *source, size_t count, wide_block *wide)
{
    switch (dtype) {
    case DREF_F16:
        WIDEN(uint16_t, DREF_CLASS_FLOAT, reals, dref_f16_widen(x));
    case DREF_BF16:
        WIDEN(uint16_t, DREF_CLASS_FLOAT, reals, dref_bf16_widen(x));
    case DREF_F32:
        WIDEN(float, DREF_CLASS_FLOAT, reals, x);
    case DREF_F64:
        WIDEN(double, DREF_CLASS_FLOAT, reals, x);
    case DREF_I8:
        WIDEN(int8_t, DREF_CLASS_SIGNED, integers, (int64_t)x);
    case DREF_I16:
        WIDEN(int16_t, DREF_CLASS_SIGNED, integers, x);
    case DREF_I32:
        WIDEN(int32_t, DREF_CLASS_SIGNED, integers, x);
    case DREF_I64:
        WIDEN(int64_t, DREF_CLASS_SIGNED, integers, x);
    case DREF_U8:
        WIDEN(uint8_t, DREF_CLASS_UNSIGNED, naturals, x);
    case DREF_U16:
        WIDEN(uint16_t, DREF_CLASS_UNSIGNED, naturals, x);
    case DREF_U32:
        WIDEN(uint32_t, DREF_CLASS_UNSIGNED, naturals, x);
    case DREF_U64:
        WIDEN(uint64_t, DREF_CLASS_UNSIGNED, naturals, x);
    case DREF_BOOL:
        WIDEN(uint8_t, DREF_CLASS_UNSIGNED, naturals, x != 0);
    default:
        wide->class = DREF_CLASS_FLOAT;
        for (size_t i = 0; i < count; i += DREF_QUANT_BLOCK)
            dequantise(dtype, source + dref_dtype_size(dtype, i), wide->reals + i);
    }
}

/* Element `i` as the C type `type`. */
#define AS(type)                                                                                   \
    (wide->class == DREF_CLASS_FLOAT    ? (type)wide->reals[i]                                     \
     : wide->class == DREF_CLASS_SIGNED ? (type)wide->integers[i]                                  \
                                        : (type)wide->naturals[i])

/* The bits of element `i` as an integer: floats saturate, and integers are left to wrap. */
static uint64_t as_integer(const wide_block *wide, size_t i, int64_t lowest, uint64_t highest)
{
    if (wide->class != DREF_CLASS_FLOAT)
        return wide->naturals[i];

    double real = wide->reals[i];
    if (isnan(real))
        return 0;
    if (real <= (double)lowest)
        return (uint64_t)lowest;
    if (real >= (double)highest)
        return highest;
    return real < 0 ? (uint64_t)(int64_t)real : (uint64_t)real;
}

/* Element `i` as an f32 that is rounded to odd, so that narrowing it to 16 bits rounds only once.
 * Of an integer that is too long for an f64, the low bits are first folded into one. */
static float as_odd_float(const wide_block *wide, size_t i)
{
    if (wide->class == DREF_CLASS_FLOAT)
        return dref_f64_narrow_odd(wide->reals[i]);

    const uint64_t low_bits = (UINT64_C(1) << (64 - DBL_MANT_DIG)) - 1;
    bool negative = wide->class == DREF_CLASS_SIGNED && wide->integers[i] < 0;
    uint64_t magnitude = negative ? -wide->naturals[i] : wide->naturals[i];
    if (magnitude >> DBL_MANT_DIG && magnitude & low_bits)
        magnitude = (magnitude & ~low_bits) | (low_bits + 1);
    return dref_f64_narrow_odd(negative ? -(double)magnitude : (double)magnitude);
}

#define NARROW(element, expression)                                                                \
    for (size_t i = 0; i < count; i++) {                                                           \
        element x = (element)(expression);                                                         \
        memcpy(target + i * sizeof x, &x, sizeof x);                                               \
    }                                                                                              \
    return

static void quantise(const wide_block *wide, size_t count, dref_dtype dtype, uint8_t *target)
{
    float values[BLOCK];
    for (size_t i = 0; i < count; i++)
        values[i] = AS(float);
    for (size_t i = 0; i < count; i += DREF_QUANT_BLOCK)
        dref_quantise_block(dtype, values + i, target + dref_dtype_size(dtype, i));
}

static void narrow(const wide_block *wide, size_t count, dref_dtype dtype, uint8_t *target)
{
    switch (dtype) {
    case DREF_F16:
        NARROW(uint16_t, dref_f16_narrow(as_odd_float(wide, i)));
    case DREF_BF16:
        NARROW(uint16_t, dref_bf16_narrow(as_odd_float(wide, i)));
    case DREF_F32:
        NARROW(float, AS(float));
    case DREF_F64:
        NARROW(double, AS(double));
    case DREF_I8:
        NARROW(uint8_t, as_integer(wide, i, INT8_MIN, INT8_MAX));
    case DREF_I16:
        NARROW(uint16_t, as_integer(wide, i, INT16_MIN, INT16_MAX));
    case DREF_I32:
        NARROW(uint32_t, as_integer(wide, i, INT32_MIN, INT32_MAX));
    case DREF_I64:
        NARROW(uint64_t, as_integer(wide, i, INT64_MIN, INT64_MAX));
    case DREF_U8:
        NARROW(uint8_t, as_integer(wide, i, 0, UINT8_MAX));
    case DREF_U16:
        NARROW(uint16_t, as_integer(wide, i, 0, UINT16_MAX));
    case DREF_U32:
        NARROW(uint32_t, as_integer(wide, i, 0, UINT32_MAX));
    case DREF_U64:
        NARROW(uint64_t, as_integer(wide, i, 0, UINT64_MAX));
    case DREF_BOOL:
        NARROW(uint8_t, AS(double) != 0);
    default:
        quantise(wide, count, dtype, target);
    }
}

/* Weights are converted between f32 and 16 bits by the gigabyte, so those skip the wide block. */
#define DIRECT(from_element, to_element, function)                                                 \
    for (size_t i = 0; i < count; i++) {                                                           \
        from_element x;                                                                            \
        memcpy(&x, source + i * sizeof x, sizeof x);                                               \
        to_element y = function(x);                                                                \
        memcpy(target + i * sizeof y, &y, sizeof y);                                               \
    }                                                                                              \
    return true

static bool convert_directly(dref_dtype from, const uint8_t *source, dref_dtype to, uint8_t *target,
                             size_t count)
{
    if (from == DREF_BF16 && to == DREF_F32) {
        DIRECT(uint16_t, float, dref_bf16_widen);
    }
    if (from == DREF_F16 && to == DREF_F32) {
        DIRECT(uint16_t, float, dref_f16_widen);
    }
    if (from == DREF_F32 && to == DREF_BF16) {
        DIRECT(float, uint16_t, dref_bf16_narrow);
    }
    if (from == DREF_F32 && to == DREF_F16) {
        DIRECT(float, uint16_t, dref_f16_narrow);
    }
    return false;
}

dref_status dref_convert(dref_dtype from, const void *source, dref_dtype to, void *target,
                         size_t count, dref_error *err)
{
    if (!dref_dtype_is(from, DREF_CLASS_ANY) || !dref_dtype_is(to, DREF_CLASS_ANY))
        return dref_fail(err, DREF_INVALID_ARGUMENT, "cannot convert dtype %d to dtype %d",
                         (int)from, (int)to);

    dref_dtype blocked = dref_dtype_is(from, DREF_CLASS_QUANTISED) ? from : to;
    if (count % dref_dtype_block_elements(blocked) != 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "%zu elements are not whole blocks of %s",
                         count, dref_dtype_name(blocked));
    if (count > 0 && (!source || !target))
        return dref_fail(err, DREF_INVALID_ARGUMENT, "the %s of %zu elements is NULL",
                         source ? "target" : "source", count);
    if (from == to) {
        if (count > 0)
            memcpy(target, source, dref_dtype_size(from, count));
        return DREF_OK;
    }
    if (convert_directly(from, source, to, target, count))
        return DREF_OK;

    wide_block wide = {0};
    for (size_t done = 0; done < count; done += BLOCK) {
        size_t step = DREF_MIN_OF(count - done, (size_t)BLOCK);
        widen(from, (const uint8_t *)source + dref_dtype_size(from, done), step, &wide);
        narrow(&wide, step, to, (uint8_t *)target + dref_dtype_size(to, done));
    }
    return DREF_OK;
}
