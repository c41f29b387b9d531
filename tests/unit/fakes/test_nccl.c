/* What the stand-in for NCCL blocks on, and what it refuses. Two ranks share this thread. */
#include <math.h>
#include <nccl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/unit/fakes/direct.h"

enum {
    COUNT = 4,
    QUERIES = 20, /* far more than matching operations need */
};

static struct rank {
    CUcontext context;
    CUstream stream;
    ncclComm_t comm;
    CUdeviceptr address;
    void *memory; /* the same, as NCCL takes it */
} ranks[2];

static struct rank *as(int index)
{
    WORKS(cuCtxSetCurrent(ranks[index].context));
    return &ranks[index];
}

static ncclResult_t state_of(const struct rank *self)
{
    ncclResult_t state;
    GIVES(ncclCommGetAsyncError(self->comm, &state), ncclSuccess);
    return state;
}

static void start_joining(int index, int device, ncclUniqueId id)
{
    struct rank *self = &ranks[index];
    self->stream = direct_open(device);
    WORKS(cuCtxGetCurrent(&self->context));
    self->address = direct_allocate(COUNT * sizeof(float));
    self->memory = (void *)(uintptr_t)self->address; /* NOLINT(performance-no-int-to-ptr) */

    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    GIVES(ncclCommInitRankConfig(&self->comm, 2, id, index, &config), ncclInProgress);
}

static ncclResult_t join(int second_device)
{
    ncclUniqueId id;
    GIVES(ncclGetUniqueId(&id), ncclSuccess);
    start_joining(0, 0, id);
    GIVES(state_of(&ranks[0]), ncclInProgress);
    start_joining(1, second_device, id);
    GIVES(state_of(&ranks[0]), state_of(&ranks[1]));
    return state_of(&ranks[0]);
}

static void settle(const struct rank *self, ncclResult_t result)
{
    GIVES(result, ncclInProgress);
    GIVES(state_of(self), ncclInProgress);
    GIVES(state_of(self), ncclSuccess);
}

static ncclResult_t allreduce(const struct rank *self, size_t count, ncclDataType_t type,
                              ncclRedOp_t op)
{
    return ncclAllReduce(self->memory, self->memory, count, type, op, self->comm, self->stream);
}

static int count_finished(void)
{
    int finished = 0;
    for (int turn = 0; turn < QUERIES; turn++) {
        finished = 0;
        for (int index = 0; index < 2; index++)
            finished += cuStreamQuery(as(index)->stream) == CUDA_SUCCESS;
    }
    return finished;
}

static void fill(const struct rank *self, const float *values)
{
    WORKS(cuMemcpyHtoDAsync(self->address, values, COUNT * sizeof *values, self->stream));
}

static float element(const struct rank *self, int place)
{
    float values[COUNT];
    WORKS(cuMemcpyDtoHAsync(values, self->address, sizeof values, self->stream));
    WORKS(cuStreamSynchronize(self->stream));
    return values[place];
}

START_TEST(a_maximum_passes_over_nan)
{
    GIVES(join(1), ncclSuccess);
    fill(as(0), (float[COUNT]){NAN, 1, 5});
    fill(as(1), (float[COUNT]){2, NAN, 3});
    for (int index = 0; index < 2; index++)
        settle(&ranks[index], allreduce(as(index), COUNT, ncclFloat32, ncclMax));

    for (int index = 0; index < 2; index++) {
        ck_assert_float_eq(element(as(index), 0), 2);
        ck_assert_float_eq(element(as(index), 1), 1);
        ck_assert_float_eq(element(as(index), 2), 5);
    }
}

START_TEST(two_ranks_on_one_card_are_refused)
{
    GIVES(join(0), ncclInvalidUsage);
}

/* Way 6 is a sum of COUNT floats on rank 0, from which each other way differs in one thing. */
static ncclResult_t call_otherwise(const struct rank *self, int way)
{
    if (way == 0)
        return allreduce(self, COUNT, ncclFloat32, ncclSum);
    if (way == 1)
        return ncclSend(self->memory, COUNT, ncclFloat32, 0, self->comm, self->stream);
    return ncclReduce(self->memory, self->memory, way == 2 ? COUNT - 1 : COUNT,
                      way == 3 ? ncclInt32 : ncclFloat32, way == 4 ? ncclProd : ncclSum, way == 5,
                      self->comm, self->stream);
}

START_TEST(a_mismatch_blocks_until_an_abort_which_leaves_garbage)
{
    GIVES(join(1), ncclSuccess);
    fill(as(0), (float[COUNT]){0});
    settle(&ranks[0], call_otherwise(as(0), 6));
    settle(&ranks[1], call_otherwise(as(1), _i));
    ck_assert_int_eq(count_finished(), 0);

    GIVES(ncclCommAbort(ranks[0].comm), ncclSuccess);
    ck_assert_int_eq(count_finished(), 1);
    ck_assert_float_ne(element(as(0), 0), 0);
}

