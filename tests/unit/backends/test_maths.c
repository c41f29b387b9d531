/* Vector maths against libm in f64, and 16-bit floats against common/half.h, at every width or on a
 * card. */
#include <float.h>
#include <math.h>

#include "common/half.h"
#include "tests/unit/backends/rig.h"

static const char functions_task[] =
    "task t(x: f32[N]) -> (y: f32[13, N]) {\n"
    "    y[0, i] = exp(x[i]);     y[1, i] = log(x[i]);   y[2, i] = tanh(x[i])\n"
    "    y[3, i] = erf(x[i]);     y[4, i] = sigmoid(x[i]); y[5, i] = silu(x[i])\n"
    "    y[6, i] = gelu(x[i]);    y[7, i] = gelu_tanh(x[i]); y[8, i] = sqrt(x[i])\n"
    "    y[9, i] = floor(x[i]);   y[10, i] = ceil(x[i]); y[11, i] = round(x[i])\n"
    "    y[12, i] = rsqrt(x[i])\n}";

static double inverse_root(double x)
{
    return 1 / sqrt(x);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double silu(double x)
{
    return x * sigmoid(x);
}

static double gelu(double x)
{
    return x / 2 * erfc(-x / sqrt(2));
}

static double gelu_tanh(double x)
{
    return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

/* An error may be `ulps` units in the last place, plus `floor`. A card builds some functions from
 * those of CUDA's library, whose own errors are larger. */
static const struct {
    const char *name;
    double (*expected)(double);
    double ulps;
    double floor;
    double more_on_card;
} functions[] = {
    {"exp", exp, 2, 0, 0},
    {"log", log, 3, 0, 0},
    {"tanh", tanh, 3, 0, 0},
    {"erf", erf, 3, 0, 0},
    {"sigmoid", sigmoid, 4, 0, 4},
    {"silu", silu, 5, 1e-42, 3},
    {"gelu", gelu, 8, 1e-8, 8},
    {"gelu_tanh", gelu_tanh, 8, 1e-8, 8},
    {"sqrt", sqrt, 0, 0, 0},
    {"floor", floor, 0, 0, 0},
    {"ceil", ceil, 0, 0, 0},
    {"round", nearbyint, 0, 0, 0},
    {"rsqrt", inverse_root, 2, 0, 0},
};

static void fill_arguments(float *x, int count)
{
    static const float special[] = {NAN,      INFINITY, -INFINITY,    0,      -0.0F,  FLT_MAX,
                                    -FLT_MAX, FLT_MIN,  FLT_TRUE_MIN, 88.72F, 88.73F, -87.4F,
                                    -103.9F,  -104.1F,  0.625F,       1,      -1,     0.5F,
                                    -0.5F,    2.5F,     8388607.5F,   0x1p23F};
    uint64_t random = dref_test_seed();

    for (int i = 0; i < count; i++) {
        uint64_t bits = dref_test_random(&random);
        float unit = (float)(int32_t)bits * 0x1p-31F;
        if (i < (int)DREF_COUNT(special))
            x[i] = special[i];
        else if (i % 3 == 0)
            x[i] = (dref_f32_bits){.bits = (uint32_t)bits}.value;
        else
            x[i] = unit * (i % 3 == 1 ? 5.0F : 110.0F);
    }
}

static bool is_close(float got, double exact, double ulps, double floor)
{
    float rounded = (float)exact;
    if (isnan(exact))
        return isnan(got);
    if (ulps == 0 || isinf(rounded) || (got == 0 && rounded == 0))
        return got == rounded && signbit(got) == signbit(rounded);

    double unit = (double)fabsf(rounded) - nextafterf(fabsf(rounded), -1);
    return fabs(got - exact) <= ulps * unit + floor;
}

START_TEST(functions_are_close_to_libm)
{
    int count = dref_test_scale(50021, 2000003);
    dref_error err;
    rig r = rig_open_chosen(_i, 1);
    call c;
    call_init(&c, functions_task, FILL_TAME, "f32[%d]", count);
    float *x = c.data[0];
    fill_arguments(x, count);

    result got;
    ASSERT_OK(rig_run(&r, &c, &got, &err));
    for (size_t f = 0; f < DREF_COUNT(functions); f++) {
        const float *y = (const float *)got.data[0] + f * (size_t)count;
        double ulps = functions[f].ulps + (rig_is_on_card() ? functions[f].more_on_card : 0);
        for (int i = 0; i < count; i++) {
            double exact = functions[f].expected(x[i]);
            if (!is_close(y[i], exact, ulps, functions[f].floor))
                ck_abort_msg("%s(%.9g) is %.9g, not %.9g", functions[f].name, x[i], y[i], exact);
        }
    }
    result_fini(&got);
    call_fini(&c);
    rig_close(&r);
}
END_TEST

/* Every 16-bit pattern is widened, and the floats at and around the ties next to it are narrowed.
 */
START_TEST(halves_convert_exactly)
{
    enum {
        PATTERNS = 1 << 16,
        NEAR_TIES = 6
    };
    const char *text = "task t(h: f16[N], b: bf16[N], x: f32[M]) -> (wide: f32[2, N], p: f16[M], "
                       "q: bf16[M]) {\n"
                       "    wide[0, i] = h[i]; wide[1, i] = b[i]; p[i] = x[i]; q[i] = x[i]\n}";
    rig r = rig_open_chosen(_i, 1);
    call c;
    call_init(&c, text, FILL_TAME, "f16[%d]; bf16[%d]; f32[%d]", PATTERNS, PATTERNS,
              PATTERNS * NEAR_TIES);

    for (uint32_t i = 0; i < PATTERNS; i++) {
        ((uint16_t *)c.data[0])[i] = ((uint16_t *)c.data[1])[i] = (uint16_t)i;
        dref_f32_bits tie = {(dref_f16_widen((uint16_t)i) + dref_f16_widen((uint16_t)(i + 1))) / 2};
        if (isinf(tie.value))
            tie.value = copysignf(65520, tie.value);

        uint32_t *near = (uint32_t *)c.data[2] + i * NEAR_TIES;
        for (uint32_t k = 0; k < NEAR_TIES / 2; k++) {
            near[k] = tie.bits + k - 1;
            near[NEAR_TIES / 2 + k] = (i << 16 | 0x8000) + k - 1;
        }
    }
    ck_assert_int_eq(rig_compare(&r, &c, 0), DREF_OK);
    call_fini(&c);
    rig_close(&r);
}
END_TEST

Suite *dref_test_suite(void)
{
    int widths = rig_is_on_card() ? 1 : RIG_TARGETS;
    TCase *tests;
    Suite *suite = rig_suite_create("maths", &tests);
    tcase_add_loop_test(tests, functions_are_close_to_libm, 0, widths);
    tcase_add_loop_test(tests, halves_convert_exactly, 0, widths);
    return suite;
}
