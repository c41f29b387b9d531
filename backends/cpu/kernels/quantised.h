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

typedef VECTOR_OF(i8, f32x_lanes) level_bytes __attribute__((aligned(1)));

INLINE f32x_mask levels_widen(const void *from)
{
#if defined(USE_AVX512) || defined(USE_AVX2)
    f32x_mask wide;
    __asm__("vpmovsxbd %1, %0" : "=v"(wide) : "m"(*(const level_bytes *)from));
    return wide;
#else
    return __builtin_convertvector(*(const level_bytes *)from, f32x_mask);
#endif
}

/* In every lane. */
INLINE f32x scale_widen(f16 scale)
{
    return f16x_widen((halves){0} + scale);
}

/* A block's levels from `at` on. They end within the block, or for q4 within that half of it. */
INLINE f32x q8x_levels(const q8 *block, u64 at)
{
    return __builtin_convertvector(levels_widen(block->levels + at), f32x);
}

INLINE f32x q4x_levels(const q4 *block, u64 at)
{
    f32x_mask pairs = levels_widen(block->levels + at % (BLOCK / 2));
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
