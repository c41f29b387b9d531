/* Elements are taken a block at a time, so that the running total stays in the nearest cache while
 * each source is folded into it. */
#include "worker/reducer.h"

#include <string.h>

#include "common/half.h"
#include "common/uncached.h"

enum {
    BLOCK = 1024,         /* elements */
    STRIDE = 16,          /* compilers vectorise a loop of known length even when they are frugal */
    AHEAD = 1024,         /* bytes: how early a line that will be written is asked for */
    STREAMED_BLOCK = 128, /* elements: few, so that the reading and the writing overlap */
};

/* Sets `array[i]` to `value`, for each `i` below `count`. */
#define FILL(array, i, count, value)                                                               \
    do {                                                                                           \
        size_t done = 0;                                                                           \
        for (; done + STRIDE <= (count); done += STRIDE) {                                         \
            __builtin_prefetch((char *)((array) + done) + AHEAD, 1);                               \
            _Pragma("GCC unroll 4") for (size_t lane = 0; lane < STRIDE; lane++)                   \
            {                                                                                      \
                const size_t(i) = done + lane;                                                     \
                (array)[i] = (value);                                                              \
            }                                                                                      \
        }                                                                                          \
        for (size_t(i) = done; (i) < (count); (i)++)                                               \
            (array)[i] = (value);                                                                  \
    } while (0)

/* ---- Folding one source into the total ---- */

typedef void fold_function(void *restrict new_total, const void *restrict total,
                           const void *restrict source, size_t count);

#define FOLD(name, type, combine)                                                                  \
    static void name(void *restrict new_total, const void *restrict total,                         \
                     const void *restrict source, size_t count)                                    \
    {                                                                                              \
        typedef type element;                                                                      \
        typedef element __attribute__((aligned(1))) unaligned;                                     \
        const unaligned *a = total;                                                                \
        const unaligned *b = source;                                                               \
        FILL((element *)new_total, i, count, (element)combine(a[i], b[i]));                        \
    }

#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))
#define MULTIPLY_UNSIGNED(a, b) (1U * (a) * (b)) /* narrow ones would be promoted to int */
#define MIN_OR_NAN(a, b) (((a) < (b)) | __builtin_isnan(a) ? (a) : (b))
#define MAX_OR_NAN(a, b) (((a) > (b)) | __builtin_isnan(a) ? (a) : (b))
#define EITHER(a, b) (((a) | (b)) != 0)
#define BOTH(a, b) (((a) != 0) & ((b) != 0))

