/* Each form of routine against the interpreter, at the edges of its packs, teams, parts, squares
 * and tiles. A case also names the geometry that it is there for, since no result would show that
 * another had served. Sums of tame values are exact in any order. */
#include <stdio.h>
#include <string.h>

#include "backends/cuda/device.h"
#include "backends/cuda/generate.h"
#include "backends/extent.h"
#include "tests/unit/backends/rig.h"

#define EXACT 0
#define SMOOTH 1e-5

enum {
    SMALL_CARD,
    LARGE_CARD,
    MAX_SHAPES = 10,
};

static void describe_pass(const dref_cuda_geometry *geometry, dref_bytes *text)
{
    static const char *const forms[] = {"map",     "atomic", "scatter", "squares",  "rows",
                                        "columns", "tiles",  "crews",   "attention"};
    const dref_cuda_routine *routine = geometry->routine;
    if (geometry->blocks == 0) {
        dref_bytes_printf(text, "nothing");
        return;
    }

    dref_bytes_printf(text, "%s%s%s%s%s%s%s%s", forms[routine->form],
                      routine->stage_count > 1 ? " joined" : "", geometry->packed ? " packed" : "",
                      geometry->skew ? " skewed" : "",
                      geometry->spread_bits + geometry->team_bits > DREF_WARP_BITS ? " block" : "",
                      geometry->part_bits > 0 ? " parts" : "",
                      geometry->trips > geometry->blocks ? " strides" : "",
                      routine->spilled_size > 0 ? " spills" : "");
}

static void assert_geometry(const call *c, int multiprocessors, const char *expected)
{
    dref_error err;
    dref_cuda_program program;
    dref_bytes source = {0};
    bound_call bound = call_bind(c);
    ASSERT_OK(dref_cuda_program_init(&program, bound.typed, &(dref_setting){0}, false, &err));
    ASSERT_OK(dref_cuda_generate(&program, &source, &err));

    dref_bytes found = {0};
    for (int i = 0; i < program.pass_count; i++) {
        dref_cuda_geometry geometry;
        dref_cuda_geometry_init(&geometry, &program.passes[i], bound.binding, multiprocessors);
        dref_bytes_printf(&found, "%s", i > 0 ? "; " : "");
        describe_pass(&geometry, &found);
    }
    ck_assert_msg(found.data && strcmp(found.data, expected) == 0, "'%s', not '%s', for %s",
                  found.data, expected, dref_type_format(&c->args[0].type).text);

    dref_bytes_fini(&found);
    dref_bytes_fini(&source);
    dref_cuda_program_fini(&program);
    bound_call_fini(&bound);
}

static int multiprocessors_of(const rig *r)
{
    return dref_cuda_device_of(r->backend)->limits.multiprocessors;
}

/* ---- Edges ---- */

typedef struct edge_case {
    const char *what;
    fill kind;
    double tolerance;
    const char *shapes[MAX_SHAPES][2]; /* arguments, and their geometry on the small card */
} edge_case;

#define OVER_X(output, statements) "task t(x: any[M, N]) -> (" output ") {\n" statements "\n}"
#define OVER_IDS(output, statements)                                                               \
    "task t(x: any[N, D], ids: i32[N]) -> (" output ") {\n" statements "\n}"

