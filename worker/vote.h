/* A vote: every member tells every other its claim, or else what it has. It needs no device. */
#ifndef DREF_WORKER_VOTE_H
#define DREF_WORKER_VOTE_H

#include "backends/group.h"
#include "worker/exchange.h"

/* The caller fills in this worker's entries, at the team's `self`, and the vote the others'. */
typedef struct dref_vote {
    dref_round round;
    dref_claim *claim;      /* this worker's, if any; becomes the earliest of all */
    dref_type *types;       /* or NULL */
    dref_holding *holdings; /* or NULL */
    dref_exchange *rider;   /* or NULL: its first pieces leave with the vote */
    dref_late_fault *fault; /* or NULL: goes round instead of `claim`, which then has only losses */
    uint64_t *origin; /* or NULL: of this worker's group; becomes 0 unless all have the same */
    dref_invitation *invitation; /* or NULL: member 0's goes to all */
} dref_vote;

/* False as dref_team_wait is. In the opening vote a lost member counts as one with that claim and
 * zeroed entries, so that the survivors still agree on the earliest. */
bool dref_vote_run(dref_team *team, const dref_vote *vote);

#endif
