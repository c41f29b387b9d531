/* Vectors of LANES elements of type T, whose masks hold the integer BITS. A kernel has this text
 * once for each of f32, f64 and i64 that it needs, and it defines f32x, f32x_splat and so on. */
#define VECTOR JOIN(T, x)
#define MASK JOIN(T, x_mask)
#define NAME(op) JOIN(T, x_##op)

typedef VECTOR_OF(T, LANES) VECTOR;
typedef VECTOR_OF(BITS, LANES) MASK;

enum {
    NAME(lanes) = LANES
};

#define EACH_LANE(f, argument) JOIN(LIST_, LANES)(f, argument)
#define SAME(lane, x) (x)
#define COUNTED(lane, first) ((lane) + (first))
#define PARTNER(lane, distance) (((lane) ^ (distance)) % LANES)
#define ZIPPED(lane, first) ((first) + (lane) / 2 + (lane) % 2 * LANES)

#ifdef __clang__
#define SHUFFLE(a, b, f, argument) __builtin_shufflevector(a, b, EACH_LANE(f, argument))
#else
#define SHUFFLE(a, b, f, argument) __builtin_shuffle(a, b, (MASK){EACH_LANE(f, argument)})
#endif

/* Combines all lanes of `x`, leaving the result in each. */
#define FOLD(x, combine)                                                                           \
    ({                                                                                             \
        if (LANES > 8)                                                                             \
            x = combine(x, SHUFFLE(x, x, PARTNER, 8));                                             \
        if (LANES > 4)                                                                             \
            x = combine(x, SHUFFLE(x, x, PARTNER, 4));                                             \
        if (LANES > 2)                                                                             \
            x = combine(x, SHUFFLE(x, x, PARTNER, 2));                                             \
        combine(x, SHUFFLE(x, x, PARTNER, 1));                                                     \
    })
#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))
#define EITHER(a, b) ((a) | (b))

INLINE VECTOR NAME(splat)(T x)
{
    return (VECTOR){EACH_LANE(SAME, x)};
}

INLINE VECTOR NAME(counting)(T first)
{
    return (VECTOR){EACH_LANE(COUNTED, 0)} + first;
}

/* ---- Masks ---- */

INLINE MASK NAME(below)(BITS count)
{
    return (MASK){EACH_LANE(COUNTED, 0)} < count;
}

/* The lanes in which `first + lane < limit`, or `<=` if `or_equal`. The sum may wrap. */
INLINE MASK NAME(before)(i64 first, i64 limit, bool or_equal)
{
    if (LIKELY(first <= INT64_MAX - LANES))
        return NAME(below)(first > limit ? 0 : i64_minimum((u64)limit - first, LANES) + or_equal);

    LANES_OF(MASK) each;
    ROLLED
    for (int lane = 0; lane < LANES; lane++)
        each.lanes[lane] = -(or_equal ? first + lane <= limit : first + lane < limit);
    return each.whole;
}

INLINE bool NAME(any)(MASK mask)
{
#ifdef USE_AVX512
    u16 set;
    __asm__("vptestmd %1, %1, %0" : "=k"(set) : "v"(mask));
    return set != 0;
#elif defined(USE_AVX2)
    int set;
    __asm__("vmovmskps %1, %0" : "=r"(set) : "x"(mask));
    return set != 0;
#else
    return FOLD(mask, EITHER)[0] != 0;
#endif
}

/* True if `first + lane` lies within an axis of `size` in each lane of `mask`. */
INLINE bool NAME(within)(MASK mask, i64 first, i64 size)
{
    return first > -LANES && first < size &&
           !NAME(any)(mask & (NAME(below)(i64_maximum(-first, 0)) |
                              ~NAME(below)(i64_minimum(size - first, LANES))));
}

INLINE VECTOR NAME(select)(MASK mask, VECTOR a, VECTOR b)
{
    return (VECTOR)((mask & (MASK)a) | (~mask & (MASK)b));
}

/* The first `count` lanes of `x`, then those of `filler`. */
INLINE VECTOR NAME(padded)(VECTOR x, int count, VECTOR filler)
{
    return LIKELY(count == LANES) ? x : NAME(select)(NAME(below)(count), x, filler);
}

/* ---- Arithmetic ---- */

