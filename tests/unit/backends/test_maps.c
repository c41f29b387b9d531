/* Maps and reductions against the interpreter, at every width or on a card. */
#include <float.h>
#include <string.h>

#include "backends/extent.h"
#include "tests/unit/backends/random_task.h"
#include "tests/unit/backends/rig.h"

#define EXACT 0
#define SMOOTH 1e-4 /* for a few f32 roundings, in values of about 1 */

/* Nested reductions could keep the interpreter busy for hours. */
static bool is_affordable(const call *c)
{
    const double most_work = 1e7;
    bound_call bound = call_bind(c);
    double work = 0;
    for (int i = 0; i < bound.typed->statement_count; i++)
        work += dref_statement_work(&bound.typed->statements[i], bound.binding);
    bound_call_fini(&bound);
    return work < most_work;
}

static void check_random_task(rig *r, random_grade grade, uint64_t *random)
{
    static const int shapes[][2] = {{1, 1}, {3, 16}, {2, 37}, {7, 5}, {0, 3}, {6, 18}, {22, 32}};
    random_task task;
    random_task_init(&task, grade, random);
    uint64_t compiles = r->backend->compiles;

    for (size_t i = 0; i < DREF_COUNT(shapes); i++) {
        int m = shapes[i][0];
        int n = shapes[i][1];
        call c;
        call_init(&c, task.text.data, grade == RANDOM_EXACT && i % 2 ? FILL_WILD : FILL_TAME,
                  "%s[%d, %d]; %s[%d, %d]; %s[%d]; i32[%d]; %d", task.dtypes[0], m, n,
                  task.dtypes[1], n, m, task.dtypes[2], n, n,
                  (int)(dref_test_random(random) % 9) - 3);

        /* The last shape is for a card's squares and tiles. */
        if (i + 1 < DREF_COUNT(shapes) || (rig_is_on_card() && is_affordable(&c)))
            ck_assert_int_eq(rig_compare(r, &c, grade == RANDOM_EXACT ? EXACT : SMOOTH), DREF_OK);
        call_fini(&c);
    }
    ck_assert_uint_le(r->backend->compiles, compiles + 1);
    random_task_fini(&task);
}

START_TEST(random_tasks_agree)
{
    uint64_t random = dref_test_seed() * rig_targets() + (uint64_t)_i;
    rig r = rig_open_chosen(_i, 1);
    for (int i = 0; i < dref_test_scale(5, 30); i++)
        check_random_task(&r, i % 3 == 1 ? RANDOM_SMOOTH : RANDOM_EXACT, &random);
    rig_close(&r);
}
END_TEST

START_TEST(threads_share_long_and_joined_stages)
{
    const char *text = "task t(x: f32[M, N]) -> (y: f32[M, N], z: f32[M, N]) {\n"
                       "    let top[i < M] = max(j < N: x[i, j] * j)\n"
                       "    y[i, j] = x[i, j] - top[i]\n"
                       "    z[i, j] = y[M - 1 - i, j] + top[i]\n}";
    rig r = rig_open_chosen(-1, 3);
    rig_check(&r, text, EXACT, "f32[301, 1001]");
    rig_check(&r, text, EXACT, "f32[1, 300007]");
    rig_check(&r, text, EXACT, "f32[100003, 3]");
    rig_check(&r, "softmax", SMOOTH, "f32[67, 515]");
    rig_close(&r);
}
END_TEST

START_TEST(transposes_leave_no_gaps)
{
    static const char *const dtypes[] = {"f32", "bf16", "f64", "i8", "u64"};
    static const char *const shapes[] = {"19, 21, 133", "1, 20001, 3", "2, 1, 20001", "0, 5, 7",
                                         "700, 1, 403"};
    const char *text = "task t(x: any[A, B, C]) -> (y: like(x)[C, B, A], z: f32[A, C, B]) {\n"
                       "    y[k, j, i] = x[i, j, k] + x[0, 0, 0]\n"
                       "    z[i, k, j] = k > j ? x[i, j, k - 1] * y[k, j, i] : 1\n}";
    rig r = rig_open_chosen(_i % rig_targets(), 3);
    for (size_t i = 0; i < DREF_COUNT(shapes); i++)
        rig_check(&r, text, EXACT, "%s[%s]", dtypes[_i % DREF_COUNT(dtypes)], shapes[i]);
    rig_close(&r);
}
END_TEST

