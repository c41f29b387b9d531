#include <math.h>

#include "common/half.h"
#include "tests/unit/support.h"

enum {
    SIGN = 0x8000
};

typedef struct format {
    int fraction_bits;
    int bias;
    uint16_t infinity;
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
} format;

static const format formats[] = {
    {10, 15, 0x7c00, dref_f16_widen, dref_f16_narrow},
    {7, 127, 0x7f80, dref_bf16_widen, dref_bf16_narrow},
};

/* IEEE 754's definition. Infinity's bits give the number that would follow the largest. */
static double value_of(const format *f, unsigned bits)
{
    unsigned exponent = bits >> f->fraction_bits;
    unsigned fraction = bits & ((1U << f->fraction_bits) - 1);
    unsigned significand = exponent ? fraction + (1U << f->fraction_bits) : fraction;
    return ldexp(significand, (int)(exponent ? exponent : 1) - f->bias - f->fraction_bits);
}

START_TEST(every_finite_value_widens_exactly_and_comes_back)
{
    for (const format *f = formats; f < formats + DREF_COUNT(formats); f++) {
        for (uint16_t bits = 0; bits < f->infinity; bits++) {
            float value = (float)value_of(f, bits);
            if (f->widen(bits) != value || f->widen(bits | SIGN) != -value ||
                f->narrow(value) != bits || f->narrow(-value) != (bits | SIGN))
                ck_abort_msg("0x%04x with %d bits of fraction", bits, f->fraction_bits);
        }
    }
}
END_TEST

START_TEST(every_midpoint_goes_to_even_and_its_neighbours_to_the_nearest)
{
    for (const format *f = formats; f < formats + DREF_COUNT(formats); f++) {
        for (uint16_t low = 0; low < f->infinity; low++) {
            double middle = (value_of(f, low) + value_of(f, low + 1U)) / 2;
            bool from_f32 = f->narrow((float)middle) == low + low % 2 &&
                            f->narrow(nextafterf((float)middle, 0)) == low &&
                            f->narrow(nextafterf((float)middle, INFINITY)) == low + 1;
            bool from_f64 = f->narrow(dref_f64_narrow_odd(middle)) == low + low % 2 &&
                            f->narrow(dref_f64_narrow_odd(nextafter(middle, 0))) == low &&
                            f->narrow(dref_f64_narrow_odd(nextafter(middle, INFINITY))) == low + 1;
            if (!from_f32 || !from_f64)
                ck_abort_msg("above 0x%04x with %d bits of fraction", low, f->fraction_bits);
        }
    }
}
END_TEST

START_TEST(infinities_and_nans_keep_their_kind)
{
    const float faintest_nan = (dref_f32_bits){.bits = 0x7f800001}.value;

    for (const format *f = formats; f < formats + DREF_COUNT(formats); f++) {
        ck_assert(f->widen(f->infinity | SIGN) == -INFINITY);
        ck_assert_uint_eq(f->narrow(INFINITY), f->infinity);
        ck_assert_uint_eq(f->narrow(dref_f64_narrow_odd(-1e300)), f->infinity | SIGN);
        ck_assert_uint_eq(f->narrow(dref_f64_narrow_odd(-1e-300)), SIGN);
        ck_assert(isnan(f->widen(f->infinity + 1)));
        ck_assert(isnan(f->widen(f->narrow(faintest_nan))));
        ck_assert(isnan(f->widen(f->narrow(dref_f64_narrow_odd(NAN)))));
    }
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("half", &tests);
    tcase_add_test(tests, every_finite_value_widens_exactly_and_comes_back);
    tcase_add_test(tests, every_midpoint_goes_to_even_and_its_neighbours_to_the_nearest);
    tcase_add_test(tests, infinities_and_nans_keep_their_kind);
    return suite;
}
