/* Vectors of the two 16-bit floats, which are computed in f32. They round as common/half.h does. */
typedef VECTOR_OF(u16, f32x_lanes) halves;
typedef VECTOR_OF(u32, f32x_lanes) words;

INLINE words halves_widen(halves x)
{
#if defined(USE_AVX512) || defined(USE_AVX2)
    words wide;
    __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "v"(x));
    return wide;
#else
    return __builtin_convertvector(x, words);
#endif
}

INLINE words words_select(f32x_mask mask, words a, words b)
{
    return (words)f32x_select(mask, (f32x)a, (f32x)b);
}

INLINE f32x bf16x_widen(halves x)
{
    return (f32x)(halves_widen(x) << 16);
}

INLINE halves bf16x_narrow(f32x x)
{
    words bits = (words)x;
    words rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return __builtin_convertvector(words_select(x != x, bits >> 16 | 0x40, rounded), halves);
}

#if defined(USE_AVX512) || defined(USE_AVX2)
INLINE f32x f16x_widen(halves x)
{
    f32x wide;
    __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "v"(x));
    return wide;
}

INLINE halves f16x_narrow(f32x x)
{
    halves narrow;
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(narrow) : "v"(x));
    return narrow;
}
#elif defined(USE_NEON)
INLINE f32x f16x_widen(halves x)
{
    f32x wide;
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(x));
    return wide;
}

INLINE halves f16x_narrow(f32x x)
{
    halves narrow;
    __asm__("fcvtn %0.4h, %1.4s" : "=w"(narrow) : "w"(x));
    return narrow;
}
#else
INLINE f32x f16x_widen(halves x)
{
    words bits = halves_widen(x);
    f32x_mask magnitude = (f32x_mask)(bits & 0x7fff);
    words shifted = (words)magnitude << 13;

    words subnormal = (words)(__builtin_convertvector(magnitude, f32x) * 0x1p-24F);
    words wide = words_select(magnitude < 0x0400, subnormal, shifted + ((127 - 15) << 23));
    wide = words_select(magnitude < 0x7c00, wide, shifted | 0x7f800000);
    return (f32x)(wide | (bits & 0x8000) << 16);
}

INLINE halves f16x_narrow(f32x x)
{
    f32x size = f32x_abs(x);
    words rebiased = (words)size - ((127 - 15) << 23);

    words narrow = (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13;
    narrow = words_select(size < 0x1p-14F, (words)(size + 0.5F) & 0x7ff, narrow);
    narrow = words_select(size >= 65520.0F, (words){0} + 0x7c00, narrow);
    narrow = words_select(x != x, (words){0} + 0x7e00, narrow);
    return __builtin_convertvector(narrow | ((words)x >> 16 & 0x8000), halves);
}
#endif

#define LOAD_HALVES(family, type, from, count)                                                     \
    type##x_widen(LOAD_LANES(u16, family##_lanes, from, count))
#define STORE_HALVES(family, type, to, vector, count)                                              \
    STORE_LANES(u16, family##_lanes, to, type##x_narrow(vector), count)
