/* Kernels under settings other than the default, against the interpreter. */
#include "backends/cuda/knobs.h"
#include "task/attr.h"
#include "tests/unit/cuda/card.h"

#define EXACT 0
#define SMOOTH 2e-5

enum {
    SMALL_CARD,
    LARGE_CARD,
    MAX_SHAPES = 3,
};

typedef struct subject {
    const char *what;
    double tolerance;
    const char *shapes[MAX_SHAPES];
} subject;

#define OVER_X_W(statement)                                                                        \
    "task t(x: float[M, K], w: float[N, K]) -> (y: f32[M, N]) {\n" statement "\n}"
#define ATTENTION(dtype, keys)                                                                     \
    "task t(q: float[G, R, S, D], k: float[G, T, D], v: float[G, T, E])\n"                         \
    "    -> (y: " dtype "[G, R, S, E]) {\n"                                                        \
    "    y[g, r, i, e] = softmax_mean(j < " keys ":\n"                                             \
    "        sum(d < D: " dtype "(q[g, r, i, d]) * k[g, j, d]) / 4, v[g, j, e])\n}"

static const subject product = {OVER_X_W("y[i, j] = sum(k < K: x[i, k] * w[j, k]) + j"),
                                EXACT,
                                {"bf16[133, 40]; bf16[131, 40]", "bf16[1, 264]; bf16[37, 264]"}};
static const subject two_terms = {
    OVER_X_W("for i < M, j < minimum(N, 3 * i):\n"
             "    y[i, j] = sum(k < K: x[i, k] * w[j, k]) - sum(k < K - 1: x[i, k + 1] * w[j, k])"),
    EXACT,
    {"f16[50, 35]; f16[70, 35]"}};
static const subject causal = {OVER_X_W("y[i, j] = sum(k < minimum(K, i): x[i, k] * w[j, k])"),
                               EXACT,
                               {"f32[70, 45]; f16[33, 45]"}};
static const subject quantised = {
    OVER_X_W("y[i, j] = sum(k < K: x[i, k] * w[j, k])"),
    EXACT,
    {"f32[1, 544]; q4[37, 544]", "f32[3, 32]; q4[2, 32]", "f32[40, 64]; q4[35, 64]"}};
static const subject convolution = {"conv2d", EXACT, {"f16[2, 3, 9, 40]; f16[35, 3, 3, 3]"}};
static const subject attention = {ATTENTION("f32", "T - S + i + 1"),
                                  SMOOTH,
                                  {"bf16[2, 2, 37, 8]; bf16[2, 140, 8]; bf16[2, 140, 8]",
                                   "bf16[1, 1, 5, 19]; bf16[1, 9, 19]; bf16[1, 9, 131]",
                                   "bf16[1, 2, 1, 16]; bf16[1, 700, 16]; bf16[1, 700, 24]"}};
static const subject wide_attention = {
    ATTENTION("f64", "T"), SMOOTH, {"f32[1, 1, 35, 5]; f32[1, 70, 5]; f32[1, 70, 67]"}};
static const subject map = {"mul", EXACT, {"bf16[9, 400]; f32[400]", "bf16[9, 101]; f32[101]"}};
static const subject softmax = {"softmax", SMOOTH, {"f32[37, 5]", "f32[3, 1030]"}};
static const subject columns = {
    "matmul", EXACT, {"f32[1, 300]; f16[300, 72]", "f32[2, 900]; f16[900, 3]"}};

/* Fails unless the setting is admitted. */
static void compare_under(const subject *s, const char *setting, int card)
{
    rig r = rig_open_chosen(card, 1);
    for (int i = 0; i < MAX_SHAPES && s->shapes[i]; i++) {
        call c;
        call_init(&c, s->what, FILL_TAME, "%s", s->shapes[i]);
        c.attrs = (dref_attr[]){{DREF_SCHEDULE_PIN, {DREF_KIND_STRING, .string = setting}},
                                {"padding", {DREF_KIND_INT, .integer = 1}}};
        c.attr_count = 1 + (s == &convolution);
        ck_assert_int_eq(rig_compare(&r, &c, s->tolerance), DREF_OK);
        call_fini(&c);
    }
    rig_close(&r);
}

