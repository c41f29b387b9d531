#include "tests/unit/task/harness.h"

#define VALUE(dtype, text) "task t() -> (y: " dtype "[]) { y[] = " text " }", ""
#define MAP(dtype, text) "task t(x: any[N]) -> (y: " dtype "[N]) { y[i] = " text " }"
#define ZIP(dtype, text) "task t(a: any[N], b: any[N]) -> (y: " dtype "[N]) { y[i] = " text " }"
#define FOLD(dtype, text) "task t(x: any[N]) -> (y: " dtype "[]) { y[] = " text " }"
#define WEIGH "task t(s: any[N], v: any[N]) -> (y: f32[]) { y[] = softmax_mean(i < N: s[i], v[i]) }"
#define LOWEST "-9223372036854775808"

static const dref_test_row expressions[] = {
    {VALUE("i64", "2 + 3 * 4 - 10 // 3 % 2 - -1"), .expected = "i64[] 14"},
    {VALUE("i64", "not 1 > 2 and 0 or 3 >= 3 ? 7 : 8"), .expected = "i64[] 7"},
    {VALUE("i64", "false ? 1 : true ? 2 : 3"), .expected = "i64[] 2"},
    {VALUE("f64", "7 / 2 + .5 + 1. + 1e1"), .expected = "f64[] 15"},
    {VALUE("i64", "10 * worker_rank + num_workers"), .expected = "i64[] 13"},
    {VALUE("f32", "-inf"), .expected = "f32[] -inf"},

    /* Division floors, and no divisor traps. */
    {ZIP("i64", "a[i] // b[i]"), "i64[5] 7 -7 7 5 " LOWEST "; i64[5] 2 2 -2 0 -1",
     .expected = "i64[5] 3 -4 -4 0 " LOWEST},
    {ZIP("i64", "a[i] % b[i]"), "i64[5] 7 -7 7 5 " LOWEST "; i64[5] 2 2 -2 0 -1",
     .expected = "i64[5] 1 1 -1 0 0"},
    {ZIP("f64", "a[i] // b[i]"), "f64[4] 1 -7.5 1 -1; f64[4] 0.1 2 0 inf",
     .expected = "f64[4] 9 -4 inf -1"},
    {ZIP("f64", "a[i] % b[i]"), "f64[3] -7.5 7.5 1; f64[3] 2 -2 0",
     .expected = "f64[3] 0.5 -0.5 nan"},
    {ZIP("f32", "a[i] / b[i]"), "i32[3] 1 1 0; i32[3] 4 0 0", .expected = "f32[3] 0.25 inf nan"},

    /* Functions, against tables. */
    {MAP("f32", "exp(x[i])"), "f32[3] 1 -inf 100", .expected = "f32[3] 2.7183 0 inf"},
    {MAP("f32", "log(x[i])"), "f32[3] 10 0 -1", .expected = "f32[3] 2.3026 -inf nan"},
    {MAP("f32", "sqrt(x[i]) + rsqrt(x[i]) + pow(x[i], 3)"), "f32[1] 4", .expected = "f32[1] 66.5"},
    {MAP("f32", "i ? sin(x[i]) : cos(x[i])"), "f32[2] 1 1", .expected = "f32[2] 0.5403 0.84147"},
    {MAP("f32", "i ? erf(x[i]) : tanh(x[i])"), "f32[2] 1 1", .expected = "f32[2] 0.76159 0.8427"},
    {MAP("f32", "sigmoid(x[i])"), "f32[3] 1 -1000 1000", .expected = "f32[3] 0.73106 0 1"},
    {MAP("f32", "silu(x[i])"), "f32[1] 2", .expected = "f32[1] 1.7616"},
    {MAP("f32", "gelu(x[i])"), "f32[2] 1 -1", .expected = "f32[2] 0.84134 -0.15866"},
    {MAP("f32", "gelu_tanh(x[i])"), "f32[2] 1 -1", .expected = "f32[2] 0.84119 -0.15881"},
    {MAP("f32", "round(x[i])"), "f32[4] 0.5 1.5 2.5 -2.6", .expected = "f32[4] 0 2 2 -3"},
    {MAP("f32", "10 * floor(x[i]) + ceil(x[i])"), "f32[2] 1.5 -1.5", .expected = "f32[2] 12 -21"},
    {MAP("f32", "relu(x[i])"), "f32[3] -1 2 nan", .expected = "f32[3] 0 2 nan"},
    {MAP("i64", "abs(round(x[i]))"), "i64[1] -9007199254740993",
     .expected = "i64[1] 9007199254740993"},
    {MAP("bool", "isnan(x[i])"), "f16[2] nan inf", .expected = "bool[2] 1 0"},
    {ZIP("f32", "minimum(a[i], b[i])"), "f32[3] nan 1 1; f32[3] 0 nan 2",
     .expected = "f32[3] nan nan 1"},
    {MAP("i32", "(x[i] == x[i]) + 2 * (x[i] != x[i]) + 4 * (x[i] >= 0)"), "f32[2] nan 1",
     .expected = "i32[2] 2 5"},

    /* Weights of 1 and 3, at any height; masks; and scores that are not finite. */
    {WEIGH, "f32[2] 0 1.0986123; f32[2] 4 8", .expected = "f32[] 7"},
    {WEIGH, "f64[3] 1001.0986123 -inf 1000; i32[3] 8 99 4", .expected = "f32[] 7"},
    {WEIGH, "i32[2] -1000 -1000; i32[2] 1 2", .expected = "f32[] 1.5"},
    {WEIGH, "f32[0]; f32[0]", .expected = "f32[] 0"},
    {WEIGH, "f32[2] -inf -inf; f32[2] 4 8", .expected = "f32[] 0"},
    {WEIGH, "f32[2] -inf 0; f32[2] nan 8", .expected = "f32[] nan"},
    {WEIGH, "f32[2] nan 0; f32[2] 4 8", .expected = "f32[] nan"},
    {WEIGH, "f32[2] 0 inf; f32[2] 4 8", .expected = "f32[] nan"},
    {VALUE("f64", "softmax_mean(i < 2, j < 3: 0, 5) + softmax_mean(i < 4: 0, i)"),
     .expected = "f64[] 6.5"},
    {"task t(softmax_mean: f32[N]) -> (y: f32[]) { y[] = softmax_mean[0] }", "f32[1] 3",
     .expected = "f32[] 3"},
    {"task t(x: f32[N]) -> (y: f32[N]) { attr softmax_mean = \"i8\"\n"
     " y[i] = softmax_mean(i < 1 ? x[i] : softmax_mean(j < N: 0, x[j])) }",
     "f32[2] 1.5 5.5", .expected = "f32[2] 1 3"},

    /* Conversions and promotion. */
    {MAP("i8", "x[i]"), "f32[4] 300 -300 nan -1.9", .expected = "i8[4] 127 -128 0 -1"},
    {MAP("i8", "x[i]"), "i32[2] 300 -129", .expected = "i8[2] 44 127"},
    {MAP("i32", "u8(x[i]) + x[i] * 2"), "i8[2] -1 100", .expected = "i32[2] 253 300"},
    {MAP("bool", "x[i]"), "i32[3] 256 0 -1", .expected = "bool[3] 1 0 1"},
    {MAP("f16", "x[i] + 1 + 1"), "f16[1] 2048", .expected = "f16[1] 2050"},
    {MAP("f16", "f16(x[i] + 1) + 1"), "f16[1] 2048", .expected = "f16[1] 2048"},
    {MAP("f16", "x[i]"), "f64[1] 2049.0000001", .expected = "f16[1] 2050"},
    {MAP("f64", "x[i] * 0.1"), "f32[1] 1", .expected = "f64[1] 0.10000000149"},
    {MAP("f64", "x[i] * f64(0.1)"), "f32[1] 1", .expected = "f64[1] 0.1"},
    {MAP("f64", "x[i] * 0.1"), "i32[1] 1", .expected = "f64[1] 0.1"},
    {MAP("u64", "x[i] // 2 + 1"), "u64[1] 18446744073709551615",
     .expected = "u64[1] 9223372036854775808"},
    {MAP("bool", "x[i] > -1"), "u64[1] 5", .expected = "bool[1] 1"},
    {ZIP("bool", "a[i] < b[i]"), "i8[1] -1; u64[1] 0", .expected = "bool[1] 1"},

    /* Reductions. */
    {FOLD("f32", "sum(i < N: x[i]) + prod(i < N: x[i])"), "f32[3] 2 3 4", .expected = "f32[] 33"},
    {FOLD("f32", "sum(i < N: x[i]) + prod(i < N: x[i])"), "f32[0]", .expected = "f32[] 1"},
    {FOLD("i32", "10 * max(i < N: x[i]) + min(i < N: x[i])"), "i8[3] -2 -1 -3",
     .expected = "i32[] -13"},
    {FOLD("f32", "max(i < N: x[i])"), "f32[3] 1 nan 2", .expected = "f32[] nan"},
    {FOLD("f32", "max(i < N: x[i])"), "f32[0]", .expected = "f32[] -inf"},
    {FOLD("u64", "min(i < N: x[i])"), "u64[1] 18446744073709551614",
     .expected = "u64[] 18446744073709551614"},
    {FOLD("i64", "argmax(i < N: x[i])"), "f32[4] 1 5 5 2", .expected = "i64[] 1"},
    {FOLD("i64", "argmin(i < N: x[i])"), "f32[4] 1 nan -inf nan", .expected = "i64[] 1"},
    {FOLD("i64", "argmax(i < N: x[i])"), "f32[2] -inf -inf", .expected = "i64[] 0"},
    {FOLD("i64", "argmax(i < 2, j < 3: x[3 * i + j])"), "i32[6] 0 1 2 3 9 5",
     .expected = "i64[] 4"},
    {FOLD("i32", "any(i < N: x[i] > 1) + 2 * all(i < N: x[i])"), "i32[3]", .expected = "i32[] 1"},
    {FOLD("i32", "any(i < N: x[i] > 1) + 2 * all(i < N: x[i])"), "i32[0]", .expected = "i32[] 2"},
    {FOLD("i64", "sum(i < N, j < i - 1: 1)"), "i32[5]", .expected = "i64[] 6"},
    {MAP("i32", "sum(j < i + 1: x[j])"), "i32[4]", .expected = "i32[4] 0 1 3 6"},
    {MAP("i32", "sum(j < x[i]: x[j])"), "i32[3] 3 1 2", .expected = "i32[3] 6 3 4"},
};