static const edge_case edge_cases[] = {
    /* Maps. */
    {"mul",
     FILL_WILD,
     EXACT,
     {{"bf16[1003]; f32[1003]", "map packed"},
      {"bf16[7]; f32[1]", "map packed"},
      {"bf16[9, 40]; f32[40]", "map packed"},
      {"bf16[9, 40]; f32[9, 1]", "map packed"},
      {"bf16[9, 1]; f32[40]", "map packed"},
      {"bf16[9, 44]; f32[44]", "map"},
      {"bf16[0, 40]; f32[40]", "nothing"},
      {"bf16[100001, 3]; f32[3]", "map strides"}}},
    {"concat",
     FILL_WILD,
     EXACT,
     {{"i8[3, 32]; i8[3, 48]", "map packed; map packed"},
      {"i8[1, 35]; i8[1, 48]", "map packed; map"},
      {"i8[3, 0]; i8[3, 17]", "nothing; map"}}},
    {OVER_X("y: bool[M, N], z: i16[N, M]",
            "for i < M, j < minimum(N, 9 * i - 3): y[i, j] = x[i, j]\n"
            "for i < M, j < N: z[j, i] += x[i, 0] < x[i, j]"),
     FILL_WILD,
     EXACT,
     {{"f16[7, 48]", "map packed; map packed"}, {"f16[7, 47]", "map; map"}}},
    {"embedding",
     FILL_TAME,
     EXACT,
     {{"f16[5, 64]; i32[33]", "map packed"}, {"f16[5, 3]; i32[33]", "map"}}},

    {OVER_X("y: f32[M, N]", "let part[i < M, j < N - i] = sqrt(abs(x[i, j])) + 3\n"
                            "y[i, j] = part[i, j] + part[0, j]"),
     FILL_TAME,
     EXACT,
     {{"f32[1, 9]", "map packed; map packed"}, {"f32[2, 9]", "map; map"}}},

    /* Squares. */
    {"transpose",
     FILL_WILD,
     EXACT,
     {{"f16[33, 95]", "squares"}, {"f16[64, 32]", "squares"}, {"f16[500, 3]", "map"}}},

    /* Rows. */
    {OVER_X("y: f64[M]",
            "y[i] = argmax(j < N: x[i, j]) - 1e6 * argmin(j < N: x[i, j]) +"
            "       0.25 * any(j < N: x[i, j] > 3e4) + 0.5 * isnan(min(j < N: x[i, j]))"),
     FILL_WILD,
     EXACT,
     {{"f32[3000, 1]", "rows"},
      {"f32[300, 12]", "rows packed"},
      {"f32[300, 0]", "rows packed"},
      {"f32[70, 63]", "rows"},
      {"f32[70, 129]", "rows packed skewed"},
      {"f32[3, 2003]", "rows packed skewed block"}}},
    {"sum",
     FILL_TAME,
     EXACT,
     {{"f32[1]", "rows packed"},
      {"f32[4099]", "rows packed block"},
      {"f32[600003]", "rows packed block parts"}}},
    {OVER_X("y: i64[3]", "y[0] = argmax(i < M, j < N: x[i, j] * ((i + j) % 1000))\n"
                         "y[1] = sum(i < M, j < minimum(N, 3 * i): x[i, j])\n"
                         "y[2] = argmin(i < M, j < minimum(N, i): -x[i, j] * j)"),
     FILL_TAME,
     EXACT,
     {{"i8[5, 16]", "rows packed; rows packed; map"},
      {"i8[37, 130]", "rows block; rows block; map"}}},

    /* Joined rows. */
    {"softmax",
     FILL_TAME,
     SMOOTH,
     {{"f32[301, 5]", "rows joined"},
      {"f32[67, 128]", "rows joined packed"},
      {"f32[5, 1028]", "rows joined packed block"},
      {"f32[9, 1030]", "rows joined packed skewed block"},
      {"f32[1, 9001]", "rows joined packed block"}}},
    {"layer_norm",
     FILL_TAME,
     SMOOTH,
     {{"f32[9, 520]; bf16[520]; bf16[520]", "rows joined packed block"},
      {"f32[9, 521]; bf16[521]; bf16[521]", "rows joined block"},
      {"f32[9, 20]; bf16[20]; bf16[20]", "rows joined"}}},

    /* Rows whose packs lie alike in both tensors, or do not. */
    {"task t(x: bf16[A, B, M], z: f32[C, D, N], n: i64) -> (y: f32[C, D]) {\n"
     "y[a, b] = sum(j < n: x[a, b, j] * z[a, b, j] * j)\n}",
     FILL_TAME,
     EXACT,
     {{"bf16[3, 5, 139]; f32[3, 5, 131]; 131", "rows packed skewed"},
      {"bf16[3, 5, 139]; f32[3, 5, 131]; 5", "rows packed skewed"},
      {"bf16[3, 6, 139]; f32[3, 5, 131]; 9", "rows"},
      {"bf16[3, 5, 136]; f32[3, 5, 131]; 9", "rows"}}},
    {OVER_X("y: f32[M, N], z: f32[M]", "y[i, j] = x[i, j] + j\n"
                                       "let top[i < M] = max(j < N: y[i, N - 1 - j]) + y[i, 0]\n"
                                       "y[i, j] = y[i, j] - top[i] + sum(k < N: x[i, k])\n"
                                       "z[i] = sum(j < N: y[i, N - 1 - j])"),
     FILL_TAME,
     EXACT,
     {{"f32[40, 7]", "rows joined"}, {"f32[3, 300]", "rows joined packed block"}}},

    /* Columns. */
    {OVER_X("y: f32[N]",
            "y[j] = max(i < M: x[i, j]) + sum(i < M: x[i, j] * i) + argmin(i < M: x[i, j])"),
     FILL_TAME,
     EXACT,
     {{"bf16[2, 4000]", "columns packed"},
      {"bf16[0, 24]", "columns packed"},
      {"bf16[100, 200]", "columns packed block"},
      {"bf16[100, 201]", "columns block"},
      {"bf16[700, 3]", "columns block"}}},
    {OVER_X("y: f32[N]", "y[j] = sum(i < M: x[i, j]) + argmax(i < M: x[i, j] + (i == M - 9 - j))"),
     FILL_TAME,
     EXACT,
     {{"f32[40000, 4]", "columns packed block"}, {"f32[70001, 1]", "columns block parts"}}},

    /* Products. */
    {"linear",
     FILL_TAME,
     EXACT,
     {{"f32[1, 264]; bf16[70, 264]; f32[70]", "rows packed"},
      {"f32[4, 263]; bf16[70, 263]; f32[70]", "rows"},
      {"f32[64, 16]; bf16[64, 16]; f32[64]", "tiles packed"},
      {"f32[65, 17]; bf16[127, 17]; f32[127]", "tiles"},
      {"f32[40, 0]; bf16[40, 0]; f32[40]", "tiles packed"}}},
    {"matmul",
     FILL_TAME,
     EXACT,
     {{"f64[1, 1, 300]; f64[2, 300, 70]", "columns packed block"},
      {"f64[3, 70, 33]; f64[3, 33, 65]", "tiles"},
      {"f64[1, 70, 36]; f64[1, 36, 68]", "tiles packed"}}},

    {"linear",
     FILL_TAME,
     EXACT,
     {{"f32[1, 288]; q8[70, 288]", "rows packed block"},
      {"f32[2, 32]; q8[3, 32]", "rows packed"},
      {"f32[1, 16384]; q8[1, 16384]", "rows packed block"}}},

    /* Attention, with queries and values narrower and wider than a crew. */
    {"attention",
     FILL_TAME,
     SMOOTH,
     {{"f32[4, 1, 16]; f32[2, 50, 16]; f32[2, 50, 12]; 40", "crews packed block"},
      {"f32[1, 2, 1]; f32[1, 3, 1]; f32[1, 3, 1]; 0", "crews"},
      {"f32[1, 1, 141]; f32[1, 9, 141]; f32[1, 9, 132]; 8", "crews block"},
      {"f32[1, 1, 4]; f32[1, 70001, 4]; f32[1, 70001, 4]; 70000", "crews packed block parts"},
      {"f32[2, 33, 17]; f32[1, 70, 17]; f32[1, 70, 5]; 32", "attention"},
      {"f32[2, 33, 20]; f32[1, 70, 20]; f32[1, 70, 68]; 35", "attention packed"},
      {"f32[1, 30, 2]; f32[1, 30, 2]; f32[1, 30, 129]; 0", "attention"}}},
    {OVER_X("y: f32[M], z: f64[N]", "y[i] = softmax_mean(j < N: x[i, j], j / N)\n"
                                    "z[j] = softmax_mean(i < M: f64(x[i, j]), x[i, 0])"),
     FILL_TAME,
     SMOOTH,
     {{"f32[3, 300]", "rows packed block; columns packed"},
      {"f32[70001, 1]", "rows; columns block parts"}}},

    /* Scatters. */
    {OVER_IDS("y: bf16[5, D]", "for n < N, d < D: y[ids[n], d] += x[n, d] / 3"),
     FILL_TAME,
     EXACT,
     {{"f32[1000, 1]; i32[1000]", "scatter"},
      {"f32[33, 70]; i32[33]", "scatter"},
      {"f32[0, 70]; i32[0]", "nothing"}}},
    {OVER_IDS("y: f32[5, N], z: f32[D]", "for n < N, d < D: y[ids[n], (n + d) // 9] = x[n, d]\n"
                                         "for n < N, d < D: z[d] = z[d] / 2 + x[n, d]"),
     FILL_TAME,
     EXACT,
     {{"f32[70, 37]; i32[70]", "scatter; map"}}},
    {OVER_IDS("y: i32[5], z: u64[D]", "for n < N, d < D: y[ids[n]] += x[n, d] - 3\n"
                                      "for n < N, d < D: z[d] += x[n, d]"),
     FILL_TAME,
     EXACT,
     {{"i16[700, 3]; i32[700]", "atomic; atomic"}}},
};

