#include <string.h>

#include "tests/unit/controller/stage.h"

enum {
    STRANGER = BOB + 1,
    TICKS_IN_LIMIT = 10,
    MORE_THAN_CREDIT = 2 * DREF_WORKER_CREDIT / 512,
};

#define ASSERT_REFUSED(who, code, words)                                                           \
    ASSERT_FAILS(dref_error_copy(&err, &ends[who].refusal), code, words)

START_TEST(a_stranger_is_told_both_versions_and_then_dropped)
{
    happen(DREF_EVENT_OPENED, STRANGER);
    say(STRANGER, (dref_message){.kind = DREF_MESSAGE_HELLO, .hello = {99, "9.9"}});
    ASSERT_REFUSED(STRANGER, DREF_VERSION_MISMATCH, "version 99 (dref 9.9)");
    ASSERT_REFUSED(STRANGER, DREF_VERSION_MISMATCH, "version 1 (dref " DREF_VERSION ")");
    ck_assert(!ends[STRANGER].closed);

    for (int tick = 0; tick < TICKS_IN_LIMIT; tick++)
        happen(DREF_EVENT_TICK, 0);
    ck_assert(ends[STRANGER].closed);
}
END_TEST

START_TEST(a_name_in_service_is_not_given_away)
{
    join(STRANGER, "w0");
    ASSERT_REFUSED(STRANGER, DREF_INVALID_ARGUMENT, "'w0' is in service already (pid 42");
    make(ALICE);
    ck_assert_uint_eq(ends[W0].register_count, 1);
}
END_TEST

START_TEST(a_client_that_goes_leaves_only_what_has_a_name)
{
    uint64_t named = make(ALICE);
    for (int i = 0; i < 200; i++)
        make(ALICE);
    ASSERT_OK(request(ALICE, DREF_MESSAGE_KEEP, "weights", named));
    happen(DREF_EVENT_CLOSED, ALICE);
    ck_assert_uint_eq(ends[W1].register_count, 1);

    ASSERT_OK(request(BOB, DREF_MESSAGE_OPEN, "weights", 0));
    ck_assert_uint_eq(ends[BOB].opened, named);
    ASSERT_OK(request(BOB, DREF_MESSAGE_FORGET, "weights", 0));
    ck_assert_uint_eq(ends[W1].register_count, 1);

    use(BOB, named, DREF_USE_LAST);
    ck_assert_uint_eq(ends[W1].register_count, 0);
}
END_TEST

START_TEST(a_session_cannot_reach_what_it_does_not_hold)
{
    uint64_t reg = make(ALICE);
    use(BOB, reg, DREF_USE_LAST);
    ck_assert_int_eq(ends[W0].stale_uses, 1);
    ck_assert_uint_eq(ends[W0].register_count, 1);
    ASSERT_FAILS(request(BOB, DREF_MESSAGE_KEEP, "mine", reg), DREF_NOT_FOUND,
                 "not this session's");

    ends[BOB].next_reg = reg + 1;
    make(BOB);
    ASSERT_REFUSED(BOB, DREF_INVALID_ARGUMENT, "not the session's to use");
}
END_TEST

START_TEST(an_id_is_never_used_twice)
{
    use(ALICE, make(ALICE), DREF_USE_LAST);
    ends[ALICE].next_reg--;
    make(ALICE);
    ASSERT_REFUSED(ALICE, DREF_INVALID_ARGUMENT, "has been used");
}
END_TEST

START_TEST(the_next_lease_comes_before_it_is_needed)
{
    ck_assert_int_eq(ends[ALICE].leases, 2);
    ends[ALICE].next_reg += (1 << 16) - 1;
    make(ALICE);
    ck_assert_int_eq(ends[ALICE].leases, 2);
    make(ALICE);
    ck_assert_int_eq(ends[ALICE].leases, 3);
}
END_TEST

START_TEST(a_slow_worker_holds_commands_back_and_sessions_take_turns)
{
    flood(ALICE, MORE_THAN_CREDIT);
    ck_assert_int_le(ends[W0].debt, DREF_WORKER_CREDIT + 1024);
    flood(BOB, 20);
    ck_assert_int_eq(ends[W0].commands_of[BOB], 0);

    repay(W0);
    ck_assert_int_eq(ends[W0].commands_of[BOB], 0);
    int before = ends[W0].commands_of[ALICE];
    say(W1, (dref_message){.kind = DREF_MESSAGE_CREDIT, .credit = 128 << 10});
    ck_assert_int_eq(ends[W0].commands_of[BOB], 20);
    ck_assert_int_lt(ends[W0].commands_of[ALICE] - before, 300);
}
END_TEST

