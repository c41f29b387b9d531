/* Graphs, against the same work queued piece by piece. tests/cluster has those of several cards. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backends/graph.h"
#include "common/type.h"
#include "tests/unit/cuda/card.h"

enum {
    SCRATCH_SIZE = 1 << 20,
    MAX_POSITIONS = 160,
};

static dref_error err;
static dref_backend *backend;

/* A task of one output, whose last argument is a position, with memory of its own. */
typedef struct subject {
    call call;
    bound_call bound;
    dref_kernel *kernel;
    dref_memory *inputs[RIG_MAX_TENSORS];
    dref_memory *output;
    size_t output_size;
    dref_memory *scratch;
    dref_binding *bindings[MAX_POSITIONS];
} subject;

static void subject_init(subject *s, const char *text, const char *arguments)
{
    *s = (subject){0};
    call_init(&s->call, text, FILL_TAME, "%s; 0", arguments);
    s->bound = call_bind(&s->call);

    dref_phase phase;
    const dref_typed_task *typed = s->bound.binding->typed;
    ASSERT_OK(backend->ops->compile(backend, typed, &(dref_setting){0}, &s->kernel, &phase, &err));
    for (size_t i = 0; i + 1 < s->call.arg_count; i++)
        s->inputs[i] = card_put(backend, s->call.data[i], dref_type_bytes(&s->call.args[i].type));
    s->output_size = dref_type_bytes(&s->bound.binding->types[typed->first_output]);
    s->output = card_alloc(backend, s->output_size);
    s->scratch = card_alloc(backend, SCRATCH_SIZE);
}

static void subject_fini(subject *s)
{
    ASSERT_OK(dref_backend_finish(backend, &err));
    for (size_t i = 0; i + 1 < s->call.arg_count; i++)
        backend->ops->release(backend, s->inputs[i], dref_type_bytes(&s->call.args[i].type));
    backend->ops->release(backend, s->output, s->output_size);
    backend->ops->release(backend, s->scratch, SCRATCH_SIZE);
    backend->ops->destroy_kernel(backend, s->kernel);
    for (int i = 0; i < MAX_POSITIONS; i++)
        dref_binding_destroy(s->bindings[i]);
    bound_call_fini(&s->bound);
    call_fini(&s->call);
}

static dref_graph_node node_at(subject *s, int position)
{
    s->call.args[s->call.arg_count - 1].scalar.integer = position;
    if (!s->bindings[position])
        ASSERT_OK(dref_binding_create(s->bound.typed, s->call.args, s->call.arg_count, 0, 1,
                                      &s->bindings[position], &err));
    return (dref_graph_node){
        DREF_GRAPH_LAUNCH,
        .launch = {s->kernel, s->bindings[position], {s->inputs, &s->output, s->scratch}, true}};
}

static dref_graph *capture(const dref_graph_node *nodes, size_t count)
{
    dref_graph *graph;
    ASSERT_OK(backend->graphs->capture(backend, nodes, count, &graph, &err));
    return graph;
}

static dref_stream_progress finish(void)
{
    dref_stream_progress progress;
    ASSERT_OK(dref_backend_finish(backend, &err));
    ASSERT_OK(backend->ops->progress(backend, &progress, &err));
    return progress;
}

static void expect_fault(uint64_t ticket, size_t node, const char *words)
{
    dref_stream_progress progress = finish();
    ck_assert(progress.faulted);
    ck_assert_uint_eq(progress.done, ticket);
    ck_assert_uint_eq(progress.node, node);
    ck_assert_msg(strstr(progress.fault.message, words), "%s", progress.fault.message);
}

/* ---- Launches that vary ---- */

#define SHIFT "task t(x: i32[N], pos: i64) -> (y: i32[4]) { y[i] = x[i] + i32(pos) }"
#define GATHER                                                                                     \
    "task t(x: f32[N], ids: i32[M], pos: i64) -> (y: f32[M]) { y[i] = x[ids[i] * 0 + pos] }"
