/* That tasks get the schedules that make them fast. No result would show it if they did not. */
#include <string.h>

#include "backends/extent.h"
#include "common/bytes.h"
#include "tests/unit/backends/rig.h"

static void describe_stage(const dref_stage *stage, dref_bytes *text)
{
    static const char *const ragged[] = {"", " ragged columns", " ragged depth"};
    const dref_contraction *found = stage->contraction;
    const dref_attention *attention = stage->attention;
    if (attention) {
        dref_bytes_printf(text, "attention batch %d rows %d%s%s%s", attention->batch.count,
                          attention->rows.count, attention->ragged ? " ragged" : "",
                          attention->scores.in_place ? "" : " gathered keys",
                          attention->mean.in_place ? "" : " gathered values");
        return;
    }
    if (!found) {
        dref_bytes_printf(text, "map %d%s%s", stage->parallel.count, stage->joined ? " joined" : "",
                          stage->transposes ? " transposes" : "");
        return;
    }

    dref_bytes_printf(text, "batch %d rows %d%s", found->batch.count, found->rows.count,
                      ragged[found->ragged]);
    for (int i = 0; i < found->term_count; i++) {
        const dref_dot *term = &found->terms[i];
        dref_bytes_printf(text, " %s%s", term->along_depth ? "NK" : "KN",
                          term->in_place ? "" : " gathered");

        /* Generators recurse through the factors, and only the task's own height is bounded. */
        ck_assert_int_lt(term->left->height, term->sum->height);
        ck_assert_int_lt(term->right->height, term->sum->height);
    }
}

static void assert_schedule(const call *c, const char *expected)
{
    dref_error err;
    dref_schedule schedule;
    bound_call bound = call_bind(c);
    ASSERT_OK(dref_schedule_init(&schedule, bound.typed, &err));
    ck_assert(dref_schedule_serves(&schedule, bound.binding));

    dref_bytes found = {0};
    for (int i = 0; i < bound.typed->statement_count; i++) {
        dref_bytes_printf(&found, "%s", i > 0 ? "; " : "");
        describe_stage(&schedule.stages[i], &found);
    }
    ck_assert_str_eq(found.data, expected);

    dref_bytes_fini(&found);
    dref_schedule_fini(&schedule);
    bound_call_fini(&bound);
}

static const char *const builtins[][3] = {
    {"linear", "f32[3, 4]; bf16[5, 4]; f32[5]", "batch 0 rows 1 NK"},
    {"matmul", "f32[3, 4]; f16[4, 5]", "batch 0 rows 1 KN"},
    {"matmul", "f32[2, 3, 4]; f32[2, 4, 5]", "batch 2 rows 1 KN"},
    {"conv2d", "f32[1, 2, 5, 5]; f32[3, 2, 3, 3]", "batch 3 rows 1 KN gathered"},
    {"layer_norm", "f32[3, 4]", "map 1; map 1 joined; map 2 joined"},
    {"add", "f32[3, 4]; f32[4]", "map 4"},
    {"transpose", "f32[3, 4]", "map 1 transposes"},
    {"attention", "f32[4, 3, 8]; f32[2, 9, 8]; f32[2, 9, 8]; 2", "attention batch 1 rows 2 ragged"},
    {"attention", "f32[4, 3, 32]; q8[2, 3, 32]; f64[2, 3, 8]",
     "attention batch 1 rows 2 ragged gathered keys"},
};

START_TEST(built_ins_are_recognised)
{
    const dref_attr causal = {"causal", {DREF_KIND_BOOL, .boolean = true}};
    call c;
    call_init(&c, builtins[_i][0], FILL_NONE, "%s", builtins[_i][1]);
    c.attrs = &causal;
    c.attr_count = strcmp(c.what, "attention") == 0;
    assert_schedule(&c, builtins[_i][2]);
}
END_TEST

#define OVER_X_AND_W(statement)                                                                    \
    "task t(x: f32[N, N], w: f32[N, N]) -> (y: f32[N, N]) {" statement "}"

#define DOT "sum(d < N: x[i, d] * w[j, d])"
#define SQUARED(x) "(" x " * " x ")"

