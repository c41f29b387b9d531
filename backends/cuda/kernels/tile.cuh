/* One tile of a matrix product. Its factors pass through shared memory a slab of depth at a time,
 * and its sums stay in registers. A *line* is a row of the left factor or a column of the right.
 * Follows memory.cuh. */

/* The block's dynamic shared memory, of which the launch asks for SIZE bytes. */
template <class T, int SIZE> INLINE T &shared_memory()
{
    static_assert(sizeof(T) == SIZE);
    extern __shared__ uint4 dynamic_shared[];
    return *(T *)dynamic_shared;
}

/* A spare pack after each step of depth spreads a warp's stores over the banks. */
template <class T, int LINES_, int DEPTH_> struct slab {
    typedef T value;
    static constexpr int LINES = LINES_;
    static constexpr int DEPTH = DEPTH_;

    pack<T, DREF_TILE_LANES> steps[DEPTH][LINES / DREF_TILE_LANES + 1];

    __device__ __forceinline__ void put(int line, int step, T factor)
    {
        steps[step][line / DREF_TILE_LANES].set(line % DREF_TILE_LANES, factor);
    }
};

/* A thread's part of one factor's next slab, on its way from memory: COUNT *runs* of WIDTH factors.
 * Those of a run, and the runs of neighbouring threads, lie along the depth or across lines. */
template <class SLAB, int THREADS, bool ALONG_DEPTH, int WIDTH> struct fetched {
    static constexpr int COUNT = SLAB::LINES * SLAB::DEPTH / THREADS / WIDTH;
    static constexpr int ABREAST = (ALONG_DEPTH ? SLAB::DEPTH : SLAB::LINES) / WIDTH;

    typename SLAB::value values[COUNT][WIDTH];

    INLINE int along()
    {
        return threadIdx.x % ABREAST * WIDTH;
    }

    INLINE int across(int n)
    {
        return threadIdx.x / ABREAST + n * (THREADS / ABREAST);
    }

    INLINE int line(int n)
    {
        return ALONG_DEPTH ? across(n) : along();
    }

    INLINE int step(int n)
    {
        return ALONG_DEPTH ? along() : across(n);
    }

    __device__ __forceinline__ void store(SLAB &into) const
    {
#pragma unroll
        for (int n = 0; n < COUNT; n++) {
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                into.put(line(n) + lane * !ALONG_DEPTH, step(n) + lane * ALONG_DEPTH,
                         values[n][lane]);
        }
    }
};

/* What a block of tiles has in shared memory. */
template <class TILE> struct tile_memory {
    typename TILE::left_slab left;
    typename TILE::right_slab right;
    i64 lengths[TILE::left_slab::LINES]; /* of each row's ragged loop */
};

/* The sums that one thread has. */
template <class T, int ROWS, int LANES> struct own_sums {
    static constexpr int OWN_ROWS = ROWS;
    static constexpr int OWN_LANES = LANES;

    T at[ROWS][LANES];

    /* Moves each row up by one. A loop that is not unrolled can then read them all as row 0, where
     * a varying index would push the sums out of their registers. */
    __device__ __forceinline__ void drop_row()
    {
#pragma unroll
        for (int row = 1; row < ROWS; row++) {
#pragma unroll
            for (int lane = 0; lane < LANES; lane++)
                at[row - 1][lane] = at[row][lane];
        }
    }
};

/* A thread has THREAD_ROWS neighbouring rows of DREF_TILE_LANES neighbouring columns. */
template <class T, int ROWS, int COLUMNS, int DEPTH, int THREAD_ROWS>
struct fma_tile : own_sums<T, THREAD_ROWS, DREF_TILE_LANES> {
    typedef slab<T, ROWS, DEPTH> left_slab;
    typedef slab<T, COLUMNS, DEPTH> right_slab;
    static constexpr int PACKS = COLUMNS / DREF_TILE_LANES; /* and so threads, along a row */

    INLINE int row(int n)
    {
        return threadIdx.x / PACKS * THREAD_ROWS + n;
    }

    INLINE int column(int lane)
    {
        return threadIdx.x % PACKS * DREF_TILE_LANES + lane;
    }

    /* Adds a slab's products. If RAGGED, each of the tile's rows stops at its own entry of
     * `depths`, counted from `start`: a zero on the left would not hide a NaN on the right. */
    template <bool RAGGED>
    __device__ __forceinline__ void add(const left_slab &left, const right_slab &right,
                                        const i64 *depths, i64 start)
    {
        int ends[THREAD_ROWS];
#pragma unroll
        for (int n = 0; n < THREAD_ROWS; n++) {
            i64 rest = RAGGED ? depths[row(n)] - start : DEPTH;
            ends[n] = rest < 0 ? 0 : rest < DEPTH ? rest : DEPTH;
        }

#pragma unroll 4
        for (int step = 0; step < DEPTH; step++) {
            pack<T, DREF_TILE_LANES> columns = right.steps[step][threadIdx.x % PACKS];
#pragma unroll
            for (int group = 0; group < THREAD_ROWS; group += DREF_TILE_LANES) {
                pack<T, DREF_TILE_LANES> rows = left.steps[step][row(group) / DREF_TILE_LANES];
#pragma unroll
                for (int n = 0; n < DREF_TILE_LANES; n++) {
                    if (!RAGGED || step < ends[group + n])
                        add_row(this->at[group + n], rows.get(n), columns);
                }
            }
        }
    }

    INLINE void add_row(T *sums, T factor, const pack<T, DREF_TILE_LANES> &columns)
    {
#pragma unroll
        for (int lane = 0; lane < DREF_TILE_LANES; lane++)
            sums[lane] = multiply_add(factor, columns.get(lane), sums[lane]);
    }
};