static const dref_test_row statements[] = {
    {"task t(x: f32[], s: f32) -> (y: f32[2], z: i32[]) { y[i] = x[] * s + i; z[] = y[1] }",
     "f32[] 3; 2", .expected = "f32[2] 6 7; i32[] 7"},
    {"task t(x: f32[N]) -> (y: f32[N]) {\n"
     "    let half = N // 2; let total = sum(i < N: x[i]); let twice[i < N] = 2 * x[i]\n"
     "    y[i] = twice[i] + total + total[] + half\n"
     "}",
     "f32[3]", .expected = "f32[3] 7 9 11"},
    {"task t(n: i64) -> (y: i32[3, 3]) { let a[i < 3, j < i + n] = 7; y[i, j] = a[i, j] }", "1",
     .expected = "i32[3, 3] 7 0 0 7 7 0 7 7 7"},
    {"task t(n: i64) -> (y: i32[]) { let a[i < n] = 7; y[] = sum(i < n: a[i]) }", "-4",
     .expected = "i32[] 0"},
    {"task t(x: f32[N]) -> (y: f32[2 * N]) { for i < N: y[2 * i] = x[i] + 1 }", "f32[2]",
     .expected = "f32[4] 1 0 2 0"},
    {"task t() -> (y: i32[2, 2]) { y[1, j] = j + 1 }", "", .expected = "i32[2, 2] 0 0 1 2"},
    {"task t(k: i32[N], x: f32[N]) -> (y: f32[3]) { for n < N: y[k[n]] += x[n] }",
     "i32[3] 2 0 2; f32[3] 1 2 4", .expected = "f32[3] 2 0 5"},
    {"task t(k: i32[N]) -> (y: i32[2]) { for n < N: y[k[n]] = n }", "i32[3] 1 1 1",
     .expected = "i32[2] 0 2"},
    {"task t(x: float[N]) -> (y: float[N] shares x) { for i < 2: y[i + 1] = x[i + 1] * 10 }",
     "bf16[4]", .expected = "bf16[4] 0 10 20 3"},
    {"task t(x: f32[N]) -> (y: f32[N]) { y[i] = 1; for i < N: y[i] += x[i]; y[i] = y[i] * 2 }",
     "f32[2]", .expected = "f32[2] 2 4"},
    {"task t(x: f32[M, N]) -> (y: f32[M, N]) { y[i, j] = x[i, j] }", "f32[1000000000000, 0]",
     .expected = "f32[1000000000000, 0]"},
};

