/* The task language's operations on single values, named DTYPE_OP. Follows common/half.h and abi.h.
 */
#define INLINE static inline __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef uint16_t f16;
typedef uint16_t bf16;
typedef float f32;
typedef double f64;

typedef union number {
    i64 integer;
    f64 real;
} number;

/* Hides a float from the optimiser, which then cannot fuse what made it into a sum. That is more
 * than products, since it turns `x + x` and `x / 2` into them. Only reductions may round less often
 * than the task says. */
#if defined(__x86_64__)
#define HIDE(value) __asm__("" : "+v"(value))
#elif defined(__aarch64__)
#define HIDE(value) __asm__("" : "+w"(value))
#else
#define HIDE(value) __asm__("" : "+m"(value))
#endif

#define CHECK(subscript, size, site_number)                                                        \
    if (!LIKELY((u64)(subscript) < (u64)(size))) {                                                 \
        frame->faulted = true;                                                                     \
        frame->site = site_number;                                                                 \
        frame->value = subscript;                                                                  \
        return;                                                                                    \
    }

/* ---- Integers ---- */

INLINE i64 i64_floor_divide(i64 a, i64 b)
{
    if (!LIKELY(b != 0 && b != -1))
        return a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

INLINE i64 i64_modulo(i64 a, i64 b)
{
    return b == 0 ? 0 : a - i64_floor_divide(a, b) * b;
}

#define i64_abs(x) ((x) < 0 ? -(x) : (x))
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
    const u64 low_bits = ~(u64)0 >> __DBL_MANT_DIG__;
    if (x >> __DBL_MANT_DIG__ && x & low_bits)
        x = (x & ~low_bits) | (low_bits + 1);
    return f64_narrow_odd(x);
}

INLINE f32 i64_narrow_odd(i64 x)
{
    return x < 0 ? -u64_narrow_odd(-x) : u64_narrow_odd(x);
}

INLINE f64 f64_modulo(f64 a, f64 b)
{
    f64 rest = __builtin_fmod(a, b);
    if (rest == 0)
        return __builtin_copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE f64 f64_floor_divide(f64 a, f64 b)
{
    if (b == 0)
        return a / b;

    f64 rest = __builtin_fmod(a, b);
    f64 quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    return quotient == 0 ? __builtin_copysign(0, a / b) : __builtin_nearbyint(quotient);
}

#define f64_abs __builtin_fabs
#define f64_sqrt __builtin_sqrt
#define f64_exp __builtin_exp
#define f64_log __builtin_log
#define f64_sin __builtin_sin
#define f64_cos __builtin_cos
#define f64_tanh __builtin_tanh
#define f64_erf __builtin_erf
#define f64_floor __builtin_floor
#define f64_ceil __builtin_ceil
#define f64_round __builtin_nearbyint
#define f64_pow __builtin_pow
#define f64_rsqrt(x) (1 / f64_sqrt(x))
#define f64_sigmoid(x) (1 / (1 + f64_exp(-(x))))
#define f64_silu(x) ((x) / (1 + f64_exp(-(x))))
#define f64_gelu(x) ((x) / 2.0 * __builtin_erfc((x) * -0.70710678118654752440))
#define f64_gelu_tanh(x)                                                                           \
    ((x) / 2.0 * (1 + f64_tanh(0.79788456080286535588 * ((x) + 0.044715 * (x) * (x) * (x)))))
#define f64_maximum(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define f64_minimum(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

/* Where the f64 function is used, its result is rounded by the assignment. */
#define f32_abs __builtin_fabsf
#define f32_sqrt __builtin_sqrtf
#define f32_exp __builtin_expf
#define f32_log __builtin_logf
#define f32_sin __builtin_sinf
#define f32_cos __builtin_cosf
#define f32_tanh __builtin_tanhf
#define f32_erf __builtin_erff
#define f32_floor __builtin_floorf
#define f32_ceil __builtin_ceilf
#define f32_round __builtin_nearbyintf
#define f32_pow __builtin_powf
#define f32_rsqrt f64_rsqrt
#define f32_sigmoid f64_sigmoid
#define f32_silu f64_silu
#define f32_gelu f64_gelu
#define f32_gelu_tanh f64_gelu_tanh
#define f32_maximum f64_maximum
#define f32_minimum f64_minimum
#define f32_modulo f64_modulo
#define f32_floor_divide f64_floor_divide
