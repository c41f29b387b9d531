/* Groups of one, which a host with a single card can form. tests/cluster has the larger ones. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/cuda/card.h"

enum {
    SIZE = 4096
};

static dref_error err;
static dref_backend *backend;
static dref_group *group;
static dref_memory *source;
static dref_memory *target;
static unsigned char bytes[SIZE];
static atomic_int alarms;

static void count_alarm(void *context, const dref_error *cause)
{
    (void)context;
    (void)cause;
    alarms++;
}

static dref_status form(void)
{
    return card_form_group(backend, (dref_group_alarm){.ring = count_alarm}, &group, &err);
}

/* False, after saying so, on a host without NCCL. The bytes are finite in every dtype. */
static bool open_device(void)
{
    ASSERT_OK(dref_backend_create(&(dref_backend_config){"cuda:0", 1}, &backend, &err));
    if (!backend->groups) {
        ck_assert(!dref_test_on_fakes("have NCCL"));
        dref_backend_destroy(backend);
        return false;
    }

    for (size_t i = 0; i < SIZE; i++)
        bytes[i] = (unsigned char)(8 + i % 101);
    ASSERT_OK(backend->ops->alloc(backend, SIZE, &source, &err));
    ASSERT_OK(backend->ops->alloc(backend, SIZE, &target, &err));
    ASSERT_OK(backend->ops->write(backend, source, 0, bytes, SIZE, &err));
    return true;
}

/* It leaves the group to the backend. */
static void close_device(void)
{
    backend->ops->release(backend, source, SIZE);
    backend->ops->release(backend, target, SIZE);
    dref_backend_destroy(backend);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}

static dref_group_work work_of(dref_group_pattern pattern)
{
    return (dref_group_work){pattern,           .count = 1,       .size = SIZE,
                             .dtype = DREF_F32, .source = source, .target = target};
}

static void queue(dref_group_work work)
{
    ASSERT_OK(backend->ops->zero(backend, target, SIZE, &err));
    ASSERT_OK(backend->groups->queue(group, &work, &err));
    ck_assert_uint_eq(backend->last_risk, backend->queued);
}

static dref_stream_progress finish(void)
{
    dref_stream_progress progress;
    ASSERT_OK(dref_backend_finish(backend, &err));
    ASSERT_OK(backend->ops->progress(backend, &progress, &err));
    return progress;
}

static void expect_bytes(dref_memory *memory, const void *expected)
{
    unsigned char found[SIZE];
    ck_assert(!finish().faulted);
    ASSERT_OK(backend->ops->read(backend, memory, 0, found, SIZE, &err));
    ck_assert_mem_eq(found, expected, SIZE);
}

static void expect_fault(uint64_t ticket, const char *words)
{
    dref_stream_progress progress = finish();
    ck_assert(progress.faulted);
    ck_assert_uint_eq(progress.done, ticket);
    ck_assert_msg(strstr(progress.fault.message, words), "the fault is '%s'",
                  progress.fault.message);
}

START_TEST(every_pattern_gives_a_lone_member_its_input)
{
    if (!open_device())
        return;
    ASSERT_OK(form());

    for (dref_group_pattern each = DREF_GROUP_ALLREDUCE; each <= DREF_GROUP_BROADCAST; each++) {
        queue(work_of(each));
        expect_bytes(each == DREF_GROUP_BROADCAST ? source : target, bytes);
    }

    int offered = 0;
    dref_group_work work = work_of(DREF_GROUP_ALLREDUCE);
    for (work.dtype = DREF_F16; work.dtype <= DREF_Q4; work.dtype++) {
        for (work.op = DREF_SUM; work.op <= DREF_AVG; work.op++) {
            if (backend->groups->can_reduce(work.dtype, work.op)) {
                queue(work);
                expect_bytes(target, bytes);
                offered++;
            }
        }
    }
    ck_assert_int_eq(offered, 4 * 2 + 6 * 4);
    close_device();
}

