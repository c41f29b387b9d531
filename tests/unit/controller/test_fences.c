/* Where fences go, as traces of what a worker is sent. Each command is shown by its name. */
#include <string.h>

#include "tests/unit/controller/stage.h"

enum {
    GPU = BOB + 1,
    CAROL,
    DAVE,
};

#define ASSERT_TRACE(who, expected)                                                                \
    do {                                                                                           \
        ck_assert_str_eq(ends[who].trace, expected);                                               \
        ends[who].trace[0] = '\0';                                                                 \
    } while (0)

/* CAROL and DAVE have sessions on W0 and a GPU. */
static void set_up_with_gpu(void)
{
    static const char *const workers[] = {"w0", "gpu"};
    set_up();
    join_with_gpu(GPU, "gpu");
    connect_to(CAROL, workers, 2);
    connect_to(DAVE, workers, 2);
}

static void call_into(uint64_t who, uint64_t reg)
{
    dref_operand output = {.reg = reg};
    order(who,
          (dref_command){
              .op = DREF_OPCODE_CALL, .outputs = &output, .output_count = 1, .function.name = "f"});
}

static void call_on(uint64_t who, uint64_t reg)
{
    dref_operand input = {.reg = reg};
    order(who,
          (dref_command){
              .op = DREF_OPCODE_CALL, .inputs = &input, .input_count = 1, .function.name = "f"});
}

static void read_rank_0(uint64_t who, uint64_t reg)
{
    dref_operand input = {.reg = reg};
    order(who, (dref_command){.op = DREF_OPCODE_READ,
                              .on = dref_rankset_of(0),
                              .inputs = &input,
                              .input_count = 1,
                              .request = 1});
}

static uint64_t make_named(const char *name)
{
    uint64_t reg = make(CAROL);
    ASSERT_OK(request(CAROL, DREF_MESSAGE_KEEP, name, reg));
    ASSERT_OK(request(DAVE, DREF_MESSAGE_OPEN, name, 0));
    return reg;
}

START_TEST(a_session_of_cpus_has_no_fences)
{
    uint64_t reg = make(ALICE);
    call_into(ALICE, reg);
    read_rank_0(ALICE, reg);
    ASSERT_TRACE(W0, "alloc call get ");
}
END_TEST

START_TEST(all_ranks_pass_one_fence_before_reads_of_any)
{
    uint64_t reg = make(CAROL);
    read_rank_0(CAROL, reg);
    call_into(CAROL, reg);
    read_rank_0(CAROL, reg);
    read_rank_0(CAROL, reg);
    call_into(CAROL, reg);
    order(CAROL, (dref_command){.op = DREF_OPCODE_SYNC, .request = 2});
    ASSERT_TRACE(W0, "alloc get call fence get get call fence sync ");
    ASSERT_TRACE(GPU, "alloc call fence call fence sync ");
}
END_TEST

START_TEST(another_session_waits_only_for_what_it_uses)
{
    uint64_t weights = make_named("weights");
    uint64_t result = make_named("result");
    call_on(CAROL, weights);
    read_rank_0(CAROL, result);
    ASSERT_TRACE(GPU, "alloc alloc call fence ");

    call_into(CAROL, result);
    call_on(DAVE, weights);
    ASSERT_TRACE(GPU, "call call ");

    call_on(DAVE, result);
    call_on(DAVE, result);
    ASSERT_TRACE(GPU, "fence call call ");
    ck_assert_uint_eq(ends[GPU].fenced_session, ends[CAROL].session);
}
END_TEST

START_TEST(a_register_is_unsettled_though_it_was_named_after_it_was_written)
{
    uint64_t reg = make(CAROL);
    call_into(CAROL, reg);
    ASSERT_OK(request(CAROL, DREF_MESSAGE_KEEP, "late", reg));
    ASSERT_OK(request(DAVE, DREF_MESSAGE_OPEN, "late", 0));
    call_into(DAVE, reg);
    ASSERT_TRACE(GPU, "alloc call fence call ");
    ck_assert_uint_eq(ends[GPU].fenced_session, ends[CAROL].session);
}
END_TEST

START_TEST(a_client_that_dies_leaves_its_names_settled)
{
    call_into(CAROL, make_named("result"));
    call_into(DAVE, make(DAVE));
    ends[GPU].trace[0] = '\0';

    happen(DREF_EVENT_CLOSED, DAVE);
    ASSERT_TRACE(GPU, "free ");
    happen(DREF_EVENT_CLOSED, CAROL);
    ASSERT_TRACE(GPU, "fence ");
}
END_TEST

START_TEST(a_fault_is_fenced_at_once_and_only_once)
{
    uint64_t reg = make(CAROL);
    call_into(CAROL, reg);
    dref_message fault = {.kind = DREF_MESSAGE_FAULT,
                          .place = {ends[CAROL].session, ends[GPU].sequence}};
    say(GPU, fault);
    call_into(CAROL, reg);
    say(W0, fault);
    ASSERT_TRACE(W0, "alloc call fence call ");
}
END_TEST

