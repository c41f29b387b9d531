#include <string.h>

#include "client/failures.h"
#include "tests/unit/support.h"

static dref_failures failures;
static dref_error err;

static void tear_down(void)
{
    dref_failures_fini(&failures);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}

static void report(uint64_t root, int rank)
{
    dref_failures_add(&failures, &(dref_error){DREF_ASSERTION, .worker = rank, .root = root});
}

static void assert_next(uint64_t root, int rank)
{
    ck_assert_int_eq(dref_failures_take(&failures, &err), DREF_ASSERTION);
    ck_assert_uint_eq(err.root, root);
    ck_assert_int_eq(err.worker, rank);
}

START_TEST(each_root_is_reported_once_in_order_by_its_lowest_rank)
{
    report(20, 2);
    report(10, 1);
    report(20, 0);
    report(10, 3);

    assert_next(10, 1);
    report(10, 0);
    assert_next(20, 0);
    ASSERT_OK(dref_failures_take(&failures, &err));
}
END_TEST

START_TEST(a_root_that_a_read_showed_is_not_reported_even_by_a_slower_rank)
{
    for (uint64_t root = 1; root <= 100000; root++) {
        report(root, 0);
        dref_failures_see(&failures, root);
        if (root > 10000)
            report(root - 10000, 1);
    }

    ASSERT_OK(dref_failures_take(&failures, &err));
    ck_assert_uint_le(failures.seen[0].count + failures.seen[1].count, 1 << 15);
}
END_TEST

START_TEST(the_first_are_kept_and_the_rest_counted)
{
    for (uint64_t root = 1; root <= 1030; root++) {
        report(root, 0);
        report(root, 1);
    }

    dref_failures_see(&failures, 1027);
    for (uint64_t root = 1; root <= 1024; root++)
        assert_next(root, 0);
    ASSERT_FAILS(dref_failures_take(&failures, &err), DREF_LIMIT_EXCEEDED, "5 more");
    ASSERT_OK(dref_failures_take(&failures, &err));
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("unseen failures", &tests);
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, each_root_is_reported_once_in_order_by_its_lowest_rank);
    tcase_add_test(tests, a_root_that_a_read_showed_is_not_reported_even_by_a_slower_rank);
    tcase_add_test(tests, the_first_are_kept_and_the_rest_counted);
    return suite;
}
