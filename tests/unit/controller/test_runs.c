/* ALICE's program has two steps, which write its one capture, so an iteration takes four places. */
#include <string.h>

#include "common/clock.h"
#include "protocol/codec.h"
#include "tests/unit/controller/stage.h"

enum {
    PROGRAM = 5,
    REQUEST = 9,
    SPAN = 4,
    FIRST_SLICE = DREF_LEAST_SLICE / SPAN,
    FIRST_WINDOW = 2 * FIRST_SLICE,
    BACK = BOB + 1, /* the connection of a worker that comes back */
};

#define ENDLESS UINT64_MAX

static uint64_t captured;

static void record(uint64_t id, int step_count)
{
    dref_operand capture = {.reg = captured};
    dref_message step = {DREF_MESSAGE_COMMAND,
                         .command = {DREF_OPCODE_COPY, .inputs = &capture, .input_count = 1,
                                     .outputs = &capture, .output_count = 1}};
    dref_bytes steps = {0};
    for (int i = 0; i < step_count; i++)
        dref_encode(&steps, &step, NULL);

    order(ALICE, (dref_command){DREF_OPCODE_RECORD,
                                .record = {id, 0, &capture, 1, dref_bytes_view(&steps)}});
    dref_bytes_fini(&steps);
}

static void prepare(void)
{
    ends[W0].is_slow = ends[W1].is_slow = true;
    captured = make(ALICE);
    record(PROGRAM, SPAN - 2);
    ends[W0].trace[0] = '\0';
}

static void set_up_cpus(void)
{
    set_up();
    prepare();
}

static void set_up_gpus(void)
{
    start_core();
    join_with_gpu(W0, "w0");
    join_with_gpu(W1, "w1");
    connect_to(ALICE, NULL, 0);
    prepare();
}

static void run(uint64_t request, uint64_t repeat)
{
    order(ALICE, (dref_command){DREF_OPCODE_RUN, .request = request, .run = {PROGRAM, repeat}});
}

static void steer(uint64_t request, dref_course course)
{
    say(ALICE, (dref_message){DREF_MESSAGE_STEER, .steering = {request, course}});
}

/* How many more iterations the workers get for finishing all that they have. */
static uint64_t finish_round(int64_t w0_iteration_ns, int64_t w1_iteration_ns)
{
    uint64_t before = ends[W0].iterations;
    finish_slices(W0, w0_iteration_ns);
    finish_slices(W1, w1_iteration_ns);
    return ends[W0].iterations - before;
}

static void assert_ended_after(uint64_t iterations)
{
    for (uint64_t worker = W0; worker <= W1; worker++) {
        ck_assert(ends[worker].run.is_last);
        ck_assert_uint_eq(ends[worker].run.first + ends[worker].run.count, iterations);
    }
}

/* ---- Slices ---- */

START_TEST(a_short_run_is_one_slice_and_each_step_takes_a_place)
{
    run(REQUEST, FIRST_SLICE);
    assert_ended_after(FIRST_SLICE);
    uint64_t place = ends[W0].sequence;

    make(BOB);
    ck_assert_str_eq(ends[W0].trace, "run alloc ");
    ck_assert_uint_eq(ends[W0].sequence, place + FIRST_SLICE * SPAN + 1);
}
END_TEST

START_TEST(a_run_of_no_iterations_is_still_answered_by_the_workers)
{
    run(REQUEST, 0);
    assert_ended_after(0);
}
END_TEST

START_TEST(slices_add_up_to_the_run)
{
    ends[W0].is_slow = ends[W1].is_slow = false;
    run(REQUEST, 1234567);
    assert_ended_after(1234567);
    ck_assert_uint_eq(ends[W0].iterations, 1234567);
}
END_TEST

START_TEST(other_sessions_have_turns_while_its_own_commands_wait)
{
    run(REQUEST, ENDLESS);
    use(ALICE, captured, DREF_USE_LAST);
    make(BOB);
    ck_assert_str_eq(ends[W0].trace, "run run alloc ");

    steer(REQUEST, DREF_COURSE_CANCEL);
    ck_assert_str_eq(ends[W0].trace, "run run alloc run free ");
}
END_TEST

START_TEST(slices_take_the_slowest_worker_about_ten_milliseconds)
{
    run(REQUEST, ENDLESS);
    for (int round = 0; round < 6; round++)
        finish_round(1, 10 * DREF_MICROSECOND);
    ck_assert_uint_eq(ends[W0].run.count, 1000);

    ck_assert_uint_eq(finish_round(DREF_SECOND, 1), 2);
}
END_TEST

