/* task/builtins/quantise.task does the same on a device, and must give the same bits. */
#include "common/quantised.h"

#include <math.h>
#include <string.h>

#include "common/half.h"

enum {
    HALF_BLOCK = DREF_QUANT_BLOCK / 2,
    SCALE_SIZE = sizeof(uint16_t),
    Q8_HIGHEST = 127,
    Q4_OFFSET = 8,
};

static float scale_of(const uint8_t *block)
{
    uint16_t scale;
    memcpy(&scale, block, sizeof scale);
    return dref_f16_widen(scale);
}

static int level_of(dref_dtype dtype, const uint8_t *block, size_t i)
{
    const uint8_t *levels = block + SCALE_SIZE;
    if (dtype == DREF_Q8)
        return (int8_t)levels[i];
    return (levels[i % HALF_BLOCK] >> (i / HALF_BLOCK * 4) & 0xf) - Q4_OFFSET;
}

float dref_quantised_element(dref_dtype dtype, const void *blocks, size_t at)
{
    const uint8_t *block = (const uint8_t *)blocks + dref_dtype_size(dtype, at);
    return scale_of(block) * (float)level_of(dtype, block, at % DREF_QUANT_BLOCK);
}

void dref_dequantise_block(dref_dtype dtype, const void *block, float *out_values)
{
    float scale = scale_of(block);
    for (size_t i = 0; i < DREF_QUANT_BLOCK; i++)
        out_values[i] = scale * (float)level_of(dtype, block, i);
}

static uint32_t magnitude_bits(float value)
{
    return (dref_f32_bits){.value = fabsf(value)}.bits;
}

/* The first value of the greatest magnitude, or a NaN if there is one: its bits are the highest. */
static float find_extreme(const float *values)
{
    uint32_t highest = 0;
    for (int i = 0; i < DREF_QUANT_BLOCK; i++)
        highest = DREF_MAX_OF(highest, magnitude_bits(values[i]));

    while (magnitude_bits(*values) != highest)
        values++;
    return *values;
}

/* These take a value in steps of the scale. Halves round away from zero. */
static uint8_t q8_level(float steps)
{
    return isnan(steps) ? 0 : (uint8_t)(int)((double)steps + copysign(0.5, steps));
}

static uint8_t q4_level(float steps)
{
    const float highest = Q4_OFFSET - 1;
    return isnan(steps) ? 0 : (uint8_t)((steps < highest ? steps : highest) + (Q4_OFFSET + 0.5F));
}

/* A scale too small to invert leaves levels of 0, as gguf's overflow does. */
static float inverse_of(float scale)
{
    if (scale == 0)
        return 0;
    return isinf(1 / scale) ? NAN : 1 / scale;
}

void dref_quantise_block(dref_dtype dtype, const float *values, void *block)
{
    float extreme = find_extreme(values);
    float scale = dtype == DREF_Q8 ? fabsf(extreme) / Q8_HIGHEST : extreme / -Q4_OFFSET;
    float inverse = inverse_of(scale);

    uint16_t narrow = dref_f16_narrow(isnan(scale) ? NAN : scale);
    memcpy(block, &narrow, sizeof narrow);

    uint8_t *levels = (uint8_t *)block + SCALE_SIZE;
    for (int i = 0; dtype == DREF_Q8 && i < DREF_QUANT_BLOCK; i++)
        levels[i] = q8_level(values[i] * inverse);
    for (int i = 0; dtype == DREF_Q4 && i < HALF_BLOCK; i++)
        levels[i] = (uint8_t)(q4_level(values[i] * inverse) |
                              q4_level(values[HALF_BLOCK + i] * inverse) << 4);
}