#define FLOAT_FOLDS(name, type)                                                                    \
    FOLD(sum_##name, type, ADD)                                                                    \
    FOLD(prod_##name, type, MULTIPLY)                                                              \
    FOLD(min_##name, type, MIN_OR_NAN)                                                             \
    FOLD(max_##name, type, MAX_OR_NAN)

/* Sums and products wrap around, which gives signed and unsigned integers the same bits. */
#define INTEGER_FOLDS(bits)                                                                        \
    FOLD(sum_##bits, uint##bits##_t, ADD)                                                          \
    FOLD(prod_##bits, uint##bits##_t, MULTIPLY_UNSIGNED)                                           \
    FOLD(min_u##bits, uint##bits##_t, DREF_MIN_OF)                                                 \
    FOLD(max_u##bits, uint##bits##_t, DREF_MAX_OF)                                                 \
    FOLD(min_i##bits, int##bits##_t, DREF_MIN_OF)                                                  \
    FOLD(max_i##bits, int##bits##_t, DREF_MAX_OF)

FLOAT_FOLDS(f32, float)
FLOAT_FOLDS(f64, double)
INTEGER_FOLDS(8)
INTEGER_FOLDS(16)
INTEGER_FOLDS(32)
INTEGER_FOLDS(64)
FOLD(either, uint8_t, EITHER)
FOLD(both, uint8_t, BOTH)

/* By dtype, then in the order of dref_reduction. */
static fold_function *const folds[DREF_BOOL + 1][DREF_AVG + 1] = {
    [DREF_F16] = {sum_f32, prod_f32, min_f32, max_f32, sum_f32},
    [DREF_BF16] = {sum_f32, prod_f32, min_f32, max_f32, sum_f32},
    [DREF_F32] = {sum_f32, prod_f32, min_f32, max_f32, sum_f32},
    [DREF_F64] = {sum_f64, prod_f64, min_f64, max_f64, sum_f64},
    [DREF_I8] = {sum_8, prod_8, min_i8, max_i8},
    [DREF_I16] = {sum_16, prod_16, min_i16, max_i16},
    [DREF_I32] = {sum_32, prod_32, min_i32, max_i32},
    [DREF_I64] = {sum_64, prod_64, min_i64, max_i64},
    [DREF_U8] = {sum_8, prod_8, min_u8, max_u8},
    [DREF_U16] = {sum_16, prod_16, min_u16, max_u16},
    [DREF_U32] = {sum_32, prod_32, min_u32, max_u32},
    [DREF_U64] = {sum_64, prod_64, min_u64, max_u64},
    [DREF_BOOL] = {either, both, both, either},
};

dref_status dref_reducer_check(const dref_reducer *reducer, dref_error *err)
{
    if (dref_dtype_is(reducer->dtype, DREF_CLASS_QUANTISED) || !folds[reducer->dtype][reducer->op])
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "there is no %s of %s tensors; convert them to a float dtype first",
                         dref_reduction_name(reducer->op), dref_dtype_name(reducer->dtype));
    return DREF_OK;
}

/* ---- Blocks ---- */

static void widen(dref_dtype dtype, const void *restrict source, size_t count, float *restrict wide)
{
    typedef uint16_t __attribute__((aligned(1))) unaligned;
    const unaligned *halves = source;

    if (dtype == DREF_BF16)
        FILL(wide, i, count, dref_bf16_widen(halves[i]));
    else
        FILL(wide, i, count, dref_f16_widen(halves[i]));
}

static void narrow(dref_dtype dtype, const float *restrict wide, size_t count,
                   uint16_t *restrict halves)
{
    if (dtype == DREF_BF16)
        FILL(halves, i, count, dref_bf16_narrow(wide[i]));
    else
        FILL(halves, i, count, dref_f16_narrow(wide[i]));
}

static void divide(dref_dtype dtype, void *total, size_t count, int divisor)
{
    if (dtype == DREF_F64)
        FILL((double *)total, i, count, ((double *)total)[i] / divisor);
    else
        FILL((float *)total, i, count, ((float *)total)[i] / (float)divisor);
}

typedef struct block {
    const char *const *sources;
    int source_count;
    size_t offset; /* in bytes */
    size_t count;  /* of elements */
} block;

static void reduce_halves(const dref_reducer *reducer, const block *in, void *target)
{
    float totals[2][BLOCK];
    float next[BLOCK];

    widen(reducer->dtype, in->sources[0] + in->offset, in->count, totals[0]);
    float *total = totals[0];
    for (int i = 1; i < in->source_count; i++) {
        widen(reducer->dtype, in->sources[i] + in->offset, in->count, next);
        folds[reducer->dtype][reducer->op](totals[i % 2], total, next, in->count);
        total = totals[i % 2];
    }

    if (reducer->op == DREF_AVG)
        divide(DREF_F32, total, in->count, in->source_count);
    narrow(reducer->dtype, total, in->count, target);
}

static void reduce_natively(const dref_reducer *reducer, const block *in, void *target)
{
    _Alignas(DREF_WIDEST_ELEMENT) char totals[2][BLOCK * DREF_WIDEST_ELEMENT];

    const void *total = in->sources[0] + in->offset;
    for (int i = 1; i < in->source_count; i++) {
        void *new_total = i == in->source_count - 1 ? target : totals[i % 2];
        folds[reducer->dtype][reducer->op](new_total, total, in->sources[i] + in->offset,
                                           in->count);
        total = new_total;
    }

    if (reducer->op == DREF_AVG)
        divide(reducer->dtype, target, in->count, in->source_count);
}

void dref_reducer_run(const dref_reducer *reducer, const char *const *sources, int count,
                      size_t size, char *target, char *echo)
{
    size_t width = dref_dtype_block_size(reducer->dtype);
    bool is_half = reducer->dtype == DREF_F16 || reducer->dtype == DREF_BF16;
    bool streams = reducer->result_size >= DREF_UNCACHED_SIZE;
    _Alignas(DREF_WIDEST_ELEMENT) char result[STREAMED_BLOCK * DREF_WIDEST_ELEMENT];
    size_t most = streams ? STREAMED_BLOCK : BLOCK;

    for (size_t offset = 0; offset < size; offset += most * width) {
        block in = {sources, count, offset, DREF_MIN_OF(most, (size - offset) / width)};
        char *total = streams ? result : target + offset;
        (is_half ? reduce_halves : reduce_natively)(reducer, &in, total);
        if (echo)
            memcpy(echo + offset, total, in.count * width);
        if (streams)
            dref_uncached_write(target + offset, result, in.count * width);
    }
    if (streams)
        dref_uncached_end();
}
