/* A graph's launches are gone through twice. A *survey* queues nothing: it compiles and plans what
 * a capture could not, and collects the *words* that the kernels read from device memory. It also
 * notes all else that the driver would be told, which is the graph's *outline*. Then they are
 * captured. To revise a graph is to survey the launches that vary, and to find the same outline.
 *
 * All kernels of a replay share one fault record. The launches that can fault are numbered through
 * the graph, so the earliest fault wins, and its number tells the node. */
#include "backends/cuda/graph.h"

#include <pthread.h>
#include <string.h>
#include <sys/queue.h>

#include "backends/cuda/copy.h"
#include "backends/cuda/kernel.h"
#include "backends/cuda/kernels/fault.h"
#include "backends/cuda/nccl.h"
#include "backends/cuda/stream.h"
#include "common/memory.h"

enum {
    /* Enough to keep the card busy. Many more might fill the driver's queue. */
    MAX_REPLAYS_AHEAD = 4
};

/* What the launches before a node have used. */
typedef struct place {
    size_t words_size;
    int64_t launch_count;
} place;

typedef struct replay {
    uint64_t ticket;
    dref_cuda_suspect *suspects; /* with the bindings that it was queued with */
} replay;

struct dref_graph {
    dref_cuda_device *device;
    const dref_graph_node *nodes;
    size_t node_count;
    place *places; /* one for each node, and one for the end */

    dref_bytes outline;       /* of the launches that vary, as they were captured */
    dref_bytes later_outline; /* and as they were last surveyed */
    dref_bytes node_words;    /* of the launch that was last surveyed */
    char *words;              /* of the next replay */
    dref_memory *device_words;

    dref_cuda_replay_risk risk;
    uint64_t replay_count;
    replay replays[MAX_REPLAYS_AHEAD];

    /* Changed under the lock. */
    LIST_ENTRY(dref_graph) link;
    CUgraphExec instance; /* NULL once a group is broken */
    dref_error breakage;  /* then: why */
    size_t group_count;
    dref_group **groups; /* each once; NULL for one that was destroyed */
};

struct dref_cuda_graphs {
    pthread_mutex_t lock; /* the driver's graphs are not for two threads at once */
    LIST_HEAD(, dref_graph) all;
};

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "allocating a graph");
}

static size_t words_size(const dref_graph *graph)
{
    return graph->places[graph->node_count].words_size;
}

/* ---- Broken groups ---- */

/* With the lock held. Replays that are under way go on. */
static void drop_instance(dref_graph *graph)
{
    if (graph->instance && dref_cuda_select(graph->device, NULL) == DREF_OK)
        graph->device->cu->cuGraphExecDestroy(graph->instance);
    graph->instance = NULL;
}

/* With the lock held. */
static void drop_if_broken(dref_graph *graph)
{
    for (size_t i = 0; graph->instance && i < graph->group_count; i++) {
        const dref_error *cause = dref_cuda_group_cause(graph->groups[i]);
        if (cause) {
            graph->breakage = *cause;
            drop_instance(graph);
        }
    }
}

void dref_cuda_graphs_drop_broken(dref_cuda_device *device)
{
    struct dref_cuda_graphs *graphs = device->graphs;
    if (pthread_mutex_trylock(&graphs->lock) != 0)
        return;

    dref_graph *graph;
    LIST_FOREACH (graph, &graphs->all, link)
        drop_if_broken(graph);
    pthread_mutex_unlock(&graphs->lock);
}

void dref_cuda_graphs_forget(dref_cuda_device *device, const dref_group *group)
{
    pthread_mutex_lock(&device->graphs->lock);
    dref_graph *graph;
    LIST_FOREACH (graph, &device->graphs->all, link) {
        drop_if_broken(graph);
        for (size_t i = 0; i < graph->group_count; i++)
            graph->groups[i] = graph->groups[i] == group ? NULL : graph->groups[i];
    }
    pthread_mutex_unlock(&device->graphs->lock);
}

/* ---- Surveying ---- */

static bool varies(const dref_graph_node *node)
{
    return node->kind == DREF_GRAPH_LAUNCH && node->launch.varies;
}

