/* What DREF_FAKE_AUDIT finds, though the results may be right. */
#include <signal.h>
#include <stdlib.h>

#include "tests/unit/fakes/direct.h"

static CUresult run_audited(const char *body)
{
    int out[100];
    setenv("DREF_FAKE_AUDIT", "1", 1);
    return direct_run(body, 2, 64, out, DREF_COUNT(out));
}

static const char *const races[] = {
    "if (t == 0) out[0] += 1;",
    "out[blockIdx.x] = t;",
    "if (t == 5) out[blockIdx.x] = 1; atomicAdd(out + blockIdx.x, 1);",
    "__shared__ int s[64]; s[t] = 1; __syncthreads(); out[t] = s[0]; if (t == 0) s[0] = out[99];",
    "__shared__ int s[64]; s[t] = 1; __ballot_sync(~0U, 1); out[t] = s[t ^ 1];",
    "__shared__ int s[64]; s[t] = 1; __syncwarp(); out[t] = s[t ^ 32] > -1000000;",
};

static void run_race(int index)
{
    run_audited(races[index]);
}

START_TEST(a_race_is_reported)
{
    direct_expect_death(run_race, _i, SIGABRT, "a race");
}
END_TEST

START_TEST(ordered_atomic_and_equal_accesses_are_no_race)
{
    WORKS(run_audited("__shared__ int s[64]; s[t] = t; __syncwarp(); int x = s[t ^ 1];"
                      "__syncthreads(); x += s[63 - t]; __syncthreads(); s[t] = x;"
                      "out[t] = s[t] + out[99]; atomicAdd(out + 64, t); out[65] = 7;"
                      "out[66 + *(volatile int *)(out + 64) % 2] = 1;"));
}
END_TEST

static const char *const strays[] = {
    "out[t] = out[100];",
    "out[t] = out[-1];",
    "struct alignas(16) eight { int v[8]; }; *(eight *)out = *(eight *)(out + 96);",
    "__shared__ int s[64]; int *volatile p = s; p[t + 1] = 0;",
};

START_TEST(bounds_are_exact)
{
    direct_capture();
    GIVES(run_audited(strays[_i]), CUDA_ERROR_ILLEGAL_ADDRESS);
    direct_expect_said("an access outside");
}
END_TEST

static const char *const undefined[] = {
    "out[t] = (t + 1) * 0x40000000;",
    "out[t] = 1U << t;",
    "out[t] = t * 1e9f;",
};

static void run_undefined(int index)
{
    run_audited(undefined[index]);
}

START_TEST(arithmetic_that_differs_between_machines_is_reported)
{
    direct_expect_death(run_undefined, _i, SIGABRT, "an overflow, or a shift too far, on line 1");
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("fakes/audit", &tests);
    tcase_add_loop_test(tests, a_race_is_reported, 0, DREF_COUNT(races));
    tcase_add_test(tests, ordered_atomic_and_equal_accesses_are_no_race);
    tcase_add_loop_test(tests, bounds_are_exact, 0, DREF_COUNT(strays));
    tcase_add_loop_test(tests, arithmetic_that_differs_between_machines_is_reported, 0,
                        DREF_COUNT(undefined));
    return suite;
}
