/* Tickets, risks, waits and poisoning. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/copy.h"
#include "backends/cuda/stream.h"
#include "tests/unit/cuda/card.h"

#define PICK "task pick(x: i32[N], at: i32[M]) -> (y: i32[M]) { y[i] = x[at[i]] }"

static dref_stream_progress progress_of(dref_backend *backend)
{
    dref_error err;
    dref_stream_progress progress;
    ASSERT_OK(backend->ops->progress(backend, &progress, &err));
    return progress;
}

/* A risk as a collective makes one. */
static uint64_t add_risk(dref_backend *backend)
{
    dref_error err;
    dref_cuda_device *device = dref_cuda_device_of(backend);
    ASSERT_OK(dref_cuda_risk_begin(device, NULL, &err));
    card_launch(backend);
    ASSERT_OK(dref_cuda_risk_end(device, &err));
    return backend->last_risk;
}

START_TEST(asking_for_progress_is_enough_to_see_all_work_done)
{
    dref_backend *backend = card_open("cuda");
    ck_assert_uint_eq(progress_of(backend).done, 0);
    card_launch(backend);
    ck_assert_uint_gt(backend->queued, 0);
    while (progress_of(backend).done < backend->queued)
        continue;
    ck_assert_uint_eq(backend->last_risk, 0);
    card_close(backend);
}
END_TEST

START_TEST(a_wait_ends_without_the_work_that_follows_a_risk)
{
    if (!dref_test_on_fakes("hold a stream"))
        return;

    dref_error err;
    dref_cuda_device *device = dref_cuda_device_of(card_open("cuda"));
    dref_backend *backend = &device->base;
    ASSERT_OK(dref_cuda_copier_prepare(device, &err));
    ASSERT_OK(dref_cuda_risk_begin(device, NULL, &err));
    ASSERT_OK(dref_cuda_risk_end(device, &err));

    dref_test_fake_hold(true);
    card_launch(backend);
    ASSERT_OK(backend->ops->wait(backend, backend->last_risk, &err));
    for (int i = 0; i < 10; i++)
        ck_assert_uint_eq(progress_of(backend).done, backend->last_risk);
    dref_test_fake_hold(false);
    card_close(backend);
}
END_TEST

/* ---- Faults of kernels ---- */

typedef struct picker {
    dref_backend *backend;
    dref_library *library;
    dref_function *function;
} picker;

static picker picker_open(void)
{
    dref_error err;
    picker p = {.backend = card_open("cuda")};
    ASSERT_OK(dref_library_create(p.backend, &p.library, &err));
    ASSERT_OK(dref_function_create(p.library, PICK, NULL, NULL, 0, &p.function, &err));
    return p;
}

static void picker_close(picker *p)
{
    dref_function_release(p->function);
    dref_library_destroy(p->library);
    card_close(p->backend);
}

/* Queues x[at] on a table of `size`, and gives the ticket of that risk. */
static uint64_t pick(const picker *p, int64_t size, int32_t at)
{
    const dref_task_arg args[] = {{{DREF_I32, 1, {size}}, {.kind = DREF_KIND_TENSOR}},
                                  {{DREF_I32, 1, {1}}, {.kind = DREF_KIND_TENSOR}}};
    const dref_plan_request request = {
        .function = p->function, .args = args, .arg_count = 2, .num_workers = 1};
    dref_error err;
    const dref_plan *plan;
    ASSERT_OK(dref_library_plan(p->library, &request, &plan, &err));
    ck_assert_uint_eq(plan->scratch_size, 0);

    dref_backend *backend = p->backend;
    const size_t sizes[] = {(size_t)size * sizeof at, sizeof at, sizeof at};
    dref_memory *memory[] = {card_alloc(backend, sizes[0]), card_put(backend, &at, sizes[1]),
                             card_alloc(backend, sizes[2])};
    uint64_t before = backend->last_risk;
    ASSERT_OK(dref_plan_launch(plan, &(dref_launch_memory){memory, memory + 2, NULL}, &err));
    ck_assert_uint_gt(backend->last_risk, before);

    for (size_t i = 0; i < DREF_COUNT(memory); i++)
        backend->ops->release(backend, memory[i], sizes[i]);
    return backend->last_risk;
}

