/* Elementary functions on vectors of f32, within a few units in the last place, and right for NaN,
 * infinities, zeros and subnormals. The polynomials are minimax fits, highest power first.
 * FUNCTION says whether they are inlined. */
#define POLYNOMIAL(x, ...)                                                                         \
    ({                                                                                             \
        const f32 coefficients[] = {__VA_ARGS__};                                                  \
        f32x total = f32x_splat(coefficients[0]);                                                  \
        UNROLLED                                                                                   \
        for (unsigned power = 1; power < sizeof coefficients / sizeof(f32); power++)               \
            total = total * (x) + coefficients[power];                                             \
        total;                                                                                     \
    })

/* ln 2 in two parts. The first has few bits, so that its product with an exponent is exact. */
#define LN2_HEAD 0.693359375F
#define LN2_TAIL -2.12194440e-4F

INLINE f32x f32x_power_of_two(f32x_mask exponent)
{
    return (f32x)((exponent + 127) << 23);
}

/* Adding this to a float of moderate size rounds it, and leaves that integer in the low
 * bits, with an exponent's bias. */
#define ROUNDER (0x1.8p23F + 127)
#define LOG2_E 1.44269504F

/* Within this of 0, e^x and its power of two are normal. */
#define EXP_NORMAL 87.0F

/* e^x = 2^n e^r, with |r| <= ln(2) / 2. This is e^r. */
INLINE f32x f32x_exp_reduced(f32x x, f32x n)
{
    f32x r = x - n * LN2_HEAD - n * LN2_TAIL;
    return POLYNOMIAL(r, 0.00139506022F, 0.00836895313F, 0.041666206F, 0.166665182F, 0.5F, 1, 1);
}

/* For NaN, and within EXP_NORMAL of 0. */
INLINE f32x f32x_exp_normal(f32x x)
{
    f32x shifted = x * LOG2_E + ROUNDER;
    return f32x_exp_reduced(x, shifted - ROUNDER) * (f32x)((f32x_mask)shifted << 23);
}

FUNCTION f32x f32x_exp(f32x x)
{
#ifdef USE_AVX2
    if (LIKELY(!f32x_any(f32x_abs(x) > EXP_NORMAL)))
        return f32x_exp_normal(x);
#endif

    /* Masked scores are common, and letting them underflow is slow on many processors. */
    f32x_mask vanishes = x < -104.0F;
    x = f32x_select(vanishes, f32x_splat(0), f32x_select(x > 89.0F, f32x_splat(89.0F), x));

    f32x shifted = x * LOG2_E + ROUNDER;
    f32x n = shifted - ROUNDER;
    f32x y = f32x_exp_reduced(x, n);

#ifdef USE_AVX512
    __asm__("vscalefps %1, %0, %0" : "+v"(y) : "v"(n));
#else
    /* 2^n itself may be out of range where the result is not. */
    f32x_mask exponent = (f32x_mask)shifted - (f32x_mask)f32x_splat(ROUNDER);
    y = y * f32x_power_of_two(exponent >> 1) * f32x_power_of_two(exponent - (exponent >> 1));
#endif
    return f32x_select(vanishes, f32x_splat(0), y);
}

/* e^-x, for NaN and x >= 0. It cannot overflow, so one fixed scale keeps 2^n normal. */
INLINE f32x f32x_exp_falling(f32x x)
{
#ifdef USE_AVX512
    return f32x_exp(-x);
#else
    f32x_mask vanishes = x > 104.0F;
    x = (f32x)((f32x_mask)x & ~vanishes);

    f32x shifted = x * -LOG2_E + (ROUNDER + 64);
    f32x scale = (f32x)((f32x_mask)shifted << 23 & ~vanishes);
    return f32x_exp_reduced(-x, shifted - (ROUNDER + 64)) * 0x1p-64F * scale;
#endif
}

