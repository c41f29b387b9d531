/* What the driver's stand-in keeps of a capture, and what it forbids during one. */
#include <pthread.h>
#include <signal.h>

#include "tests/unit/fakes/direct.h"

/* A stream of device 0, and a kernel that adds to a total in pinned memory. */
static CUstream stream;
static CUmodule module;
static CUfunction adder;
static int *total;

static void set_up(void)
{
    stream = direct_open(0);
    adder = direct_load(KERNEL "k(int *total, int amount) { *total += amount; }", &module);
    total = direct_pin(sizeof *total);
}

static CUresult add_to(CUdeviceptr target, int amount)
{
    return cuLaunchKernel(adder, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&target, &amount}, NULL);
}

static CUresult add(int amount)
{
    return add_to((uintptr_t)total, amount);
}

static void begin(CUstreamCaptureMode mode)
{
    WORKS(cuStreamBeginCapture(stream, mode));
}

START_TEST(captured_work_runs_at_each_launch_with_the_arguments_that_it_had)
{
    set_up();
    begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
    WORKS(add(1));
    WORKS(add(10));
    CUgraphExec graph = direct_end_capture(stream);
    WORKS(cuStreamSynchronize(stream));
    ck_assert_int_eq(*total, 0);

    for (int launch = 0; launch < 3; launch++)
        WORKS(cuGraphLaunch(graph, stream));
    WORKS(cuGraphExecDestroy(graph));
    ck_assert_int_eq(*total, 0);
    WORKS(cuStreamSynchronize(stream));
    ck_assert_int_eq(*total, 33);
}

START_TEST(a_captured_copy_reads_the_host_when_it_runs)
{
    set_up();
    int pageable;
    int *source = _i ? &pageable : direct_pin(sizeof *source);
    CUdeviceptr memory = direct_allocate(sizeof *source);

    *source = 1;
    begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
    WORKS(cuMemcpyHtoDAsync(memory, source, sizeof *source, stream));
    WORKS(cuMemcpyDtoHAsync(total, memory, sizeof *total, stream));
    WORKS(cuGraphLaunch(direct_end_capture(stream), stream));
    *source = 2;
    WORKS(cuStreamSynchronize(stream));
    ck_assert_int_eq(*total, 2);
}

START_TEST(launches_of_one_graph_keep_their_order_across_streams)
{
    set_up();
    CUstream other = direct_open(0);
    begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
    WORKS(add(1));
    CUgraphExec graph = direct_end_capture(stream);

    WORKS(cuGraphLaunch(graph, stream));
    WORKS(cuGraphLaunch(graph, other));
    WORKS(cuStreamSynchronize(other));
    ck_assert_int_eq(*total, 2);
}

