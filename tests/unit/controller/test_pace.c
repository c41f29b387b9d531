#include <string.h>

#include "common/clock.h"
#include "tests/unit/controller/stage.h"

enum {
    LEAST_WINDOW = DREF_OPEN_SLICES * DREF_LEAST_SLICE,
    MOST_WINDOW = DREF_OPEN_SLICES * DREF_MOST_SLICE,
    PLENTY = 20000,
};

static void set_up_slow(void)
{
    set_up();
    ends[W0].is_slow = true;
    ends[W1].is_slow = true;
}

/* How many more of ALICE's commands the workers get for finishing all that they have. */
static int finish_round(int64_t w0_command_ns, int64_t w1_command_ns)
{
    int before = ends[W0].commands_of[ALICE];
    repay(W0);
    repay(W1);
    finish_slices(W0, w0_command_ns);
    finish_slices(W1, w1_command_ns);
    return ends[W0].commands_of[ALICE] - before;
}

static void speed_up(void)
{
    for (int round = 0; round < 4; round++)
        finish_round(1, 1);
    ck_assert_int_eq(finish_round(1, 1), MOST_WINDOW);
}

START_TEST(a_flood_of_slow_commands_has_few_ahead_of_another_session)
{
    flood(ALICE, PLENTY);
    ck_assert_int_eq(ends[W0].commands_of[ALICE], LEAST_WINDOW);
    ck_assert_int_eq(finish_round(DREF_SECOND, DREF_SECOND), LEAST_WINDOW);

    make(BOB);
    ck_assert_int_eq(ends[W0].commands_of[BOB], 1);
}
END_TEST

START_TEST(slices_follow_the_slowest_worker)
{
    flood(ALICE, PLENTY);
    speed_up();

    finish_round(1, DREF_SECOND);
    ck_assert_int_eq(finish_round(1, DREF_SECOND), LEAST_WINDOW);
}
END_TEST

START_TEST(a_session_that_is_alone_may_get_further_ahead)
{
    happen(DREF_EVENT_CLOSED, BOB);
    flood(ALICE, PLENTY);
    for (int round = 0; round < 4; round++)
        finish_round(1, 1);
    ck_assert_int_gt(finish_round(1, 1), 3 * MOST_WINDOW);
}
END_TEST

START_TEST(a_session_that_has_paused_starts_slowly)
{
    ends[W0].is_slow = ends[W1].is_slow = false;
    flood(ALICE, MOST_WINDOW);
    happen(DREF_EVENT_TICK, 0);
    happen(DREF_EVENT_TICK, 0);

    ends[W0].is_slow = true;
    flood(ALICE, MOST_WINDOW);
    ck_assert_int_le(ends[W0].commands_of[ALICE], MOST_WINDOW + LEAST_WINDOW);
}
END_TEST

START_TEST(a_lost_worker_holds_no_slices)
{
    ends[W0].is_slow = false;
    flood(ALICE, 1000);
    ck_assert_int_eq(ends[W0].commands_of[ALICE], LEAST_WINDOW);

    happen(DREF_EVENT_CLOSED, W1);
    ck_assert_int_eq(ends[W0].commands_of[ALICE], 1000);
}
END_TEST

START_TEST(a_client_that_does_not_read_is_not_served)
{
    ends[ALICE].is_clogged = true;
    flood(ALICE, 1000);
    ck_assert_int_eq(finish_round(1, 1), 0);

    ends[ALICE].is_clogged = false;
    ck_assert_int_gt(finish_round(1, 1), 0);
}
END_TEST

START_TEST(a_goodbye_hurries_only_a_session_that_has_used_a_name)
{
    ASSERT_OK(request(BOB, DREF_MESSAGE_KEEP, "total", make(BOB)));
    for (uint64_t who = ALICE; who <= BOB; who++) {
        flood(who, 1000);
        ASSERT_OK(request(who, DREF_MESSAGE_CLOSE, NULL, 0));
    }
    ck_assert_int_eq(ends[W0].commands_of[ALICE], LEAST_WINDOW);
    ck_assert_int_eq(ends[W0].commands_of[BOB], 1001);
}
END_TEST

START_TEST(workers_hear_of_a_session_with_its_first_command)
{
    happen(DREF_EVENT_CLOSED, BOB);
    ck_assert_int_eq(ends[W0].sessions_heard, 0);

    flood(ALICE, 2);
    ck_assert_int_eq(ends[W0].sessions_heard, 1);
}
END_TEST

START_TEST(cancels_that_wait_are_bounded)
{
    int cancels = 0;
    for (; cancels < PLENTY && dref_core_has_room(core, ALICE); cancels++)
        order(ALICE, (dref_command){.op = DREF_OPCODE_CANCEL});
    ck_assert_int_lt(cancels, 2000);

    finish_round(1, 1);
    ck_assert(dref_core_has_room(core, ALICE));
}
END_TEST

START_TEST(a_cancel_that_waits_is_voted_on_though_its_client_dies)
{
    ck_assert_int_eq(request(ALICE, DREF_MESSAGE_KEEP, "x", make(ALICE)), DREF_OK);
    flood(ALICE, PLENTY);
    ends[W0].trace[0] = '\0';
    order(ALICE, (dref_command){.op = DREF_OPCODE_CANCEL});
    ck_assert_str_eq(ends[W0].trace, "");

    happen(DREF_EVENT_CLOSED, ALICE);
    ck_assert_ptr_nonnull(strstr(ends[W0].trace, "cancel"));
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("pace", &tests);
    tcase_add_checked_fixture(tests, set_up_slow, tear_down);
    tcase_add_test(tests, a_flood_of_slow_commands_has_few_ahead_of_another_session);
    tcase_add_test(tests, slices_follow_the_slowest_worker);
    tcase_add_test(tests, a_session_that_is_alone_may_get_further_ahead);
    tcase_add_test(tests, a_session_that_has_paused_starts_slowly);
    tcase_add_test(tests, a_lost_worker_holds_no_slices);
    tcase_add_test(tests, a_client_that_does_not_read_is_not_served);
    tcase_add_test(tests, a_goodbye_hurries_only_a_session_that_has_used_a_name);
    tcase_add_test(tests, workers_hear_of_a_session_with_its_first_command);
    tcase_add_test(tests, cancels_that_wait_are_bounded);
    tcase_add_test(tests, a_cancel_that_waits_is_voted_on_though_its_client_dies);
    return suite;
}
