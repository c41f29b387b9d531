/* Dummy arguments bind and run without a fault. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/type.h"
#include "task/dummy.h"
#include "task/number.h"
#include "tests/unit/task/dummy_call.h"

#define OVER(inputs, body) "task t(" inputs ") -> (y: f32[N]) { " body " }"
#define LINEAR                                                                                     \
    OVER("x: float[K], w: float[N, K], b: like(w)[N]", "y[j] = sum(k < K: x[k] * w[j, k])")
#define REQUIRING(scalars, condition) OVER("x: f32[N], " scalars, "assert " condition "; y[i] = 0")
#define GATHER(body) OVER("x: f32[V], ids: int[N]", body)

/* A scalar's value; or a tensor's type, and the range of its integers. */
static void write_arg(const dref_task_arg *arg, const void *data, FILE *stream)
{
    if (arg->scalar.kind == DREF_KIND_FLOAT)
        fprintf(stream, "%g", arg->scalar.real);
    else if (arg->scalar.kind == DREF_KIND_BOOL)
        fputs(arg->scalar.boolean ? "true" : "false", stream);
    else if (arg->scalar.kind == DREF_KIND_INT)
        fprintf(stream, "%" PRId64, arg->scalar.integer);
    else
        fputs(dref_type_format(&arg->type).text, stream);
    if (!data || !dref_dtype_is(arg->type.dtype, DREF_CLASS_INT | DREF_CLASS_BOOL))
        return;

    int64_t low = INT64_MAX;
    int64_t high = INT64_MIN;
    for (size_t i = 0; i < dref_type_elements(&arg->type); i++) {
        int64_t value = dref_number_load(arg->type.dtype, data, (int64_t)i).integer;
        low = DREF_MIN_OF(low, value);
        high = DREF_MAX_OF(high, value);
    }
    fprintf(stream, " %" PRId64 " to %" PRId64, low, high);
}

static const dref_test_row rows[] = {
    /* Types. */
    {LINEAR, "K=3; N=2", .expected = "f32[3]; f32[2, 3]; f32[2]"},
    {LINEAR, "K=32; N=2; x=q4; w=bf16", .expected = "q4[32]; bf16[2, 32]; bf16[2]"},
    {LINEAR, "w=f16[2, 3]", .expected = "f32[3]; f16[2, 3]; f16[2]"},
    {LINEAR, NULL, .expected = "f32[256]; f32[256, 256]; f32[256]"},
    {OVER("x: f32[N * 4 + 1], z: bool[N * 50]", "y[i] = 0"), "x=f32[13]",
     .expected = "f32[13]; bool[150] 0 to 1"},
    {OVER("x: f32[N]", "assert N <= 100; y[i] = 0"), NULL, .expected = "f32[100]"},
    {LINEAR, "K=3", .expected = "invalid_argument: t: symbol 'N' needs a size, as in N=256"},
    {LINEAR, "K=3; N=2; Z=1", .expected = "invalid_argument: t has no symbol or input 'Z'"},
    {LINEAR, "K=3; N=2; K=3", .expected = "invalid_argument: t: 'K' is given twice"},
    {LINEAR, "K=-3; N=2", .expected = "invalid_argument: t: symbol 'K' must be a size, but is..."},
    {LINEAR, "K=3; N=2; x=7", .expected = "invalid_argument: t: tensor 'x': give it a dtype..."},
    {LINEAR, "K=3; N=2; x=i8", .expected = "invalid_argument: t: input 'x' must be float[K]..."},
    {LINEAR, "K=3; N=2; x=q8", .expected = "invalid_argument: ...32..."},
    {LINEAR, "x=f32[3]; w=f32[2, 4]", .expected = "invalid_argument: t: input 'w' must be..."},
    {OVER("x: f32[N, 1, 1, 1, A]", "y[i] = 0"), NULL, .expected = "f32[32, 1, 1, 1, 32]"},
    {OVER("x: f32[N]", "let a[i < N, j < N] = x[j]; y[i] = a[i, i]"), "N=4000000000",
     .expected = "out_of_memory: t: ...'a'..."},

    /* The worker. */
    {REQUIRING("a: int", "a == num_workers * 10 + worker_rank"), "N=1", .expected = "f32[1]; 10"},
    {REQUIRING("a: int", "a == num_workers * 10 + worker_rank"),
     "N=1; num_workers=4; worker_rank=3", .expected = "f32[1]; 43"},
    {LINEAR, "K=3; N=2; worker_rank=1", .expected = "invalid_argument: t: worker_rank and..."},

    /* Scalars. */
    {REQUIRING("a: int, b: float, c: bool", "true"), "N=4", .expected = "f32[4]; 1; 1; true"},
    {REQUIRING("a: int", "a + N <= 4"), "N=4", .expected = "f32[4]; 0"},
    {REQUIRING("a: int", "a * 3 + 1 == N"), "N=1000", .expected = "f32[1000]; 333"},
    {REQUIRING("a: u8", "a > 1 and N % a == 0"), "N=35", .expected = "f32[35]; 5"},
    {REQUIRING("a: i64, b: i64", "N < a and a < b"), "N=100", .expected = "f32[100]; 101; 102"},
    {REQUIRING("p: f32, c: bool", "0 < p and p < 0.1 and not c"), "N=1",
     .expected = "f32[1]; 0.05; false"},
    {OVER("x: f32[N], at: i64", "y[i] = x[i + at]"), "N=4", .expected = "f32[4]; 0"},
    {REQUIRING("a: int", "a < N"), "N=4; a=3", .expected = "f32[4]; 3"},
    {REQUIRING("a: int", "a < N"), "N=4; a=4", .expected = "assertion: ...a < N is false..."},
    {REQUIRING("a: int", "a * a < 0"), "N=4", .expected = "assertion: ...is false..."},

    /* Gathers. */
    {OVER("x: f32[V], at: f32[N]", "y[i] = x[i64(floor(at[i] * V))]"), "V=11; N=400",
     .expected = "f32[11]; f32[400]"},
    {OVER("x: f32[V], z: f32[N]", "for i < V: y[i32(x[i] * N)] += 1"), "V=400; N=5",
     .expected = "f32[400]; f32[5]"},
    {GATHER("y[i] = x[ids[i]]"), "V=11; N=400", .expected = "f32[11]; i32[400] 0 to 10"},
    {GATHER("y[i] = x[ids[i]]"), "V=1; N=9; ids=u64", .expected = "f32[1]; u64[9] 0 to 0"},
    {GATHER("y[i] = x[ids[i]]"), "V=512; N=4000; ids=i8", .expected = "...i8[4000] 0 to 127"},
    {GATHER("y[i] = x[ids[i] - 2]"), "V=5; N=400", .expected = "...i32[400] 2 to 6"},
    {GATHER("y[i] = sum(j < 3: x[ids[i] * 2 + j])"), "V=11; N=400", .expected = "...0 to 4"},
    {GATHER("y[i] = sum(j < ids[i]: x[j])"), "V=11; N=400", .expected = "...0 to 11"},
    {GATHER("y[i] = x[ids[i] % V] + ids[i]"), "V=3; N=400", .expected = "...0 to 7"},
    {GATHER("let k[i < N] = ids[i] + 4; y[i] = x[k[i]]"), "V=9; N=400", .expected = "...0 to 4"},
    {GATHER("for i < V: y[ids[i]] += x[i]"), "V=300; N=300", .expected = "... to 299"},
    {OVER("x: f32[V], a: i64[A], b: u8[N]", "y[i] = x[a[b[i]]]"), "V=3; A=40; N=900",
     .expected = "f32[3]; i64[40] 0 to 2; u8[900] 0 to 39"},
    {OVER("x: f32[V], at: i32[N], n: i32[N]", "y[i] = sum(j < n[i]: x[at[i] + j])"), "V=14; N=400",
     .expected = "f32[14]; i32[400] 0 to 7; i32[400] 0 to 7"},
};

