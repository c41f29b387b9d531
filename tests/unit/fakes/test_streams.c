/* When the driver's stand-in runs work, and the settings that steer it. */
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/fakes/hooks.h"
#include "tests/unit/fakes/direct.h"

#define COUNTER KERNEL "k(int *count) { ++*count; }"

/* A stream of device 0, and a kernel that counts its runs in pinned memory. */
static CUstream stream;
static CUfunction counter;
static int *count;

static void set_up(void)
{
    stream = direct_open(0);
    counter = direct_load(COUNTER, NULL);
    count = direct_pin(sizeof *count);
}

static CUresult count_on(CUstream target)
{
    return direct_launch(counter, 1, 1, target, (uintptr_t)count);
}

START_TEST(a_dropped_synchronisation_gives_a_stale_result)
{
    int *result = direct_pin(sizeof *result);
    CUdeviceptr memory = direct_allocate(sizeof *result);
    WORKS(cuMemsetD32Async(memory, 41, 1, stream));
    WORKS(direct_launch(counter, 1, 1, stream, memory));
    WORKS(cuMemcpyDtoHAsync(result, memory, sizeof *result, stream));
    ck_assert_int_eq(*result, 0);

    dref_test_fake_fail("cuStreamSynchronize:1:0");
    WORKS(cuStreamSynchronize(stream));
    ck_assert_int_eq(*result, 0);
    WORKS(cuStreamSynchronize(stream));
    ck_assert_int_eq(*result, 42);
}
END_TEST

