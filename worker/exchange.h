/* The one way that collectives move data on the host: each member sends each other a stripe of its
 * source, and receives from each a stripe of its target. Either may be empty.
 *
 * With a reducer, what all members send is combined instead, straight from where it arrives, so
 * nothing is staged. */
#ifndef DREF_WORKER_EXCHANGE_H
#define DREF_WORKER_EXCHANGE_H

#include "worker/reducer.h"
#include "worker/team.h"

/* What passes between this worker and one member, which may be itself. */
typedef struct dref_member_lane {
    dref_stripe outgoing;
    dref_stripe incoming;
    size_t sent;
    size_t received;
} dref_member_lane;

typedef struct dref_exchange {
    dref_team *team;
    dref_round round;
    const char *source;
    char *target;
    const dref_reducer *reducer; /* if set, only this worker's own lane has `incoming`: one run */
    bool is_mutual;              /* two members each reduce all of both sources */
    dref_member_lane lanes[DREF_MAX_WORKERS];
} dref_exchange;

/* Starts with empty lanes and no reducer. */
void dref_exchange_init(dref_exchange *exchange, dref_team *team, dref_round round);

/* Posts the next piece for a member, if there is one and it can take it. */
bool dref_exchange_post(dref_exchange *exchange, int index);

/* Sends and receives all the rest. False as dref_team_wait is. */
bool dref_exchange_run(dref_exchange *exchange);

#endif