/* The ends of each knob's range. */
static const struct {
    const subject *subject;
    const char *setting;
} extremes[] = {
    {&product, "tensor_cores=1"},
    {&product, "tensor_cores=1,tile_rows=128,tile_columns=128,tile_depth=32,thread_rows=16"},
    {&product, "tile_rows=128,tile_columns=128,tile_depth=8,thread_rows=4"},
    {&product, "team_columns=2,team_threads=1024,vector_width=2"},
    {&two_terms, "tensor_cores=1,tile_rows=16,tile_columns=32"},
    {&causal, "tile_rows=32,tile_columns=32,thread_rows=8,tensor_cores=1"},
    {&quantised, "team_columns=1,vector_width=4,team_threads=4"},
    {&quantised, "vector_width=2,block_threads=64"},
    {&quantised, "plain=1"},
    {&convolution, "tensor_cores=1,tile_depth=32"},
    {&attention, "tile_rows=16,tile_columns=32,tile_depth=32"},
    {&attention, "tile_rows=128,tile_columns=128,tile_depth=8,thread_rows=8"},
    {&attention, "team_threads=4,block_threads=64,vector_width=4"},
    {&attention, "plain=1"},
    {&wide_attention, "tile_rows=32"},
    {&map, "block_threads=512,vector_width=2"},
    {&softmax, "block_threads=64,team_threads=16,vector_width=1"},
    {&columns, "block_threads=512,team_threads=1024"},
};

/* The first always runs, and a sixth of the rest. */
START_TEST(extreme_settings_agree)
{
    if (dref_test_scale(_i == 0 || (dref_test_seed() + (uint64_t)_i) % 6 == 0, true))
        compare_under(extremes[_i].subject, extremes[_i].setting, _i % 2);
}
END_TEST

static dref_setting draw_setting(uint32_t knobs, uint64_t *random)
{
    dref_setting setting = {0};
    for (int knob = 0; knob < DREF_CUDA_KNOB_COUNT; knob++) {
        if (knobs >> knob & 1)
            setting.values[knob] =
                dref_cuda_knobs[knob].values[dref_test_random(random) % DREF_MAX_KNOB_VALUES];
    }
    return setting;
}

static dref_setting_text draw_admitted(const subject *s, uint64_t *random)
{
    dref_error err;
    dref_phase phase;
    dref_setting setting;
    call c;
    call_init(&c, s->what, FILL_NONE, "%s", s->shapes[0]);
    bound_call bound = call_bind(&c);
    rig r = rig_open_chosen(SMALL_CARD, 1);
    dref_generator *generator = r.backend->generator;

    uint32_t knobs = dref_test_random(random) % 2 ? UINT32_MAX : ~(uint32_t)DREF_CUDA_TILE_KNOBS;
    do {
        setting = draw_setting(knobs, random);
    } while (generator->ops->admit(generator, bound.binding, &setting, &phase, &err) != DREF_OK);

    dref_setting_text text = dref_setting_format(&generator->knobs, &setting);
    rig_close(&r);
    bound_call_fini(&bound);
    return text;
}

START_TEST(any_admitted_setting_agrees)
{
    static const subject *const subjects[] = {&product,   &two_terms,      &causal, &quantised,
                                              &attention, &wide_attention, &map,    &softmax,
                                              &columns,   &convolution};
    uint64_t random = dref_test_seed() * 1000 + (uint64_t)_i;
    const subject *s = subjects[(dref_test_seed() + (uint64_t)_i) % DREF_COUNT(subjects)];
    compare_under(s, draw_admitted(s, &random).text, (int)(dref_test_random(&random) % 2));
}
END_TEST

START_TEST(a_later_algorithm_of_the_library_agrees)
{
    const subject large = {product.what, EXACT, {"bf16[128, 64]; bf16[128, 64]"}};
    compare_under(&large, "cublaslt=4", LARGE_CARD);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("cuda settings", &tests);
    tcase_add_loop_test(tests, extreme_settings_agree, 0, DREF_COUNT(extremes));
    tcase_add_loop_test(tests, any_admitted_setting_agrees, 0, dref_test_scale(1, 60));
    tcase_add_test(tests, a_later_algorithm_of_the_library_agrees);
    return suite;
}