START_TEST(arguments_are_made_up_or_refused)
{
    dref_error err;
    dummy_call call;
    dref_test_outcome outcome = {0};
    dref_status status = dummy_call_init(&call, rows[_i].subject, NULL, rows[_i].args, &err);
    FILE *stream = fmemopen(outcome.text, sizeof outcome.text, "w");

    if (status != DREF_OK)
        fprintf(stream, "%s: %s", dref_status_name(status), err.message);
    else
        ASSERT_OK(dummy_call_run(&call, &err));
    for (size_t i = 0; status == DREF_OK && i < dref_task_signature(call.task)->max_inputs; i++) {
        fputs(i > 0 ? "; " : "", stream);
        write_arg(&call.args[i], call.inputs[i], stream);
    }

    fclose(stream);
    dummy_call_fini(&call);
    dref_test_expect(&rows[_i], &outcome);
}
END_TEST

static const char *const floats[] = {"f16", "bf16", "f32", "f64", "q8", "q4"};

/* Uniform in [-1, 1) has mean 0 and mean square 1/3. */
START_TEST(floats_are_well_scaled_and_the_same_each_time)
{
    enum {
        COUNT = 4096 + DREF_QUANT_BLOCK
    };
    const char *text = OVER("x: float[N], z: like(x)[N]", "y[i] = x[i] * log(z[i])");
    char givens[64];
    snprintf(givens, sizeof givens, "N=%d; x=%s", COUNT, floats[_i]);

    dref_error err;
    dummy_call calls[2];
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(dummy_call_init(&calls[i], text, NULL, givens, &err));
        ASSERT_OK(dummy_call_run(&calls[i], &err));
    }
    ck_assert(dummy_calls_agree(&calls[0], &calls[1]));

    double sum = 0;
    double squares = 0;
    for (int i = 0; i < COUNT; i++) {
        double x = dref_number_load(calls[0].args[0].type.dtype, calls[0].inputs[0], i).real;
        sum += x;
        squares += x * x;
        ck_assert(isfinite(((const float *)calls[0].outputs[0])[i]));
    }
    ck_assert_double_eq_tol(sum / COUNT, 0, 0.05);
    ck_assert_double_eq_tol(squares / COUNT, 1.0 / 3, 0.05);
    dummy_call_fini(&calls[0]);
    dummy_call_fini(&calls[1]);
}
END_TEST

START_TEST(the_search_survives_any_failed_allocation)
{
    for (unsigned nth = 1, injected = true; injected; nth++) {
        dref_error err;
        dummy_call call;
        dref_test_fail_allocation(nth);
        dref_status status = dummy_call_init(
            &call, OVER("x: f32[N], at: i64", "y[i] = x[i + at - 3]"), NULL, "N=4", &err);
        injected = dref_test_allocation_failed();
        ck_assert_int_eq(status, injected ? DREF_OUT_OF_MEMORY : DREF_OK);
        dummy_call_fini(&call);
        ck_assert_int_eq(dref_test_live_allocations(), 0);
    }
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("dummy arguments", &tests);
    tcase_add_loop_test(tests, arguments_are_made_up_or_refused, 0, DREF_COUNT(rows));
    tcase_add_loop_test(tests, floats_are_well_scaled_and_the_same_each_time, 0,
                        DREF_COUNT(floats));
    tcase_add_test(tests, the_search_survives_any_failed_allocation);
    return suite;
}