static void expect_fault(dref_backend *backend, uint64_t ticket, dref_status code,
                         const char *words)
{
    dref_stream_progress progress = progress_of(backend);
    ck_assert(progress.faulted);
    ck_assert_uint_eq(progress.done, ticket);
    ck_assert_int_eq(progress.fault.code, code);
    ck_assert_msg(strstr(progress.fault.message, words), "%s", progress.fault.message);
}

static void expect_no_fault(dref_backend *backend)
{
    dref_stream_progress progress = progress_of(backend);
    ck_assert(!progress.faulted);
    ck_assert_uint_eq(progress.done, backend->queued);
}

START_TEST(faults_are_reported_once_each_and_in_order)
{
    dref_error err;
    picker p = picker_open();

    /* Enough rounds to go round the ring of risks. */
    for (int round = 0; round < DREF_MAX_RISKS * 3 / 5; round++) {
        pick(&p, 4, 3);
        uint64_t first = pick(&p, 4, 4 + round);
        pick(&p, 4, 0);
        uint64_t second = pick(&p, 4, -7);
        ASSERT_OK(dref_backend_finish(p.backend, &err));

        char words[32];
        snprintf(words, sizeof words, "index %d is", 4 + round);
        expect_fault(p.backend, first, DREF_OUT_OF_RANGE, words);
        expect_fault(p.backend, second, DREF_OUT_OF_RANGE, "index -7 is");
        expect_no_fault(p.backend);
    }
    picker_close(&p);
}
END_TEST

START_TEST(a_fault_is_worded_though_its_function_is_gone)
{
    dref_error err;
    picker p = picker_open();
    dref_test_fake_hold(true);
    uint64_t ticket = pick(&p, 5, 9);
    dref_function_release(p.function);
    p.function = NULL;

    dref_test_fake_hold(false);
    ASSERT_OK(dref_backend_finish(p.backend, &err));
    expect_fault(p.backend, ticket, DREF_OUT_OF_RANGE,
                 "index 9 is out of range for axis 0, of size 5");
    picker_close(&p);
}
END_TEST

/* Each size is a plan, and none of them is launched, so nothing else follows the stream. */
START_TEST(retired_plans_do_not_pile_up_behind_one_ticket)
{
    enum {
        PLANS = 4000,
        FIRST_SIZE = 20000, /* all sizes share a bucket, and so one record of the ledger */
    };
    dref_error err;
    const dref_plan *plan;
    picker p = picker_open();
    dref_task_arg args[] = {{{DREF_I32, 1, {FIRST_SIZE}}, {.kind = DREF_KIND_TENSOR}},
                            {{DREF_I32, 1, {1}}, {.kind = DREF_KIND_TENSOR}}};
    const dref_plan_request request = {
        .function = p.function, .args = args, .arg_count = 2, .num_workers = 1};

    long first = 0;
    for (int round = 0; round < 3; round++) {
        card_launch(p.backend);
        for (int i = 0; i < PLANS; i++, args[0].type.shape[0]++)
            ASSERT_OK(dref_library_plan(p.library, &request, &plan, &err));
        first = round == 0 ? dref_test_live_allocations() : first;
    }
    ck_assert_int_eq(dref_test_live_allocations(), first);
    picker_close(&p);
}
END_TEST

/* ---- The watcher ---- */

typedef struct watch {
    dref_cuda_device *device;
    uint64_t ticket;
    int looks;
    uint64_t queued; /* at the first look */
} watch;

static void condemn(void *context)
{
    watch *self = context;
    dref_error cause;
    dref_error_set(&cause, DREF_WORKER_LOST, "look %d", ++self->looks);
    dref_cuda_risk_fail(self->device, self->ticket, &cause);
}

START_TEST(a_risk_passes_only_after_the_watcher_has_looked)
{
    dref_error err;
    dref_backend *backend = card_open("cuda");
    watch seen = {.device = dref_cuda_device_of(backend)};
    card_launch(backend);
    dref_cuda_stream_watch(seen.device, condemn, &seen);
    ASSERT_OK(dref_backend_finish(backend, &err));
    ck_assert_int_eq(seen.looks, 0);

    add_risk(backend);
    seen.ticket = add_risk(backend);
    add_risk(backend);
    ASSERT_OK(dref_backend_finish(backend, &err));
    expect_fault(backend, seen.ticket, DREF_WORKER_LOST, "look 1");
    expect_no_fault(backend);

    condemn(&seen);
    expect_no_fault(backend);
    card_close(backend);
}
END_TEST