/* Leaves the node's words in `node_words`, and gives the place after it. */
static dref_status launch_node(dref_graph *graph, size_t index, place *out_next, dref_error *err)
{
    const place *at = &graph->places[index];
    dref_cuda_berth berth = {
        .words = &graph->node_words,
        .words_address = dref_cuda_address(graph->device_words) + at->words_size,
        .launch_count = at->launch_count,
    };
    dref_bytes_truncate(&graph->node_words, 0);
    DREF_TRY(dref_cuda_kernel_launch_in(graph->device, &graph->nodes[index], &berth, err));

    *out_next = (place){at->words_size + graph->node_words.size, berth.launch_count};
    return graph->node_words.failed ? no_memory(err) : DREF_OK;
}

static dref_status survey_node(dref_graph *graph, size_t index, place *out_next, dref_error *err)
{
    graph->device->outline = &graph->later_outline;
    dref_status status = launch_node(graph, index, out_next, err);
    graph->device->outline = NULL;
    return status == DREF_OK && graph->later_outline.failed ? no_memory(err) : status;
}

static bool is_same_place(place a, place b)
{
    return a.words_size == b.words_size && a.launch_count == b.launch_count;
}

/* Takes the words of a launch that has just been gone through, unless it has outgrown its place. */
static dref_status keep_words(dref_graph *graph, size_t index, place next, dref_error *err)
{
    if (!is_same_place(next, graph->places[index + 1]))
        return dref_fail(err, DREF_UNSUPPORTED, "a call's launches have changed");

    if (graph->node_words.size > 0)
        memcpy(graph->words + graph->places[index].words_size, graph->node_words.data,
               graph->node_words.size);
    return DREF_OK;
}

static dref_status survey_varying(dref_graph *graph, dref_error *err)
{
    dref_bytes_truncate(&graph->later_outline, 0);
    for (size_t i = 0; i < graph->node_count; i++) {
        if (!varies(&graph->nodes[i]))
            continue;

        place next;
        DREF_TRY(survey_node(graph, i, &next, err));
        DREF_TRY(keep_words(graph, i, next, err));
    }
    return DREF_OK;
}

static bool stands(dref_graph *graph)
{
    pthread_mutex_lock(&graph->device->graphs->lock);
    drop_if_broken(graph);
    bool has_instance = graph->instance != NULL;
    pthread_mutex_unlock(&graph->device->graphs->lock);
    return has_instance;
}

static bool revise(dref_graph *graph)
{
    dref_error ignored;
    const dref_bytes *was = &graph->outline;
    const dref_bytes *is = &graph->later_outline;
    return stands(graph) && survey_varying(graph, &ignored) == DREF_OK && is->size == was->size &&
           (is->size == 0 || memcmp(is->data, was->data, is->size) == 0);
}

/* ---- Laying out ---- */

static void add_group(dref_graph *graph, size_t index)
{
    dref_group *group = graph->nodes[index].group.group;
    for (size_t i = 0; i < graph->group_count; i++) {
        if (graph->groups[i] == group)
            return;
    }

    if (graph->group_count == 0)
        graph->risk = (dref_cuda_replay_risk){.has_peers = true, .node = index};
    graph->groups[graph->group_count++] = group;
}

static dref_status place_node(dref_graph *graph, size_t index, dref_error *err)
{
    const dref_graph_node *node = &graph->nodes[index];
    graph->places[index + 1] = graph->places[index];
    if (node->kind == DREF_GRAPH_GROUP)
        add_group(graph, index);
    if (node->kind == DREF_GRAPH_COPY && dref_cuda_stripe_has_gaps(&node->copy.stripe))
        return dref_cuda_copier_prepare(graph->device, err);
    if (node->kind != DREF_GRAPH_LAUNCH)
        return DREF_OK;

    dref_bytes_truncate(&graph->later_outline, 0);
    return survey_node(graph, index, &graph->places[index + 1], err);
}

static bool can_fault(const dref_graph *graph, size_t index)
{
    return graph->places[index + 1].launch_count > graph->places[index].launch_count;
}

static dref_status list_suspects(dref_graph *graph, dref_error *err)
{
    if (graph->places[graph->node_count].launch_count > DREF_FAULT_MAX_LAUNCHES)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "more than %d launches check their indices",
                         DREF_FAULT_MAX_LAUNCHES);

    for (size_t i = 0; i < graph->node_count; i++)
        graph->risk.suspect_count += can_fault(graph, i);

    for (replay *each = graph->replays; each < graph->replays + MAX_REPLAYS_AHEAD; each++) {
        dref_cuda_suspect *next = each->suspects =
            dref_calloc(graph->risk.suspect_count + 1, sizeof *next);
        if (!next)
            return no_memory(err);

        for (size_t i = 0; i < graph->node_count; i++) {
            if (can_fault(graph, i))
                *next++ = (dref_cuda_suspect){graph->places[i].launch_count, .node = i};
        }
    }
    return DREF_OK;
}

