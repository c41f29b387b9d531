#include "tests/unit/task/harness.h"

#define SIZES(inputs, value) "task t(" inputs ") -> (y: i64[]) { attr D = 4; y[] = " value " }"
#define READ(text) "task t(x: i32[N], n: i64) -> (y: i32[N]) { y[i] = " text " }"
#define HIGHEST "9223372036854775807"
#define APPEND                                                                                     \
    "task append(c: f32[T], r: f32[S], pos: i64) -> (out: f32[T] shares c) {\n"                    \
    "    assert pos + S <= T, \"the cache is full\"\n"                                             \
    "    for s < S: out[pos + s] = r[s]\n"                                                         \
    "}"

static const dref_test_row launches[] = {
    /* Symbols. */
    {SIZES("x: f32[S, H * D]", "10 * S + H"), "f32[2, 12]", .expected = "i64[] 23"},
    {SIZES("x: f32[A + B, 2 * (B - 1), 9 - C]", "100 * A + 10 * B + C"), "f32[5, 4, 2]",
     .expected = "i64[] 237"},
    {SIZES("x: f32[H * E, E, H]", "H"), "f32[0, 0, 5]", .expected = "i64[] 5"},
    {SIZES("x: f32[H * n], n: i32", "H"), "f32[6]; 3", .expected = "i64[] 2"},
    {SIZES("x: f32[H * num_workers]", "H"), "f32[6]", .expected = "i64[] 2"},
    {SIZES("x: f32[S, H * D]", "H"), "f32[2, 10]",
     .expected = "bind: invalid_argument: t: input 'x' must be f32[S, H * D], but is f32[2, 10]: "
                 "axis 1 cannot be H * D, with D = 4"},
    {SIZES("x: f32[N + 2]", "N"), "f32[1]", .expected = "bind: ...cannot be N + 2"},
    {SIZES("x: f32[N], z: f32[N]", "N"), "f32[2]; f32[3]",
     .expected = "bind: ...'z' ... is f32[3]: axis 0 is not N, with N = 2 as 'x' is f32[2]"},
    {SIZES("x: f32[N, N // 2]", "N"), "f32[5, 3]",
     .expected = "bind: ...is not N // 2, with N = 5"},

    /* Kinds, dtypes and ranks. */
    {SIZES("x: f32[N]", "N"), "", .expected = "type: invalid_argument: t takes 1 input, not 0"},
    {SIZES("x: f32[N]", "N"), "f16[1]", .expected = "type: ...must be f32[N], but is f16[1]"},
    {SIZES("x: float[N]", "N"), "i32[1]", .expected = "type: invalid_argument: ..."},
    {SIZES("x: int[N]", "N"), "bool[1]", .expected = "type: invalid_argument: ..."},
    {SIZES("x: f32[N]", "N"), "f32[1, 1]", .expected = "type: ...but is f32[1, 1]"},
    {SIZES("x: f32[]", "1"), "3", .expected = "type: ...but is the integer 3"},
    {SIZES("x: any[], z: like(x)[]", "1"), "u8[]; i8[]", .expected = "type: ...and 'x' is u8"},
    {"task t(x: float[N]) -> (y: like(x)[N] shares x) { y[i] = 0 }", "q8[32]",
     .expected = "type: invalid_argument: ...cannot share 'x', which is q8[32]"},
    {"task t() -> (y: q4[32]) { y[i] = 0 }", "", .expected = "type: unsupported: ..."},
    {SIZES("n: i64", "n"), "i64[]", .expected = "type: ...must be a scalar i64, but is i64[]"},
    {SIZES("n: i64", "n"), "1.5", .expected = "type: ...but is the float 1.5"},
    {SIZES("n: i64", "n"), "text", .expected = "type: ...but is the string \"text\""},
    {SIZES("n: i8", "n"), "128", .expected = "type: ...but is the integer 128"},
    {SIZES("n: u32", "n"), "-1", .expected = "type: ...but is the integer -1"},
    {SIZES("a: i8, b: f16, c: bool, d: float", "a + b + c + d"), "-128; 2049; true; 1",
     .expected = "i64[] 1922"},
    {SIZES("x: any[1], z: f32[1]", "z[x[0]]"), "f32[1]; f32[1]",
     .expected = "type: invalid_argument: t, for the dtypes...an index must be an integer..."},
    {"task t(x: float[N]) -> (y: f32[N] shares x) { y[i] = 0 }", "f16[1]",
     .expected = "type: ...cannot share 'x', which is f16[1]"},

    /* Outputs and lets. */
    {"task t(x: f32[N]) -> (y: f32[N + 1] shares x) { y[i] = 0 }", "f32[1]",
     .expected = "bind: invalid_argument: ...is f32[2], so it cannot share 'x', which is f32[1]"},
    {"task t(n: i64) -> (y: f32[n - 1]) { y[i] = 0 }", "0",
     .expected = "bind: invalid_argument: ...is negative: n - 1, with n = 0"},
    {"task t(n: i64) -> (y: f32[n * n]) { y[i] = 0 }", "4294967296",
     .expected = "bind: invalid_argument: ...overflows..."},
    {"task t(n: i64) -> (y: f32[n, n]) { y[i, j] = 0 }", "4294967296",
     .expected = "bind: out_of_memory: ..."},
    {"task t(n: i64) -> (y: f32[]) { let a[i < n] = i; let b[i < n] = i; y[] = 0 }",
     "1000000000000000000", "bind: out_of_memory: ...lets are too large...",
     "@let:a=stored; @let:b=stored"},
    {SIZES("n: i64", "0; let a[i < n, j < i64(sqrt(i))] = 1"), "5",
     .expected = "bind: invalid_argument: ...axis 1 of 'a' has no known limit..."},
    {SIZES("n: i64", "0; let a[i < n, j < minimum(i64(sqrt(i)), n)] = 1"), "5",
     .expected = "i64[] 0"},

    /* Assertions. */
    {SIZES("n: i64", "0; let end = n + 1; let last = end // 2; assert last < 9"), HIGHEST,
     .expected = "bind: assertion: ...last < 9 overflows..."},
    {SIZES("n: i64", "0; let hash = n * n; assert n > 0"), HIGHEST, .expected = "i64[] 0"},
    {APPEND, "f32[4]; f32[2] 8 9; 2", .expected = "f32[4] 0 1 8 9"},
    {APPEND, "f32[4]; f32[2]; 3",
     .expected = "bind: assertion: append: the cache is full: pos + S <= T is false, with pos = 3, "
                 "S = 2, T = 4"},
    {APPEND, "f32[4]; f32[2]; " HIGHEST, .expected = "bind: assertion: ...overflows..."},
    {APPEND, "f32[4]; f32[2]; -1",
     .expected = "bind: out_of_range: append: index -1 is out of range for axis 0, of size 4, in "
                 "out[pos + s], with pos = -1"},
    {"task t(s: f32) -> (y: f32[]) { attr top = 1.5; assert s < top; y[] = 0 }", "2.5",
     .expected = "bind: assertion: t: an assertion failed: ...with s = 2.5, top = 1.5"},

    /* Subscripts that are certainly wrong are refused before anything is written. */
    {READ("x[i + 1]"), "i32[3]; 0", .expected = "bind: out_of_range: t: index 3 ..."},
    {READ("x[i * n]"), "i32[3]; " HIGHEST, .expected = "bind: out_of_range: ..."},
    {READ("x[n]"), "i32[3]; -9223372036854775808", .expected = "bind: out_of_range: ..."},
    {READ("x[i * i]"), "i32[3]; 0", .expected = "bind: out_of_range: t: index 4 ..."},
    {READ("sum(j < i + n: x[j])"), "i32[3]; 2", .expected = "bind: out_of_range: t: index 3 ..."},

    /* The rest are checked as they are used. */
    {READ("x[x[i]]"), "i32[3] 2 0 1; 0", .expected = "i32[3] 1 2 0"},
    {READ("x[x[i]]"), "i32[3] 2 -1 1; 0", .expected = "run: out_of_range: t: index -1 ..."},
    {READ("sum(j < x[i]: x[j])"), "i32[2] 1 3; 0", .expected = "run: out_of_range: t: index 2 ..."},
    {READ("x[i] ? x[i + 1] : 9"), "i32[3] 1 5 0; 0", .expected = "i32[3] 5 0 9"},
    {READ("x[i] ? x[i + 1] : 9"), "i32[3] 1 5 1; 0", .expected = "run: out_of_range: ..."},
    {READ("n ? x[i + 1] : 9"), "i32[3]; 1", .expected = "run: out_of_range: ..."},
    {READ("x[i * i - i * i]"), "i32[3] 4 5 6; 0", .expected = "i32[3] 4 4 4"},
    {"task t(k: u64[1]) -> (y: u64[]) { y[] = k[k[0]] }", "u64[1] 18446744073709551615",
     .expected = "run: out_of_range: ..."},
};

