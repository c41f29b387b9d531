/* softmax_mean against the interpreter, in tiles and not. */
#include <math.h>

#include "tests/unit/backends/rig.h"

#define ROUNDED 2e-5
#define PICK(array, random) ((array)[dref_test_random(random) % DREF_COUNT(array)])

#define OVER_Q_K_V(output, statement)                                                              \
    "task t(q: float[G, R, S, D], k: float[G, T, D], v: float[G, T, E])\n"                         \
    "    -> (y: " output "[G, R, S, E]) {\n" statement "\n}"
#define DOT "sum(d < D: q[g, r, i, d] * k[g, j, d])"
#define MEAN(keys, score) "softmax_mean(j < " keys ": " score ", v[g, j, e])"

static const char *const means[] = {
    OVER_Q_K_V("f32", "y[g, r, i, e] = " MEAN("T", DOT " / 8")),
    /* Causal, where the first queries may see nothing. */
    OVER_Q_K_V("f32", "y[g, r, i, e] = " MEAN("T - S + i + 1", DOT " / 8")),
    /* Rows that grow shorter, a cap, a bias and an epilogue. */
    OVER_Q_K_V("f32", "y[g, r, i, e] = 2 * " MEAN("T - 7 * i", "tanh(" DOT ") - j / 64") " + e"),
    /* A window, so that whole blocks of keys weigh nothing, and in some rows all of them. */
    OVER_Q_K_V("f32", "y[g, r, i, e] = " MEAN("T", DOT " + (j > 40 * i ? 0 : log(0.0))")),
    /* Prologues on all three, and values that are read down their columns. */
    OVER_Q_K_V("f32", "y[g, r, i, e] = softmax_mean(j < minimum(T, E):\n"
                      "    sum(d < D: (q[g, r, i, d] / 4) * abs(k[g, j, d])),\n"
                      "    v[g, minimum(e, T - 1), j] + 1)"),
    OVER_Q_K_V("f64", "y[g, r, i, e] = softmax_mean(j < minimum(i + 1, T):\n"
                      "    sum(d < D: f64(q[g, r, i, d]) * k[g, j, d]), f64(v[g, j, e]))"),
    /* An f32 product in an f64 score. */
    OVER_Q_K_V("f32", "y[g, r, i, e] = " MEAN("T - i", "tanh(" DOT " / 8) * f64(3)")),
    /* A mask around the sum, and a value that is the same in all columns. */
    OVER_Q_K_V("f32",
               "y[g, r, i, e] = softmax_mean(j < T: j <= i ? " DOT " : log(0.0), v[g, j, 0])"),
    /* These have no tiles: a score that is given, one for each column, and two indices. */
    OVER_Q_K_V("f32", "y[g, r, i, e] = " MEAN("T", "k[g, j, 0] * i")),
    OVER_Q_K_V("f32", "y[g, r, i, e] = " MEAN("T", "v[g, j, e] * q[g, r, i, 0]")),
    OVER_Q_K_V("f32", "y[g, r, i, e] = softmax_mean(h < G, j < T: k[h, j, 0], v[h, j, e])"),
};

START_TEST(means_agree_at_edge_sizes)
{
    static const int query_counts[] = {1, 2, 3, 7, 9, 13};
    static const int key_counts[] = {1, 2, 15, 16, 17, 65, 257, 300};
    static const int depths[] = {1, 7, 16, 33};
    static const int widths[] = {1, 8, 17, 65};
    uint64_t random = dref_test_seed() + (uint64_t)_i;

    /* A sample has about half of the tasks, each at one width. */
    int sampled = (int)(dref_test_random(&random) % (uint64_t)(2 * rig_targets()));
    for (int target = 0; target < rig_targets(); target++) {
        if (dref_test_scale(target != sampled, 0))
            continue;

        rig r = rig_open_chosen(target, 1 + _i % 3);
        for (int round = 0; round < dref_test_scale(rig_is_on_card() ? 3 : 6, 30); round++) {
            int s = PICK(query_counts, &random);
            int t = PICK(key_counts, &random);
            int d = PICK(depths, &random);
            int e = PICK(widths, &random);
            rig_check(&r, means[_i], ROUNDED, "f32[2, %d, %d, %d]; bf16[2, %d, %d]; f32[2, %d, %d]",
                      1 + round % 2, s, s * t * e > 20000 ? 1 : d, t, s * t * e > 20000 ? 1 : d, t,
                      e);
        }
        rig_close(&r);
    }
}
END_TEST