static dref_status lay_out(dref_graph *graph, dref_error *err)
{
    graph->places = dref_calloc(graph->node_count + 1, sizeof *graph->places);
    graph->groups = dref_calloc(graph->node_count + 1, sizeof(dref_group *));
    if (!graph->places || !graph->groups)
        return no_memory(err);

    for (size_t i = 0; i < graph->node_count; i++)
        DREF_TRY(place_node(graph, i, err));
    DREF_TRY(list_suspects(graph, err));

    if (words_size(graph) > 0) {
        if (!(graph->words = dref_malloc(words_size(graph))))
            return no_memory(err);
        dref_backend *backend = &graph->device->base;
        DREF_TRY(backend->ops->alloc(backend, words_size(graph), &graph->device_words, err));
    }

    /* Only now do the launches have the address of their words. */
    DREF_TRY(survey_varying(graph, err));
    graph->outline = graph->later_outline;
    graph->later_outline = (dref_bytes){0};
    return DREF_OK;
}

/* ---- Capturing ---- */

static dref_status capture_node(dref_graph *graph, size_t index, dref_error *err)
{
    const dref_graph_node *node = &graph->nodes[index];
    dref_backend *backend = &graph->device->base;
    if (node->kind == DREF_GRAPH_COPY)
        return backend->ops->copy(backend, node->copy.target, node->copy.source, &node->copy.stripe,
                                  err);
    if (node->kind == DREF_GRAPH_ZERO)
        return backend->ops->zero(backend, node->zero.target, node->zero.size, err);
    if (node->kind == DREF_GRAPH_GROUP)
        return dref_cuda_group_capture(node->group.group, node->group.work, err);

    place next;
    DREF_TRY(launch_node(graph, index, &next, err));
    return keep_words(graph, index, next, err);
}