START_TEST(a_run_starts_slowly_whatever_the_last_one_took)
{
    run(REQUEST, ENDLESS);
    for (int round = 0; round < 6; round++)
        finish_round(1, 1);
    steer(REQUEST, DREF_COURSE_CANCEL);
    run(REQUEST + 1, ENDLESS);

    ck_assert_uint_eq(ends[W0].run.count, FIRST_SLICE);

    finish_round(1, 1);
    ck_assert_uint_le(ends[W0].run.count, 8 * FIRST_SLICE);
}
END_TEST

/* ---- Endings ---- */

START_TEST(a_run_ends_once_every_worker_has_stopped)
{
    run(REQUEST, ENDLESS);
    ends[W0].has_stopped = true;
    ck_assert_uint_gt(finish_round(1, 1), 0);

    ends[W1].has_stopped = true;
    ck_assert_uint_eq(finish_round(1, 1), 0);
    assert_ended_after(ends[W0].iterations);
}
END_TEST

START_TEST(a_paused_run_gets_no_slices)
{
    run(REQUEST, ENDLESS);
    steer(REQUEST, DREF_COURSE_PAUSE);
    ck_assert_uint_eq(finish_round(1, 1), 0);

    steer(REQUEST, DREF_COURSE_GO);
    ck_assert_uint_gt(ends[W0].iterations, FIRST_WINDOW);
}
END_TEST

static void steer_to_cancel(void)
{
    steer(REQUEST, DREF_COURSE_CANCEL);
}

static void cancel_session(void)
{
    order(ALICE, (dref_command){.op = DREF_OPCODE_CANCEL});
}

static void close_session(void)
{
    request(ALICE, DREF_MESSAGE_CLOSE, NULL, 0);
}

static void die(void)
{
    happen(DREF_EVENT_CLOSED, ALICE);
}

static void (*const endings[])(void) = {steer_to_cancel, cancel_session, close_session, die};

START_TEST(a_cancel_waits_for_neither_a_pause_nor_the_workers)
{
    run(REQUEST, 100);
    steer(REQUEST, DREF_COURSE_PAUSE);
    endings[_i]();
    assert_ended_after(FIRST_WINDOW);
    ck_assert_uint_eq(ends[W0].run.repeat, 100);
}
END_TEST

START_TEST(a_run_that_waits_can_be_cancelled_for_good)
{
    run(REQUEST, ENDLESS);
    run(REQUEST + 1, ENDLESS);
    steer(REQUEST + 1, DREF_COURSE_CANCEL);
    steer(REQUEST + 1, DREF_COURSE_GO);
    ck_assert(!ends[W0].run.is_last);

    steer(REQUEST, DREF_COURSE_CANCEL);
    finish_round(1, 1);
    assert_ended_after(0);
}
END_TEST

/* ---- Programs ---- */

START_TEST(a_capture_lives_as_long_as_its_program)
{
    use(ALICE, captured, DREF_USE_LAST);
    ck_assert_uint_eq(ends[W0].register_count, 1);

    order(ALICE, (dref_command){DREF_OPCODE_DISCARD, .record.id = PROGRAM});
    ck_assert_uint_eq(ends[W0].register_count, 0);
}
END_TEST

START_TEST(a_worker_that_comes_back_gets_the_program_and_the_rest_of_the_run)
{
    run(REQUEST, ENDLESS);
    happen(DREF_EVENT_CLOSED, W1);
    ends[BACK].is_slow = true;
    join(BACK, "w1");
    ck_assert_str_eq(ends[BACK].trace, "record ");

    finish_slices(W0, DREF_SECOND);
    ck_assert_uint_gt(ends[BACK].iterations, 0);
    ck_assert_uint_eq(ends[BACK].iterations, ends[W0].iterations - FIRST_WINDOW);
}
END_TEST

START_TEST(the_controller_answers_for_a_lost_rank)
{
    happen(DREF_EVENT_CLOSED, W1);
    ends[ALICE].error = (dref_error){0};
    run(REQUEST, ENDLESS);
    ck_assert_int_eq(ends[ALICE].error.code, DREF_WORKER_LOST);
    ck_assert_uint_eq(ends[W0].iterations, FIRST_WINDOW);
}
END_TEST

static void run_another(void)
{
    order(ALICE, (dref_command){DREF_OPCODE_RUN, .request = REQUEST, .run = {PROGRAM + 1, 1}});
}

static void run_with_a_parameter(void)
{
    int64_t one = 1;
    order(ALICE, (dref_command){DREF_OPCODE_RUN, .request = REQUEST,
                                .run = {PROGRAM, 1, &one, 1, &one, 1}});
}

