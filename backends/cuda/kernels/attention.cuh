/* softmax_mean, in one pass. Weights are kept relative to the highest score so far, and all that
 * has been summed is scaled down whenever that rises. Follows team.cuh and tile.cuh. */

INLINE f32 exponential(f32 x)
{
    return expf(x);
}

INLINE f64 exponential(f64 x)
{
    return exp(x);
}

/* It passes over a NaN, whose weight then tells. */
template <class T> INLINE T higher(T a, T b)
{
    return fmax(a, b);
}

template <class T> INLINE T weight_of(T score, T top)
{
    return exponential(score - (top == (T)-INFINITE ? 0 : top));
}

/* ---- As a reducer ---- */

template <class T> struct weighed {
    T top;
    T weights;
    T sum;

    __device__ __forceinline__ T mean() const
    {
        return sum / higher(weights, (T)1);
    }
};

struct by_softmax_mean {
};

template <class T> INLINE weighed<T> combine(by_softmax_mean, weighed<T> a, weighed<T> b)
{
    T top = higher(a.top, b.top);
    T of_a = weight_of(a.top, top);
    T of_b = weight_of(b.top, top);
    return {top, a.weights * of_a + b.weights * of_b, a.sum * of_a + b.sum * of_b};
}

template <class T> INLINE weighed<T> exchange(weighed<T> value, int distance)
{
    return {exchange(value.top, distance), exchange(value.weights, distance),
            exchange(value.sum, distance)};
}

/* ---- A key at a time ----
 * The `spread` neighbours that have one row and one key, a *crew*, share its score. Other crews of
 * the warp may have left the loop. */

INLINE u32 crew_of(const seat &me)
{
    return ~0U >> (DREF_WARP - me.spread) << (threadIdx.x % DREF_WARP & -me.spread);
}

/* The thread's number within its crew. */
INLINE int place_in_crew(const seat &me)
{
    return threadIdx.x & (me.spread - 1);
}

template <class T> INLINE T sum_crew(const seat &me, T value)
{
#pragma unroll
    for (int distance = 1; distance < DREF_WARP; distance *= 2) {
        if (distance < me.spread)
            value += __shfl_xor_sync(crew_of(me), value, distance);
    }
    return value;
}

/* Adds a key to the means of N columns of one row. */
template <class T, int N>
INLINE void weigh_key(weighed<T> (&means)[N], T score, const T (&values)[N])
{
    T top = higher(means[0].top, score);
    T kept = weight_of(means[0].top, top);
    T weight = weight_of(score, top);
    T weights = multiply_add(means[0].weights, kept, weight);
#pragma unroll
    for (int lane = 0; lane < N; lane++)
        means[lane] = {top, weights, multiply_add(weight, values[lane], means[lane].sum * kept)};
}

/* As combine_team for each of them. They have one top, so one scaling leaves only sums to do. */
template <class T, int N> INLINE void combine_means(weighed<T> (&means)[N], const seat &me)
{
    T top = combine_team<by_max, DREF_COLUMNS_THREADS>(means[0].top, me.spread, me.span);
    T kept = weight_of(means[0].top, top);
    auto sum = [&](T own) {
        return combine_team<by_sum, DREF_COLUMNS_THREADS>(own * kept, me.spread, me.span);
    };

    T weights = sum(means[0].weights);
#pragma unroll
    for (int lane = 0; lane < N; lane++)
        means[lane] = {top, weights, sum(means[lane].sum)};
}

/* ---- A tile of keys at a time ---- */

/* The weights of a tile of scores become the left factor of the means. */
template <class TILE> struct attention_memory : tile_memory<TILE> {
    typename TILE::left_slab weights[TILE::right_slab::LINES / TILE::left_slab::DEPTH];
};

/* A thread's part of GROUPS tiles of means, side by side. They are shaped as the tile of scores is,
 * so the thread has the same rows of each. */
template <class TILE, int GROUPS> struct tile_means {
    typedef typename TILE::left_slab::value T;
    static constexpr int DEPTH = TILE::left_slab::DEPTH;

    TILE groups[GROUPS];
    T tops[TILE::OWN_ROWS];
    T weights[TILE::OWN_ROWS]; /* of this thread's keys alone */

    __device__ __forceinline__ void begin()
    {
#pragma unroll
        for (int n = 0; n < TILE::OWN_ROWS; n++)
            tops[n] = -INFINITE;
    }

    __device__ __forceinline__ void scale_row(int n, T factor)
    {
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
#pragma unroll
            for (int lane = 0; lane < TILE::OWN_LANES; lane++)
                groups[group].at[n][lane] *= factor;
        }
    }

    template <class BY> INLINE T combine_row(T value)
    {
#pragma unroll
        for (int distance = 1; distance < TILE::PACKS; distance *= 2)
            value = combine(BY(), value, exchange(value, distance));
        return value;
    }

    /* Makes room in the sums for `scores`, and leaves their weights in `memory`. */
    __device__ __forceinline__ void weigh(TILE &scores, attention_memory<TILE> &memory)
    {
#pragma unroll
        for (int n = 0; n < TILE::OWN_ROWS; n++) {
            T top = tops[n];
#pragma unroll
            for (int lane = 0; lane < TILE::OWN_LANES; lane++)
                top = higher(top, scores.at[n][lane]);
            top = combine_row<by_max>(top);

            T kept = weight_of(tops[n], top);
            scale_row(n, kept);
            weights[n] *= kept;
            tops[n] = top;
#pragma unroll
            for (int lane = 0; lane < TILE::OWN_LANES; lane++) {
                scores.at[n][lane] = weight_of(scores.at[n][lane], top);
                weights[n] += scores.at[n][lane];
            }
        }
        leave(scores, memory);
    }

    INLINE void leave(const TILE &weights, attention_memory<TILE> &memory)
    {
#pragma unroll
        for (int lane = 0; lane < TILE::OWN_LANES; lane++) {
            int key = TILE::column(lane);
#pragma unroll
            for (int n = 0; n < TILE::OWN_ROWS; n++)
                memory.weights[key / DEPTH].put(TILE::row(n), key % DEPTH, weights.at[n][lane]);
        }
    }

    /* Turns the sums into means. */
    __device__ __forceinline__ void finish()
    {
#pragma unroll
        for (int n = 0; n < TILE::OWN_ROWS; n++)
            scale_row(n, 1 / higher(combine_row<by_sum>(weights[n]), (T)1));
    }
};
