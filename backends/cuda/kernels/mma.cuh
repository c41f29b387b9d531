/* A tile on the tensor cores, for factors that f16 or bf16 holds exactly. Products are exact, and
 * add up in f32. Follows tile.cuh.
 *
 * One mma.sync multiplies 16 x 16 by 16 x 8 across a warp. Its lanes are in 8 *groups* of 4, and
 * each register of a factor is a *pair* of neighbouring steps. Lane t of group g has the pairs t
 * and t + 4, of the left's rows g and g + 8 and of the right's column g; and the sums of those rows
 * in columns 2t and 2t + 1. */

#if __CUDA_ARCH__ >= 800

enum {
    MMA_GROUPS = 8,
    MMA_GROUP_SIZE = 4,
    MMA_WARP_COLUMNS = 32,
};

/* clang-format off */
#define MMA_FORMAT(name, instruction)                                                              \
    struct name##_format {                                                                         \
        INLINE u16 narrow(f32 value)                                                               \
        {                                                                                          \
            return dref_##name##_narrow(value);                                                    \
        }                                                                                          \
        INLINE void multiply(f32 *upper, f32 *lower, const u32 *left, const u32 *right)            \
        {                                                                                          \
            asm volatile(instruction                                                               \
                : "=f"(upper[0]), "=f"(upper[1]), "=f"(lower[0]), "=f"(lower[1])                   \
                : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]),                          \
                  "r"(right[0]), "r"(right[1]),                                                    \
                  "f"(upper[0]), "f"(upper[1]), "f"(lower[0]), "f"(lower[1]));                     \
        }                                                                                          \
    };

MMA_FORMAT(f16, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};")
MMA_FORMAT(bf16, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};")
/* clang-format on */

/* The padding puts the pairs that a warp reads together in 32 different banks. */
template <class FORMAT, int LINES_, int DEPTH_> struct mma_slab {
    typedef f32 value;
    static constexpr int LINES = LINES_;
    static constexpr int DEPTH = DEPTH_;

    alignas(16) u32 pairs[LINES][(DEPTH + DREF_MMA_PADDING) / 2];

    __device__ __forceinline__ void put(int line, int step, f32 factor)
    {
        ((u16 *)pairs[line])[step] = FORMAT::narrow(factor);
    }
};

/* A warp has 4 * THREAD_ROWS rows of 32 columns, and so a thread as many sums as in an fma_tile. */
template <class FORMAT, int ROWS, int COLUMNS, int DEPTH, int THREAD_ROWS>
struct mma_tile : own_sums<f32, THREAD_ROWS / 2, 2 * DREF_TILE_LANES> {
    typedef mma_slab<FORMAT, ROWS, DEPTH> left_slab;
    typedef mma_slab<FORMAT, COLUMNS, DEPTH> right_slab;
    static constexpr int WARPS_ACROSS = COLUMNS / MMA_WARP_COLUMNS;
    static constexpr int STRIPS = MMA_WARP_COLUMNS / MMA_GROUPS;

    INLINE int group()
    {
        return threadIdx.x % DREF_WARP / MMA_GROUP_SIZE;
    }

    INLINE int strip_start(int strip)
    {
        return threadIdx.x / DREF_WARP % WARPS_ACROSS * MMA_WARP_COLUMNS + strip * MMA_GROUPS;
    }

    INLINE int row(int n)
    {
        return (threadIdx.x / DREF_WARP / WARPS_ACROSS * (THREAD_ROWS / 2) + n) * MMA_GROUPS +
               group();
    }

    INLINE int column(int lane)
    {
        return strip_start(lane / 2) + threadIdx.x % MMA_GROUP_SIZE * 2 + lane % 2;
    }

    template <bool RAGGED>
    __device__ __forceinline__ void add(const left_slab &left, const right_slab &right, const i64 *,
                                        i64)
    {
        static_assert(!RAGGED);
#pragma unroll
        for (int step = 0; step < DEPTH; step += DREF_MMA_DEPTH)
            add_pairs(left, right, step / 2 + threadIdx.x % MMA_GROUP_SIZE);
    }

    __device__ __forceinline__ void add_pairs(const left_slab &left, const right_slab &right,
                                              int near)
    {
        const int far = near + MMA_GROUP_SIZE;
        u32 columns[STRIPS][2];
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            columns[strip][0] = right.pairs[strip_start(strip) + group()][near];
            columns[strip][1] = right.pairs[strip_start(strip) + group()][far];
        }

#pragma unroll
        for (int n = 0; n < THREAD_ROWS / 2; n += 2) {
            const u32 rows[] = {left.pairs[row(n)][near], left.pairs[row(n + 1)][near],
                                left.pairs[row(n)][far], left.pairs[row(n + 1)][far]};
#pragma unroll
            for (int strip = 0; strip < STRIPS; strip++)
                FORMAT::multiply(&this->at[n][2 * strip], &this->at[n + 1][2 * strip], rows,
                                 columns[strip]);
        }
    }
};

#endif