static void run_twice_as_one(void)
{
    run(REQUEST, ENDLESS);
    run(REQUEST, 1);
}

static void record_twice_as_one(void)
{
    record(PROGRAM, 1);
}

static void (*const blunders[])(void) = {run_another, run_with_a_parameter, run_twice_as_one,
                                         record_twice_as_one};

START_TEST(a_client_that_blunders_is_refused_and_leaves_nothing)
{
    blunders[_i]();
    ck_assert_int_eq(ends[ALICE].refusal.code, DREF_INVALID_ARGUMENT);
    ck_assert_uint_eq(ends[W0].register_count, 0);
}
END_TEST

START_TEST(programs_count_against_a_quota)
{
    ends[W0].is_slow = ends[W1].is_slow = false;
    uint64_t count = 1;
    for (; count <= DREF_SESSION_PROGRAMS / DREF_TEXT_OVERHEAD && !ends[ALICE].refusal.code;
         count++) {
        record(PROGRAM + count, 200);
        repay(W0);
        repay(W1);
    }
    ck_assert_int_eq(ends[ALICE].refusal.code, DREF_LIMIT_EXCEEDED);
    ck_assert_uint_gt(count, 1000);
}
END_TEST

/* ---- With GPUs ---- */

START_TEST(the_answer_comes_after_a_fence)
{
    run(REQUEST, 1);
    ck_assert_str_eq(ends[W0].trace, "run fence run ");
    assert_ended_after(1);
}
END_TEST

START_TEST(a_death_after_the_last_iteration_leaves_none_out)
{
    run(REQUEST, FIRST_WINDOW);
    ck_assert(!ends[W0].run.is_last);

    die();
    assert_ended_after(FIRST_WINDOW);
    ck_assert_uint_eq(ends[W0].run.repeat, FIRST_WINDOW);
}
END_TEST

START_TEST(a_slice_without_iterations_still_settles_another_sessions_write)
{
    ASSERT_OK(request(ALICE, DREF_MESSAGE_KEEP, "x", captured));
    connect_to(BOB, NULL, 0);
    ASSERT_OK(request(BOB, DREF_MESSAGE_OPEN, "x", 0));
    run(REQUEST, ENDLESS);

    dref_operand x = {.reg = captured};
    order(BOB, (dref_command){DREF_OPCODE_CALL, .outputs = &x, .output_count = 1,
                              .function.name = "neg"});
    ends[W0].trace[0] = '\0';
    steer(REQUEST, DREF_COURSE_CANCEL);
    ck_assert_str_eq(ends[W0].trace, "fence fence run ");
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("runs", &tests);
    tcase_add_checked_fixture(tests, set_up_cpus, tear_down);
    tcase_add_test(tests, a_short_run_is_one_slice_and_each_step_takes_a_place);
    tcase_add_test(tests, a_run_of_no_iterations_is_still_answered_by_the_workers);
    tcase_add_test(tests, slices_add_up_to_the_run);
    tcase_add_test(tests, other_sessions_have_turns_while_its_own_commands_wait);
    tcase_add_test(tests, slices_take_the_slowest_worker_about_ten_milliseconds);
    tcase_add_test(tests, a_run_starts_slowly_whatever_the_last_one_took);
    tcase_add_test(tests, a_run_ends_once_every_worker_has_stopped);
    tcase_add_test(tests, a_paused_run_gets_no_slices);
    tcase_add_loop_test(tests, a_cancel_waits_for_neither_a_pause_nor_the_workers, 0,
                        DREF_COUNT(endings));
    tcase_add_test(tests, a_run_that_waits_can_be_cancelled_for_good);
    tcase_add_test(tests, a_capture_lives_as_long_as_its_program);
    tcase_add_test(tests, a_worker_that_comes_back_gets_the_program_and_the_rest_of_the_run);
    tcase_add_test(tests, the_controller_answers_for_a_lost_rank);
    tcase_add_loop_test(tests, a_client_that_blunders_is_refused_and_leaves_nothing, 0,
                        DREF_COUNT(blunders));
    tcase_add_test(tests, programs_count_against_a_quota);

    TCase *gpus = tcase_create("gpus");
    suite_add_tcase(suite, gpus);
    tcase_add_checked_fixture(gpus, set_up_gpus, tear_down);
    tcase_add_test(gpus, the_answer_comes_after_a_fence);
    tcase_add_test(gpus, a_death_after_the_last_iteration_leaves_none_out);
    tcase_add_test(gpus, a_slice_without_iterations_still_settles_another_sessions_write);
    return suite;
}
