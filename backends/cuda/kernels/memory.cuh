/* Finding elements, checking subscripts, and moving neighbours together. Follows abi.h and fault.h.
 */

/* Divides `rest`, and gives the remainder. */
INLINE i64 take_digit(i64 &rest, const dref_divisor &divisor)
{
    u64 whole = rest;
    rest = (__umul64hi(whole, divisor.magic) + whole) >> (int)divisor.shift;
    return whole - (u64)rest * divisor.value;
}

/* ---- Faults ----
 * A thread that meets a bad subscript notes it, and skips each checked access from then on. It does
 * not leave, since others may wait for it at a barrier. */

struct fault_note {
    bool raised;
    int site;
    i64 value;
};

INLINE void check_subscript(fault_note &fault, i64 subscript, i64 size, int site)
{
    if ((u64)subscript >= (u64)size && !fault.raised)
        fault = {true, site, subscript};
}

/* Of two reports, the one of the lower `launch` wins, and then the one of the lower `order`. */
static __device__ __noinline__ void report_fault(dref_cuda_fault *record, int site, i64 value,
                                                 u64 launch, u64 order)
{
    u64 precedence = ~(launch << DREF_FAULT_ORDER_BITS | order % (1ULL << DREF_FAULT_ORDER_BITS))
                     << DREF_FAULT_PIECE_BITS;
    u64 first = precedence | (u16)site;
    if (atomicMax(&record->site[0], first) > first)
        return;

    for (int i = 0; i < DREF_FAULT_VALUE_PIECES; i++)
        atomicMax(&record->value[i], precedence | (u16)(value >> i * DREF_FAULT_PIECE_BITS));
    for (int i = 1; i < DREF_FAULT_SITE_PIECES; i++)
        atomicMax(&record->site[i], precedence | (u16)(site >> i * DREF_FAULT_PIECE_BITS));
}

/* ---- Packs ----
 * N neighbours, moved by accesses of up to 16 bytes. The host has proved their alignment. Narrow
 * elements are kept in whole words, which the compiler would otherwise split at each load. */

template <class T, int N, bool IN_WORDS = (sizeof(T) < 4 && sizeof(T) * N >= 4)>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) pack {
    T lanes[N];

    __device__ __forceinline__ T get(int lane) const
    {
        return lanes[lane];
    }

    __device__ __forceinline__ void set(int lane, T value)
    {
        lanes[lane] = value;
    }
};

template <class T, int N> struct alignas(sizeof(T) * N) pack<T, N, true> {
    static constexpr int BITS = 8 * sizeof(T);
    static constexpr int PER_WORD = 4 / sizeof(T);

    u32 words[N / PER_WORD];

    __device__ __forceinline__ T get(int lane) const
    {
        return (T)(words[lane / PER_WORD] >> lane % PER_WORD * BITS);
    }

    /* Each lane is set once, from zero. */
    __device__ __forceinline__ void set(int lane, T value)
    {
        words[lane / PER_WORD] |= (u32)value % (1U << BITS) << lane % PER_WORD * BITS;
    }
};

/* One store for a whole pack. NVRTC splits a plain one in a row that may have a loose head. Nothing
 * moves across this one, so maps, whose loads must run ahead of their stores, keep the plain. */
template <class P> INLINE void store_whole(P *place, const P &value)
{
    if constexpr (sizeof(P) == sizeof(uint4)) {
        uint4 words;
        memcpy(&words, &value, sizeof words);
        __stwb((uint4 *)place, words);
    } else {
        *place = value;
    }
}

/* ---- Scattering ---- */

template <class T> INLINE void add_atomically(T *element, u64 value)
{
    if constexpr (sizeof(T) == sizeof(u32))
        atomicAdd((u32 *)element, (u32)value);
    else
        atomicAdd((u64 *)element, value);
}

/* Mixes a subscript into a key, whose high bits then choose the element's owner. */
INLINE u64 mix_key(u64 key, i64 subscript)
{
    const u64 golden_ratio = 0x9e3779b97f4a7c15;
    return (key + subscript) * golden_ratio;
}

INLINE i64 owner_of(u64 key, int owner_bits)
{
    return key >> 1 >> (63 - owner_bits);
}