START_TEST(edges_agree)
{
    const edge_case *edges = &edge_cases[_i];
    for (int card = SMALL_CARD; card <= LARGE_CARD; card++) {
        rig r = rig_open_chosen(card, 1);
        for (int i = 0; i < MAX_SHAPES && edges->shapes[i][0]; i++) {
            call c;
            call_init(&c, edges->what, edges->kind, "%s", edges->shapes[i][0]);
            c.attrs = &(dref_attr){"axis", {DREF_KIND_INT, .integer = 1}};
            c.attr_count = strcmp(c.what, "concat") == 0;

            if (card == SMALL_CARD)
                assert_geometry(&c, multiprocessors_of(&r), edges->shapes[i][1]);
            ck_assert_int_eq(rig_compare(&r, &c, edges->tolerance), DREF_OK);
            call_fini(&c);
        }
        rig_close(&r);
    }
}
END_TEST

/* What a large card makes of a language model's sizes. Nothing is run. */
static const char *const large_calls[][3] = {
    {"gelu", "bf16[16777216]", "map packed"},
    {"add", "f32[8589934592]; f32[8589934592]", "map packed strides"},
    {"softmax", "bf16[4096, 4096]", "rows joined packed block"},
    {"softmax", "bf16[8, 50257]", "rows joined packed skewed block"},
    {"softmax", "f32[65536, 128]", "rows joined packed"},
    {"rms_norm", "bf16[1, 4096]; bf16[4096]", "rows joined packed block"},
    {"sum", "f32[4096, 4096]", "rows packed block parts"},
    {"linear", "bf16[1, 4096]; bf16[14336, 4096]", "rows packed"},
    {"matmul", "bf16[1, 4096]; bf16[4096, 4096]", "columns packed block"},
    {"matmul", "bf16[1, 14336]; bf16[14336, 512]", "columns packed block parts"},
    {"linear", "f32[512, 4096]; bf16[4096, 4096]", "tiles packed"},
    {"attention", "bf16[32, 1, 128]; bf16[8, 4096, 128]; bf16[8, 4096, 128]; 4095",
     "crews packed block parts"},
    {"attention", "bf16[12, 2048, 64]; bf16[12, 2048, 64]; bf16[12, 2048, 64]", "attention packed"},
    {"linear", "f32[1, 4096]; q4[14336, 4096]", "rows packed block"},
};