#define PRODUCT "task t(a: f32[R, K], b: f32[K, N], pos: i64) -> (y: f32[128, N]) "

static const struct {
    const char *text;
    const char *arguments;
    int positions;
    int most_captures;
} varying[] = {
    {"task t(x: f32[N], pos: i64) -> (y: f32[64]) { y[i] = x[i + pos] }", "f32[128]", 9, 1},
    {"task t(x: f32[N], pos: i64) -> (y: f32[N]) { for i < pos * 8: y[i] = x[i] }", "f32[1280]",
     MAX_POSITIONS, 3},
    {"task t(x: f32[N], pos: i64) -> (y: f32[]) { y[] = sum(i < pos * 64: x[i] / 3) }",
     "f32[10240]", MAX_POSITIONS, 8},
    {"task t(q: f32[H, D], k: f32[T, D], pos: i64) -> (y: f32[H, D]) {"
     " y[h, e] = softmax_mean(j < pos + 1: sum(d < D: q[h, d] * k[j, d]), k[j, e]) }",
     "f32[2, 16]; f32[160, 16]", MAX_POSITIONS, 4},

    /* cuBLASLt takes its addresses from the host, so only the first of these has one graph. */
    {PRODUCT "{ y[i, j] = sum(k < K: a[i, k] * b[k, j]) + pos }", "f32[128, 64]; f32[64, 128]", 3,
     1},
    {PRODUCT "{ y[i, j] = sum(k < K: a[i + pos, k] * b[k, j]) }", "f32[131, 64]; f32[64, 128]", 3,
     3},
};

START_TEST(a_replay_gives_the_bits_of_a_launch_at_every_position)
{
    backend = card_open("cuda");
    subject s;
    subject_init(&s, varying[_i].text, varying[_i].arguments);
    char *expected = malloc(s.output_size);

    dref_graph_node node;
    dref_graph *graph = NULL;
    int captures = 0;
    for (int position = 0; position < varying[_i].positions; position += 1 + position / 8) {
        node = node_at(&s, position);
        ASSERT_OK(backend->ops->launch(backend, s.kernel, node.launch.binding, &node.launch.memory,
                                       &err));
        ck_assert(!finish().faulted);
        ASSERT_OK(backend->ops->read(backend, s.output, 0, expected, s.output_size, &err));
        ASSERT_OK(backend->ops->copy(backend, s.output, s.inputs[0],
                                     &(dref_stripe){.length = 4, .count = 1}, &err));

        if (!graph || !backend->graphs->revise(graph)) {
            if (graph)
                backend->graphs->destroy(graph);
            graph = capture(&node, 1);
            captures++;
        }
        ASSERT_OK(backend->graphs->replay(graph, &err));
        card_expect(backend, s.output, 0, expected, s.output_size);
    }

    ck_assert_int_le(captures, varying[_i].most_captures);
    backend->graphs->destroy(graph);
    free(expected);
    subject_fini(&s);
    card_close(backend);
}