START_TEST(a_members_own_lane_goes_from_stripe_to_stripe)
{
    if (!open_device())
        return;
    ASSERT_OK(form());

    dref_group_lane lane = {{3, 6, 20, 100}, {1, 4, 7, 150}};
    dref_group_work work = work_of(DREF_GROUP_EXCHANGE);
    work.lanes = &lane;
    size_t scratch_size;
    ASSERT_OK(backend->groups->prepare(backend, &work, &scratch_size, &err));
    ASSERT_OK(backend->ops->alloc(backend, scratch_size, &work.scratch, &err));
    queue(work);

    unsigned char packed[600];
    unsigned char expected[SIZE] = {0};
    dref_stripe_pack(&lane.outgoing, bytes, 0, sizeof packed, packed);
    dref_stripe_unpack(&lane.incoming, expected, 0, sizeof packed, packed);
    expect_bytes(target, expected);
    backend->ops->release(backend, work.scratch, scratch_size);
    close_device();
}

START_TEST(an_abort_fails_all_that_is_unfinished_and_a_new_group_works)
{
    if (!open_device())
        return;
    ASSERT_OK(form());
    queue(work_of(DREF_GROUP_ALLREDUCE));
    expect_bytes(target, bytes);

    const dref_error cause = {.code = DREF_WORKER_LOST, .message = "it is gone"};
    queue(work_of(DREF_GROUP_ALLREDUCE));
    uint64_t before = backend->last_risk;
    ck_assert(backend->groups->abort(group, &cause));
    ck_assert(!backend->groups->abort(group, &(dref_error){.code = DREF_IO}));
    ck_assert(backend->groups->is_broken(group));
    queue(work_of(DREF_GROUP_ALLGATHER));
    backend->groups->destroy(group);

    expect_fault(before, cause.message);
    expect_fault(backend->last_risk, cause.message);
    ck_assert_int_eq(alarms, 0);

    ASSERT_OK(form());
    queue(work_of(DREF_GROUP_ALLREDUCE));
    expect_bytes(target, bytes);
    close_device();
}

START_TEST(an_asynchronous_error_fails_work_that_has_just_ended)
{
    if (!dref_test_on_fakes("make NCCL fail") || !open_device())
        return;
    ASSERT_OK(form());
    queue(work_of(DREF_GROUP_ALLREDUCE));

    dref_test_fake_fail("ncclCommGetAsyncError:1:1013");
    expect_fault(backend->last_risk, "NCCL failed: internal error");
    backend->groups->destroy(group);
    ck_assert_int_eq(alarms, 1);
    close_device();
}

START_TEST(more_risks_than_a_group_remembers_pass_and_allocate_nothing)
{
    if (!open_device())
        return;
    ASSERT_OK(form());

    long allocations = dref_test_total_allocations();
    for (int i = 0; i < 3 * DREF_MAX_RISKS; i++)
        queue(work_of(DREF_GROUP_ALLREDUCE));
    expect_bytes(target, bytes);
    ck_assert_int_eq(dref_test_total_allocations(), allocations);
    close_device();
}

START_TEST(each_failed_allocation_fails_the_forming)
{
    if (!open_device())
        return;

    for (unsigned nth = 1;; nth++) {
        dref_test_fail_allocation(nth);
        dref_status status = form();
        bool injected = dref_test_allocation_failed();
        dref_test_fail_allocation(0);
        ck_assert_int_eq(status, injected ? DREF_OUT_OF_MEMORY : DREF_OK);
        if (!injected)
            break;
    }
    close_device();
}

START_TEST(nccl_can_be_turned_off)
{
    setenv("DREF_NO_NCCL", "1", true);
    ASSERT_OK(dref_backend_create(&(dref_backend_config){"cuda:0", 1}, &backend, &err));
    ck_assert_ptr_null(backend->groups);
    ck_assert_str_eq(backend->gpu.nccl, "");
    dref_backend_destroy(backend);
}

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("nccl", &tests);
    tcase_add_test(tests, every_pattern_gives_a_lone_member_its_input);
    tcase_add_test(tests, a_members_own_lane_goes_from_stripe_to_stripe);
    tcase_add_test(tests, an_abort_fails_all_that_is_unfinished_and_a_new_group_works);
    tcase_add_test(tests, an_asynchronous_error_fails_work_that_has_just_ended);
    tcase_add_test(tests, more_risks_than_a_group_remembers_pass_and_allocate_nothing);
    tcase_add_test(tests, each_failed_allocation_fails_the_forming);
    tcase_add_test(tests, nccl_can_be_turned_off);
    return suite;
}