START_TEST(a_wait_runs_only_what_it_needs)
{
    WORKS(count_on(stream));
    CUevent event = direct_record(stream);
    WORKS(count_on(stream));

    GIVES(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    ck_assert_int_eq(*count, 0);
    WORKS(cuEventQuery(event));
    ck_assert_int_eq(*count, 1);
    WORKS(cuCtxSynchronize());
    ck_assert_int_eq(*count, 2);
}
END_TEST

START_TEST(streams_are_ordered_by_events_alone)
{
    CUstream other = direct_open(0);
    WORKS(count_on(stream));
    CUevent event = direct_record(stream);
    WORKS(count_on(other));
    WORKS(cuStreamSynchronize(other));
    WORKS(cuStreamSynchronize(NULL));
    ck_assert_int_eq(*count, 1);

    WORKS(cuStreamWaitEvent(other, event, 0));
    WORKS(cuStreamSynchronize(other));
    ck_assert_int_eq(*count, 2);
}
END_TEST

START_TEST(the_null_stream_follows_blocking_streams)
{
    CUstream blocking;
    WORKS(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    WORKS(count_on(blocking));
    WORKS(count_on(NULL));
    WORKS(count_on(stream));
    WORKS(cuStreamSynchronize(NULL));
    ck_assert_int_eq(*count, 2);
}
END_TEST

START_TEST(pinned_sources_are_read_late_and_pageable_ones_at_once)
{
    int pageable = 1, results[2];
    CUdeviceptr memory = direct_allocate(sizeof results);
    *count = 1;
    WORKS(cuMemcpyHtoDAsync(memory, count, sizeof(int), stream));
    WORKS(cuMemcpyHtoDAsync(memory + sizeof(int), &pageable, sizeof(int), stream));
    *count = pageable = 2;

    WORKS(cuMemcpyDtoHAsync(results, memory, sizeof results, stream));
    WORKS(cuStreamSynchronize(stream));
    ck_assert_int_eq(results[0], 2);
    ck_assert_int_eq(results[1], 1);
}
END_TEST

START_TEST(a_full_queue_makes_a_launch_wait)
{
    setenv("DREF_FAKE_QUEUE", "8", 1);
    dref_test_fake_trace();
    for (int i = 0; i < 11; i++)
        WORKS(count_on(stream));
    ck_assert_int_eq(*count, 3);
    ck_assert_int_eq(dref_test_fake_count("full 0"), 3);
    ck_assert_int_eq(dref_test_fake_count("kernel 0"), 3);
    ck_assert_int_eq(dref_test_fake_count("cuLaunchKernel"), 11);
}
END_TEST

START_TEST(a_held_device_starts_no_kernel)
{
    dref_test_fake_hold(true);
    WORKS(count_on(stream));
    for (int i = 0; i < 10; i++)
        GIVES(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);

    dref_test_fake_hold(false);
    WORKS(cuStreamQuery(stream));
    ck_assert_int_eq(*count, 1);
}
END_TEST

START_TEST(errors_come_at_the_call_that_was_named)
{
    CUdeviceptr memory;
    dref_test_fake_fail("cuMemAlloc:2:2,cuMemAlloc:1+:1:3,cuLaunchKernel:2+:701");
    WORKS(cuMemAlloc(&memory, 1));
    GIVES(cuMemAlloc(&memory, 1), CUDA_ERROR_OUT_OF_MEMORY);
    WORKS(cuMemAlloc(&memory, 1));
    WORKS(count_on(stream));
    GIVES(count_on(stream), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    GIVES(count_on(stream), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);

    dref_test_fake_fail("cuMemAlloc:1:719");
    setenv("DREF_FAKE_FAIL_WHILE", "/no/such/file", 1);
    WORKS(cuMemAlloc(&memory, 1));
    setenv("DREF_FAKE_FAIL_WHILE", "/", 1);
    GIVES(cuMemAlloc(&memory, 1), CUDA_ERROR_LAUNCH_FAILED);
    GIVES(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
}
END_TEST

START_TEST(a_failed_kernel_is_known_late_and_ends_all_work)
{
    dref_test_fake_fail("kernel:2:700");
    for (int i = 0; i < 3; i++)
        WORKS(count_on(stream));
    CUevent event = direct_record(stream);

    GIVES(cuEventSynchronize(event), CUDA_ERROR_ILLEGAL_ADDRESS);
    GIVES(cuEventQuery(event), CUDA_ERROR_ILLEGAL_ADDRESS);
    GIVES(count_on(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    ck_assert_int_eq(*count, 1);
}
END_TEST

/* An operation that stands for a collective, with the test as the other process. */
static atomic_bool peer_waits, peer_is_done, released;
static atomic_int polls;

static bool poll_peer(void *state)
{
    (void)state;
    polls++;
    return peer_is_done;
}

static bool is_awaited(void *state)
{
    (void)state;
    return peer_waits;
}

static void release(void *state)
{
    (void)state;
    released = true;
}

static const fake_operation collective = {"collective", poll_peer, is_awaited, .release = release};

START_TEST(work_that_a_peer_awaits_moves_by_itself)
{
    WORKS(count_on(stream));
    WORKS(fake_enqueue(stream, &collective));
    WORKS(count_on(stream));

    peer_waits = true;
    while (polls < 3)
        usleep(100);
    ck_assert_int_eq(*count, 1);
    peer_is_done = true;
    while (!released)
        usleep(100);
    ck_assert_int_eq(*count, 1);
}
END_TEST

START_TEST(a_pending_operation_holds_up_its_stream_and_allocations)
{
    WORKS(fake_enqueue(stream, &collective));
    WORKS(count_on(stream));
    for (int i = 0; i < 10; i++)
        GIVES(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);

    peer_is_done = true;
    direct_allocate(1);
    ck_assert(released);
    ck_assert_int_eq(*count, 0);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("fakes/streams", &tests);
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, a_dropped_synchronisation_gives_a_stale_result);
    tcase_add_test(tests, a_wait_runs_only_what_it_needs);
    tcase_add_test(tests, streams_are_ordered_by_events_alone);
    tcase_add_test(tests, the_null_stream_follows_blocking_streams);
    tcase_add_test(tests, pinned_sources_are_read_late_and_pageable_ones_at_once);
    tcase_add_test(tests, a_full_queue_makes_a_launch_wait);
    tcase_add_test(tests, a_held_device_starts_no_kernel);
    tcase_add_test(tests, errors_come_at_the_call_that_was_named);
    tcase_add_test(tests, a_failed_kernel_is_known_late_and_ends_all_work);
    tcase_add_test(tests, work_that_a_peer_awaits_moves_by_itself);
    tcase_add_test(tests, a_pending_operation_holds_up_its_stream_and_allocations);
    return suite;
}