START_TEST(risks_that_pile_up_behind_a_fault_are_refused)
{
    dref_error err;
    dref_backend *backend = card_open("cuda");
    watch seen = {.device = dref_cuda_device_of(backend), .ticket = add_risk(backend)};
    condemn(&seen);

    for (int i = 1; i < 2 * DREF_MAX_RISKS; i++)
        add_risk(backend);
    ASSERT_FAILS(dref_cuda_risk_begin(seen.device, NULL, &err), DREF_LIMIT_EXCEEDED, "risks");
    expect_fault(backend, seen.ticket, DREF_WORKER_LOST, "look 1");
    add_risk(backend);
    card_close(backend);
}
END_TEST

static void let_go(void *context)
{
    watch *self = context;
    if (self->looks++ == 0)
        self->queued = self->device->base.queued;
    dref_test_fake_hold(false);
}

/* The stand-in blocks a launch for as long as its queue is full, and no watcher could run then. */
START_TEST(the_host_waits_before_the_drivers_queue_is_full)
{
    if (!dref_test_on_fakes("hold a stream"))
        return;

    dref_backend *backend = card_open("cuda");
    watch seen = {.device = dref_cuda_device_of(backend)};
    card_launch(backend);
    dref_cuda_stream_watch(seen.device, let_go, &seen);
    dref_test_fake_hold(true);
    add_risk(backend);
    for (int i = 0; i < 1000; i++)
        card_launch(backend);

    ck_assert_uint_gt(seen.queued, 100);
    ck_assert_uint_lt(seen.queued, 256);
    card_close(backend);
}
END_TEST

/* ---- Poisoning ---- */

static void expect_poisoned(dref_backend *backend, dref_memory *memory, const char *words)
{
    dref_error err;
    dref_stream_progress progress;
    dref_memory *other;
    char byte = 0;
    ck_assert(backend->poisoned);
    dref_status code = backend->poison.code;

    dref_test_fake_trace();
    ASSERT_FAILS(backend->ops->alloc(backend, 1, &other, &err), code, words);
    ASSERT_FAILS(backend->ops->zero(backend, memory, 1, &err), code, words);
    ASSERT_FAILS(backend->ops->write(backend, memory, 0, &byte, 1, &err), code, words);
    ASSERT_FAILS(backend->ops->read(backend, memory, 0, &byte, 1, &err), code, words);
    ASSERT_FAILS(backend->ops->wait(backend, 0, &err), code, words);
    ASSERT_FAILS(backend->ops->progress(backend, &progress, &err), code, words);
    backend->ops->release(backend, memory, 1);
    card_close(backend);
    ck_assert_int_eq(dref_test_fake_count("cuCtxSetCurrent"), 0);
}

/* The results of which cuda.h says that the process must be relaunched, or the context destroyed.
 */
static const int fatal[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};

static void fail_once(const char *function, int code)
{
    char rule[64];
    snprintf(rule, sizeof rule, "%s:1:%d", function, code);
    dref_test_fake_fail(rule);
}

START_TEST(a_fatal_result_poisons_the_device)
{
    if (!dref_test_on_fakes("fail on demand"))
        return;

    dref_error err;
    dref_backend *backend = card_open("cuda");
    dref_memory *memory = card_alloc(backend, 1);
    fail_once("cuMemsetD8Async", fatal[_i]);
    ASSERT_FAILS(backend->ops->zero(backend, memory, 1, &err), DREF_KERNEL_FAILED, "clearing");
    expect_poisoned(backend, memory, "clearing");
}
END_TEST