START_TEST(a_launch_is_accepted_or_refused_with_its_values)
{
    const dref_test_row *row = &launches[_i];
    dref_test_outcome outcome = dref_test_run_task(row->subject, row->attrs, row->args);
    dref_test_expect(row, &outcome);
}
END_TEST

/* With N = 6 and n = 2. A kernel runs these without a check. */
static const char *const provable[] = {
    READ("x[N - 1 - i]"),
    READ("x[i // n] + x[(i + n) % N] + x[(i - n) % N] + x[i // 2 * 2 + 1]"),
    READ("x[minimum(i + n, N - 1)] + x[maximum(i - n, 0)] + x[abs(i - n)]"),
    READ("i > 0 ? x[i - 1] : 0"),
    READ("i == 0 ? 0 : x[i - 1]"),
    READ("i < n ? x[i + N - n] : x[i - n]"),
    READ("not (i < n or i + n >= N) ? x[i - n] + x[i + n] : 0"),
    READ("i + 1 < N and x[i + 1] > 0"),
    READ("2 * i + 1 < N ? x[2 * i + 1] : 0"),
    READ("x[i > 0 ? i - 1 : 0]"),
    READ("n == 1 ? x[100] : 0"),
    READ("sum(j < i + 1: x[i - j])"),
    READ("sum(j < i: x[i - 1])"),
    READ("sum(j < n - 2: x[100])"),
    READ("sum(j < 3: i + j >= 1 and i + j - 1 < N ? x[i + j - 1] : 0)"),
    READ("sum(h < N // n, d < n: x[h * n + d])"),
};