#define WITH_ATTRS                                                                                 \
    "task t() -> (y: kind[N]) {\n"                                                                 \
    "    y[i] = on and mode != \"a\\\"b\" ? kind(gain) : -1\n"                                     \
    "    attr N = 1; attr gain = -2.5; attr on = true; attr mode = \"\"; attr kind = \"f32\"\n"    \
    "}",                                                                                           \
        ""

static const dref_test_row attrs[] = {
    {WITH_ATTRS, .expected = "f32[1] -2.5"},
    {WITH_ATTRS, "i8[2] 3 3", "N=2; gain=3; kind=i8"},
    {WITH_ATTRS, "f32[1] -1", "on=false"},
    {WITH_ATTRS, "f32[1] -1", "mode=a\"b"},
    {WITH_ATTRS, "create: invalid_argument: t: attr 'N' must be an int, but is the float 1.5",
     "N=1.5"},
    {WITH_ATTRS, "create: invalid_argument: t has no attr 'n'; it has N, gain, on, ...", "n=1"},
    {WITH_ATTRS, "create: invalid_argument: t: attr 'N' is given twice", "N=1; N=1"},
    {WITH_ATTRS, "create: invalid_argument: ...\"real\", which is not a dtype...", "kind=real"},
};

static void check_row(const dref_test_row *row)
{
    dref_test_outcome outcome = dref_test_run_task(row->subject, row->attrs, row->args);
    dref_test_expect(row, &outcome);
}

START_TEST(expressions_give_their_values)
{
    check_row(&expressions[_i]);
}
END_TEST

START_TEST(statements_write_their_elements)
{
    check_row(&statements[_i]);
}
END_TEST

START_TEST(attrs_are_set_by_the_caller)
{
    check_row(&attrs[_i]);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("task interpreter", &tests);
    tcase_add_loop_test(tests, expressions_give_their_values, 0, DREF_COUNT(expressions));
    tcase_add_loop_test(tests, statements_write_their_elements, 0, DREF_COUNT(statements));
    tcase_add_loop_test(tests, attrs_are_set_by_the_caller, 0, DREF_COUNT(attrs));
    return suite;
}
