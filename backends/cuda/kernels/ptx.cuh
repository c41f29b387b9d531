/* Single instructions that CUDA C has no word for without its headers. Follows scalar.cuh. */

INLINE f32 dref_f16_widen(u16 half)
{
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(half));
    return wide;
}

INLINE u16 dref_f16_narrow(f32 value)
{
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}

#if __CUDA_ARCH__ >= 800
INLINE u16 dref_bf16_narrow(f32 value)
{
    u16 half;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}

INLINE f32 greater_or_nan(f32 a, f32 b)
{
    f32 winner;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(winner) : "f"(a), "f"(b));
    return winner;
}

INLINE f32 lesser_or_nan(f32 a, f32 b)
{
    f32 winner;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(winner) : "f"(a), "f"(b));
    return winner;
}
#else
INLINE u16 dref_bf16_narrow(f32 value)
{
    u32 bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#endif
