/* Contractions against the interpreter. Sums of tame values are exact in any order, so unless a
 * test says otherwise its tolerance is zero. */
#include <math.h>
#include <string.h>

#include "tests/unit/backends/rig.h"

#define EXACT 0
#define ROUNDED 1e-5

/* Around the edges of vectors, tiles, slabs, the matvec's limits and blocks, at every width. */
static const int row_counts[] = {0, 1, 2, 4, 5, 6, 7, 13};
static const int column_counts[] = {0, 1, 3, 4, 8, 15, 16, 17, 32, 33, 63, 64, 65, 130, 513};
static const int depths[] = {0, 1, 3, 4, 15, 16, 17, 64, 255, 256, 257, 385, 530};

#define PICK(array, random) ((array)[dref_test_random(random) % DREF_COUNT(array)])

static void check_product(rig *r, bool transposed, const char *x, const char *w, int m, int n,
                          int k)
{
    if (transposed)
        rig_check(r, "linear", EXACT, "%s[%d, %d]; %s[%d, %d]; %s[%d]", x, m, k, w, n, k, x, n);
    else
        rig_check(r, "matmul", EXACT, "%s[%d, %d]; %s[%d, %d]", x, m, k, w, k, n);
}

START_TEST(both_layouts_agree_at_edge_sizes)
{
    static const char *const dtypes[][2] = {
        {"f32", "f32"}, {"f32", "bf16"}, {"f32", "f16"}, {"f64", "f64"}};
    uint64_t random = dref_test_seed() + (uint64_t)_i;
    rig r = rig_open_chosen(_i, 1);

    for (int i = 0; i < 2 * (int)DREF_COUNT(dtypes); i++) {
        /* A sample gives each width half of the pairs, and each pair two widths. */
        if (dref_test_scale((i / 2 + i + _i) % 2, 0))
            continue;
        for (int round = 0; round < dref_test_scale(rig_is_on_card() ? 8 : 25, 100); round++) {
            int m = PICK(row_counts, &random);
            int n = PICK(column_counts, &random);
            check_product(&r, i % 2, dtypes[i / 2][0], dtypes[i / 2][1], m, n,
                          PICK(depths, &random));
        }
    }
    rig_close(&r);
}
END_TEST

START_TEST(large_sides_are_cut_into_blocks)
{
    static const int sizes[][3] = {{2100, 5, 3}, {1200, 20, 260}, {7, 1100, 260}, {1, 4200, 70},
                                   {3, 9, 8300}, {4, 4200, 30},   {150, 150, 150}};
    rig r = rig_open_chosen(-1, _i);
    for (size_t i = 0; i < DREF_COUNT(sizes); i++) {
        for (int transposed = 0; transposed < 2; transposed++)
            check_product(&r, transposed, "f32", "f32", sizes[i][0], sizes[i][1], sizes[i][2]);
    }
    rig_close(&r);
}
END_TEST

/* Each takes x[B, M, K] and w[B, N, K]. */
#define OVER_X_AND_W(output, statement)                                                            \
    "task t(x: f32[B, M, K], w: bf16[B, N, K]) -> (y: " output ") {\n" statement "\n}"

static const char *const shapes_of_sum[] = {
    /* A batch, with an epilogue that narrows. */
    OVER_X_AND_W("f16[B, M, N]", "y[b, i, j] = relu(sum(k < K: x[b, i, k] * w[b, j, k]) - j)"),
    /* Rows from two loops, and prologues on both sides. */
    OVER_X_AND_W("f32[B, M, N]", "y[b, i, j] = sum(k < K: 2 * abs(w[0, j, k]) * (x[b, i, k] + 1))"),
    /* A depth from two loops. */
    OVER_X_AND_W("f32[M, N]", "y[i, j] = sum(b < B, k < K: x[b, i, k] * w[b, j, k])"),
    /* Two sums, of different depths. */
    OVER_X_AND_W("f32[M, N]", "y[i, j] = maximum(sum(k < K: x[0, i, k] * w[0, j, k]),"
                              "                  sum(b < B: w[b, j, 0] * x[b, i, 0]))"),
    /* Sums down columns. */
    OVER_X_AND_W("f32[B, K]", "y[b, k] = sum(j < N: w[b, j, k]) - sum(i < M: abs(x[b, i, k]))"),
    /* No rows, and weights that run backwards. */
    OVER_X_AND_W("f32[N]", "y[j] = sum(k < K: w[0, N - 1 - j, k] * x[0, 0, k])"),
    /* Ragged columns, where the first rows have none and must read nothing. */
    OVER_X_AND_W("f32[M, N]", "for i < M, j < minimum(i - 1, N):"
                              "    y[i, j] = sum(k < K: x[0, i - 2, k] * w[0, j, k])"),
    /* A ragged depth, and a store that adds and is not contiguous. */
    OVER_X_AND_W("f32[N, M]", "for i < M, j < N:"
                              "    y[j, i] += sum(k < K - 40 * i: x[0, i, k] * w[1, j, k])"),
    /* Both ragged. */
    OVER_X_AND_W("f32[M, N]", "for i < M, j < N - i:"
                              "    y[i, j] = sum(k < K - i: x[0, i, k] * w[0, j, k])"),
};

