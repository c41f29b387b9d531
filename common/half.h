/* The two 16-bit floats. Narrowing rounds to nearest, ties to even, and keeps NaN a NaN. */
#ifndef DREF_COMMON_HALF_H
#define DREF_COMMON_HALF_H

#include <stdint.h>

typedef union dref_f32_bits {
    float value;
    uint32_t bits;
} dref_f32_bits;

static inline float dref_bf16_widen(uint16_t half)
{
    return (dref_f32_bits){.bits = (uint32_t)half << 16}.value;
}

static inline uint16_t dref_bf16_narrow(float value)
{
    uint32_t bits = (dref_f32_bits){.value = value}.bits;
    if ((bits & 0x7fffffff) > 0x7f800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float dref_f16_widen(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU;
    dref_f32_bits wide;

    if (magnitude >= 0x7c00)
        wide.bits = 0x7f800000 | magnitude << 13;
    else if (magnitude >= 0x0400)
        wide.bits = (magnitude << 13) + ((127 - 15) << 23);
    else
        wide.value = (float)magnitude * 0x1p-24F;

    wide.bits |= (uint32_t)(half & 0x8000) << 16;
    return wide.value;
}

static inline uint16_t dref_f16_narrow(float value)
{
    dref_f32_bits wide = {.value = value};
    uint32_t sign = wide.bits >> 16 & 0x8000;
    wide.bits &= 0x7fffffff;

    if (wide.bits > 0x7f800000)
        return (uint16_t)(sign | 0x7e00);
    if (wide.value >= 65520.0F)
        return (uint16_t)(sign | 0x7c00);
    if (wide.value < 0x1p-14F) {
        /* Floats from 0.5 up are 2^-24 apart, as subnormal halves are: the addition rounds. */
        wide.value += 0.5F;
        return (uint16_t)(sign | (wide.bits & 0x7ff));
    }

    uint32_t rebiased = wide.bits - ((127 - 15) << 23);
    return (uint16_t)(sign | (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13);
}

/* Narrows to f32 by rounding to odd, so that narrowing again to 16 bits rounds only once. */
static inline float dref_f64_narrow_odd(double value)
{
    dref_f32_bits narrow = {.value = (float)value};
    if ((double)narrow.value == value || value != value)
        return narrow.value;

    if (__builtin_fabs((double)narrow.value) > __builtin_fabs(value))
        narrow.bits--;
    narrow.bits |= 1;
    return narrow.value;
}

#endif
