/* Types and single values, for backends/kernels/operations.h. Follows common/half.h and abi.h. */
#define INLINE static inline __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
#define LIBM(name) __builtin_##name
#define NOT_A_NUMBER __builtin_nan("")
#define INFINITE __builtin_inf()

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

/* One step of a softmax_mean, whose two sums are kept relative to the top score so far. `total` is
 * of `type`, or a vector of it. */
#define WEIGH(type, top, weights, total, score, value)                                             \
    ({                                                                                             \
        if (!LIKELY((score) <= (top))) {                                                           \
            f64 decay = f64_exp((top) - (score));                                                  \
            weights *= decay;                                                                      \
            total *= (type)decay;                                                                  \
            top = score;                                                                           \
        }                                                                                          \
        f64 weight = (score) == -INFINITE ? 0 : f64_exp((score) - (top));                          \
        weights += weight;                                                                         \
        total += (type)weight * (value);                                                           \
    })

/* Where the f64 function is used, its result is rounded by the assignment. */
#define f32_rsqrt f64_rsqrt
#define f32_sigmoid f64_sigmoid
#define f32_silu f64_silu
#define f32_gelu f64_gelu
#define f32_gelu_tanh f64_gelu_tanh