START_TEST(large_calls_get_their_schedules)
{
    call c;
    call_init(&c, large_calls[_i][0], FILL_NONE, "%s", large_calls[_i][1]);
    assert_geometry(&c, RIG_LARGE_CARD_SIZE, large_calls[_i][2]);
}
END_TEST

/* Tensors beyond 2^32 elements. Nothing is run. */
static const char *const vast_calls[][2] = {
    {"gelu", "bf16[8589934593]"},
    {"mul", "i8[8589934593, 3]; i8[3]"},
    {"transpose", "i8[4294967297, 33]"},
    {"softmax", "f16[8589934593, 5]"},
    {"softmax", "f16[3, 8589934593]"},
    {"argmax", "i8[8589934593]"},
    {"matmul", "f16[1, 3]; f16[3, 8589934593]"},
    {"linear", "f32[4294967297, 8]; f16[65, 8]"},
    {OVER_IDS("y: f32[5, D]", "for n < N, d < D: y[ids[n], d] += x[n, d]"),
     "i8[3, 8589934593]; i32[3]"},
};

/* The most steps of its box that a launch's trips reach. */
static int64_t reach_of(const dref_cuda_geometry *geometry)
{
    const dref_cuda_routine *routine = geometry->routine;
    if (routine->form == DREF_CUDA_SQUARES)
        return geometry->trips * DREF_SQUARE_SIDE * DREF_SQUARE_SIDE;
    if (routine->form == DREF_CUDA_TILES)
        return geometry->trips * routine->tile.rows * routine->tile.columns;

    int lanes = geometry->packed && routine->form != DREF_CUDA_ROWS ? routine->width : 1;
    return geometry->trips * geometry->threads * lanes >>
           (geometry->team_bits + geometry->part_bits + geometry->owner_bits);
}