START_TEST(other_shapes_of_sum_agree)
{
    for (int target = 0; target < rig_targets(); target++) {
        if (dref_test_scale(target != _i % rig_targets(), 0))
            continue;

        uint64_t random = dref_test_seed() + (uint64_t)_i;
        rig r = rig_open_chosen(target, 1 + _i % 3);
        for (int round = 0; round < dref_test_scale(rig_is_on_card() ? 4 : 12, 12); round++) {
            int m = 1 + PICK(row_counts, &random);
            int n = PICK(column_counts, &random);
            int k = 1 + PICK(depths, &random);
            rig_check(&r, shapes_of_sum[_i], EXACT, "f32[2, %d, %d]; bf16[2, %d, %d]", m, k, n, k);
        }
        rig_close(&r);
    }
}
END_TEST

static const dref_attr causal = {"causal", {DREF_KIND_BOOL, .boolean = true}};

/* Rows end within a square, a band and a batch; and sums are whole after one slab, or several. */
START_TEST(a_transposed_epilogue_is_stored_in_squares)
{
    const char *text = "task t(x: f32[B, M, K], w: f32[N, K]) -> (y: bf16[B, N, M]) {\n"
                       "    let p[b < B, i < M, j < N] = sum(k < K: x[b, i, k] * w[j, k])\n"
                       "    y[b, j, i] = p[b, i, j] > 0 ? p[b, i, j] + x[b, i, 0] : w[j, 0] * i }";
    static const int sizes[][4] = {{1, 3, 37, 5}, {1, 5, 1, 9}, {3, 43, 21, 7}, {1, 101, 18, 530}};
    rig r = rig_open_chosen(_i, 1 + _i % 3);

    for (size_t i = 0; i < DREF_COUNT(sizes); i++)
        rig_check(&r, text, EXACT, "f32[%d, %d, %d]; f32[%d, %d]", sizes[i][0], sizes[i][1],
                  sizes[i][3], sizes[i][2], sizes[i][3]);
    rig_close(&r);
}
END_TEST

START_TEST(attention_never_reads_past_its_position)
{
    enum {
        ROWS = 300,
        WIDTH = 20
    };
    static const int steps[][2] = {{1, 0}, {1, 299}, {2, 63}, {9, 0}, {23, 245}};
    rig r = rig_open_chosen(_i, 1 + _i % 2);

    for (size_t i = 0; i < DREF_COUNT(steps); i++) {
        int queries = steps[i][0];
        int position = steps[i][1];
        call c;
        call_init(&c, "attention", FILL_TAME, "f32[2, %d, 7]; f32[1, %d, 7]; f32[1, %d, %d]; %d",
                  queries, ROWS, ROWS, WIDTH, position);
        c.attrs = &causal;
        c.attr_count = 1;

        /* Only the last query may see the first of these rows, and none the others. */
        float *values = c.data[2];
        for (int row = position + queries - 1; row < ROWS; row++)
            values[row * WIDTH + row % WIDTH] = NAN;

        ck_assert_int_eq(rig_compare(&r, &c, ROUNDED), DREF_OK);
        call_fini(&c);
    }
    ck_assert_uint_le(r.backend->compiles, 1);
    rig_close(&r);
}
END_TEST