/* The mode leaves other threads free to read tensors, and to abort communicators. */
static dref_status capture_nodes(dref_graph *graph, CUgraph *out_captured, dref_error *err)
{
    dref_cuda_device *device = graph->device;
    const dref_cuda_driver *cu = device->cu;
    DREF_TRY(dref_cuda_check(
        device, cu->cuStreamBeginCapture(device->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
        "beginning a capture", err));

    dref_status status = DREF_OK;
    device->is_capturing = true;
    for (size_t i = 0; i < graph->node_count && status == DREF_OK; i++)
        status = capture_node(graph, i, err);
    device->is_capturing = false;

    CUresult result = cu->cuStreamEndCapture(device->stream, out_captured);
    if (result != CUDA_SUCCESS)
        *out_captured = NULL;
    dref_status ending =
        dref_cuda_check(device, result, "ending a capture", status == DREF_OK ? err : NULL);
    return status == DREF_OK ? ending : status;
}

static dref_status instantiate(dref_graph *graph, CUgraph captured, dref_error *err)
{
    dref_cuda_device *device = graph->device;
    CUgraphExec instance;
    DREF_TRY(dref_cuda_check(device, device->cu->cuGraphInstantiate(&instance, captured, 0),
                             "instantiating a graph", err));

    pthread_mutex_lock(&device->graphs->lock);
    graph->instance = instance;
    LIST_INSERT_HEAD(&device->graphs->all, graph, link);
    pthread_mutex_unlock(&device->graphs->lock);
    return DREF_OK;
}

static dref_status build(dref_graph *graph, dref_error *err)
{
    dref_cuda_device *device = graph->device;
    DREF_TRY(lay_out(graph, err));
    DREF_TRY(dref_cuda_wait_for_peers(device, err));

    CUgraph captured = NULL;
    dref_status status = capture_nodes(graph, &captured, err);
    if (status == DREF_OK)
        status = instantiate(graph, captured, err);
    if (captured)
        device->cu->cuGraphDestroy(captured);
    return status;
}

static void discard(dref_graph *graph)
{
    dref_backend *backend = &graph->device->base;
    if (graph->device_words)
        backend->ops->release(backend, graph->device_words, words_size(graph));
    for (size_t i = 0; i < MAX_REPLAYS_AHEAD; i++)
        dref_dealloc(graph->replays[i].suspects);
    dref_bytes_fini(&graph->outline);
    dref_bytes_fini(&graph->later_outline);
    dref_bytes_fini(&graph->node_words);
    dref_dealloc(graph->words);
    dref_dealloc(graph->groups);
    dref_dealloc(graph->places);
    dref_dealloc(graph);
}

static dref_status capture(dref_backend *backend, const dref_graph_node *nodes, size_t count,
                           dref_graph **out_graph, dref_error *err)
{
    *out_graph = NULL;
    dref_graph *graph = dref_malloc(sizeof *graph);
    if (!graph)
        return no_memory(err);

    *graph = (dref_graph){dref_cuda_device_of(backend), nodes, .node_count = count};
    dref_status status = build(graph, err);
    if (status != DREF_OK) {
        discard(graph);
        return status;
    }
    backend->graph_captures++;
    *out_graph = graph;
    return DREF_OK;
}

static void destroy(dref_graph *graph)
{
    dref_cuda_device *device = graph->device;
    for (size_t i = 0; i < MAX_REPLAYS_AHEAD; i++)
        dref_cuda_wait(&device->base, graph->replays[i].ticket, NULL);

    pthread_mutex_lock(&device->graphs->lock);
    drop_instance(graph);
    LIST_REMOVE(graph, link);
    pthread_mutex_unlock(&device->graphs->lock);
    discard(graph);
}

/* ---- Replaying ---- */

static dref_status launch_instance(dref_graph *graph, dref_error *err)
{
    dref_cuda_device *device = graph->device;
    if (graph->words)
        DREF_TRY(device->base.ops->write(&device->base, graph->device_words, 0, graph->words,
                                         words_size(graph), err));
    DREF_TRY(dref_cuda_enqueue(device, err));

    pthread_mutex_lock(&device->graphs->lock);
    dref_status status =
        graph->instance
            ? dref_cuda_check(device, device->cu->cuGraphLaunch(graph->instance, device->stream),
                              "launching a graph", err)
            : dref_error_copy(err, &graph->breakage);
    pthread_mutex_unlock(&device->graphs->lock);
    return status;
}

static dref_status queue_replay(dref_graph *graph, dref_error *err)
{
    dref_cuda_device *device = graph->device;
    replay *next = &graph->replays[graph->replay_count++ % MAX_REPLAYS_AHEAD];
    DREF_TRY(dref_cuda_wait(&device->base, next->ticket, err));

    graph->risk.suspects = next->suspects;
    for (size_t i = 0; i < graph->risk.suspect_count; i++)
        next->suspects[i].binding = graph->nodes[next->suspects[i].node].launch.binding;
    DREF_TRY(dref_cuda_risk_begin_replay(device, &graph->risk, err));

    dref_error failure;
    bool is_launched = launch_instance(graph, &failure) == DREF_OK;
    if (!is_launched)
        dref_cuda_risk_forfeit(device, &failure);
    DREF_TRY(dref_cuda_risk_end(device, err));
    next->ticket = device->base.last_risk;
    device->base.graph_replays += is_launched;

    /* The other members have launched theirs, and must not wait for this one. */
    for (size_t i = 0; i < graph->group_count; i++) {
        if (graph->groups[i] && is_launched)
            dref_cuda_group_add_risk(graph->groups[i]);
        else if (graph->groups[i])
            dref_cuda_group_give_up(graph->groups[i], &failure);
    }
    return DREF_OK;
}

/* ---- The device's part ---- */

static const dref_graph_ops graph_ops = {
    .capture = capture,
    .revise = revise,
    .replay = queue_replay,
    .destroy = destroy,
};

dref_status dref_cuda_graphs_init(dref_cuda_device *device, dref_error *err)
{
    device->graphs = dref_calloc(1, sizeof *device->graphs);
    if (!device->graphs)
        return no_memory(err);

    pthread_mutex_init(&device->graphs->lock, NULL);
    device->base.graphs = device->base.gpu.has_graphs ? &graph_ops : NULL;
    return DREF_OK;
}

void dref_cuda_graphs_fini(dref_cuda_device *device)
{
    if (device->graphs)
        pthread_mutex_destroy(&device->graphs->lock);
    dref_dealloc(device->graphs);
}