START_TEST(a_launch_of_any_size_covers_its_box_with_a_legal_grid)
{
    dref_error err;
    dref_cuda_program program;
    dref_bytes source = {0};
    call c;
    call_init(&c, vast_calls[_i][0], FILL_NONE, "%s", vast_calls[_i][1]);
    bound_call bound = call_bind(&c);
    ASSERT_OK(dref_cuda_program_init(&program, bound.typed, &(dref_setting){0}, false, &err));
    ASSERT_OK(dref_cuda_generate(&program, &source, &err));

    dref_cuda_geometry geometry;
    dref_cuda_geometry_init(&geometry, program.passes, bound.binding, RIG_LARGE_CARD_SIZE);
    const dref_cuda_routine *routine = geometry.routine;
    const dref_statement *statement = routine->stages->statement;
    dref_nest box =
        routine->form == DREF_CUDA_TILES ? dref_statement_nest(statement) : routine->box;

    ck_assert_int_ge(reach_of(&geometry), dref_nest_steps(box, bound.binding, NULL));
    ck_assert(geometry.blocks > 0 && geometry.blocks <= INT32_MAX);
    ck_assert(geometry.threads % DREF_WARP == 0 && geometry.threads <= DREF_ROWS_THREADS);

    dref_bytes_fini(&source);
    dref_cuda_program_fini(&program);
    bound_call_fini(&bound);
}
END_TEST

START_TEST(a_divisor_divides_every_count)
{
    uint64_t random = dref_test_seed();
    for (int i = 0; i < 100000; i++) {
        uint64_t value = dref_test_random(&random) >> (1 + i % 63);
        value = i % 5 == 0 ? (UINT64_C(1) << i % 63) + i % 3 - 1 : value;
        dref_divisor divisor = dref_divisor_of((int64_t)value);
        value += value == 0;

        uint64_t n = dref_test_random(&random) >> (1 + i % 61);
        n = i % 7 == 0 ? INT64_MAX : i % 7 < 3 && n >= value ? n - n % value - i % 2 : n;
        uint64_t high = (uint64_t)((__uint128_t)n * divisor.magic >> 64);
        if ((high + n) >> divisor.shift != n / value)
            ck_abort_msg("%llu / %llu", (unsigned long long)n, (unsigned long long)value);
    }
}
END_TEST

/* ---- Limits ---- */

START_TEST(arguments_beyond_a_parameter_spill_into_scratch)
{
    dref_bytes text = {0};
    dref_bytes arguments = {0};
    dref_bytes_printf(&text, "task t(");
    for (int i = 1; i < DREF_MAX_ARGUMENTS; i++) {
        dref_bytes_printf(&text, "x%d: f32[N], ", i);
        dref_bytes_printf(&arguments, "f32[5];");
    }
    dref_bytes_printf(&text, "s: f32) -> (y: f32[N]) {\ny[i] = 0");
    for (int i = 1; i < DREF_MAX_ARGUMENTS; i++) {
        dref_bytes_printf(&text, " + (x%d[i]", i);
        for (int term = 0; term < 8; term++)
            dref_bytes_printf(&text, " + (s + %d)", 8 * i + term);
        dref_bytes_printf(&text, ")");
    }
    dref_bytes_printf(&text, "\n}");

    rig r = rig_open_chosen(SMALL_CARD, 1);
    call c;
    call_init(&c, text.data, FILL_TAME, "%s0.25", arguments.data);
    assert_geometry(&c, multiprocessors_of(&r), "map spills");
    ck_assert_int_eq(rig_compare(&r, &c, EXACT), DREF_OK);

    call_fini(&c);
    rig_close(&r);
    dref_bytes_fini(&text);
    dref_bytes_fini(&arguments);
}
END_TEST

