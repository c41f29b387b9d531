/* What generators rely on in a typed task. */
#include <stdio.h>

#include "tests/unit/task/harness.h"

typedef struct compiled {
    dref_task *task;
    dref_typed_task *typed;
} compiled;

static compiled compile(const char *text, const char *args)
{
    compiled result;
    dref_error err;
    dref_task_arg parsed[DREF_MAX_ARGUMENTS];
    size_t count = dref_test_parse_args(args, parsed);
    ASSERT_OK(dref_task_create(text, NULL, NULL, 0, &result.task, &err));
    ASSERT_OK(dref_typed_task_create(result.task, parsed, count, &result.typed, &err));
    return result;
}

static void discard(compiled c)
{
    dref_typed_task_destroy(c.typed);
    dref_task_destroy(c.task);
}

#define SCALED(value) "task t(x: float[N], s: f32) -> (y: f32[N]) { y[i] = " value " }"

static const struct {
    const char *text;
    bool same;
} variants[] = {
    {"task u(a: f32[M], b: f32) -> (c: f32[M]) { attr k = 1; c[j] = a[j * k] * b + (k + 1) }",
     true},
    {SCALED("x[i] * s + 3"), false},
    {SCALED("x[i] * s - 2"), false},
    {SCALED("x[0] * s + 2"), false},
    {SCALED("f16(x[i]) * s + 2"), false},
};

START_TEST(names_and_attrs_leave_no_trace)
{
    compiled a = compile(SCALED("x[i] * s + 2"), "f32[5]; 1");
    compiled b = compile(variants[_i].text, "f32[1]; 7.5");
    ck_assert_int_eq(dref_expr_equal(a.typed->statements[0].value, b.typed->statements[0].value),
                     variants[_i].same);
    discard(a);
    discard(b);
}
END_TEST

static const struct {
    const char *subscripts;
    bool h_is_independent;
    bool d_is_independent;
} targets[] = {
    {"h, d", true, true},
    {"n + h, D - 1 - d", true, true},
    {"0, h * D + d", true, true},
    {"0, h * n + d", false, false},
    {"0, h + d", false, false},
    {"k[h, 0], d", false, true},
    {"h // 2, d * n", false, false},
};

START_TEST(a_loop_is_independent_only_if_its_steps_cannot_collide)
{
    char text[256];
    snprintf(text, sizeof text,
             "task t(k: i32[H, D], n: i64) -> (y: f32[H, D]) { for h < H, d < D: y[%s] += 1 }",
             targets[_i].subscripts);
    compiled c = compile(text, "i32[2, 2]; 0");

    const dref_loop *loops = c.typed->statements[0].loops;
    ck_assert_int_eq(loops[0].independent, targets[_i].h_is_independent);
    ck_assert_int_eq(loops[1].independent, targets[_i].d_is_independent);
    discard(c);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("task ir", &tests);
    tcase_add_loop_test(tests, names_and_attrs_leave_no_trace, 0, DREF_COUNT(variants));
    tcase_add_loop_test(tests, a_loop_is_independent_only_if_its_steps_cannot_collide, 0,
                        DREF_COUNT(targets));
    return suite;
}
