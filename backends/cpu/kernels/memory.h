/* Moving vectors of VECTOR_SIZE bytes in and out of memory. The last vector of a row is short, and
 * no byte past the row is ever touched. */
#define VECTOR_OF(type, lanes) __typeof__(type __attribute__((vector_size((lanes) * sizeof(type)))))

#if VECTOR_SIZE == 64 && defined(__AVX512BW__)
#define USE_AVX512
#elif VECTOR_SIZE == 32 && defined(__AVX2__)
#define USE_AVX2
#elif VECTOR_SIZE == 16 && defined(__aarch64__)
#define USE_NEON
#endif

/* The lanes of `family` that `rest` elements fill. */
#define LANES_IN(family, rest) (LIKELY((rest) >= family##_lanes) ? family##_lanes : (rest))

/* Whether a comparison holds for each of the `count` integers from `first` on, none wrapping. */
#define ALL_BELOW(first, less, limit, count)                                                       \
    ((first) <= INT64_MAX - (count) && (first) + (count)-1 less(limit))
#define ALL_ABOVE(limit, less, first, count) ((first) <= INT64_MAX - (count) && (limit)less(first))

/* A vector that is filled one lane at a time. */
#define LANES_OF(type)                                                                             \
    union {                                                                                        \
        type whole;                                                                                \
        __typeof__((type){0}[0]) lanes[sizeof(type) / sizeof((type){0}[0])];                       \
    }

/* `f(lane, argument)` for each lane, as a list. */
#define LIST_2(f, a) f(0, a), f(1, a)
#define LIST_4(f, a) LIST_2(f, a), f(2, a), f(3, a)
#define LIST_8(f, a) LIST_4(f, a), f(4, a), f(5, a), f(6, a), f(7, a)
#define LIST_16(f, a)                                                                              \
    LIST_8(f, a), f(8, a), f(9, a), f(10, a), f(11, a), f(12, a), f(13, a), f(14, a), f(15, a)

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)

typedef VECTOR_OF(u8, VECTOR_SIZE) bytes;

/* These move the first `count` elements of `size` bytes each. Loading zeroes the rest. The
 * instructions are spelled in assembly because <immintrin.h> takes longer to parse than a kernel
 * takes to compile. */
#ifdef USE_AVX512
INLINE bytes load_start(const void *from, int count, int size)
{
    bytes loaded;
    __asm__("vmovdqu8 %1, %0%{%2%}%{z%}"
            : "=v"(loaded)
            : "m"(*(const u8(*)[VECTOR_SIZE])from), "Yk"(((u64)1 << count * size) - 1));
    return loaded;
}

INLINE void store_start(void *to, bytes stored, int count, int size)
{
    __asm__("vmovdqu8 %1, %0%{%2%}"
            : "+m"(*(u8(*)[VECTOR_SIZE])to)
            : "v"(stored), "Yk"(((u64)1 << count * size) - 1));
}
#else
INLINE void copy_start(void *to, const void *from, int count, int size)
{
    ROLLED
    for (int i = 0; i < count; i++)
        __builtin_memcpy((u8 *)to + i * size, (const u8 *)from + i * size, size);
}

INLINE bytes load_start(const void *from, int count, int size)
{
    bytes loaded = {0};
    copy_start(&loaded, from, count, size);
    return loaded;
}

INLINE void store_start(void *to, bytes stored, int count, int size)
{
    copy_start(to, &stored, count, size);
}
#endif

/* A vector of `lanes` elements of `type`, of which `count` are in memory. */
#define LOAD_LANES(type, lanes, from, count)                                                       \
    ({                                                                                             \
        typedef VECTOR_OF(type, lanes) whole __attribute__((aligned(1)));                          \
        union {                                                                                    \
            bytes all;                                                                             \
            VECTOR_OF(type, lanes) start;                                                          \
        } moved;                                                                                   \
        LIKELY((count) == (lanes))                                                                 \
        ? *(const whole *)(from)                                                                   \
        : (moved.all = load_start(from, count, sizeof(type)), moved.start);                        \
    })

#define STORE_LANES(type, lanes, to, vector, count)                                                \
    ({                                                                                             \
        typedef VECTOR_OF(type, lanes) whole __attribute__((aligned(1)));                          \
        VECTOR_OF(type, lanes) stored = vector;                                                    \
        if (LIKELY((count) == (lanes))) {                                                          \
            *(whole *)(to) = stored;                                                               \
        } else {                                                                                   \
            bytes padded = {0};                                                                    \
            __builtin_memcpy(&padded, &stored, sizeof stored);                                     \
            store_start(to, padded, count, sizeof(type));                                          \
        }                                                                                          \
    })

/* The same for vectors of `family`, converting from and to a `type` that is no wider. */
#define LOAD(family, type, from, count)                                                            \
    __builtin_convertvector(LOAD_LANES(type, family##_lanes, from, count), family)
#define STORE(family, type, to, vector, count)                                                     \
    STORE_LANES(type, family##_lanes, to,                                                          \
                __builtin_convertvector(vector, VECTOR_OF(type, family##_lanes)), count)

/* Asks for a cache line once, where neighbouring vectors take turns. */
#define FETCH_IN_TURN(from, turn)                                                                  \
    if ((turn)*VECTOR_SIZE % 64 == 0)                                                              \
    __builtin_prefetch(from)

/* A whole vector goes straight to memory if its address has none of the mask's bits. */
#define BYPASS_MASK(wanted) ((wanted) ? VECTOR_SIZE - 1 : ~(u64)0)
#if defined(USE_AVX512) || defined(USE_AVX2)
#define STORE_PAST_CACHES(family, type, to, vector, count, mask)                                   \
    if ((count) == family##_lanes && !((u64)(to) & (mask)))                                        \
        __asm__("vmovntps %1, %0" : "=m"(*(family *)(to)) : "v"(vector));                          \
    else                                                                                           \
        STORE(family, type, to, vector, count)
#else
#define STORE_PAST_CACHES(family, type, to, vector, count, mask)                                   \
    STORE(family, type, to, vector, count)
#endif