START_TEST(other_results_fail_one_call)
{
    static const struct {
        CUresult result;
        dref_status code;
    } cases[] = {
        {CUDA_ERROR_INVALID_VALUE, DREF_KERNEL_FAILED},
        {CUDA_ERROR_OUT_OF_MEMORY, DREF_OUT_OF_MEMORY},
        {CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, DREF_LIMIT_EXCEEDED},
        {CUDA_ERROR_NOT_SUPPORTED, DREF_UNSUPPORTED},
    };
    if (!dref_test_on_fakes("fail on demand"))
        return;

    dref_error err;
    dref_backend *backend = card_open("cuda");
    dref_memory *memory = card_put(backend, "x", 1);
    for (size_t i = 0; i < DREF_COUNT(cases); i++) {
        fail_once("cuMemsetD8Async", (int)cases[i].result);
        ASSERT_FAILS(backend->ops->zero(backend, memory, 1, &err), cases[i].code, "CUDA_ERROR_");
    }
    card_expect(backend, memory, 0, "x", 1);
    backend->ops->release(backend, memory, 1);
    card_close(backend);
}
END_TEST

START_TEST(a_kernel_that_crashes_poisons_the_device_at_the_next_wait)
{
    if (!dref_test_on_fakes("crash a kernel"))
        return;

    dref_error err;
    dref_backend *backend = card_open("cuda");
    dref_memory *memory = card_alloc(backend, 1);
    fail_once("kernel", CUDA_ERROR_ILLEGAL_ADDRESS);
    card_launch(backend);
    ASSERT_FAILS(dref_backend_finish(backend, &err), DREF_KERNEL_FAILED, "ILLEGAL_ADDRESS");
    expect_poisoned(backend, memory, "ILLEGAL_ADDRESS");
}
END_TEST

START_TEST(a_stream_that_cannot_be_followed_is_poisoned)
{
    static const char *const functions[] = {"cuCtxSetCurrent", "cuEventRecord", "cuEventQuery"};
    if (!dref_test_on_fakes("fail on demand"))
        return;

    dref_error err;
    dref_backend *backend = card_open("cuda");
    dref_memory *memory = card_alloc(backend, 1);
    fail_once(functions[_i], CUDA_ERROR_UNKNOWN);
    ASSERT_FAILS(dref_backend_finish(backend, &err), DREF_KERNEL_FAILED, "CUDA_ERROR_UNKNOWN");
    expect_poisoned(backend, memory, "CUDA_ERROR_UNKNOWN");
}
END_TEST

static void *poison_twice(void *device)
{
    dref_error cause;
    dref_error_set(&cause, DREF_TIMEOUT, "the first cause");
    dref_cuda_poison(device, &cause, NULL);
    dref_error_set(&cause, DREF_IO, "the second cause");
    dref_cuda_poison(device, &cause, NULL);
    return NULL;
}

START_TEST(poison_from_another_thread_ends_a_wait)
{
    if (!dref_test_on_fakes("hold a stream"))
        return;

    dref_error err;
    dref_backend *backend = card_open("cuda");
    dref_memory *memory = card_alloc(backend, 1);
    dref_test_fake_hold(true);
    card_launch(backend);

    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, poison_twice, backend), 0);
    ASSERT_FAILS(dref_backend_finish(backend, &err), DREF_TIMEOUT, "the first cause");
    pthread_join(thread, NULL);
    expect_poisoned(backend, memory, "the first cause");
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("cuda stream", &tests);
    tcase_add_test(tests, asking_for_progress_is_enough_to_see_all_work_done);
    tcase_add_test(tests, a_wait_ends_without_the_work_that_follows_a_risk);
    tcase_add_test(tests, faults_are_reported_once_each_and_in_order);
    tcase_add_test(tests, a_fault_is_worded_though_its_function_is_gone);
    tcase_add_test(tests, retired_plans_do_not_pile_up_behind_one_ticket);
    tcase_add_test(tests, a_risk_passes_only_after_the_watcher_has_looked);
    tcase_add_test(tests, risks_that_pile_up_behind_a_fault_are_refused);
    tcase_add_test(tests, the_host_waits_before_the_drivers_queue_is_full);
    tcase_add_loop_test(tests, a_fatal_result_poisons_the_device, 0, DREF_COUNT(fatal));
    tcase_add_test(tests, other_results_fail_one_call);
    tcase_add_test(tests, a_kernel_that_crashes_poisons_the_device_at_the_next_wait);
    tcase_add_loop_test(tests, a_stream_that_cannot_be_followed_is_poisoned, 0, 3);
    tcase_add_test(tests, poison_from_another_thread_ends_a_wait);
    return suite;
}