/* ---- Faults ---- */

/* With `at` holding 0 these are in range. With 2^60 they would run for ever, but for the fault. */
#define WITH_OFFSET(statements)                                                                    \
    "task t(x: f32[N, N], at: i64[], s: i64) -> (y: f32[N, N]) {\n" statements "\n}"

static const char *const stray_cases[][2] = {
    {WITH_OFFSET("y[i, j] = x[j, i] + x[i > 20 ? at[] : 0, i]"), "squares"},
    {WITH_OFFSET("let top[i < N] = max(k < N + (i == 7 ? at[] : 0): x[i, k])\n"
                 "y[i, j] = x[i, j] - top[i]"),
     "rows joined packed"},
    {WITH_OFFSET("y[0, j] = max(k < N: x[k + (k == 9 ? at[] : 0), j])"), "columns packed block"},
    {WITH_OFFSET("y[i, j] = sum(k < N + s: x[i, k + at[]] * x[j, k + at[]])"), "tiles packed"},
    {WITH_OFFSET(
         "y[i, e] = softmax_mean(j < N + s: 0 * sum(d < N: x[i, d] * x[j + at[], d]), x[1, e])"),
     "attention packed"},
    {WITH_OFFSET("y[0, e] = softmax_mean(j < N + s: 0 * sum(d < N: x[0, d] * x[1, d + j // N]),\n"
                 "                       x[0, e + (e == 7 ? at[] : 0)])"),
     "crews packed block"},
    {WITH_OFFSET("for n < N + s, d < N: y[n // 2 + at[], d] += x[0, d]"), "scatter"},
    {WITH_OFFSET("for i < N, j < (i > 30 ? N + s : N): y[i, j] = at[]"), "map"},
};

START_TEST(a_fault_ends_a_launch_and_strands_no_thread)
{
    const int64_t vast = INT64_C(1) << 60;
    rig r = rig_open_chosen(SMALL_CARD, 1);
    call c;
    call_init(&c, stray_cases[_i][0], FILL_TAME, "f32[40, 40]; i64[]; 0");
    *(int64_t *)c.data[1] = 0;
    assert_geometry(&c, multiprocessors_of(&r), stray_cases[_i][1]);
    ck_assert_int_eq(rig_compare(&r, &c, strstr(c.what, "softmax") ? SMOOTH : EXACT), DREF_OK);

    *(int64_t *)c.data[1] = c.args[2].scalar.integer = vast;
    ck_assert_int_eq(rig_compare(&r, &c, EXACT), DREF_OUT_OF_RANGE);
    call_fini(&c);
    rig_close(&r);
}
END_TEST

START_TEST(the_earliest_of_many_faults_is_reported)
{
    dref_error err;
    rig r = rig_open_chosen(SMALL_CARD, 1);
    call c;
    call_init(&c, "embedding", FILL_TAME, "f16[5, 64]; i32[3000]");
    for (int n = 700; n < 3000; n++)
        ((int32_t *)c.data[1])[n] = n * (n % 2 ? 100003 : -100003);

    result got;
    ASSERT_FAILS(rig_run(&r, &c, &got, &err), DREF_OUT_OF_RANGE, "index -70002100 ");
    result_fini(&got);
    call_fini(&c);
    rig_close(&r);
}
END_TEST

