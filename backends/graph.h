/* Work that is captured once, and then queued whole, as often as need be, at the cost of one call.
 * Executor thread only.
 *
 * A graph keeps its addresses and the shape of its launches. The scalars of a launch that *varies*,
 * and all that follows from them, it reads from device memory, which each replay fills anew. A
 * replay gives the very bits that its nodes would, if they were queued one by one. */
#ifndef DREF_BACKENDS_GRAPH_H
#define DREF_BACKENDS_GRAPH_H

#include "backends/group.h"

typedef struct dref_graph dref_graph;

typedef enum dref_graph_node_kind {
    DREF_GRAPH_LAUNCH,
    DREF_GRAPH_COPY,
    DREF_GRAPH_ZERO,
    DREF_GRAPH_GROUP,
} dref_graph_node_kind;

/* The arguments of the backend's `launch`, `copy` or `zero`, or of a group's `queue`. */
typedef struct dref_graph_node {
    dref_graph_node_kind kind;
    union {
        struct {
            dref_kernel *kernel;
            const struct dref_binding *binding;
            dref_launch_memory memory;
            bool varies;
        } launch;
        struct {
            dref_memory *target;
            dref_memory *source;
            dref_stripe stripe;
        } copy;
        struct {
            dref_memory *target;
            size_t size;
        } zero;
        struct {
            dref_group *group;
            const dref_group_work *work;
        } group;
    };
} dref_graph_node;

typedef struct dref_graph_ops {
    /* Runs nothing, but may compile, and waits for the groups' unfinished work. `nodes` must
     * outlive the graph; the kernels and memory that they name need only outlive its replays. A
     * group's members must all replay the graphs of one capture, and each work must have been
     * queued on that group before. A failure of NCCL breaks the group. */
    dref_status (*capture)(dref_backend *backend, const dref_graph_node *nodes, size_t count,
                           dref_graph **out_graph, dref_error *err);

    /* Reads again the launches that vary, which the caller may have changed. False if the graph
     * cannot serve them, as when they need more threads, or if one of its groups is broken. */
    bool (*revise)(dref_graph *graph);

    /* Queued, as one risk, after `capture` or a `revise` that was true. The bindings must last as
     * those of launches do. It waits if several replays are unfinished. Fails only if the device
     * does. A graph that cannot be launched is a late fault, and breaks its groups. */
    dref_status (*replay)(dref_graph *graph, dref_error *err);

    /* Waits for its replays. */
    void (*destroy)(dref_graph *graph);
} dref_graph_ops;

#endif
