/* An itinerary's legs as one graph of the device. Executor thread only.
 *
 * It owns none of the memory that it works on, and only knows which buffers those were. Where a
 * function takes an iteration, or revises, dref_replay_prepare must have been true for it. */
#ifndef DREF_WORKER_PROGRAM_GRAPH_H
#define DREF_WORKER_PROGRAM_GRAPH_H

#include "worker/iteration.h"

typedef struct dref_program_graph dref_program_graph;

/* Captures the program's itinerary, which must outlive the graph, and runs nothing. All members
 * must have last followed theirs in the same iteration. */
dref_status dref_program_graph_create(dref_iteration *iteration, dref_program_graph **out_graph,
                                      dref_error *err);

/* Waits for its replays. Accepts NULL. */
void dref_program_graph_destroy(dref_program_graph *graph);

/* The sequence of the iteration in which it was captured. */
uint64_t dref_program_graph_birth(const dref_program_graph *graph);

/* Takes in the iteration's scalars. False if it cannot serve them, or a buffer has moved. */
bool dref_program_graph_revise(dref_program_graph *graph);

/* Queues the steps, after `create` or a `revise` that was true. Fails only if the device does. */
dref_status dref_program_graph_replay(dref_program_graph *graph, dref_iteration *iteration,
                                      dref_error *err);

#endif