START_TEST(lanes_share_a_blocks_scale_only_within_the_block)
{
    const char *text = "task t(x: f32[N], s: i8[B], at: i64) -> (y: f32[N]) {\n"
                       "    y[i] = x[i] * s[(i + at) // 24] }";
    rig r = rig_open_chosen(_i, 1);
    rig_check(&r, text, EXACT, "f32[120]; i8[5]; 0");
    rig_check(&r, text, EXACT, "f32[115]; i8[5]; 5");
    rig_close(&r);
}
END_TEST

START_TEST(each_operation_is_rounded_before_the_next)
{
    const char *text = "task t(a: f32[N], b: f32[N], c: f32[N]) -> (y: f32[3, N], z: f32[N, 3]) {\n"
                       "    y[0, i] = a[i] * b[i] + c[i]; z[i, 0] = a[i] * b[i] - c[i]\n"
                       "    y[1, i] = a[i] / 0.5 - b[i]; z[i, 1] = a[i] / 0.5 - b[i]\n"
                       "    y[2, i] = a[i] + a[i] - b[i]; z[i, 2] = a[i] + a[i] - b[i]\n}";
    rig r = rig_open_chosen(_i, 1);
    call c;
    call_init(&c, text, FILL_WILD, "f32[2000]; f32[2000]; f32[2000]");
    *(float *)c.data[0] = *(float *)c.data[1] = FLT_MAX;
    ck_assert_int_eq(rig_compare(&r, &c, EXACT), DREF_OK);
    call_fini(&c);
    rig_close(&r);
}
END_TEST

/* A proof of the host's holds for the kernel only if the two work out the same sizes and guards. */
START_TEST(what_the_host_can_work_out_has_the_same_bits_in_a_kernel)
{
    static const char *const values[] = {
        "exp(s)",       "log(s)",     "sin(s)",  "cos(s)",    "tanh(s)",
        "erf(s)",       "sigmoid(s)", "silu(s)", "gelu(s)",   "gelu_tanh(s)",
        "pow(s, 0.37)", "rsqrt(s)",   "s % 0.3", "s // 0.25", "gelu_tanh(f64(s) / 3)",
    };
    dref_bytes text = {0};
    dref_bytes_printf(&text, "task t(s: f32) -> (y: f64[%zu]) {\n", DREF_COUNT(values));
    for (size_t i = 0; i < DREF_COUNT(values); i++)
        dref_bytes_printf(&text, "y[%zu] = %s\n", i, values[i]);
    dref_bytes_printf(&text, "}");

    rig r = rig_open_chosen(-1, 1);
    for (int i = 1; i < 200; i++)
        rig_check(&r, text.data, EXACT, "%f", i / 97.0);
    dref_bytes_fini(&text);
    rig_close(&r);
}
END_TEST

START_TEST(long_integers_wrap_and_round_as_in_the_interpreter)
{
    const char *text = "task t(s: i64) -> (y: f32[20], z: bf16[3]) {\n"
                       "    y[i] = (i + s < 5 ? f32(1) : 0) + (s <= i + s ? f32(2) : 0)\n"
                       "    z[0] = s; z[1] = -s; z[2] = u64(s) * 8\n}";
    const long long just_above_a_tie = (1LL << 60) + (1LL << 52) + 1;
    rig r = rig_open_chosen(_i, 1);
    rig_check(&r, text, EXACT, "%lld", (long long)INT64_MAX - 2);
    rig_check(&r, text, EXACT, "%lld", just_above_a_tie);
    rig_close(&r);
}
END_TEST

START_TEST(the_vast_axes_of_an_empty_tensor_take_no_time)
{
    const char *text = "task t(x: u64[M, N]) -> (y: u64[N, M], z: i64[2]) {\n"
                       "    y[j, i] = x[i, j]\n"
                       "    z[0] = argmax(i < M, j < N: x[i, j])\n"
                       "    for i < M, j < N: z[1] += x[i, j]\n}";
    rig r = rig_open_chosen(-1, 2);
    rig_check(&r, text, EXACT, "u64[%lld, 0]", 1LL << 46);
    rig_check(&r, text, EXACT, "u64[0, %lld]", 1LL << 46);
    rig_close(&r);
}
END_TEST

