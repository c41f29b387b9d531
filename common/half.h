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

/* Chooses without a branch, so that loops over the next two functions are vectorised. */
static inline uint32_t dref_bits_choose(int condition, uint32_t yes, uint32_t no)
{
    uint32_t mask = -(uint32_t)condition;
    return (yes & mask) | (no & ~mask);
}

static inline float dref_f16_widen(uint16_t half)
{
    int32_t magnitude = half & 0x7fff;
    uint32_t shifted = (uint32_t)magnitude << 13;
    dref_f32_bits subnormal = {.value = (float)magnitude * 0x1p-24F};

    uint32_t bits = shifted + ((127 - 15) << 23);
    bits = dref_bits_choose(magnitude < 0x0400, subnormal.bits, bits);
    bits = dref_bits_choose(magnitude >= 0x7c00, 0x7f800000 | shifted, bits);
    return (dref_f32_bits){.bits = bits | (uint32_t)(half & 0x8000) << 16}.value;
}

static inline uint16_t dref_f16_narrow(float value)
{
    dref_f32_bits wide = {.value = value};
    uint32_t sign = wide.bits >> 16 & 0x8000;
    wide.bits &= 0x7fffffff;
    int32_t magnitude = (int32_t)wide.bits;

    /* Floats from 0.5 up are 2^-24 apart, as subnormal halves are: the addition rounds. */
    dref_f32_bits subnormal = {.value = wide.value + 0.5F};
    uint32_t rebiased = wide.bits - ((127 - 15) << 23);

    uint32_t bits = (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13;
    bits = dref_bits_choose(magnitude < 0x38800000, subnormal.bits & 0x7ff, bits); /* 2^-14 */
    bits = dref_bits_choose(magnitude >= 0x477ff000, 0x7c00, bits);                /* 65520 */
    bits = dref_bits_choose(magnitude > 0x7f800000, 0x7e00, bits);
    return (uint16_t)(sign | bits);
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
