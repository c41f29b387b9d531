/* CUDA C's built-ins, for the host's C++ compiler. It follows machine.h, and comes before every
 * program. It includes nothing, so that a program finds only what the real NVRTC has too.
 * __global__, __launch_bounds__, __shared__ and asm are left to translate.c. */

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __device__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))

#define FAKE_EXPORT extern "C" __attribute__((visibility("default")))

typedef decltype(sizeof 0) size_t;

FAKE_EXPORT fake_machine fake_machine_state;
fake_machine fake_machine_state;

#define threadIdx (static_cast<const fake_index &>(fake_machine_state.thread))
#define blockIdx (static_cast<const fake_index &>(fake_machine_state.block))
#define blockDim (static_cast<const fake_index &>(fake_machine_state.block_size))
#define gridDim (static_cast<const fake_index &>(fake_machine_state.grid_size))
#define warpSize 32

/* ---- Faults ---- */

struct fake_check {
    const char *file;
    unsigned line;
};

#define FAKE_HANDLER(name, kind, ...)                                                              \
    extern "C" void __ubsan_handle_##name##_abort(void *check, __VA_ARGS__)                        \
    {                                                                                              \
        fake_machine_state.trap(kind, static_cast<fake_check *>(check)->line);                     \
        __builtin_trap();                                                                          \
    }

FAKE_HANDLER(type_mismatch_v1, FAKE_TRAP_MISALIGNED, void *)
FAKE_HANDLER(out_of_bounds, FAKE_TRAP_OUT_OF_BOUNDS, void *)

#ifdef FAKE_AUDITED
FAKE_HANDLER(add_overflow, FAKE_TRAP_UNDEFINED_ARITHMETIC, void *, void *)
FAKE_HANDLER(sub_overflow, FAKE_TRAP_UNDEFINED_ARITHMETIC, void *, void *)
FAKE_HANDLER(mul_overflow, FAKE_TRAP_UNDEFINED_ARITHMETIC, void *, void *)
FAKE_HANDLER(divrem_overflow, FAKE_TRAP_UNDEFINED_ARITHMETIC, void *, void *)
FAKE_HANDLER(shift_out_of_bounds, FAKE_TRAP_UNDEFINED_ARITHMETIC, void *, void *)
FAKE_HANDLER(negate_overflow, FAKE_TRAP_UNDEFINED_ARITHMETIC, void *)
FAKE_HANDLER(float_cast_overflow, FAKE_TRAP_UNDEFINED_ARITHMETIC, void *)
#endif

#define __trap() fake_machine_state.trap(FAKE_TRAP_ASKED_FOR, __LINE__)

/* ---- Auditing: the compiler takes these for its thread sanitizer's ---- */

#ifdef FAKE_AUDITED
#define FAKE_UNSEEN __attribute__((no_sanitize("thread"), noinline))
#define FAKE_REPORT(address, size, kind) fake_machine_state.access(address, size, kind)

#define FAKE_HOOK(name, size, kind, ...)                                                           \
    extern "C" FAKE_UNSEEN void __tsan_##name(void *address, ##__VA_ARGS__)                        \
    {                                                                                              \
        FAKE_REPORT(address, size, kind);                                                          \
    }

