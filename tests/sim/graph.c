/* Graphs on simulated GPUs, to the contract of backends/graph.h. A graph keeps the addresses and
 * the scalars that it was given, and a replay queues its nodes one after another. */
#include "common/memory.h"
#include "tests/sim/device.h"

enum {
    REPLAYS_AHEAD = 4,
    VOTE_ODDS = 3,       /* that a fault strikes the vote on a replay */
    OUTGROWING_ODDS = 8, /* that a revised launch needs another grid */
};

struct dref_graph {
    dref_backend *backend;
    const sim_op *capture;
    const dref_graph_node *nodes;
    size_t count;
    uint64_t tickets[REPLAYS_AHEAD]; /* of its latest replays */
    size_t replay_count;
    int scalars[]; /* for each node */
};

static dref_status capture(dref_backend *backend, const dref_graph_node *nodes, size_t count,
                           dref_graph **out_graph, dref_error *err)
{
    *out_graph = NULL;
    for (size_t i = 0; i < count; i++) {
        if (nodes[i].kind == DREF_GRAPH_GROUP)
            DREF_TRY(dref_backend_finish(backend, err));
    }

    sim_worker_pass_time(sim_this_worker());
    if (sim_one_in(sim_world.kernel_odds))
        return dref_fail(err, DREF_UNSUPPORTED, "the driver has refused the capture");

    dref_graph *graph = *out_graph = dref_malloc(sizeof *graph + count * sizeof *graph->scalars);
    if (!graph)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a graph");

    *graph =
        (dref_graph){backend, sim_slices_find_closing(sim_this_worker()), nodes, .count = count};
    for (size_t i = 0; i < count; i++) {
        if (nodes[i].kind == DREF_GRAPH_LAUNCH)
            graph->scalars[i] = sim_binding_scalar(nodes[i].launch.binding);
    }
    sim_tallies[SIM_GRAPH_CAPTURED]++;
    return DREF_OK;
}

static bool revise(dref_graph *graph)
{
    bool varies = false;
    bool has_group = false;
    for (size_t i = 0; i < graph->count; i++) {
        const dref_graph_node *node = &graph->nodes[i];
        has_group |= node->kind == DREF_GRAPH_GROUP;
        if (node->kind == DREF_GRAPH_GROUP && sim_group_ops.is_broken(node->group.group))
            return false;

        if (node->kind == DREF_GRAPH_LAUNCH && node->launch.varies) {
            graph->scalars[i] = sim_binding_scalar(node->launch.binding);
            varies = true;
        }
    }

    /* Only a run that has gone well gets this far, and now comes the vote. */
    if (has_group)
        sim_faults_tempt_at(sim_this_worker()->index, VOTE_ODDS);
    return !varies || !sim_one_in(OUTGROWING_ODDS);
}

static void destroy(dref_graph *graph)
{
    for (size_t i = 0; i < REPLAYS_AHEAD; i++)
        graph->backend->ops->wait(graph->backend, graph->tickets[i], NULL);
    dref_dealloc(graph);
}

/* ---- Replaying ---- */

/* What befalls a group is put down to the graph's first collective. */
static size_t first_collective(const dref_graph *graph)
{
    size_t index = 0;
    while (graph->nodes[index].kind != DREF_GRAPH_GROUP)
        index++;
    return index;
}

static dref_status queue_node(const dref_graph *graph, size_t index, dref_error *err)
{
    sim_worker *worker = sim_this_worker();
    dref_backend *backend = graph->backend;
    const dref_graph_node *node = &graph->nodes[index];
    worker->node = node->kind == DREF_GRAPH_GROUP ? first_collective(graph) : index;

    switch (node->kind) {
    case DREF_GRAPH_LAUNCH:
        sim_slices_advance(worker, false);
        return sim_device_launch(backend, &node->launch.memory, graph->scalars[index], err);
    case DREF_GRAPH_GROUP:
        sim_slices_advance(worker, true);
        return sim_group_ops.queue(node->group.group, node->group.work, err);
    case DREF_GRAPH_COPY:
        return backend->ops->copy(backend, node->copy.target, node->copy.source, &node->copy.stripe,
                                  err);
    default:
        sim_fail("a graph of w%d has a node for no step", worker->index);
    }
}

static bool perform_nothing(sim_work *work)
{
    (void)work;
    return true;
}

/* No time passes after the wait, so either all nodes are queued or none. */
static dref_status replay(dref_graph *graph, dref_error *err)
{
    sim_worker *worker = sim_this_worker();
    dref_backend *backend = graph->backend;
    uint64_t *ticket = &graph->tickets[graph->replay_count++ % REPLAYS_AHEAD];
    DREF_TRY(backend->ops->wait(backend, *ticket, err));

    worker->capture = graph->capture;
    for (size_t i = 0; i < graph->count; i++) {
        if (queue_node(graph, i, err) != DREF_OK)
            sim_fail("a node was refused: %s", err->message);
    }
    worker->capture = NULL;
    worker->node = 0;

    DREF_TRY(sim_device_queue(backend, &(sim_work){.perform = perform_nothing}, true, err));
    *ticket = backend->last_risk;
    sim_tallies[SIM_GRAPH_REPLAYED]++;
    return DREF_OK;
}

const dref_graph_ops sim_graph_ops = {
    .capture = capture,
    .revise = revise,
    .replay = replay,
    .destroy = destroy,
};