/* `b` if either is NaN. */
INLINE VECTOR NAME(greater)(VECTOR a, VECTOR b)
{
#if IS_FLOAT && (defined(USE_AVX512) || defined(USE_AVX2))
    if (sizeof(T) == sizeof(f32))
        __asm__("vmaxps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    else
        __asm__("vmaxpd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
#else
    return NAME(select)(a > b, a, b);
#endif
}

INLINE VECTOR NAME(maximum)(VECTOR a, VECTOR b)
{
    return NAME(select)(a != a, a, NAME(greater)(a, b));
}

INLINE VECTOR NAME(minimum)(VECTOR a, VECTOR b)
{
    return NAME(select)(a != a, a, NAME(select)(a < b, a, b));
}

#if IS_FLOAT
/* Where the vector is wider than the host's registers, it can only be hidden in memory. */
INLINE VECTOR NAME(hidden)(VECTOR x)
{
#if defined(USE_AVX512) || defined(USE_AVX2) || VECTOR_SIZE == 16
    HIDE(x);
#else
    __asm__("" : "+m"(x));
#endif
    return x;
}

/* The compiler works out the values that pass through here in the order that they were written. */
INLINE VECTOR NAME(in_order)(VECTOR x)
{
#if defined(USE_AVX512) || defined(USE_AVX2)
    __asm__ volatile("" : "+v"(x));
#endif
    return x;
}

INLINE VECTOR NAME(abs)(VECTOR x)
{
    return (VECTOR)((MASK)x & ~(MASK)NAME(splat)(-0.0));
}

/* `magnitude` is not negative. */
INLINE VECTOR NAME(with_sign)(VECTOR magnitude, VECTOR sign)
{
    return (VECTOR)((MASK)magnitude | ((MASK)sign & (MASK)NAME(splat)(-0.0)));
}

INLINE VECTOR NAME(sqrt)(VECTOR x)
{
#if defined(USE_AVX512) || defined(USE_AVX2)
    if (sizeof(T) == sizeof(f32))
        __asm__("vsqrtps %0, %0" : "+v"(x));
    else
        __asm__("vsqrtpd %0, %0" : "+v"(x));
#elif defined(USE_NEON)
    if (sizeof(T) == sizeof(f32))
        __asm__("fsqrt %0.4s, %0.4s" : "+w"(x));
    else
        __asm__("fsqrt %0.2d, %0.2d" : "+w"(x));
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = JOIN(T, _sqrt)(x[lane]);
#endif
    return x;
}

INLINE VECTOR NAME(rsqrt)(VECTOR x)
{
    return 1 / NAME(sqrt)(x);
}

/* From `whole` up, floats have no fraction, so adding it rounds. */
INLINE VECTOR NAME(round)(VECTOR x)
{
    const T whole = sizeof(T) == sizeof(f32) ? 0x1p23 : 0x1p52;
    VECTOR size = NAME(abs)(x);
    return NAME(select)(size < whole, NAME(with_sign)(size + whole - whole, x), x);
}

INLINE VECTOR NAME(floor)(VECTOR x)
{
    VECTOR nearest = NAME(round)(x);
    return NAME(select)(nearest > x, nearest - 1, nearest);
}

INLINE VECTOR NAME(ceil)(VECTOR x)
{
    return -NAME(floor)(-x);
}
#else
INLINE VECTOR NAME(abs)(VECTOR x)
{
    return NAME(select)(x < 0, -x, x);
}

/* What is left of each lane after a store as the integer `type`. */
#define WRAP(type, x)                                                                              \
    __builtin_convertvector(__builtin_convertvector(x, VECTOR_OF(type, i64x_lanes)), i64x)
#endif

/* ---- Across lanes ---- */

INLINE T NAME(fold_sum)(VECTOR x)
{
    return FOLD(x, PLUS)[0];
}

INLINE T NAME(fold_prod)(VECTOR x)
{
    return FOLD(x, TIMES)[0];
}

INLINE T NAME(fold_max)(VECTOR x)
{
    return FOLD(x, NAME(maximum))[0];
}

INLINE T NAME(fold_min)(VECTOR x)
{
    return FOLD(x, NAME(minimum))[0];
}

/* Zipping the first half of the rows with the second, log2(LANES) times over, transposes them. */
INLINE void NAME(transpose)(VECTOR rows[LANES])
{
    UNROLLED
    for (int done = 1; done < LANES; done *= 2) {
        VECTOR zipped[LANES];
        UNROLLED
        for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIPPED, 0);
            zipped[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIPPED, LANES / 2);
        }
        UNROLLED
        for (int i = 0; i < LANES; i++)
            rows[i] = zipped[i];
    }
}
