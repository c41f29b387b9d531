/* One tile of a matrix product. Its factors pass through shared memory a slab of depth at a time,
 * and its sums stay in registers. Follows memory.cuh. */

enum {
    TILE_PACKS = DREF_TILE_SIDE / DREF_TILE_LANES
};

/* A spare pack after each step of depth spreads a warp's stores over the banks. */
template <class T> struct slab {
    pack<T, DREF_TILE_LANES> steps[DREF_TILE_DEPTH][TILE_PACKS + 1];
};

/* A thread's part of one factor's next slab, on its way from memory. A *line* is a row of the left
 * factor or a column of the right. Neighbouring threads fetch along the depth, or across lines. */
template <class T, int THREADS, bool ALONG_DEPTH> struct fetched {
    static constexpr int COUNT = DREF_TILE_SIDE * DREF_TILE_DEPTH / THREADS;

    T values[COUNT];

    INLINE int line(int n)
    {
        return ALONG_DEPTH ? threadIdx.x / DREF_TILE_DEPTH + n * (THREADS / DREF_TILE_DEPTH)
                           : threadIdx.x % DREF_TILE_SIDE;
    }

    INLINE int step(int n)
    {
        return ALONG_DEPTH ? threadIdx.x % DREF_TILE_DEPTH
                           : threadIdx.x / DREF_TILE_SIDE + n * (THREADS / DREF_TILE_SIDE);
    }

    __device__ __forceinline__ void store(slab<T> &into) const
    {
#pragma unroll
        for (int n = 0; n < COUNT; n++)
            into.steps[step(n)][line(n) / DREF_TILE_LANES].set(line(n) % DREF_TILE_LANES,
                                                               values[n]);
    }
};

/* A thread's sums: ROWS rows of DREF_TILE_LANES columns. */
template <class T, int ROWS> struct tile_sums {
    T at[ROWS][DREF_TILE_LANES];

    INLINE int first_row()
    {
        return threadIdx.x / TILE_PACKS * ROWS;
    }

    INLINE int first_column()
    {
        return threadIdx.x % TILE_PACKS * DREF_TILE_LANES;
    }

    /* Adds a slab's products. If RAGGED, each of the tile's rows stops at its own entry of
     * `depths`, counted from `start`: a zero on the left would not hide a NaN on the right. */
    template <bool RAGGED>
    __device__ __forceinline__ void add(const slab<T> &left, const slab<T> &right,
                                        const i64 *depths, i64 start)
    {
        int ends[ROWS];
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            i64 rest = RAGGED ? depths[first_row() + row] - start : DREF_TILE_DEPTH;
            ends[row] = rest < 0 ? 0 : rest < DREF_TILE_DEPTH ? rest : DREF_TILE_DEPTH;
        }

#pragma unroll 4
        for (int step = 0; step < DREF_TILE_DEPTH; step++) {
            pack<T, DREF_TILE_LANES> columns = right.steps[step][threadIdx.x % TILE_PACKS];
#pragma unroll
            for (int group = 0; group < ROWS; group += DREF_TILE_LANES) {
                pack<T, DREF_TILE_LANES> rows =
                    left.steps[step][(first_row() + group) / DREF_TILE_LANES];
#pragma unroll
                for (int row = 0; row < DREF_TILE_LANES; row++) {
                    if (!RAGGED || step < ends[group + row])
                        add_row(at[group + row], rows.get(row), columns);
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

    /* Moves each row up by one. A loop that is not unrolled can then read them all as row 0, where
     * a varying index would push the sums out of their registers. */
    __device__ __forceinline__ void drop_row()
    {
#pragma unroll
        for (int row = 1; row < ROWS; row++) {
#pragma unroll
            for (int lane = 0; lane < DREF_TILE_LANES; lane++)
                at[row - 1][lane] = at[row][lane];
        }
    }
};
