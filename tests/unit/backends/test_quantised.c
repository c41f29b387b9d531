/* Kernels that read q8 and q4, against the interpreter. Tame sums are exact in any order. */
#include "tests/unit/backends/rig.h"

#define EXACT 0
#define PICK(array, random) ((array)[dref_test_random(random) % DREF_COUNT(array)])

/* A sample has two neighbouring widths. */
static int target_at(int number)
{
    return (int)((dref_test_seed() + (uint64_t)number) % (uint64_t)rig_targets());
}

static const char *const dtypes[] = {"q8", "q4"};

/* Multiplies the first L columns, or L steps of depth, so that runs end within a block. */
static const char *const products[] = {
    "task t(x: f32[M, K], w: float[N, K], L: i64) -> (y: f32[M, N]) {\n"
    "    y[i, j] = sum(k < K - L: x[i, k] * w[j, k])\n}",
    "task t(x: f32[M, N], w: float[N, K], L: i64) -> (y: f32[M, K - L]) {\n"
    "    y[i, k] = sum(j < N: x[i, j] * w[j, k])\n}",
};

START_TEST(products_agree_at_edge_sizes)
{
    static const int row_counts[] = {1, 1, 3, 5, 13};
    static const int line_counts[] = {1, 3, 4, 17, 65, 270};
    static const int block_counts[] = {1, 2, 3, 9, 17, 35};
    static const int left_out[] = {0, 0, 1, 13, 24};
    uint64_t random = dref_test_seed() + (uint64_t)_i;
    rig r = rig_open_chosen(target_at(_i), 1 + _i % 2);

    for (int i = 0; i < 4; i++) {
        /* A sample gives each width one dtype in each layout. */
        if (dref_test_scale((i / 2 + i + _i) % 2, 0))
            continue;
        for (int round = 0; round < dref_test_scale(rig_is_on_card() ? 4 : 12, 60); round++) {
            int m = PICK(row_counts, &random);
            int n = PICK(line_counts, &random);
            int k = 32 * PICK(block_counts, &random);
            rig_check(&r, products[i / 2], EXACT, "f32[%d, %d]; %s[%d, %d]; %d", m, i / 2 ? n : k,
                      dtypes[i % 2], n, k, PICK(left_out, &random));
        }
    }
    rig_close(&r);
}
END_TEST

/* Loads in whole vectors, off their alignment, past a guard, down a column, and one at a time. */
static const char *const loads =
    "task t(w: float[N, K], at: i64) -> (a: f32[N, K], b: f32[N, K], c: f32[K, N], d: f64[N]) {\n"
    "    a[j, k] = w[j, k] + 1\n"
    "    b[j, k] = k + at >= 0 and k + at < K ? w[j, k + at] : 7\n"
    "    c[k, j] = w[j, k]\n"
    "    d[j] = f64(w[j, K - 1 - j]) + max(k < K - 3: w[j, k + 3])\n}";

START_TEST(every_load_gives_the_exact_element)
{
    rig r = rig_open_chosen(target_at(_i), 1);
    for (int i = 0; i < dref_test_scale(1, 2); i++) {
        for (int at = -17; at <= 17; at += 3) {
            call c;
            call_init(&c, loads, FILL_WILD, "%s[19, 96]; %d", dtypes[(i + _i) % 2], at);
            ck_assert_int_eq(rig_compare(&r, &c, EXACT), DREF_OK);
            call_fini(&c);
        }
    }
    rig_close(&r);
}
END_TEST

START_TEST(a_quantised_factor_can_be_a_prologue)
{
    const char *text = "task t(x: float[M, K], w: float[N, K]) -> (y: f32[M, N]) {\n"
                       "    y[i, j] = sum(k < K - 5: x[i, k] * abs(w[j, k + 5]))\n}";
    rig r = rig_open_chosen(-1, 2);
    for (int rows = 1; rows < 10; rows += 8)
        rig_check(&r, text, EXACT, "q4[%d, 288]; q8[37, 288]", rows);
    rig_close(&r);
}
END_TEST

Suite *dref_test_suite(void)
{
    int widths = dref_test_scale(2, rig_targets());
    TCase *tests;
    Suite *suite = rig_suite_create("quantised", &tests);
    tcase_add_loop_test(tests, products_agree_at_edge_sizes, 0, widths);
    tcase_add_loop_test(tests, every_load_gives_the_exact_element, 0, widths);
    tcase_add_test(tests, a_quantised_factor_can_be_a_prologue);
    return suite;
}
