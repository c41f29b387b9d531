/* Reductions, by one thread or by a team. Every total is combined in an order that the launch's
 * geometry fixes, so a repeated launch gives the same bits. Follows abi.h. */

/* ---- Reducers ---- */

template <class T> struct ranked {
    T value;
    i64 place;
};

#define REDUCER(name, result)                                                                      \
    struct name {                                                                                  \
    };                                                                                             \
    template <class T> INLINE T combine(name, T a, T b)                                            \
    {                                                                                              \
        return result;                                                                             \
    }

#define OVERRIDE(name, T, result)                                                                  \
    INLINE T combine(name, T a, T b)                                                               \
    {                                                                                              \
        return result;                                                                             \
    }

/* A NaN wins, and the earlier of two equals. */
template <class T> INLINE ranked<T> winner_of(ranked<T> a, ranked<T> b, bool b_is_better)
{
    bool a_is_nan = a.value != a.value;
    bool b_is_nan = b.value != b.value;
    bool tied = a.value == b.value || (a_is_nan && b_is_nan);
    bool b_wins = tied ? b.place < a.place : b_is_better || b_is_nan;
    return {b_wins ? b.value : a.value, b_wins ? b.place : a.place};
}

/* clang-format off */
REDUCER(by_sum, a + b)
REDUCER(by_prod, a * b)
REDUCER(by_max, f64_maximum(a, b))
REDUCER(by_min, f64_minimum(a, b))
REDUCER(by_argmax, winner_of(a, b, b.value > a.value))
REDUCER(by_argmin, winner_of(a, b, b.value < a.value))
REDUCER(by_any, a | b)
REDUCER(by_all, a & b)

OVERRIDE(by_sum, i64, i64_add(a, b))
OVERRIDE(by_prod, i64, i64_multiply(a, b))
#if __CUDA_ARCH__ >= 800
OVERRIDE(by_max, f32, greater_or_nan(a, b))
OVERRIDE(by_min, f32, lesser_or_nan(a, b))
#endif
/* clang-format on */

/* ---- Seats ----
 * A team works on one item. It has 2^team_bits members in each of 2^part_bits blocks. Within a
 * block they sit 2^spread_bits apart, with the members of the next items' teams in between. */

struct seat {
    i64 item;
    int member;
    int part;
    int worker; /* counts through the members of all parts */
    int spread;
    int span; /* the threads that hold this team and those in between */
};

INLINE seat take_seat(i64 trip, int spread_bits, int team_bits, int part_bits)
{
    int span_bits = spread_bits + team_bits;
    int slot = threadIdx.x >> span_bits << spread_bits | (threadIdx.x & ((1 << spread_bits) - 1));

    seat me;
    me.item = (trip >> part_bits) * (blockDim.x >> team_bits) + slot;
    me.member = threadIdx.x >> spread_bits & ((1 << team_bits) - 1);
    me.part = trip & ((1 << part_bits) - 1);
    me.worker = me.part << team_bits | me.member;
    me.spread = 1 << spread_bits;
    me.span = 1 << span_bits;
    return me;
}

/* One worker's steps of a loop: `first`, and every 2^bits after it. */
struct share {
    int first;
    int bits;

    /* How many of them lie below `bound`. Knowing it lets the compiler unroll, and load ahead. */
    __device__ __forceinline__ i64 steps(i64 bound) const
    {
        return bound > first ? ((bound - first - 1) >> bits) + 1 : 0;
    }

    __device__ __forceinline__ i64 at(i64 step) const
    {
        return (step << bits) + first;
    }
};

/* The share of the next loop outwards. It uses up its bits of `worker`, and its field. */
INLINE share take_share(int &worker, u64 &fields)
{
    int bits = fields % (1 << DREF_SHARE_FIELD_BITS);
    share taken = {worker & ((1 << bits) - 1), bits};
    worker >>= bits;
    fields >>= DREF_SHARE_FIELD_BITS;
    return taken;
}

/* The elements of an item's row that come before its first whole pack. */
template <int WIDTH> INLINE i64 loose_head(i64 item, i64 skew)
{
    return (0 - (u32)item * (u32)skew) % WIDTH;
}

/* ---- Combining across a team ---- */

template <class T> INLINE T exchange(T value, int distance)
{
    return __shfl_xor_sync(~0U, value, distance);
}

INLINE bool exchange(bool value, int distance)
{
    return exchange((int)value, distance);
}

template <class T> INLINE ranked<T> exchange(ranked<T> value, int distance)
{
    return {exchange(value.value, distance), exchange(value.place, distance)};
}

template <class BY, class T> INLINE T combine_lanes(T value, int nearest, int end)
{
#pragma unroll 1
    for (int distance = nearest; distance < end; distance *= 2)
        value = combine(BY(), value, exchange(value, distance));
    return value;
}

/* Gives each member the total of its team's part. All threads of the block must call it together.
 * ROOM is at least the block's warps times the spread. */
template <class BY, int ROOM, class T> INLINE T combine_team(T value, int spread, int span)
{
    value = combine_lanes<BY>(value, spread, span < DREF_WARP ? span : DREF_WARP);
    if (span <= DREF_WARP)
        return value;

    __shared__ T held[ROOM];
    int lane = threadIdx.x % DREF_WARP;
    __syncthreads();
    if (lane < spread)
        held[threadIdx.x / DREF_WARP * spread + lane] = value;
    __syncthreads();

    int count = span / DREF_WARP * spread;
    const T *ours = held + (threadIdx.x & ~(span - 1)) / DREF_WARP * spread;
    value = ours[lane & (count - 1)];
#pragma unroll 1
    for (int i = lane + DREF_WARP; i < count; i += DREF_WARP)
        value = combine(BY(), value, ours[i]);
    return combine_lanes<BY>(value, spread, count < DREF_WARP ? count : DREF_WARP);
}

template <class T> INLINE T &partial(char *partials, i64 slot)
{
    static_assert(sizeof(T) <= DREF_PARTIAL_SIZE);
    return *(T *)(partials + slot * DREF_PARTIAL_SIZE);
}