START_TEST(replays_that_are_queued_ahead_keep_their_own_values_and_allocate_nothing)
{
    enum {
        REPLAYS = 4
    };
    if (!dref_test_on_fakes("hold the stream"))
        return;

    backend = card_open("cuda");
    subject s;
    subject_init(&s, SHIFT, "i32[4]");
    dref_graph_node nodes[] = {
        {DREF_GRAPH_ZERO, .zero = {s.output, s.output_size}},
        node_at(&s, 0),
        {DREF_GRAPH_COPY, .copy = {s.inputs[0], s.output, dref_stripe_run(0, s.output_size)}},
    };
    for (int i = 0; i < REPLAYS; i++)
        node_at(&s, 1 << i);
    dref_graph *graph = capture(nodes, DREF_COUNT(nodes));
    ck_assert(backend->graphs->revise(graph));

    dref_test_fake_hold(true);
    dref_test_fake_trace();
    long allocations = dref_test_total_allocations();
    for (int i = 0; i < REPLAYS; i++) {
        nodes[1] = node_at(&s, 1 << i);
        ck_assert(backend->graphs->revise(graph));
        ASSERT_OK(backend->graphs->replay(graph, &err));
    }
    ck_assert_int_eq(dref_test_total_allocations(), allocations);
    ck_assert_int_eq(dref_test_fake_count("cuGraphLaunch"), REPLAYS);
    ck_assert_int_eq(dref_test_fake_count("cuLaunchKernel"), 0);
    dref_test_fake_hold(false);

    int32_t *expected = s.call.data[0];
    for (int i = 0; i < 4; i++)
        expected[i] += (1 << REPLAYS) - 1;
    card_expect(backend, s.output, 0, expected, s.output_size);
    backend->graphs->destroy(graph);
    subject_fini(&s);
    card_close(backend);
}

START_TEST(each_replay_reports_its_earliest_fault_with_its_node)
{
    static const int positions[][2] = {{1, 2}, {1, 20}, {0, 0}, {30, 40}, {3, 50}, {7, 7}};
    uint64_t tickets[DREF_COUNT(positions)];
    backend = card_open("cuda");
    subject safe, risky;
    subject_init(&safe, SHIFT, "i32[4]");
    subject_init(&risky, GATHER, "f32[8]; i32[3]");

    dref_graph_node nodes[] = {node_at(&safe, 0), node_at(&risky, 0), node_at(&safe, 1),
                               node_at(&risky, 0)};
    dref_graph *graph = capture(nodes, DREF_COUNT(nodes));
    for (size_t i = 0; i < DREF_COUNT(positions); i++) {
        nodes[1] = node_at(&risky, positions[i][0]);
        nodes[3] = node_at(&risky, positions[i][1]);
        ck_assert(backend->graphs->revise(graph));
        ASSERT_OK(backend->graphs->replay(graph, &err));
        tickets[i] = backend->last_risk;
    }
    backend->graphs->destroy(graph);

    expect_fault(tickets[1], 3, "pos = 20");
    expect_fault(tickets[3], 1, "pos = 30");
    expect_fault(tickets[4], 3, "pos = 50");
    ck_assert(!finish().faulted);
    subject_fini(&safe);
    subject_fini(&risky);
    card_close(backend);
}

/* ---- Failures ---- */

static void expect_shift_works(subject *s)
{
    dref_graph_node node = node_at(s, 0);
    dref_graph *graph = capture(&node, 1);
    ASSERT_OK(backend->graphs->replay(graph, &err));
    card_expect(backend, s->output, 0, s->call.data[0], s->output_size);
    backend->graphs->destroy(graph);
}

static const char *const refusals[] = {"cuStreamBeginCapture:1:900", "cuLaunchKernel:1:701",
                                       "capture:1:901", "cuGraphInstantiateWithFlags:1:2",
                                       "cuMemAllocFromPoolAsync:1+:2"};

START_TEST(a_capture_that_fails_leaves_the_device_in_service)
{
    if (!dref_test_on_fakes("make the driver fail"))
        return;

    backend = card_open("cuda");
    subject s;
    subject_init(&s, SHIFT, "i32[4]");
    dref_graph_node node = node_at(&s, 0);
    dref_graph *graph;
    dref_test_fake_fail(refusals[_i]);
    ck_assert_int_ne(backend->graphs->capture(backend, &node, 1, &graph, &err), DREF_OK);
    dref_test_fake_fail(NULL);

    expect_shift_works(&s);
    subject_fini(&s);
    card_close(backend);
}

