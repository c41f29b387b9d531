/* GGUF's blocks, read where they lie. They are 34 and 18 bytes long, so nothing in them is aligned
 * to more than two. Follows ptx.cuh. */

enum {
    BLOCK_LEVELS = 32
};

/* `unsigned_levels` turns four bytes of a block, from the one that holds level `position`, into
 * four levels plus OFFSET. */
struct q8 {
    static constexpr int OFFSET = 128;

    u16 scale;
    u8 bytes[BLOCK_LEVELS];

    INLINE u32 unsigned_levels(u32 bytes, int)
    {
        return bytes ^ 0x80808080;
    }
};

struct q4 {
    static constexpr int OFFSET = 8;

    u16 scale;
    u8 bytes[BLOCK_LEVELS / 2];

    INLINE u32 unsigned_levels(u32 bytes, int position)
    {
        return bytes >> position / sizeof(q4::bytes) * 4 & 0x0f0f0f0f;
    }
};

/* N neighbours within a block, which are read as those of a pack are. */
template <class BLOCK, int N> struct level_run {
    f32 scale;
    u32 words[(N + 3) / 4];

    /* A byte put at the end of 2^23 is a float at once. A conversion has a fraction of the rate. */
    __device__ __forceinline__ f32 get(int lane) const
    {
        const f32 base = 1 << 23;
        u32 bits = __byte_perm(words[lane / 4], __float_as_uint(base), 0x7650 + lane % 4);
        return (__uint_as_float(bits) - (base + BLOCK::OFFSET)) * scale;
    }
};

/* The run from element `at` of a row, which is a multiple of N. Rows that are read side by side can
 * so share all that follows from `at`. */
template <int N, class BLOCK>
INLINE level_run<BLOCK, N> read_run(const BLOCK *blocks, u64 row, u64 length, u64 at)
{
    static_assert(N <= sizeof blocks->bytes);
    const BLOCK &block = (blocks + row * (length / BLOCK_LEVELS))[at / BLOCK_LEVELS];
    const u8 *bytes = &block.bytes[at % sizeof block.bytes];

    level_run<BLOCK, N> run = {dref_f16_widen(block.scale)};
#pragma unroll
    for (int i = 0; i < N; i += 4) {
        const u16 *pairs = (const u16 *)(bytes + i);
        u32 word = N == 1 ? *bytes : N == 2 ? pairs[0] : pairs[0] | (u32)pairs[1] << 16;
        run.words[i / 4] = BLOCK::unsigned_levels(word, at % BLOCK_LEVELS);
    }
    return run;
}