START_TEST(a_goodbye_keeps_the_queue_and_a_death_drops_it)
{
    flood(ALICE, MORE_THAN_CREDIT);
    flood(BOB, 10);
    ASSERT_OK(request(ALICE, DREF_MESSAGE_CLOSE, NULL, 0));
    happen(DREF_EVENT_CLOSED, ALICE);
    happen(DREF_EVENT_CLOSED, BOB);

    for (int round = 0; round < 3; round++) {
        repay(W0);
        repay(W1);
    }
    ck_assert_int_eq(ends[W1].commands_of[ALICE], MORE_THAN_CREDIT);
    ck_assert_int_eq(ends[W1].commands_of[BOB], 0);
}
END_TEST

START_TEST(a_silent_worker_is_lost_at_the_limit_and_frees_the_queue)
{
    flood(ALICE, MORE_THAN_CREDIT);
    for (int tick = 0; tick < TICKS_IN_LIMIT; tick++) {
        ck_assert(!ends[W1].closed);
        answer_ping(W0);
        repay(W0);
        happen(DREF_EVENT_TICK, 0);
    }

    ck_assert(ends[W1].closed && !ends[W0].closed && !ends[BOB].closed);
    ASSERT_FAILS(dref_error_copy(&err, &ends[BOB].error), DREF_WORKER_LOST, "heartbeat for 5 s");
    ck_assert_int_eq(err.worker, 1);
    ck_assert_int_eq(ends[W0].notices, 1);

    repay(W0);
    ck_assert_int_eq(ends[W0].commands_of[ALICE], MORE_THAN_CREDIT);
}
END_TEST

START_TEST(the_controller_answers_for_a_lost_rank_until_it_is_back)
{
    happen(DREF_EVENT_CLOSED, W1);
    uint64_t root = ends[ALICE].error.root;
    ends[ALICE].error = (dref_error){0};
    order(ALICE, (dref_command){.op = DREF_OPCODE_SYNC, .request = 1});
    ck_assert_uint_eq(ends[ALICE].error.root, root);

    connect_to(STRANGER, (const char *[]){"w1", "w0"}, 2);
    make(STRANGER);
    make(STRANGER);
    ck_assert_int_eq(ends[STRANGER].notices, 1);
    ck_assert_int_eq(ends[STRANGER].error.worker, 0);

    join(STRANGER + 1, "w1");
    ck_assert_uint_gt(ends[STRANGER + 1].incarnation, ends[W1].incarnation);
    make(ALICE);
    ck_assert_uint_eq(ends[STRANGER + 1].register_count, 1);
}
END_TEST

START_TEST(status_waits_for_fresh_figures_but_not_for_long)
{
    request(ALICE, DREF_MESSAGE_REPORT, NULL, 0);
    say(W0, (dref_message){.kind = DREF_MESSAGE_STATE,
                           .state = {.ping = ends[W0].ping, .registers = 77}});
    happen(DREF_EVENT_TICK, 0);
    ck_assert_str_eq(ends[ALICE].report, "");

    happen(DREF_EVENT_TICK, 0);
    ck_assert_ptr_nonnull(strstr(ends[ALICE].report, "\"registers\":77"));
}
END_TEST

/* ---- Random lives ---- */

static void act_at_random(uint64_t *random, uint64_t *clients, uint64_t *last_end, uint64_t *regs)
{
    static const char *const names[] = {"a", "b", "c"};
    uint64_t *who = &clients[dref_test_random(random) % 3];
    uint64_t *reg = &regs[dref_test_random(random) % 8];
    const char *name = names[dref_test_random(random) % 3];
    uint64_t choice = dref_test_random(random) % 100;

    if (choice < 20) {
        *reg = make(*who);
    } else if (choice < 60) {
        use(*who, *reg, choice % 2 ? DREF_USE_LAST : DREF_USE_BORROW);
    } else if (choice < 75) {
        request(*who, DREF_MESSAGE_KEEP, name, *reg);
    } else if (choice < 90) {
        if (request(*who, DREF_MESSAGE_OPEN, name, 0) == DREF_OK && ends[*who].opened)
            *reg = ends[*who].opened;
    } else if (choice < 96) {
        request(*who, DREF_MESSAGE_FORGET, name, 0);
    } else {
        happen(DREF_EVENT_CLOSED, *who);
        connect_to(*who = ++*last_end, NULL, 0);
    }
}