START_TEST(each_failed_allocation_fails_the_capture)
{
    backend = card_open("cuda");
    subject s;
    subject_init(&s, GATHER, "f32[8]; i32[3]");
    dref_graph_node node = node_at(&s, 0);
    backend->graphs->destroy(capture(&node, 1));

    for (unsigned nth = 1;; nth++) {
        dref_graph *graph;
        dref_test_fail_allocation(nth);
        dref_status status = backend->graphs->capture(backend, &node, 1, &graph, &err);
        bool injected = dref_test_allocation_failed();
        dref_test_fail_allocation(0);
        ck_assert_int_eq(status, injected ? DREF_OUT_OF_MEMORY : DREF_OK);
        if (!injected) {
            backend->graphs->destroy(graph);
            break;
        }
    }
    subject_fini(&s);
    card_close(backend);
}

START_TEST(graphs_can_be_turned_off)
{
    setenv("DREF_NO_GRAPHS", "1", true);
    backend = card_open("cuda");
    ck_assert_ptr_null(backend->graphs);
    card_close(backend);
}

/* ---- Groups of one ---- */

static atomic_int alarms;

static void count_alarm(void *context, const dref_error *cause)
{
    (void)context;
    (void)cause;
    alarms++;
}

/* A shift, and then a sum of its result into its input. */
static struct {
    subject shift;
    dref_group *group;
    dref_group_work work;
    dref_graph_node nodes[2];
    dref_graph *graph;
} summing;

/* False, after saying so, on a host without NCCL. */
static bool start_summing(void)
{
    backend = card_open("cuda");
    if (!backend->groups) {
        ck_assert(!dref_test_on_fakes("have NCCL"));
        card_close(backend);
        return false;
    }

    subject *s = &summing.shift;
    subject_init(s, SHIFT, "i32[4]");
    ASSERT_OK(
        card_form_group(backend, (dref_group_alarm){.ring = count_alarm}, &summing.group, &err));
    summing.work =
        (dref_group_work){DREF_GROUP_ALLREDUCE, .count = 1,          .size = s->output_size,
                          .dtype = DREF_I32,    .source = s->output, .target = s->inputs[0]};
    summing.nodes[0] = node_at(s, 5);
    summing.nodes[1] = (dref_graph_node){DREF_GRAPH_GROUP, .group = {summing.group, &summing.work}};
    summing.graph = capture(summing.nodes, 2);
    return true;
}

static void stop_summing(void)
{
    ck_assert(!backend->poisoned);
    backend->graphs->destroy(summing.graph);
    subject_fini(&summing.shift);
    card_close(backend);
}

START_TEST(a_group_works_in_its_graph_and_outlives_it)
{
    if (!start_summing())
        return;
    for (int i = 0; i < 10; i++)
        ASSERT_OK(backend->graphs->replay(summing.graph, &err));
    backend->graphs->destroy(summing.graph);
    summing.graph = capture(summing.nodes, 1);
    ASSERT_OK(backend->groups->queue(summing.group, &summing.work, &err));

    int32_t *expected = summing.shift.call.data[0];
    for (int i = 0; i < 4; i++)
        expected[i] += 50;
    card_expect(backend, summing.shift.inputs[0], 0, expected, summing.shift.output_size);
    ck_assert(!finish().faulted);
    stop_summing();
}

START_TEST(an_abort_ends_under_a_graph_and_fails_its_replays)
{
    if (!start_summing())
        return;
    ASSERT_OK(backend->graphs->replay(summing.graph, &err));
    uint64_t before = backend->last_risk;

    const dref_error cause = {.code = DREF_WORKER_LOST, .message = "it is gone"};
    ck_assert(backend->groups->abort(summing.group, &cause));
    backend->groups->destroy(summing.group);
    ASSERT_OK(backend->graphs->replay(summing.graph, &err));
    ck_assert(!backend->graphs->revise(summing.graph));

    expect_fault(before, 1, cause.message);
    expect_fault(backend->last_risk, 0, cause.message);
    ck_assert_int_eq(alarms, 0);
    stop_summing();
}