#define FAKE_HOOKS(size)                                                                           \
    FAKE_HOOK(read##size, size, FAKE_READ)                                                         \
    FAKE_HOOK(write##size, size, FAKE_WRITE)                                                       \
    FAKE_HOOK(volatile_read##size, size, FAKE_PEEK)                                                \
    FAKE_HOOK(volatile_write##size, size, FAKE_UPDATE)

FAKE_HOOKS(1)
FAKE_HOOKS(2)
FAKE_HOOKS(4)
FAKE_HOOKS(8)
FAKE_HOOKS(16)
FAKE_HOOK(read_range, size, FAKE_READ, long size)
FAKE_HOOK(write_range, size, FAKE_WRITE, long size)

extern "C" FAKE_UNSEEN void __tsan_init()
{
}
#else
#define FAKE_UNSEEN
#define FAKE_REPORT(address, size, kind)
#endif

/* ---- Barriers and warps ---- */

#define __syncthreads() ((void)fake_machine_state.barrier(__COUNTER__, 0))
#define __syncthreads_count(vote) ((int)fake_machine_state.barrier(__COUNTER__, (vote) != 0))
#define __syncthreads_or(vote) ((int)(__syncthreads_count(vote) != 0))

inline void __syncwarp(unsigned mask = ~0U)
{
    fake_machine_state.meet(FAKE_SYNC_WARP, mask, 0, 0);
}

inline unsigned __ballot_sync(unsigned mask, int vote)
{
    return (unsigned)fake_machine_state.meet(FAKE_BALLOT, mask, vote != 0, 0);
}

inline int __any_sync(unsigned mask, int vote)
{
    return __ballot_sync(mask, vote) != 0;
}

inline int __all_sync(unsigned mask, int vote)
{
    return __ballot_sync(mask, !vote) == 0;
}

inline unsigned fake_shuffle_source(fake_warp_call call, unsigned operand, unsigned width)
{
    if (width - 1 >= FAKE_WARP_SIZE || (width & (width - 1)))
        fake_machine_state.trap(FAKE_TRAP_SHUFFLE_WIDTH, 0);

    unsigned lane = fake_machine_state.lane, first = lane & -width;
    operand %= FAKE_WARP_SIZE;
    if (call == FAKE_SHUFFLE)
        return first + operand % width;
    if (call == FAKE_SHUFFLE_UP)
        return lane >= first + operand ? lane - operand : lane;

    unsigned source = call == FAKE_SHUFFLE_DOWN ? lane + operand : lane ^ operand;
    return source < first + width ? source : lane;
}

template <typename T>
inline T fake_shuffle(fake_warp_call call, unsigned mask, T value, unsigned operand, int width)
{
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = fake_machine_state.meet(call, mask, bits, fake_shuffle_source(call, operand, width));
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

/* The sign promotes a narrow integer, as overloading would. */
#define FAKE_SHUFFLE_FUNCTION(name, call)                                                          \
    template <typename T> inline auto name(unsigned mask, T value, int operand, int width = 32)    \
    {                                                                                              \
        return fake_shuffle(call, mask, +value, operand, width);                                   \
    }

FAKE_SHUFFLE_FUNCTION(__shfl_sync, FAKE_SHUFFLE)
FAKE_SHUFFLE_FUNCTION(__shfl_up_sync, FAKE_SHUFFLE_UP)
FAKE_SHUFFLE_FUNCTION(__shfl_down_sync, FAKE_SHUFFLE_DOWN)
FAKE_SHUFFLE_FUNCTION(__shfl_xor_sync, FAKE_SHUFFLE_XOR)

/* ---- Atomics: no other thread runs until this one waits ---- */

#define FAKE_ATOMIC(name, T, result)                                                               \
    FAKE_UNSEEN inline T name(T *address, T value)                                                 \
    {                                                                                              \
        FAKE_REPORT(address, sizeof value, FAKE_UPDATE);                                           \
        T old = *address;                                                                          \
        *address = result;                                                                         \
        return old;                                                                                \
    }

#define FAKE_INTEGER_ATOMICS(T)                                                                    \
    FAKE_ATOMIC(atomicAdd, T, (T)((unsigned long long)old + value))                                \
    FAKE_ATOMIC(atomicMax, T, old > value ? old : value)                                           \
    FAKE_ATOMIC(atomicMin, T, old < value ? old : value)                                           \
    FAKE_ATOMIC(atomicOr, T, old | value)                                                          \
    FAKE_ATOMIC(atomicExch, T, value)                                                              \
    FAKE_UNSEEN inline T atomicCAS(T *address, T expected, T value)                                \
    {                                                                                              \
        return atomicExch(address, *address == expected ? value : *address);                       \
    }

FAKE_INTEGER_ATOMICS(int)
FAKE_INTEGER_ATOMICS(unsigned)
FAKE_INTEGER_ATOMICS(unsigned long long)
FAKE_ATOMIC(atomicAdd, float, old + value)
FAKE_ATOMIC(atomicAdd, double, old + value)

/* ---- Bits ---- */

#define __float_as_uint(value) __builtin_bit_cast(unsigned, (float)(value))
#define __float_as_int(value) __builtin_bit_cast(int, (float)(value))
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define __int_as_float(bits) __builtin_bit_cast(float, (int)(bits))
#define __double_as_longlong(value) __builtin_bit_cast(long long, (double)(value))
#define __longlong_as_double(bits) __builtin_bit_cast(double, (long long)(bits))
#define __ffs(bits) __builtin_ffs(bits)
#define __popc(bits) __builtin_popcount(bits)
#define __ldg(address) (*(address))

/* Each of the selector's low four nibbles chooses, by three of its bits, a byte of y:x. */
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector)
{
    unsigned long long bytes = (unsigned long long)y << 32 | x;
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= (unsigned)(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

inline unsigned __umulhi(unsigned a, unsigned b)
{
    return (unsigned)((unsigned long long)a * b >> 32);
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b)
{
    return (unsigned long long)((unsigned __int128)a * b >> 64);
}

/* ---- Maths, from the host's library ---- */

#define FAKE_MATHS(name, PARAMETERS, arguments)                                                    \
    extern "C" float name##f PARAMETERS(float) noexcept;                                           \
    extern "C" double name PARAMETERS(double) noexcept;                                            \
    inline float name PARAMETERS(float)                                                            \
    {                                                                                              \
        return name##f arguments;                                                                  \
    }

#define FAKE_ONE(T) (T x)
#define FAKE_TWO(T) (T x, T y)
#define FAKE_THREE(T) (T x, T y, T z)

FAKE_MATHS(fabs, FAKE_ONE, (x))
FAKE_MATHS(sqrt, FAKE_ONE, (x))
FAKE_MATHS(exp, FAKE_ONE, (x))
FAKE_MATHS(exp2, FAKE_ONE, (x))
FAKE_MATHS(log, FAKE_ONE, (x))
FAKE_MATHS(sin, FAKE_ONE, (x))
FAKE_MATHS(cos, FAKE_ONE, (x))
FAKE_MATHS(tanh, FAKE_ONE, (x))
FAKE_MATHS(erf, FAKE_ONE, (x))
FAKE_MATHS(erfc, FAKE_ONE, (x))
FAKE_MATHS(floor, FAKE_ONE, (x))
FAKE_MATHS(ceil, FAKE_ONE, (x))
FAKE_MATHS(trunc, FAKE_ONE, (x))
FAKE_MATHS(nearbyint, FAKE_ONE, (x))
FAKE_MATHS(rint, FAKE_ONE, (x))
FAKE_MATHS(pow, FAKE_TWO, (x, y))
FAKE_MATHS(fmod, FAKE_TWO, (x, y))
FAKE_MATHS(fmax, FAKE_TWO, (x, y))
FAKE_MATHS(fmin, FAKE_TWO, (x, y))
FAKE_MATHS(copysign, FAKE_TWO, (x, y))
FAKE_MATHS(fma, FAKE_THREE, (x, y, z))

inline double rsqrt(double x)
{
    return 1 / sqrt(x);
}

inline float rsqrtf(float x)
{
    return (float)rsqrt(x);
}

/* ---- PTX: each is named for its instruction and the constraints of its operands ---- */

#ifdef __x86_64__
typedef _Float16 fake_half;
#else
typedef __fp16 fake_half;
#endif

#define FAKE_NAN __uint_as_float(0x7fffffff)

inline void fake_ptx_cvt_f32_f16__fh(float &result, unsigned short bits)
{
    float value = __builtin_bit_cast(fake_half, bits);
    result = value == value ? value : FAKE_NAN;
}

inline void fake_ptx_cvt_rn_f16_f32__hf(unsigned short &result, float value)
{
    result = value == value ? __builtin_bit_cast(unsigned short, (fake_half)value) : 0x7fff;
}

inline void fake_ptx_cvt_rn_bf16_f32__hf(unsigned short &result, float value)
{
    unsigned bits = __float_as_uint(value);
    result = value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff;
}

/* Positive zero is greater than negative zero. */
inline void fake_ptx_max_NaN_f32__fff(float &result, float a, float b)
{
    float tied = __uint_as_float(__float_as_uint(a) & __float_as_uint(b));
    result = a > b ? a : b > a ? b : a == b ? tied : FAKE_NAN;
}

inline void fake_ptx_min_NaN_f32__fff(float &result, float a, float b)
{
    float tied = __uint_as_float(__float_as_uint(a) | __float_as_uint(b));
    result = a < b ? a : b < a ? b : a == b ? tied : FAKE_NAN;
}

/* The PTX ISA's "Matrix Fragments for mma.m16n8k16 with floating point type". In lane t of group g,
 * which is lane 4g + t of the warp, with elements numbered from the low half of the first register:
 *
 *   a[i] is at row g + 8 * (i / 2 % 2), column 2t + i % 2 + 8 * (i / 4)
 *   b[i] is at row 2t + i % 2 + 8 * (i / 2), column g
 *   c[i] and d[i] are at row g + 8 * (i / 2), column 2t + i % 2
 *
 * The order and rounding of its sums are unspecified; these run backwards. */
inline void fake_mma(float (*widen)(unsigned short), float *const (&d)[4], const unsigned (&a)[4],
                     const unsigned (&b)[2], const float (&c)[4])
{
    auto of_lane = [](unsigned lane, const unsigned *registers, unsigned short *elements) {
        unsigned long long bits = registers[0] | (unsigned long long)registers[1] << 32;
        bits = fake_machine_state.meet(FAKE_SHUFFLE, ~0U, bits, lane);
        __builtin_memcpy(elements, &bits, sizeof bits);
    };

    unsigned group = fake_machine_state.lane / 4, member = fake_machine_state.lane % 4;
    float rows[2][16], columns[2][16];
    for (unsigned t = 0; t < 4; t++) {
        unsigned short elements[8];
        of_lane(4 * group + t, a, elements);
        of_lane(4 * group + t, a + 2, elements + 4);
        for (unsigned i = 0; i < 8; i++)
            rows[i / 2 % 2][2 * t + i % 2 + 8 * (i / 4)] = widen(elements[i]);

        for (unsigned column = 0; column < 2; column++) {
            of_lane(4 * (2 * member + column) + t, b, elements);
            for (unsigned i = 0; i < 4; i++)
                columns[column][2 * t + i % 2 + 8 * (i / 2)] = widen(elements[i]);
        }
    }

    for (unsigned i = 0; i < 4; i++) {
        float sum = c[i];
        for (int k = 15; k >= 0; k--)
            sum = fmaf(rows[i / 2][k], columns[i % 2][k], sum);
        *d[i] = sum;
    }
}

#define FAKE_MMA(type, widened)                                                                    \
    inline void                                                                                    \
        fake_ptx_mma_sync_aligned_m16n8k16_row_col_f32_##type##_##type##_f32__ffffrrrrrrffff(      \
            float &d0, float &d1, float &d2, float &d3, unsigned a0, unsigned a1, unsigned a2,     \
            unsigned a3, unsigned b0, unsigned b1, float c0, float c1, float c2, float c3)         \
    {                                                                                              \
        fake_mma([](unsigned short bits) -> float { return widened; }, {&d0, &d1, &d2, &d3},       \
                 {a0, a1, a2, a3}, {b0, b1}, {c0, c1, c2, c3});                                    \
    }

#if __CUDA_ARCH__ >= 800
FAKE_MMA(f16, __builtin_bit_cast(fake_half, bits))
FAKE_MMA(bf16, __uint_as_float((unsigned)bits << 16))
#endif

/* ---- Stores with a hint for the cache ---- */

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

#define memcpy __builtin_memcpy

inline void __stwb(uint4 *place, uint4 value)
{
    *place = value;
}

/* ---- What the driver's stand-in needs of each kernel ---- */

template <typename T> struct fake_value {
    typedef T type;
};

template <typename T> struct fake_value<T &> {
    typedef T type;
};

template <auto function, typename = decltype(function)> struct fake_entry;

template <auto function, typename... Parameters>
struct fake_entry<function, void (*)(Parameters...)> {
    static constexpr fake_parameter parameters[] = {{sizeof(Parameters), alignof(Parameters)}...,
                                                    {}};

    template <unsigned... positions> static void call(void **arguments)
    {
        function(*static_cast<typename fake_value<Parameters>::type *>(arguments[positions])...);
    }

    static constexpr fake_kernel describe(unsigned max_threads = FAKE_MAX_THREADS, int = 0)
    {
        return {call<__integer_pack(sizeof...(Parameters))...>, max_threads, sizeof...(Parameters),
                parameters};
    }
};
