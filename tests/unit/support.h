/* What every Check suite shares. A test file defines dref_test_suite and is a program of its own.
 */
#ifndef DREF_TESTS_SUPPORT_H
#define DREF_TESTS_SUPPORT_H

#include <check.h>

#include "common/status.h"

Suite *dref_test_suite(void);

/* A suite of one case, with a timeout that allows for sanitizers and a busy machine. */
Suite *dref_test_suite_create(const char *name, TCase **out_case);

/* Fails the `nth` allocation from now, counting from 1; 0 fails none. */
void dref_test_fail_allocation(unsigned nth);
bool dref_test_allocation_failed(void);
long dref_test_live_allocations(void);
long dref_test_total_allocations(void);

/* DREF_TEST_SEED, or a fixed default. */
uint64_t dref_test_seed(void);

/* `full` under `make test-full`, else `sample`. */
int dref_test_scale(int sample, int full);

/* The next number of a seeded sequence. */
uint64_t dref_test_random(uint64_t *state);

/* These expect a `dref_error err` in scope. */
#define ASSERT_OK(call) ck_assert_msg((call) == DREF_OK, "%s: %s", #call, err.message)

#define ASSERT_FAILS(call, expected_code, words)                                                   \
    do {                                                                                           \
        ck_assert_str_eq(dref_status_name(call), dref_status_name(expected_code));                 \
        ck_assert_msg(strstr(err.message, words), "'%s' lacks '%s'", err.message, words);          \
    } while (0)

#endif