static const char *const tasks[][2] = {
    {OVER_X_AND_W("y[i, j] = sum(k < N: " SQUARED(SQUARED(SQUARED("(x[i, k] * w[j, k])"))) ")"),
     "batch 0 rows 1 NK gathered"},
    {OVER_X_AND_W("y[i, j] = silu(sum(k < N: x[i, k] * w[j, k])) * sum(k < N: w[k, j] * x[i, k])"),
     "batch 0 rows 1 NK KN"},
    {OVER_X_AND_W("y[i, j] = sum(k < N: x[i, k] * w[j, k] * x[0, k])"), "batch 0 rows 1 NK"},
    {OVER_X_AND_W("y[i, j] = sum(k < N: x[i, k] * w[j, k] / sqrt(N))"), "batch 0 rows 1 NK"},
    {OVER_X_AND_W("y[i, j] = sum(k < N: x[i, k] * w[j, k] / w[j, 0])"), "map 2"},
    {OVER_X_AND_W("y[i, j] = x[i, j] - sum(k < N: 2 * w[k, j] / N)"), "batch 0 rows 1 KN gathered"},
    {OVER_X_AND_W("y[i, e] = softmax_mean(j < N: sum(k < N: x[i, k] * w[j, k] / 8), w[j, e])"),
     "attention batch 0 rows 1"},
    {OVER_X_AND_W("y[i, j] = sum(k < N: x[i, k] * abs(w[j, k]))"), "batch 0 rows 1 NK gathered"},
    {OVER_X_AND_W("y[i, j] = sum(k < N: x[i, k] * w[(j + i // 2) % N, k])"),
     "batch 1 rows 0 NK gathered"},
    {OVER_X_AND_W("y[i, j] = i < j ? sum(k < N: x[i, k] * w[j, k]) : 0"), "map 2"},
    {OVER_X_AND_W("for i < N, j < N: y[0, j] += sum(k < N: x[i, k] * w[j, k])"), "map 0"},
    {OVER_X_AND_W("y[i, j] = x[i, j] - sum(k < N: w[k, j])"), "batch 0 rows 1 KN"},
    {OVER_X_AND_W("y[i, j] = x[i, j] - sum(k < N: w[j, k])"), "map 2"},
    {OVER_X_AND_W(
         "let u[j < N, k < N] = w[j, k] * x[0, j]; y[i, j] = sum(k < N: x[i, k] * u[j, k])"),
     "batch 0 rows 1 NK gathered"},
    {OVER_X_AND_W("let p[i < N, j < N] = sum(k < N: x[i, k] * w[j, k]); y[j, i] = p[i, j] > 0 ? "
                  "p[i, j] : 0"),
     "batch 0 rows 1 NK"},
    {OVER_X_AND_W("y[i, j] = x[i, j] + w[j, i]"), "map 1 transposes"},
    {OVER_X_AND_W("y[i, j] = x[i, j] * w[i, j] + w[j, i]"), "map 2"},
    {OVER_X_AND_W("let t[i < N] = exp(x[i, 0]); y[i, j] = t[j]"), "map 1; map 2"},
    {OVER_X_AND_W("y[i, e] = softmax_mean(j < N: " DOT ", w[j, e])"), "attention batch 0 rows 1"},
    {OVER_X_AND_W("y[i, e] = softmax_mean(j < i + 1: tanh(" DOT " / 9) + j - i, w[j, e]) + 1"),
     "attention batch 0 rows 1 ragged"},
    {OVER_X_AND_W("y[i, e] = softmax_mean(j < N: " DOT ", 2 * w[j, e] + x[i, 0])"),
     "attention batch 1 rows 0 gathered values"},
    {OVER_X_AND_W("y[i, e] = softmax_mean(j < N: " DOT " * e, w[j, e])"), "map 2"},
    {OVER_X_AND_W("y[i, e] = softmax_mean(j < N: j <= i ? " DOT " : -inf, w[j, e])"),
     "attention batch 0 rows 1"},
    {OVER_X_AND_W("y[i, e] = softmax_mean(j < N + 1: j < N ? " DOT " : 0, w[0, e])"), "map 2"},
    {OVER_X_AND_W("y[i, e] = softmax_mean(j < N: x[i, j], w[j, e])"), "map 2"},
    {OVER_X_AND_W("y[i, e] = softmax_mean(j < i64(x[i, 0]): " DOT ", w[j, e])"), "map 2"},
    {OVER_X_AND_W("let t[i < N] = exp(x[i, 0]); "
                  "y[i, e] = softmax_mean(j < N: " DOT ", w[j, e]) * t[i]"),
     "map 1; attention batch 0 rows 1"},
};

START_TEST(tasks_are_recognised)
{
    call c;
    call_init(&c, tasks[_i][0], FILL_NONE, "f32[4, 4]; f32[4, 4]");
    assert_schedule(&c, tasks[_i][1]);
}
END_TEST

/* Each follows a statement that writes the first two of four columns. */
static const struct {
    const char *statements;
    bool needs_zeros;
} gaps[] = {
    {"for i < N, j < 2: y[i, N - 2 + j] = 1", false},
    {"for j < 3, i < N: y[i, j + 1] = 1; y[0, 0] = y[0, 0] + 1", false},
    {"y[i, 2] = 1; y[i, 3] = 1", false},
    {"y[i, j] = 1", false},
    {"y[i, 2] = 1", true},
    {"y[i, 3] = 1", true},
    {"for i < N - 1, j < 2: y[i, j + 2] = 1", true},
    {"for i < N - 1, j < 2: y[i + 1, j + 2] = 1", true},
    {"for i < N, j < 2: y[i, j + 2] += 1", true},
    {"for i < N, j < 2: y[i, j + 2] = y[i, j + 2] + 1", true},
    {"let t[i < N] = y[i, 3]; y[i, j] = t[i]", true},
    {"for i < N, j < 2, k < N - 4: y[i, j + 2] = 1", true},
    {"for i < N, j < i + 1: y[i, j] = 1", true},
    {"for i < N: y[i, i] = 1", true},
    {"for i < N, j < 2: y[i, 3 * j] = 1", true},
    {"for i < N, j < 2: y[i, j + i64(x[0, 0])] = 1", true},
};

START_TEST(only_an_output_with_gaps_is_filled_with_zeros)
{
    dref_bytes text = {0};
    dref_bytes_printf(&text, OVER_X_AND_W("for i < N, j < 2: y[i, j] = x[i, j]; %s"),
                      gaps[_i].statements);
    call c;
    call_init(&c, text.data, FILL_NONE, "f32[4, 4]; f32[4, 4]");
    bound_call bound = call_bind(&c);

    int output = bound.typed->statements->target.tensor;
    ck_assert_int_eq(dref_tensor_needs_zeros(output, bound.binding), gaps[_i].needs_zeros);
    bound_call_fini(&bound);
    dref_bytes_fini(&text);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("schedule", &tests);
    tcase_add_loop_test(tests, built_ins_are_recognised, 0, DREF_COUNT(builtins));
    tcase_add_loop_test(tests, tasks_are_recognised, 0, DREF_COUNT(tasks));
    tcase_add_loop_test(tests, only_an_output_with_gaps_is_filled_with_zeros, 0, DREF_COUNT(gaps));
    return suite;
}