START_TEST(a_store_in_place_sees_earlier_steps)
{
    const char *text = "task t(x: f32[2], v: f32[N]) -> (y: f32[2] shares x) {\n"
                       "    for n < N: y[1] = y[1] * 0.5 + v[n]\n}";
    rig r = rig_open_chosen(-1, 2);
    rig_check(&r, text, EXACT, "f32[2]; f32[100]");
    rig_close(&r);
}
END_TEST

/* The first is large enough to call its functions, and the second too large for the CPU to compile.
 */
START_TEST(large_tasks_still_run)
{
    int statements = _i == 0 ? 8 : 200;
    dref_bytes text = {0};
    dref_bytes_printf(&text, "task t(x: f32[N]) -> (y: f32[%d, N]) {\n", statements);
    for (int i = 0; i < statements; i++) {
        dref_bytes_printf(&text, "y[%d, i] = gelu(x[i])", i);
        for (int term = 0; term < 3; term++)
            dref_bytes_printf(&text, " + (i > %d ? exp(x[i - 1]) : max(j < i: x[j]))", term);
        dref_bytes_printf(&text, "\n");
    }
    dref_bytes_printf(&text, "}");

    rig r = rig_open_chosen(-1, 1);
    rig_check(&r, text.data, SMOOTH, "f32[19]");
    ck_assert_uint_eq(r.backend->compiles, _i == 0 || rig_is_on_card());
    dref_bytes_fini(&text);
    rig_close(&r);
}
END_TEST

START_TEST(a_long_sum_keeps_its_digits)
{
    enum {
        COUNT = 1 << 22
    };
    dref_error err;
    rig r = rig_open_chosen(-1, 1);
    call c;
    call_init(&c, "sum", FILL_TAME, "f32[%d]", COUNT);
    for (int i = 0; i < COUNT; i++)
        ((float *)c.data[0])[i] = 0.1F;

    result got;
    ASSERT_OK(rig_run(&r, &c, &got, &err));
    ck_assert_double_eq_tol(*(float *)got.data[0] / (double)COUNT, 0.1, 1e-6);
    result_fini(&got);
    call_fini(&c);
    rig_close(&r);
}
END_TEST

/* With `at` holding 0 these are in range, and with 5 they are not. */
#define WITH_OFFSET(statement) "task t(x: f32[N], at: i32[]) -> (y: f32[N]) {\n" statement "\n}"

enum {
    SUM_OF_STRAYS = 4
};

static const char *const stray_subscripts[] = {
    WITH_OFFSET("y[i] = x[i + at[]]"),
    WITH_OFFSET("y[i] = x[i - at[]]"),
    WITH_OFFSET("y[i] = x[i + i * at[]]"),
    WITH_OFFSET("y[i] = i < N - 2 ? x[i + at[]] : 0"),
    WITH_OFFSET("y[i] = sum(k < N + at[]: x[k])"),
    WITH_OFFSET("for i < N: y[i + at[]] = x[i]"),
};

START_TEST(a_stray_subscript_is_reported_as_the_interpreter_does)
{
    rig r = rig_open_chosen(_i % rig_targets(), 2);
    rig reference = rig_open_interpreter();
    call c;
    call_init(&c, stray_subscripts[_i], FILL_TAME, "f32[%d]; i32[]",
              _i == SUM_OF_STRAYS ? 41
              : rig_is_on_card()  ? 1001
                                  : 400001);

    dref_error got, expected;
    result spoiled[2];
    *(int32_t *)c.data[1] = 5;
    ck_assert_int_eq(rig_run(&r, &c, &spoiled[0], &got), DREF_OUT_OF_RANGE);
    ck_assert_int_eq(rig_run(&reference, &c, &spoiled[1], &expected), DREF_OUT_OF_RANGE);

    /* A card's threads share a sum's steps, and the first thread need not have the first bad one.
     */
    const char *from = rig_is_on_card() && _i == SUM_OF_STRAYS ? " is out of range" : "";
    ck_assert_str_eq(strstr(got.message, from), strstr(expected.message, from));

    *(int32_t *)c.data[1] = 0;
    ck_assert_int_eq(rig_compare(&r, &c, EXACT), DREF_OK);
    result_fini(&spoiled[0]);
    result_fini(&spoiled[1]);
    call_fini(&c);
    rig_close(&reference);
    rig_close(&r);
}
END_TEST