START_TEST(common_subscripts_are_proved)
{
    dref_test_outcome outcome = dref_test_run_task(provable[_i], NULL, "i32[6]; 2");
    ck_assert_msg(outcome.status == DREF_OK && outcome.proved, "%s: %s", provable[_i],
                  outcome.text);
}
END_TEST

/* With N = 6 and the highest n. Each guard falls just short, or holds only because a sum wraps. */
static const char *const unprovable[] = {
    READ("i != 0 ? x[i - 2] : 0"),     READ("i != 5 ? x[i + 2] : 0"),
    READ("i >= 1 ? x[i - 2] : 0"),     READ("i > 0 or i < 3 ? x[i - 1] : 0"),
    READ("i + n <= n ? x[i + 5] : 0"), READ("sum(j < 2: j + n > n ? 0 : x[j + 5])"),
};

START_TEST(a_weak_guard_leaves_the_check_in)
{
    dref_test_outcome outcome = dref_test_run_task(unprovable[_i], NULL, "i32[6]; " HIGHEST);
    dref_test_expect(&(dref_test_row){unprovable[_i], .expected = "run: out_of_range..."},
                     &outcome);
    ck_assert(!outcome.proved);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("task binding", &tests);
    tcase_add_loop_test(tests, a_launch_is_accepted_or_refused_with_its_values, 0,
                        DREF_COUNT(launches));
    tcase_add_loop_test(tests, common_subscripts_are_proved, 0, DREF_COUNT(provable));
    tcase_add_loop_test(tests, a_weak_guard_leaves_the_check_in, 0, DREF_COUNT(unprovable));
    return suite;
}