START_TEST(only_a_launch_with_an_unproved_subscript_is_a_risk)
{
    const char *text =
        "task t(x: f32[N], s: i64) -> (y: f32[N]) { y[i] = i * i < s ? x[i + s] : 1 }";
    rig r = rig_open_chosen(SMALL_CARD, 1);
    rig_check(&r, text, EXACT, "f32[40]; 0");
    ck_assert_uint_gt(r.backend->queued, 0);
    ck_assert_uint_eq(r.backend->last_risk, 0);

    rig_check(&r, text, EXACT, "f32[40]; 9");
    ck_assert_uint_gt(r.backend->last_risk, 0);
    rig_close(&r);
}
END_TEST

/* ---- Products with an epilogue that cuBLASLt lacks ---- */

START_TEST(the_library_leaves_its_sums_to_an_epilogue)
{
    const char *text =
        "task t(x: bf16[B, M, K], g: bf16[B, N, K], u: bf16[B, K, N]) -> (y: f32[B, M, N]) {\n"
        "    y[b, i, j] = relu(sum(k < K: x[b, i, k] * g[b, j, k])) -\n"
        "                 sum(k < K: x[b, i, k] * u[b, k, j]) * j\n}";
    rig r = rig_open_chosen(LARGE_CARD, 1);
    if (dref_cuda_device_of(r.backend)->blas) {
        dref_error err;
        const dref_plan *plan;
        call c;
        call_init(&c, text, FILL_TAME, "bf16[2, 72, 88]; bf16[2, 96, 88]; bf16[2, 88, 96]");
        ASSERT_OK(rig_plan(&r, &c, &plan, &err));
        ck_assert_uint_eq(plan->scratch_size, sizeof(float[2][2][72][96]));
        ck_assert_int_eq(rig_compare(&r, &c, EXACT), DREF_OK);
        call_fini(&c);
    } else {
        printf("Skipped a case of routines: this host has no cuBLASLt.\n");
    }
    rig_close(&r);
}
END_TEST

/* ---- Memory ---- */

START_TEST(every_allocation_of_a_kernel_may_fail)
{
    rig r = rig_open_chosen(SMALL_CARD, 1);
    call c;
    call_init(&c, "linear", FILL_NONE, "f32[1, 8]; bf16[8, 8]; f32[8]");
    bound_call bound = call_bind(&c);
    const dref_backend_ops *ops = r.backend->ops;
    long live = dref_test_live_allocations();

    for (unsigned nth = 0;; nth++) {
        dref_error err;
        dref_kernel *kernel;
        dref_test_fail_allocation(nth);
        dref_phase phase;
        dref_status status =
            ops->compile(r.backend, bound.typed, &(dref_setting){0}, &kernel, &phase, &err);
        bool injected = dref_test_allocation_failed();
        dref_test_fail_allocation(0);

        /* The disk cache does without memory that it cannot get. */
        ck_assert(status == DREF_OK || (injected && status == DREF_OUT_OF_MEMORY));
        if (status == DREF_OK)
            ops->destroy_kernel(r.backend, kernel);
        ck_assert_int_eq(dref_test_live_allocations(), live);
        if (nth > 0 && !injected)
            break;
    }
    bound_call_fini(&bound);
    rig_close(&r);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("cuda routines", &tests);
    tcase_add_loop_test(tests, edges_agree, 0, DREF_COUNT(edge_cases));
    tcase_add_loop_test(tests, large_calls_get_their_schedules, 0, DREF_COUNT(large_calls));
    tcase_add_loop_test(tests, a_launch_of_any_size_covers_its_box_with_a_legal_grid, 0,
                        DREF_COUNT(vast_calls));
    tcase_add_test(tests, a_divisor_divides_every_count);
    tcase_add_test(tests, arguments_beyond_a_parameter_spill_into_scratch);
    tcase_add_loop_test(tests, a_fault_ends_a_launch_and_strands_no_thread, 0,
                        DREF_COUNT(stray_cases));
    tcase_add_test(tests, the_earliest_of_many_faults_is_reported);
    tcase_add_test(tests, only_a_launch_with_an_unproved_subscript_is_a_risk);
    tcase_add_test(tests, the_library_leaves_its_sums_to_an_epilogue);
    tcase_add_test(tests, every_allocation_of_a_kernel_may_fail);
    return suite;
}