/* The kernel has no check for this subscript, and the launch cannot refuse it. */
START_TEST(an_unproved_launch_is_still_checked)
{
    const char *text = "task t(x: f32[N], s: i64) -> (y: f32[N]) { y[i] = s > 0 ? x[i + s] : 1 }";
    dref_error err;
    rig r = rig_open_chosen(-1, 1);
    rig_check(&r, text, EXACT, "f32[40]; 0");

    call c;
    result got;
    call_init(&c, text, FILL_TAME, "f32[40]; 1000000");
    ASSERT_FAILS(rig_run(&r, &c, &got, &err), DREF_OUT_OF_RANGE, "1000000");
    result_fini(&got);

    /* A card has no interpreter to fall back on, and builds a form that checks everything. */
    c.args[1].scalar.integer = 1;
    ASSERT_FAILS(rig_run(&r, &c, &got, &err), DREF_OUT_OF_RANGE, "index 40");
    ck_assert_uint_eq(r.backend->compiles, rig_is_on_card() ? 2 : 1);
    result_fini(&got);
    call_fini(&c);
    rig_close(&r);
}
END_TEST

/* A guard may be narrower than the tensor, or wider on either axis, or its index may wrap. */
START_TEST(a_guard_neither_hides_a_bad_subscript_nor_makes_one)
{
    static const struct {
        const char *scalars;
        dref_status expected;
    } cases[] = {
        {"0; 0; 0; 40", DREF_OK},
        {"0; -3; 0; 40", DREF_OK},
        {"0; 5; 9; 30", DREF_OK},
        {"9; 0; 0; 0", DREF_OK},
        {"0; 9223372036854775800; 0; 40", DREF_OK},
        {"9; 0; 0; 40", DREF_OUT_OF_RANGE},
        {"0; 8; 0; 48", DREF_OUT_OF_RANGE},
        {"0; -8; -8; 40", DREF_OUT_OF_RANGE},
    };
    const char *text =
        "task t(x: f32[M, N], down: i64, at: i64, low: i64, high: i64) -> (y: f32[M, N]) {\n"
        "    y[i, j] = i > 0 and low <= j + at and j + at < high ? x[i + down, j + at] : 7\n}";
    rig r = rig_open_chosen(-1, 1);
    for (size_t i = 0; i < DREF_COUNT(cases); i++) {
        call c;
        call_init(&c, text, FILL_TAME, "f32[3, 40]; %s", cases[i].scalars);
        ck_assert_int_eq(rig_compare(&r, &c, 0), cases[i].expected);
        call_fini(&c);
    }
    rig_close(&r);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("maps", &tests);
    tcase_add_loop_test(tests, random_tasks_agree, 0, rig_targets());
    tcase_add_test(tests, threads_share_long_and_joined_stages);
    tcase_add_loop_test(tests, transposes_leave_no_gaps, 0, dref_test_scale(2, 5 * rig_targets()));
    tcase_add_loop_test(tests, lanes_share_a_blocks_scale_only_within_the_block, 0,
                        dref_test_scale(2, rig_targets()));
    tcase_add_loop_test(tests, each_operation_is_rounded_before_the_next, 0, rig_targets());
    tcase_add_test(tests, what_the_host_can_work_out_has_the_same_bits_in_a_kernel);
    tcase_add_loop_test(tests, long_integers_wrap_and_round_as_in_the_interpreter, 0,
                        dref_test_scale(1, rig_targets()));
    tcase_add_test(tests, the_vast_axes_of_an_empty_tensor_take_no_time);
    tcase_add_test(tests, a_store_in_place_sees_earlier_steps);
    tcase_add_loop_test(tests, large_tasks_still_run, 0,
                        rig_is_on_card() ? dref_test_scale(1, 2) : 2);
    tcase_add_test(tests, a_long_sum_keeps_its_digits);
    tcase_add_loop_test(tests, a_stray_subscript_is_reported_as_the_interpreter_does, 0,
                        DREF_COUNT(stray_subscripts));
    tcase_add_test(tests, an_unproved_launch_is_still_checked);
    tcase_add_test(tests, a_guard_neither_hides_a_bad_subscript_nor_makes_one);
    return suite;
}
