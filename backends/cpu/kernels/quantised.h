/* Reading q8 and q4, as common/quantised.h lays them out. Elements are named by their number in an
 * array of blocks. Follows narrow.h. */
#define BLOCK 32
#define BLOCK_VECTORS (BLOCK / f32x_lanes)

typedef struct __attribute__((packed)) q8 {
    f16 scale;
    i8 levels[BLOCK];
} q8;

typedef struct __attribute__((packed)) q4 {
    f16 scale;
    u8 levels[BLOCK / 2];
} q4;

INLINE f32 q8_element(const q8 *blocks, u64 at)
{
    const q8 *block = blocks + at / BLOCK;
    return dref_f16_widen(block->scale) * block->levels[at % BLOCK];
}

INLINE f32 q4_element(const q4 *blocks, u64 at)
{
    const q4 *block = blocks + at / BLOCK;
    int pair = block->levels[at % (BLOCK / 2)];
    return dref_f16_widen(block->scale) * ((at % BLOCK < BLOCK / 2 ? pair & 0xf : pair >> 4) - 8);
}

/* ---- Vectors ---- */

/* Bytes of `type` become lanes of 32 bits. */
#if defined(USE_AVX512) || defined(USE_AVX2)
#define WIDEN_BYTES(type, instruction, from)                                                       \
    ({                                                                                             \
        f32x_mask wide;                                                                            \
        __asm__(instruction " %1, %0" : "=v"(wide) : "m"(*(const type(*)[f32x_lanes])(from)));     \
        wide;                                                                                      \
    })
#else
#define WIDEN_BYTES(type, instruction, from)                                                       \
    __builtin_convertvector(LOAD_LANES(type, f32x_lanes, from, f32x_lanes), f32x_mask)
#endif

/* In every lane. */
INLINE f32x scale_widen(f16 scale)
{
    return f16x_widen((halves){0} + scale);
}

/* A block's levels from `at` on. They end within the block, or for q4 within that half of it. */
INLINE f32x q8x_levels(const q8 *block, u64 at)
{
    return __builtin_convertvector(WIDEN_BYTES(i8, "vpmovsxbd", block->levels + at), f32x);
}

INLINE f32x q4x_levels(const q4 *block, u64 at)
{
    f32x_mask pairs = WIDEN_BYTES(u8, "vpmovzxbd", block->levels + at % (BLOCK / 2));
    f32x_mask nibbles = at < BLOCK / 2 ? pairs : pairs >> 4;
#ifdef USE_AVX512
    f32x levels;
    __asm__("vpermps %2, %1, %0" : "=v"(levels) : "v"(nibbles), "v"(f32x_counting(-8)));
    return levels;
#else
    return __builtin_convertvector((nibbles & 0xf) - 8, f32x);
#endif
}

/* `count` elements from `at` on, and then zeros. `at` is a multiple of the lanes. */
#define LOAD_ALIGNED_BLOCKS(type, blocks, at, count)                                               \
    ({                                                                                             \
        const type *block = (blocks) + (u64)(at) / BLOCK;                                          \
        f32x whole = JOIN(type, x_levels)(block, (u64)(at) % BLOCK) * scale_widen(block->scale);   \
        f32x_padded(f32x_hidden(whole), count, (f32x){0});                                         \
    })

/* The same from anywhere. */
#define LOAD_BLOCKS(type, blocks, at, count)                                                       \
    ({                                                                                             \
        LANES_OF(f32x) each = {0};                                                                 \
        if (LIKELY((u64)(at) % f32x_lanes == 0)) {                                                 \
            each.whole = LOAD_ALIGNED_BLOCKS(type, blocks, at, count);                             \
        } else {                                                                                   \
            ROLLED                                                                                 \
            for (int place = 0; place < (count); place++)                                          \
                each.lanes[place] = type##_element(blocks, (at) + place);                          \
        }                                                                                          \
        each.whole;                                                                                \
    })

/* ---- Dot products ----
 * `prepare` turns the left values of some blocks into FACTORS vectors for each, in `room` if need
 * be. `dot` does step `v` of the BLOCK_VECTORS that multiply a block's levels by them. Step 0
 * ignores `total`, and the scale is left to the caller. */

#define DOT_OF_LEVELS(type, block, factors, v, total)                                              \
    ((v) == 0 ? (factors)[0] * type##x_levels(block, 0)                                            \
              : (total) + (factors)[v] * type##x_levels(block, (v)*f32x_lanes))

#define q8_FACTORS BLOCK_VECTORS
#define q8x_prepare(left, blocks, room) (left)
#define q8x_dot(block, factors, v, total) DOT_OF_LEVELS(q8, block, factors, v, total)

#ifdef USE_AVX512
#define q4_FACTORS BLOCK_VECTORS
#define q4x_prepare(left, blocks, room) (left)
#define q4x_dot(block, factors, v, total) DOT_OF_LEVELS(q4, block, factors, v, total)
#else
/* Unpacking nibbles costs more than multiplying by them, so the left values do it, once for all
 * lines: a (low - 8) + b (high - 8) = (a - b / 16) low + (b / 16) byte - 8 (a + b). */
#define q4_FACTORS (BLOCK_VECTORS + 1)

INLINE const f32x *q4x_prepare(const f32x *left, i64 blocks, f32x *room)
{
    for (f32x *to = room; to < room + blocks * q4_FACTORS;
         to += q4_FACTORS, left += BLOCK_VECTORS) {
        f32x sum = {0};
        UNROLLED
        for (int v = 0; v < BLOCK_VECTORS / 2; v++) {
            f32x a = left[v];
            f32x b = left[v + BLOCK_VECTORS / 2];
            to[2 * v] = b / 16;
            to[2 * v + 1] = a - b / 16;
            sum += a + b;
        }
        to[BLOCK_VECTORS] = -8 * sum;
    }
    return room;
}

INLINE f32x q4x_dot(const q4 *block, const f32x *factors, int v, f32x total)
{
    f32x_mask pairs = WIDEN_BYTES(u8, "vpmovzxbd", block->levels + v / 2 * f32x_lanes);
    f32x levels = __builtin_convertvector(v % 2 ? pairs & 0xf : pairs, f32x);
    return (v == 0 ? factors[BLOCK_VECTORS] : total) + factors[v] * levels;
}
#endif