START_TEST(a_lost_worker_is_missed_at_one_fence)
{
    uint64_t reg = make(CAROL);
    call_into(CAROL, reg);
    happen(DREF_EVENT_CLOSED, GPU);
    ASSERT_TRACE(W0, "alloc call fence ");
    ck_assert(dref_rankset_has(&ends[W0].fenced_ranks, 1));

    call_into(CAROL, reg);
    read_rank_0(CAROL, reg);
    ASSERT_TRACE(W0, "call fence get ");
    ck_assert(dref_rankset_has(&ends[W0].fenced_ranks, 0));
    ck_assert(!dref_rankset_has(&ends[W0].fenced_ranks, 1));
}
END_TEST

START_TEST(a_cpu_worker_may_come_back_with_a_gpu)
{
    happen(DREF_EVENT_CLOSED, W1);
    join_with_gpu(DAVE + 1, "w1");

    uint64_t reg = make(ALICE);
    call_into(ALICE, reg);
    read_rank_0(ALICE, reg);
    ASSERT_TRACE(W0, "alloc call fence get ");
}
END_TEST

START_TEST(a_client_may_not_order_a_fence)
{
    order(CAROL, (dref_command){.op = DREF_OPCODE_FENCE});
    ck_assert_int_eq(ends[CAROL].refusal.code, DREF_INVALID_ARGUMENT);
    ASSERT_TRACE(GPU, "");
}
END_TEST

START_TEST(a_worker_that_leaves_is_lost_with_its_own_cause)
{
    dref_error cause;
    dref_error_set(&cause, DREF_KERNEL_FAILED, "its memory has gone bad");
    say(GPU, (dref_message){.kind = DREF_MESSAGE_LEAVE, .notice.error = &cause});

    ck_assert(ends[GPU].closed);
    ASSERT_FAILS(dref_error_copy(&err, &ends[CAROL].error), DREF_WORKER_LOST, "has gone bad");
}
END_TEST

static void search(uint64_t who, uint64_t request)
{
    order(who, (dref_command){.op = DREF_OPCODE_TUNE, .request = request, .function.name = "f"});
}

START_TEST(a_search_starts_from_settled_data_and_unsettles_none)
{
    uint64_t reg = make(CAROL);
    call_into(CAROL, reg);
    search(CAROL, 1);
    read_rank_0(CAROL, reg);
    ASSERT_TRACE(W0, "alloc call fence tune get ");
}
END_TEST

START_TEST(workers_get_at_most_one_stop_for_each_search_and_only_of_its_session)
{
    dref_message stop = {.kind = DREF_MESSAGE_STOP, .stop = {ends[DAVE].session, 99}};
    say(CAROL, stop);
    ck_assert_int_eq(ends[GPU].stops, 0);

    search(CAROL, 4);
    search(CAROL, 5);
    say(CAROL, stop);
    say(CAROL, stop);
    ck_assert_int_eq(ends[GPU].stops, 1);
    ck_assert(ends[GPU].stop.session == ends[CAROL].session && ends[GPU].stop.request == 5);
    ck_assert_int_eq(ends[W1].stops, 0);

    search(CAROL, 6);
    say(CAROL, (dref_message){.kind = DREF_MESSAGE_CLOSE, .request.id = 7});
    ck_assert(ends[GPU].stops == 2 && ends[GPU].stop.request == 6);
}
END_TEST

START_TEST(a_worker_of_another_revision_is_refused)
{
    dref_join offer = {.name = "old"};
    happen(DREF_EVENT_OPENED, DAVE + 1);
    say(DAVE + 1, dref_hello_message());
    say(DAVE + 1, (dref_message){.kind = DREF_MESSAGE_JOIN, .join = &offer});
    ASSERT_FAILS(dref_error_copy(&err, &ends[DAVE + 1].refusal), DREF_VERSION_MISMATCH,
                 "revision 0");
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("fences", &tests);
    tcase_add_checked_fixture(tests, set_up_with_gpu, tear_down);
    tcase_add_test(tests, a_session_of_cpus_has_no_fences);
    tcase_add_test(tests, all_ranks_pass_one_fence_before_reads_of_any);
    tcase_add_test(tests, another_session_waits_only_for_what_it_uses);
    tcase_add_test(tests, a_register_is_unsettled_though_it_was_named_after_it_was_written);
    tcase_add_test(tests, a_client_that_dies_leaves_its_names_settled);
    tcase_add_test(tests, a_fault_is_fenced_at_once_and_only_once);
    tcase_add_test(tests, a_lost_worker_is_missed_at_one_fence);
    tcase_add_test(tests, a_cpu_worker_may_come_back_with_a_gpu);
    tcase_add_test(tests, a_client_may_not_order_a_fence);
    tcase_add_test(tests, a_worker_that_leaves_is_lost_with_its_own_cause);
    tcase_add_test(tests, a_search_starts_from_settled_data_and_unsettles_none);
    tcase_add_test(tests, workers_get_at_most_one_stop_for_each_search_and_only_of_its_session);
    tcase_add_test(tests, a_worker_of_another_revision_is_refused);
    return suite;
}
