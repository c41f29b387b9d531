/* Plans and their caches. */
#include <stdio.h>
#include <string.h>

#include "tests/unit/backends/rig.h"

#define SHIFT "task shift(x: f32[N], s: i64) -> (y: f32[N]) { y[i] = x[i] + s }"

START_TEST(a_repeated_call_allocates_nothing)
{
    static const char *const calls[][2] = {
        {SHIFT, "f32[300000]; 2"},
        {"linear", "f32[100, 200]; f32[300, 200]"},
        {"softmax", "f32[4, 9]"},
    };
    dref_error err;
    rig r = rig_open(-1, 2);
    long before = 0;

    for (int round = 0; round < 3; round++) {
        before = round == 1 ? dref_test_total_allocations() : before;
        for (size_t i = 0; i < DREF_COUNT(calls); i++) {
            call c;
            result got;
            call_init(&c, calls[i][0], FILL_TAME, "%s", calls[i][1]);
            ASSERT_OK(rig_run(&r, &c, &got, &err));
            result_fini(&got);
            call_fini(&c);
        }
    }
    ck_assert_int_eq(dref_test_total_allocations(), before);
    rig_close(&r);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}
END_TEST

START_TEST(new_sizes_and_scalars_compile_nothing)
{
    rig r = rig_open(-1, 1);
    uint64_t first = 0;
    for (int n = 1; n < 12; n++) {
        rig_check(&r, SHIFT, 0, "f32[%d]; %d", n * n, -n);
        rig_check(&r, "linear", 0, "f32[%d, %d]; f32[%d, %d]", n, 3 * n, 7 * n, 3 * n);
        first = n == 1 ? r.backend->compiles : first;
    }
    ck_assert_uint_eq(r.backend->compiles, first);
    rig_close(&r);
}
END_TEST

START_TEST(plans_tell_apart_all_that_a_request_holds)
{
    dref_error err;
    const dref_plan *plan;
    rig r = rig_open_interpreter();
    call c;
    call_init(&c, "sum", FILL_TAME, "f32[3, 5]");

    for (int round = 0; round < 4; round++) {
        dref_attr axis = {"axis", {DREF_KIND_INT, .integer = round % 2}};
        c.attrs = &axis;
        c.attr_count = 1;
        ASSERT_OK(rig_plan(&r, &c, &plan, &err));
        ck_assert_int_eq(plan->outputs[0].shape[0], round % 2 ? 3 : 5);
    }
    call_fini(&c);

    call_init(&c, "astype", FILL_TAME, "f32[3]");
    for (dref_dtype dtype = DREF_F16; dtype <= DREF_BOOL; dtype++) {
        dref_attr name = {"dtype", {DREF_KIND_STRING, .string = dref_dtype_name(dtype)}};
        c.attrs = &name;
        c.attr_count = 1;
        ASSERT_OK(rig_plan(&r, &c, &plan, &err));
        ck_assert_int_eq(plan->outputs[0].dtype, dtype);
    }
    call_fini(&c);
    rig_close(&r);
}
END_TEST

START_TEST(a_refused_call_compiles_nothing)
{
    dref_error err;
    const dref_plan *plan;
    rig r = rig_open(-1, 1);
    call c;
    call_init(&c, "task t(a: f32[N], b: f32[N]) -> (y: f32[N]) { y[i] = a[i] / b[i] }", FILL_TAME,
              "f32[3]; f32[41]");
    ASSERT_FAILS(rig_plan(&r, &c, &plan, &err), DREF_INVALID_ARGUMENT, "41");
    c.what = "divide_or_so";
    ASSERT_FAILS(rig_plan(&r, &c, &plan, &err), DREF_NOT_FOUND, "divide_or_so");
    ck_assert_uint_eq(r.backend->compiles, 0);
    call_fini(&c);
    rig_close(&r);
}
END_TEST

/* Each value of `eps` is a task of its own, and each size a plan. */
START_TEST(the_caches_stop_growing)
{
    enum {
        TASKS = 600,
        SIZES = 10
    };
    dref_error err;
    const dref_plan *plan;
    rig r = rig_open_interpreter();
    dref_attr eps = {"eps", {.kind = DREF_KIND_FLOAT}};
    call c = {"rms_norm", &eps, 1, 1, .args = {{{DREF_F32, 1, {1}}, {.kind = DREF_KIND_TENSOR}}}};

    long halfway = 0;
    for (int i = 0; i < 2 * TASKS * SIZES; i++) {
        int task = i / SIZES;
        eps.value.real = task + 1;
        c.args[0].type.shape[0] = i + 1;
        ASSERT_OK(rig_plan(&r, &c, &plan, &err));
        ck_assert_int_eq(plan->outputs[0].shape[0], i + 1);
        halfway = task < TASKS ? dref_test_live_allocations() : halfway;
    }
    ck_assert_int_le(dref_test_live_allocations(), halfway);
    rig_close(&r);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}
END_TEST

/* The sizes share a bucket, whose record in the ledger stays. */
START_TEST(releasing_a_function_frees_its_plans)
{
    rig r = rig_open(-1, 1);
    long first = 0;
    for (int round = 0; round < 3; round++) {
        for (int n = 0; n <= round; n++)
            rig_check(&r, SHIFT, 0, "f32[%d]; 1", 5 + n);
        dref_function_release(r.function);
        r.function = NULL;
        first = round == 0 ? dref_test_live_allocations() : first;
        ck_assert_int_eq(dref_test_live_allocations(), first);
    }
    rig_close(&r);
}
END_TEST

START_TEST(every_allocation_may_fail)
{
    call c;
    call_init(&c, _i == 0 ? SHIFT : "linear", FILL_TAME, "%s",
              _i == 0 ? "f32[5]; 1" : "f32[2, 3]; f32[4, 3]");

    for (unsigned nth = 1;; nth++) {
        dref_error err;
        const dref_plan *plan;
        rig r = {0};
        dref_test_fail_allocation(nth);
        dref_status status = dref_cpu_create(2, NULL, &r.backend, &err);
        if (status == DREF_OK)
            status = dref_library_create(r.backend, &r.library, &err);
        if (status == DREF_OK)
            status = rig_plan(&r, &c, &plan, &err);

        /* The disk cache does without memory that it cannot get. */
        bool injected = dref_test_allocation_failed();
        dref_test_fail_allocation(0);
        ck_assert(status == DREF_OK || (injected && status == DREF_OUT_OF_MEMORY));
        if (r.library)
            ck_assert_int_eq(rig_compare(&r, &c, 0), DREF_OK);

        rig_close(&r);
        ck_assert_int_eq(dref_test_live_allocations(), 0);
        if (!injected)
            break;
    }
    call_fini(&c);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("function", &tests);
    tcase_add_test(tests, a_repeated_call_allocates_nothing);
    tcase_add_test(tests, new_sizes_and_scalars_compile_nothing);
    tcase_add_test(tests, plans_tell_apart_all_that_a_request_holds);
    tcase_add_test(tests, a_refused_call_compiles_nothing);
    tcase_add_test(tests, the_caches_stop_growing);
    tcase_add_test(tests, releasing_a_function_frees_its_plans);
    tcase_add_loop_test(tests, every_allocation_may_fail, 0, 2);
    return suite;
}