START_TEST(a_padded_convolution_agrees)
{
    const dref_attr attrs[] = {{"padding", {DREF_KIND_INT, .integer = 1}},
                               {"stride", {DREF_KIND_INT, .integer = 1 + _i}}};
    rig r = rig_open_chosen(_i, 2);
    for (int filters = 3; filters < 10; filters += 4) {
        call c;
        call_init(&c, "conv2d", FILL_TAME, "f32[2, 30, 4, 37]; f32[%d, 30, 3, 3]", filters);
        c.attrs = attrs;
        c.attr_count = DREF_COUNT(attrs);
        ck_assert_int_eq(rig_compare(&r, &c, EXACT), DREF_OK);
        call_fini(&c);
    }
    rig_close(&r);
}
END_TEST

/* The image is written straight into tiles, or for a few filters into the staging area. */
START_TEST(images_of_every_width_agree)
{
    const dref_attr padding = {"padding", {DREF_KIND_INT, .integer = 1}};
    rig r = rig_open_chosen(_i, 1);
    for (size_t i = 0; i < DREF_COUNT(column_counts); i++) {
        for (int filters = 3; filters < 10 && column_counts[i] > 0; filters += 4) {
            call c;
            call_init(&c, "conv2d", FILL_TAME, "f32[1, 30, 1, %d]; f32[%d, 30, 3, 3]",
                      column_counts[i], filters);
            c.attrs = &padding;
            c.attr_count = 1;
            ck_assert_int_eq(rig_compare(&r, &c, EXACT), DREF_OK);
            call_fini(&c);
        }
    }
    rig_close(&r);
}
END_TEST

/* Two loops are read as one run only where they cover their axes. */
START_TEST(a_depth_of_whole_axes_agrees_with_one_of_parts)
{
    const char *text = "task t(x: f32[M, A, B], w: f32[N, A, B]) -> (y: f32[M, N]) {\n"
                       "    y[i, j] = sum(a < A, b < B: 2 * x[i, a, b] * w[j, a, b]) -\n"
                       "              sum(a < A, b < B - 1: x[i, a, b] * w[j, a, b])\n}";
    rig r = rig_open_chosen(-1, 1);
    for (int rows = 1; rows < 10; rows += 6)
        rig_check(&r, text, EXACT, "f32[%d, 100, 3]; f32[19, 100, 3]", rows);
    rig_close(&r);
}
END_TEST

START_TEST(a_bad_index_in_any_operand_is_reported)
{
    const char *text =
        "task t(x: f32[M, K], w: f32[E, N, K], at: i32[3]) -> (y: f32[M, N]) {\n"
        "    y[i, j] = sum(k < K: x[i, k + at[0]] * w[at[1], j, k]) + x[i, at[2]]\n}";
    dref_error err;
    rig r = rig_open_chosen(-1, 2);

    for (int i = 0; i < 6; i++) {
        call c;
        call_init(&c, text, FILL_TAME, "f32[%d, 70]; f32[2, 300, 70]; i32[3]",
                  i < 3              ? 1
                  : rig_is_on_card() ? 20
                                     : 200);
        int32_t *at = memset(c.data[2], 0, 3 * sizeof *at);
        at[i % 3] = -77;

        result got;
        ASSERT_FAILS(rig_run(&r, &c, &got, &err), DREF_OUT_OF_RANGE, "-77");
        result_fini(&got);
        at[i % 3] = 0;
        ck_assert_int_eq(rig_compare(&r, &c, EXACT), DREF_OK);
        call_fini(&c);
    }
    rig_close(&r);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("contractions", &tests);
    tcase_add_loop_test(tests, both_layouts_agree_at_edge_sizes, 0, rig_targets());
    tcase_add_loop_test(tests, large_sides_are_cut_into_blocks, dref_test_scale(3, 1),
                        rig_is_on_card() ? 2 : 4);
    tcase_add_loop_test(tests, other_shapes_of_sum_agree, 0, DREF_COUNT(shapes_of_sum));
    tcase_add_loop_test(tests, a_transposed_epilogue_is_stored_in_squares, 0,
                        dref_test_scale(2, rig_targets()));
    tcase_add_loop_test(tests, attention_never_reads_past_its_position, 0, rig_targets());
    tcase_add_loop_test(tests, a_padded_convolution_agrees, 0, 2);
    tcase_add_loop_test(tests, images_of_every_width_agree, 0, dref_test_scale(1, rig_targets()));
    tcase_add_test(tests, a_depth_of_whole_axes_agrees_with_one_of_parts);
    tcase_add_test(tests, a_bad_index_in_any_operand_is_reported);
    return suite;
}