/* x = 2^n m, with m within a factor of sqrt(2) of 1, and ln m = 2 atanh((m - 1) / (m + 1)). */
FUNCTION f32x f32x_log(f32x x)
{
    f32x_mask subnormal = x < 0x1p-126F;
    f32x_mask bits = (f32x_mask)f32x_select(subnormal, x * 0x1p23F, x);
    f32x_mask exponent = (bits - (f32x_mask)f32x_splat(0.70710678F)) >> 23;
    f32x m = (f32x)(bits - (exponent << 23));
    f32x n = __builtin_convertvector(exponent - (subnormal & 23), f32x);

    f32x z = (m - 1) / (m + 1);
    f32x square = z * z;
    f32x rest = z * square * POLYNOMIAL(square, 0.298721522F, 0.399775267F, 0.666667759F);
    f32x y = n * LN2_HEAD + (2 * z + (rest + n * LN2_TAIL));

    y = f32x_select(x < __builtin_inff(), y, x);
    y = f32x_select(x < 0, f32x_splat(__builtin_nanf("")), y);
    return f32x_select(x == 0, f32x_splat(-__builtin_inff()), y);
}

FUNCTION f32x f32x_tanh(f32x x)
{
    f32x size = f32x_abs(x);
    f32x square = x * x;
    f32x near = size + size * square *
                           POLYNOMIAL(square, -0.0057170447F, 0.0206505861F, -0.0537434965F,
                                      0.133314908F, -0.333332837F);
    f32x far = 1 - 2 / (f32x_exp(2 * size) + 1);
    return f32x_with_sign(f32x_select(size < 0.625F, near, far), x);
}

/* erfc(a) = e^(-a^2) t P(t) for a >= 0, with t = 2 / (2 + a). The caller squares `a`.
 * P's odd and even powers are summed side by side, since one long chain would stall. */
INLINE f32x f32x_erfc(f32x a, f32x square)
{
    f32x t = 2 / (2 + a);
    f32x centred = t - 0.5F;
    f32x paired = centred * centred;
    f32x odd =
        POLYNOMIAL(paired, 0.0108135501F, 0.0465885773F, -0.102954268F, 0.145742744F, 0.687160909F);
    f32x even =
        POLYNOMIAL(paired, -0.066798076F, 0.0971735194F, -0.172008857F, 0.558942735F, 0.510791361F);
    return f32x_exp_falling(square) * (t * (odd * centred + even));
}

FUNCTION f32x f32x_erf(f32x x)
{
    f32x size = f32x_abs(x);
    f32x square = x * x;
    f32x near = size * POLYNOMIAL(square, 7.88912294e-05F, -0.000802084222F, 0.00518953567F,
                                  -0.0268544443F, 0.112836003F, -0.37612626F, 1.12837911F);
    return f32x_with_sign(f32x_select(size < 1, near, 1 - f32x_erfc(size, square)), x);
}

/* x / (1 + e^-t), by way of e^-|t|, which cannot overflow. */
INLINE f32x f32x_gated(f32x x, f32x t)
{
    f32x small = f32x_exp_falling(f32x_abs(t));
    return x * f32x_select(t < 0, small, f32x_splat(1)) / (1 + small);
}

FUNCTION f32x f32x_sigmoid(f32x x)
{
    return f32x_gated(f32x_splat(1), x);
}

FUNCTION f32x f32x_silu(f32x x)
{
    return f32x_gated(x, x);
}

/* 1 + erf would cancel for negative x, where erfc does not. */
FUNCTION f32x f32x_gelu(f32x x)
{
    f32x tail = 0.5F * f32x_erfc(f32x_abs(x) * 0.70710678F, 0.5F * x * x);
    return x * f32x_select(x < 0, tail, 1 - tail);
}

/* (1 + tanh u) / 2 is the sigmoid of 2u. */
FUNCTION f32x f32x_gelu_tanh(f32x x)
{
    return f32x_gated(x, x * (1.59576912F + 0.0713548163F * x * x));
}