/* Queries, keys, depth and columns: none of each, then more of each than a block holds. */
START_TEST(empty_and_long_sides_agree)
{
    static const int sizes[][4] = {{0, 9, 4, 4},    {9, 0, 4, 4},     {9, 9, 0, 4},
                                   {9, 9, 4, 0},    {2100, 9, 2, 2},  {1, 9000, 3, 2},
                                   {9, 20, 600, 2}, {9, 20, 1, 1100}, {1, 5, 4200, 2},
                                   {2, 5, 1, 4200}, {130, 600, 2, 2}};

    /* With this many threads, each has the smallest workspace. */
    rig r = rig_open_chosen(-1, _i ? 64 : 2);
    for (size_t i = 0; i < DREF_COUNT(sizes); i++) {
        const int *size = sizes[i];
        rig_check(&r, means[_i], ROUNDED, "f32[1, 1, %d, %d]; bf16[1, %d, %d]; f32[1, %d, %d]",
                  size[0], size[2], size[1], size[2], size[1], size[3]);
    }
    rig_close(&r);
}
END_TEST

START_TEST(what_is_not_finite_spoils_only_the_rows_that_see_it)
{
    static const float bad[] = {NAN, INFINITY, -INFINITY};
    rig r = rig_open_chosen((int)((dref_test_seed() + (uint64_t)_i) % (uint64_t)rig_targets()), 1);
    for (int i = 0; i < 12; i++) {
        call c;
        call_init(&c, means[1], FILL_TAME, "f32[1, 1, %d, 3]; f32[1, 270, 3]; f32[1, 270, 3]",
                  i % 2 ? 3 : 20);
        float *keys_or_values = c.data[1 + i / 2 % 2];
        keys_or_values[268 * 3 + 1] = bad[i / 4];
        ck_assert_int_eq(rig_compare(&r, &c, ROUNDED), DREF_OK);
        call_fini(&c);
    }
    rig_close(&r);
}
END_TEST

/* On a CPU, threads share out the keys of so few rows. Rows that grow shorter leave some shares
 * with none of their keys, and a window with only scores of -inf. */
START_TEST(shares_of_the_keys_agree)
{
    static const char *const tasks[] = {
        OVER_Q_K_V("f32", "y[g, r, i, e] = " MEAN("T - 1100 * i", DOT " + (j < 900 ? -inf : 0)")),
        OVER_Q_K_V("f64", "y[g, r, i, e] = " MEAN("T - 1100 * i",
                                                  "f64(k[g, j, 0]) + "
                                                  "sum(d < D: f64(q[g, r, i, d]) * k[g, j, d])")),
    };
    static const float odd[] = {1, 60, NAN, INFINITY, -INFINITY};

    rig r = rig_open_chosen(-1, 16);
    for (size_t i = 0; i < 2 * DREF_COUNT(odd); i++) {
        call c;
        call_init(&c, tasks[_i], FILL_TAME, "f32[1, %d, 2, 64]; f32[1, 2100, 64]; f32[1, 2100, 1]",
                  i % 2 ? 5 : 1);
        float *keys = c.data[1];
        keys[(i % 2 ? 1500 : 2099) * 64] = odd[i / 2];
        ck_assert_int_eq(rig_compare(&r, &c, 10 * ROUNDED), DREF_OK);
        call_fini(&c);
    }
    rig_close(&r);
}
END_TEST

START_TEST(a_quantised_cache_agrees)
{
    rig r = rig_open_chosen(-1, 2);
    for (int queries = 1; queries < 10; queries += 8)
        rig_check(&r, means[1], ROUNDED, "f32[1, 1, %d, 32]; q8[1, 40, 32]; q4[1, 40, 64]",
                  queries);
    rig_close(&r);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("attention", &tests);
    tcase_add_loop_test(tests, means_agree_at_edge_sizes, 0, DREF_COUNT(means));
    tcase_add_loop_test(tests, empty_and_long_sides_agree, dref_test_scale(1, 0), 2);
    tcase_add_loop_test(tests, what_is_not_finite_spoils_only_the_rows_that_see_it, 0,
                        dref_test_scale(1, rig_targets()));
    if (!rig_is_on_card())
        tcase_add_loop_test(tests, shares_of_the_keys_agree, 0, dref_test_scale(1, 2));
    tcase_add_test(tests, a_quantised_cache_agrees);
    return suite;
}
