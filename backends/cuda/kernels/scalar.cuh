/* Types and single values, for backends/kernels/operations.h. */

/* No task uses all of this text, and a task may well compare a u64 with 0 or divide by 0. */
#pragma nv_diag_suppress declared_but_not_referenced, set_but_not_used
#pragma nv_diag_suppress unsigned_compare_with_zero, divide_by_zero

#define INLINE static __device__ __forceinline__
#define LIKELY(condition) (condition)
#define LIBM(name) name
#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000)
#define INFINITE __longlong_as_double(0x7ff0000000000000)

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef u16 f16;
typedef u16 bf16;
typedef float f32;
typedef double f64;

/* NVRTC has no option that makes signed integers wrap. */
#define i64_negate(x) ((i64)(0 - (u64)(x)))
#define i64_add(a, b) ((i64)((u64)(a) + (u64)(b)))
#define i64_subtract(a, b) ((i64)((u64)(a) - (u64)(b)))
#define i64_multiply(a, b) ((i64)((u64)(a) * (u64)(b)))

INLINE f32 dref_bf16_widen(bf16 half)
{
    return __uint_as_float((u32)half << 16);
}

/* Rounds to odd, so that narrowing again to 16 bits rounds only once. */
INLINE f32 dref_f64_narrow_odd(f64 value)
{
    f32 nearest = (f32)value;
    if (nearest == value || value != value)
        return nearest;
    return __uint_as_float((__float_as_uint(nearest) - (fabsf(nearest) > fabs(value))) | 1);
}

/* x / (1 + e^-t), by way of e^-|t|, which cannot overflow. */
INLINE f32 f32_gated(f32 x, f32 t)
{
    f32 small = expf(-fabsf(t));
    return x * (t < 0 ? small : 1) / (1 + small);
}

/* The normal distribution's tail beyond |x| is 2 to the power of a polynomial, which falls without
 * end. erfcf takes three times the instructions, and a 16-bit map would wait for them. */
INLINE f32 f32_gelu(f32 x)
{
    const f32 terms[] = {-4.59173677e-08F,
                         1.19461879e-06F,
                         -1.36665931e-05F,
                         8.78694773e-05F,
                         -0.000306813017F,
                         3.59547994e-05F,
                         0.00692267017F,
                         -0.0524352156F,
                         -0.45922029F,
                         -1.15110445F,
                         -1};
    f32 power = terms[0];
#pragma unroll
    for (unsigned i = 1; i < sizeof terms / sizeof *terms; i++)
        power = fmaf(power, fabsf(x), terms[i]);

    f32 tail = exp2f(power);
    return x * (x < 0 ? tail : 1 - tail);
}

#define f32_rsqrt rsqrtf
#define f32_sigmoid(x) f32_gated(1, x)
#define f32_silu(x) f32_gated(x, x)

/* (1 + tanh u) / 2 is the sigmoid of 2u. */
#define f32_gelu_tanh(x) f32_gated(x, (x)*fmaf(0.0713548163F * (x), x, 1.59576912F))

/* Kernels are built without contraction, so only what asks for it is fused: sums of products. */
INLINE f32 multiply_add(f32 a, f32 b, f32 total)
{
    return fmaf(a, b, total);
}

INLINE f64 multiply_add(f64 a, f64 b, f64 total)
{
    return fma(a, b, total);
}
