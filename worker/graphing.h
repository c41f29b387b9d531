/* When an iteration of a program is replayed as a graph, and which graphs a program keeps. Executor
 * thread only. */
#ifndef DREF_WORKER_GRAPHING_H
#define DREF_WORKER_GRAPHING_H

#include "protocol/listing.h"

enum {
    /* One for each size of grid that a growing parameter needs, or each buffer of an input. */
    DREF_KEPT_GRAPHS = 8
};

struct dref_iteration;

typedef struct dref_graphing {
    dref_rankset voters; /* the ranks of all the program's collectives */

    size_t count;
    struct dref_program_graph *graphs[DREF_KEPT_GRAPHS]; /* the last to be replayed is first */

    uint64_t replays; /* since the latest capture */
    uint64_t rest;    /* iterations that must go without a graph before the next */
    uint64_t next_rest;
} dref_graphing;

/* `size` is the session's. */
void dref_graphing_init(dref_graphing *graphing, const dref_listing *listing, int size);

/* Destroys the graphs, once their replays are over. It comes before their itinerary's end. */
void dref_graphing_drop(dref_graphing *graphing);

/* Does the steps of the iteration, and is true; or writes nothing. A device with graphs calls it in
 * every iteration, since it may have to vote. `is_bound`: the itinerary could be followed. */
bool dref_graphing_try(struct dref_iteration *iteration, bool is_bound);

#endif