START_TEST(sends_that_cross_need_a_group)
{
    bool is_grouped = _i;
    GIVES(join(1), ncclSuccess);
    for (int index = 0; index < 2; index++) {
        const struct rank *self = as(index);
        GIVES(ncclGroupStart(), ncclSuccess);
        ncclSend(self->memory, 1, ncclFloat32, 1 - index, self->comm, self->stream);
        if (!is_grouped) {
            settle(self, ncclGroupEnd());
            GIVES(ncclGroupStart(), ncclSuccess);
        }
        ncclRecv(self->memory, 1, ncclFloat32, 1 - index, self->comm, self->stream);
        settle(self, ncclGroupEnd());
    }

    for (int index = 0; is_grouped && index < 2; index++)
        WORKS(cuStreamSynchronize(as(index)->stream));
    ck_assert_int_eq(count_finished(), is_grouped ? 2 : 0);
}

static CUgraphExec capture_sum(const struct rank *self)
{
    WORKS(cuStreamBeginCapture(self->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    settle(self, allreduce(self, COUNT, ncclFloat32, ncclSum));
    return direct_end_capture(self->stream);
}

START_TEST(a_captured_sum_is_done_at_each_launch)
{
    GIVES(join(1), ncclSuccess);
    for (int index = 0; index < 2; index++) {
        const struct rank *self = as(index);
        fill(self, (float[COUNT]){(float)index + 1});
        CUgraphExec graph = capture_sum(self);
        for (int launch = 0; launch < 3; launch++)
            WORKS(cuGraphLaunch(graph, self->stream));
        WORKS(cuGraphExecDestroy(graph));
        settle(self, allreduce(self, COUNT, ncclFloat32, ncclSum));
    }

    for (int index = 0; index < 2; index++)
        ck_assert_float_eq(element(as(index), 0), 24);
}

START_TEST(a_graph_matches_only_one_of_the_same_capture)
{
    bool captures_anew = _i;
    CUgraphExec graphs[2];
    GIVES(join(1), ncclSuccess);
    for (int index = 0; index < 2; index++) {
        graphs[index] = capture_sum(as(index));
        WORKS(cuGraphLaunch(graphs[index], ranks[index].stream));
    }
    WORKS(cuStreamSynchronize(as(1)->stream));
    ck_assert_int_eq(count_finished(), 2);

    WORKS(cuGraphLaunch(graphs[0], as(0)->stream));
    const struct rank *other = as(1);
    if (captures_anew)
        WORKS(cuGraphLaunch(capture_sum(other), other->stream));
    else
        settle(other, allreduce(other, COUNT, ncclFloat32, ncclSum));
    ck_assert_int_eq(count_finished(), 0);
}

static void *abort_first_rank(void *returned)
{
    ncclCommAbort(ranks[0].comm);
    *(atomic_bool *)returned = true;
    return NULL;
}

START_TEST(an_abort_frees_a_graph_at_once_and_returns_when_it_is_destroyed)
{
    GIVES(join(1), ncclSuccess);
    CUgraphExec graph = capture_sum(as(0));
    WORKS(cuGraphLaunch(graph, ranks[0].stream));

    pthread_t thread;
    atomic_bool returned = false;
    GIVES(pthread_create(&thread, NULL, abort_first_rank, &returned), 0);
    WORKS(cuStreamSynchronize(ranks[0].stream));
    usleep(20000);
    ck_assert(!returned);

    WORKS(cuGraphExecDestroy(graph));
    GIVES(pthread_join(thread, NULL), 0);
}

static void end_capture_early(int unused)
{
    (void)unused;
    GIVES(join(1), ncclSuccess);
    const struct rank *self = as(0);
    WORKS(cuStreamBeginCapture(self->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    ncclResult_t result = allreduce(self, COUNT, ncclFloat32, ncclSum);
    direct_end_capture(self->stream);
    settle(self, result);
}

START_TEST(a_capture_must_outlast_a_call_in_progress)
{
    direct_expect_death(end_capture_early, 0, SIGABRT, "ended while ncclAllReduce");
}

static const char *const complaints[] = {"in progress", "memory that is not", "stream that is not",
                                         "is aborted"};

static void misuse(int way)
{
    GIVES(join(1), ncclSuccess);
    struct rank self = *as(0);
    if (way == 0)
        allreduce(&self, COUNT, ncclFloat32, ncclSum);
    else if (way == 1)
        self.memory = ranks[1].memory;
    else if (way == 2)
        self.stream = ranks[1].stream;
    else
        ncclCommAbort(self.comm);
    allreduce(&self, COUNT, ncclFloat32, ncclSum);
}

START_TEST(misuse_is_fatal)
{
    direct_expect_death(misuse, _i, SIGABRT, complaints[_i]);
}

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("fake nccl", &tests);
    tcase_add_test(tests, a_maximum_passes_over_nan);
    tcase_add_test(tests, two_ranks_on_one_card_are_refused);
    tcase_add_loop_test(tests, a_mismatch_blocks_until_an_abort_which_leaves_garbage, 0, 6);
    tcase_add_loop_test(tests, sends_that_cross_need_a_group, 0, 2);
    tcase_add_test(tests, a_captured_sum_is_done_at_each_launch);
    tcase_add_loop_test(tests, a_graph_matches_only_one_of_the_same_capture, 0, 2);
    tcase_add_test(tests, an_abort_frees_a_graph_at_once_and_returns_when_it_is_destroyed);
    tcase_add_test(tests, a_capture_must_outlast_a_call_in_progress);
    tcase_add_loop_test(tests, misuse_is_fatal, 0, DREF_COUNT(complaints));
    return suite;
}