static void expect_invalidated(void)
{
    CUgraph graph;
    GIVES(add(1), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    GIVES(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    ck_assert_ptr_null(graph);

    WORKS(add(5));
    WORKS(cuStreamSynchronize(stream));
    ck_assert_int_eq(*total, 5);
}

START_TEST(a_conflict_invalidates_even_a_relaxed_capture)
{
    set_up();
    CUevent earlier = direct_record(stream);
    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    CUgraphExec graph = direct_end_capture(stream);

    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    WORKS(add(1));
    if (_i == 0)
        GIVES(cuStreamSynchronize(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    else if (_i == 1)
        GIVES(cuStreamQuery(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    else if (_i == 2)
        GIVES(cuCtxSynchronize(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    else if (_i == 3)
        GIVES(cuGraphLaunch(graph, stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    else if (_i == 4)
        GIVES(cuEventQuery(direct_record(stream)), CUDA_ERROR_CAPTURED_EVENT);
    else
        GIVES(cuStreamWaitEvent(stream, earlier, 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    expect_invalidated();
}

START_TEST(the_null_stream_cannot_wait_for_a_capture)
{
    set_up();
    CUdeviceptr memory = direct_allocate(1);
    WORKS(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    GIVES(cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_RELAXED),
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);

    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    GIVES(cuMemsetD8Async(memory, 0, 1, NULL), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    expect_invalidated();
}

START_TEST(an_unsafe_call_invalidates_a_capture)
{
    set_up();
    CUevent earlier = direct_record(stream);
    CUdeviceptr memory = direct_allocate(1);
    CUfunction function;

    begin(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    CUresult result = _i == 0   ? cuMemAlloc(&memory, 1)
                      : _i == 1 ? cuMemFree(memory)
                      : _i == 2 ? cuEventQuery(earlier)
                      : _i == 3 ? cuMemAllocAsync(&memory, 1, stream)
                                : cuModuleGetFunction(&function, module, "k");
    GIVES(result, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    expect_invalidated();
}

typedef struct attempt {
    CUstreamCaptureMode capture_mode;
    CUstreamCaptureMode thread_mode;
    bool is_elsewhere; /* on a thread that is not capturing */
    bool is_allowed;
} attempt;

#define MODE(name) CU_STREAM_CAPTURE_MODE_##name

static const attempt attempts[] = {
    {MODE(GLOBAL), MODE(GLOBAL), true, false},
    {MODE(GLOBAL), MODE(THREAD_LOCAL), true, true},
    {MODE(GLOBAL), MODE(THREAD_LOCAL), false, false},
    {MODE(GLOBAL), MODE(RELAXED), false, true},
    {MODE(THREAD_LOCAL), MODE(GLOBAL), true, true},
    {MODE(THREAD_LOCAL), MODE(GLOBAL), false, false},
    {MODE(RELAXED), MODE(GLOBAL), false, true},
};

static void *try_allocating(void *context)
{
    const attempt *tried = context;
    CUstreamCaptureMode mode = tried->thread_mode;
    CUdeviceptr memory;
    direct_open(0);
    WORKS(cuThreadExchangeStreamCaptureMode(&mode));
    GIVES(cuMemAlloc(&memory, 1),
          tried->is_allowed ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return NULL;
}

static void run_elsewhere(void *(*work)(void *context), void *context)
{
    pthread_t thread;
    GIVES(pthread_create(&thread, NULL, work, context), 0);
    GIVES(pthread_join(thread, NULL), 0);
}

START_TEST(the_modes_say_which_threads_a_capture_binds)
{
    attempt tried = attempts[_i];
    set_up();
    begin(tried.capture_mode);
    if (tried.is_elsewhere)
        run_elsewhere(try_allocating, &tried);
    else
        try_allocating(&tried);

    if (tried.is_allowed)
        direct_end_capture(stream);
    else
        expect_invalidated();
}

static void *end_from_another_thread(void *unused)
{
    CUgraph graph;
    GIVES(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    return unused;
}

START_TEST(a_capture_begins_once_and_ends_on_its_own_thread)
{
    CUgraph graph;
    set_up();
    GIVES(cuStreamEndCapture(stream, &graph), CUDA_ERROR_ILLEGAL_STATE);
    begin(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    GIVES(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_ERROR_ILLEGAL_STATE);
    run_elsewhere(end_from_another_thread, NULL);
}

START_TEST(a_kernel_faults_on_memory_that_was_freed_since_its_capture)
{
    set_up();
    CUdeviceptr memory = direct_allocate(sizeof(int));
    begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
    WORKS(add_to(memory, 1));
    CUgraphExec graph = direct_end_capture(stream);
    WORKS(cuMemFree(memory));

    direct_capture();
    WORKS(cuGraphLaunch(graph, stream));
    GIVES(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    direct_expect_said("fake CUDA");
}

static const char *const complaints[] = {"after the free", "no live function",
                                         "no live executable graph", "captures no allocation"};

static void misuse(int way)
{
    set_up();
    CUdeviceptr memory = direct_allocate(1);
    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    WORKS(cuMemsetD8Async(memory, 0, 1, stream));
    WORKS(add(1));
    if (way == 3)
        cuMemAllocAsync(&memory, 1, stream);

    CUgraphExec graph = direct_end_capture(stream);
    WORKS(way == 0   ? cuMemFree(memory)
          : way == 1 ? cuModuleUnload(module)
                     : cuGraphExecDestroy(graph));
    cuGraphLaunch(graph, stream);
    cuStreamSynchronize(stream);
}

START_TEST(misuse_is_fatal)
{
    direct_expect_death(misuse, _i, SIGABRT, complaints[_i]);
}

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("fake graphs", &tests);
    tcase_add_test(tests, captured_work_runs_at_each_launch_with_the_arguments_that_it_had);
    tcase_add_loop_test(tests, a_captured_copy_reads_the_host_when_it_runs, 0, 2);
    tcase_add_test(tests, launches_of_one_graph_keep_their_order_across_streams);
    tcase_add_loop_test(tests, a_conflict_invalidates_even_a_relaxed_capture, 0, 6);
    tcase_add_test(tests, the_null_stream_cannot_wait_for_a_capture);
    tcase_add_loop_test(tests, an_unsafe_call_invalidates_a_capture, 0, 5);
    tcase_add_loop_test(tests, the_modes_say_which_threads_a_capture_binds, 0,
                        DREF_COUNT(attempts));
    tcase_add_test(tests, a_capture_begins_once_and_ends_on_its_own_thread);
    tcase_add_test(tests, a_kernel_faults_on_memory_that_was_freed_since_its_capture);
    tcase_add_loop_test(tests, misuse_is_fatal, 0, DREF_COUNT(complaints));
    return suite;
}
