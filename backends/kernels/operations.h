/* The task language's operations on single values, named DTYPE_OP, in what C and CUDA C have in
 * common. Each device's own text first gives the types, INLINE, LIKELY and LIBM, and also those f32
 * functions that no library has. Nothing here needs signed integers to wrap. */

/* ---- Integers ---- */

INLINE i64 i64_floor_divide(i64 a, i64 b)
{
    if (!LIKELY(b != 0 && b != -1))
        return (u64)a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

INLINE i64 i64_modulo(i64 a, i64 b)
{
    return b == 0 ? 0 : a - (u64)i64_floor_divide(a, b) * b;
}

#define i64_abs(x) ((x) < 0 ? (i64)(0 - (u64)(x)) : (x))
#define i64_maximum(a, b) ((a) > (b) ? (a) : (b))
#define i64_minimum(a, b) ((a) < (b) ? (a) : (b))

#define u64_abs(x) (x)
#define u64_maximum i64_maximum
#define u64_minimum i64_minimum
#define u64_floor_divide(a, b) ((b) == 0 ? 0 : (a) / (b))
#define u64_modulo(a, b) ((b) == 0 ? 0 : (a) % (b))

/* A float as an integer between two limits. NaN becomes 0. */
INLINE u64 saturate(f64 x, i64 lowest, u64 highest)
{
    if (x != x)
        return 0;
    if (x <= (f64)lowest)
        return lowest;
    if (x >= (f64)highest)
        return highest;
    return x < 0 ? (u64)(i64)x : (u64)x;
}

/* ---- Floats ---- */

/* To f32, such that narrowing again to 16 bits rounds only once. Of an integer that is too long for
 * an f64, the low bits are first folded into one. */
#define f32_narrow_odd(x) (x)
#define f64_narrow_odd dref_f64_narrow_odd

INLINE f32 u64_narrow_odd(u64 x)
{
    const int f64_digits = 53;
    const u64 low_bits = ~(u64)0 >> f64_digits;
    if (x >> f64_digits && x & low_bits)
        x = (x & ~low_bits) | (low_bits + 1);
    return f64_narrow_odd(x);
}

INLINE f32 i64_narrow_odd(i64 x)
{
    return x < 0 ? -u64_narrow_odd(0 - (u64)x) : u64_narrow_odd(x);
}

INLINE f64 f64_modulo(f64 a, f64 b)
{
    f64 rest = LIBM(fmod)(a, b);
    if (rest == 0)
        return LIBM(copysign)(0.0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE f64 f64_floor_divide(f64 a, f64 b)
{
    if (b == 0)
        return a / b;

    f64 rest = LIBM(fmod)(a, b);
    f64 quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    return quotient == 0 ? LIBM(copysign)(0.0, a / b) : LIBM(nearbyint)(quotient);
}

#define f64_abs LIBM(fabs)
#define f64_sqrt LIBM(sqrt)
#define f64_exp LIBM(exp)
#define f64_log LIBM(log)
#define f64_sin LIBM(sin)
#define f64_cos LIBM(cos)
#define f64_tanh LIBM(tanh)
#define f64_erf LIBM(erf)
#define f64_floor LIBM(floor)
#define f64_ceil LIBM(ceil)
#define f64_round LIBM(nearbyint)
#define f64_pow LIBM(pow)
#define f64_rsqrt(x) (1 / f64_sqrt(x))
#define f64_sigmoid(x) (1 / (1 + f64_exp(-(x))))
#define f64_silu(x) ((x) / (1 + f64_exp(-(x))))
#define f64_gelu(x) ((x) / 2.0 * LIBM(erfc)((x) * -0.70710678118654752440))
#define f64_gelu_tanh(x)                                                                           \
    ((x) / 2.0 * (1 + f64_tanh(0.79788456080286535588 * ((x) + 0.044715 * (x) * (x) * (x)))))
#define f64_maximum(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define f64_minimum(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

#define f32_abs LIBM(fabsf)
#define f32_sqrt LIBM(sqrtf)
#define f32_exp LIBM(expf)
#define f32_log LIBM(logf)
#define f32_sin LIBM(sinf)
#define f32_cos LIBM(cosf)
#define f32_tanh LIBM(tanhf)
#define f32_erf LIBM(erff)
#define f32_floor LIBM(floorf)
#define f32_ceil LIBM(ceilf)
#define f32_round LIBM(nearbyintf)
#define f32_pow LIBM(powf)
#define f32_maximum f64_maximum
#define f32_minimum f64_minimum
#define f32_modulo f64_modulo
#define f32_floor_divide f64_floor_divide