START_TEST(an_abort_hides_only_the_faults_of_kernels_after_its_group)
{
    if (!start_summing())
        return;

    subject risky;
    subject_init(&risky, GATHER, "f32[8]; i32[3]");
    const bool kernel_is_first = _i;
    dref_graph_node nodes[2];
    nodes[kernel_is_first] = summing.nodes[1];
    nodes[!kernel_is_first] = node_at(&risky, 20);
    dref_graph *graph = capture(nodes, 2);
    ASSERT_OK(backend->graphs->replay(graph, &err));

    const dref_error cause = {.code = DREF_WORKER_LOST, .message = "it is gone"};
    ck_assert(backend->groups->abort(summing.group, &cause));
    expect_fault(backend->last_risk, 0, kernel_is_first ? "pos = 20" : cause.message);
    backend->graphs->destroy(graph);
    subject_fini(&risky);
    stop_summing();
}

START_TEST(an_abort_needs_no_help_from_the_executor)
{
    if (!dref_test_on_fakes("watch the driver") || !start_summing())
        return;

    /* The stand-in's abort frees its memory last. */
    dref_test_fake_trace();
    ck_assert(backend->groups->abort(summing.group, &(dref_error){.code = DREF_WORKER_LOST}));
    while (dref_test_fake_count("cuMemFree") == 0)
        usleep(1000);
    ck_assert_int_eq(dref_test_fake_count("cuGraphExecDestroy"), 1);
    stop_summing();
}

START_TEST(a_graph_that_cannot_be_launched_is_a_late_fault_that_breaks_its_group)
{
    if (!dref_test_on_fakes("make the driver fail") || !start_summing())
        return;

    dref_test_fake_fail("cuGraphLaunch:1:2");
    ASSERT_OK(backend->graphs->replay(summing.graph, &err));
    expect_fault(backend->last_risk, 0, "launching a graph");
    backend->groups->destroy(summing.group);
    ck_assert_int_eq(alarms, 1);
    stop_summing();
}

START_TEST(a_failure_of_nccl_ends_the_capture)
{
    if (!dref_test_on_fakes("make NCCL fail") || !start_summing())
        return;

    dref_graph *graph;
    dref_test_fake_fail(_i ? "ncclAllReduce:1:1013" : "ncclAllReduce:1:3");
    ASSERT_FAILS(backend->graphs->capture(backend, summing.nodes, 2, &graph, &err),
                 DREF_UNAVAILABLE, "internal error");
    backend->groups->destroy(summing.group);
    expect_shift_works(&summing.shift);
    stop_summing();
}

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("graphs", &tests);
    tcase_add_loop_test(tests, a_replay_gives_the_bits_of_a_launch_at_every_position, 0,
                        DREF_COUNT(varying));
    tcase_add_test(tests, replays_that_are_queued_ahead_keep_their_own_values_and_allocate_nothing);
    tcase_add_test(tests, each_replay_reports_its_earliest_fault_with_its_node);
    tcase_add_loop_test(tests, a_capture_that_fails_leaves_the_device_in_service, 0,
                        DREF_COUNT(refusals));
    tcase_add_test(tests, each_failed_allocation_fails_the_capture);
    tcase_add_test(tests, graphs_can_be_turned_off);
    tcase_add_test(tests, a_group_works_in_its_graph_and_outlives_it);
    tcase_add_test(tests, an_abort_ends_under_a_graph_and_fails_its_replays);
    tcase_add_loop_test(tests, an_abort_hides_only_the_faults_of_kernels_after_its_group, 0, 2);
    tcase_add_test(tests, an_abort_needs_no_help_from_the_executor);
    tcase_add_test(tests, a_graph_that_cannot_be_launched_is_a_late_fault_that_breaks_its_group);
    tcase_add_loop_test(tests, a_failure_of_nccl_ends_the_capture, 0, 2);
    return suite;
}