/* The stage checks that nothing is freed early. This checks that everything is freed in the end,
 * even if an allocation fails on the way. */
static bool live_and_leave(uint64_t random, int steps, unsigned failing)
{
    uint64_t clients[] = {ALICE, BOB, STRANGER};
    uint64_t last_end = STRANGER;
    uint64_t regs[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    connect_to(STRANGER, NULL, 0);

    dref_test_fail_allocation(failing);
    for (int step = 0; step < steps; step++)
        act_at_random(&random, clients, &last_end, regs);
    bool injected = dref_test_allocation_failed();
    dref_test_fail_allocation(0);

    for (size_t i = 0; i < DREF_COUNT(clients); i++)
        happen(DREF_EVENT_CLOSED, clients[i]);
    connect_to(++last_end, (const char *[]){"w0"}, 1);
    for (char name[] = "a"; name[0] <= 'c'; name[0]++)
        request(last_end, DREF_MESSAGE_FORGET, name, 0);

    ck_assert_uint_eq(ends[W0].register_count, 0);
    ck_assert_uint_eq(ends[W1].register_count, 0);
    tear_down();
    set_up();
    return injected;
}

START_TEST(registers_are_freed_exactly_once_whatever_clients_do)
{
    for (int round = dref_test_scale(20, 300); round > 0; round--)
        live_and_leave(dref_test_seed() + (uint64_t)round, 1000, 0);
}
END_TEST

START_TEST(registers_are_freed_exactly_once_whichever_allocation_fails)
{
    unsigned nth = 1;
    while (live_and_leave(dref_test_seed(), 300, nth))
        nth++;
    ck_assert_uint_gt(nth, 20);
}
END_TEST

START_TEST(a_session_that_ordered_nothing_may_be_the_last_to_hold_a_register)
{
    uint64_t reg = make(ALICE);
    ASSERT_OK(request(ALICE, DREF_MESSAGE_KEEP, "x", reg));
    ASSERT_OK(request(BOB, DREF_MESSAGE_OPEN, "x", 0));
    ASSERT_OK(request(ALICE, DREF_MESSAGE_FORGET, "x", 0));
    happen(DREF_EVENT_CLOSED, ALICE);
    ck_assert_uint_eq(ends[W0].register_count, 1);

    happen(DREF_EVENT_CLOSED, BOB);
    ck_assert_uint_eq(ends[W0].register_count, 0);
    ck_assert_int_eq(ends[W0].sessions_heard, 2);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("controller", &tests);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_stranger_is_told_both_versions_and_then_dropped);
    tcase_add_test(tests, a_name_in_service_is_not_given_away);
    tcase_add_test(tests, a_client_that_goes_leaves_only_what_has_a_name);
    tcase_add_test(tests, a_session_cannot_reach_what_it_does_not_hold);
    tcase_add_test(tests, an_id_is_never_used_twice);
    tcase_add_test(tests, the_next_lease_comes_before_it_is_needed);
    tcase_add_test(tests, a_slow_worker_holds_commands_back_and_sessions_take_turns);
    tcase_add_test(tests, a_goodbye_keeps_the_queue_and_a_death_drops_it);
    tcase_add_test(tests, a_silent_worker_is_lost_at_the_limit_and_frees_the_queue);
    tcase_add_test(tests, the_controller_answers_for_a_lost_rank_until_it_is_back);
    tcase_add_test(tests, status_waits_for_fresh_figures_but_not_for_long);
    tcase_add_test(tests, registers_are_freed_exactly_once_whatever_clients_do);
    tcase_add_test(tests, registers_are_freed_exactly_once_whichever_allocation_fails);
    tcase_add_test(tests, a_session_that_ordered_nothing_may_be_the_last_to_hold_a_register);
    return suite;
}
