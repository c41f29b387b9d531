/* The members of one group, for the length of one collective: who they are, how to reach them, and
 * when to stop waiting for them.
 *
 * Votes and exchanges make passes over the members, posting and peeking, neither of which blocks,
 * and call dref_team_wait between passes. A broken connection only looks like a slow one, until the
 * wait has given the controller time to say whether the member is lost. */
#ifndef DREF_WORKER_TEAM_H
#define DREF_WORKER_TEAM_H

#include <poll.h>

#include "worker/peers.h"
#include "worker/step.h"

/* The steps of a collective, in the order in which they can be sent. */
typedef enum dref_round {
    DREF_ROUND_OPENING,  /* a vote on inputs */
    DREF_ROUND_OUTPUTS,  /* a vote on outputs whose size the opening has told */
    DREF_ROUND_DATA,     /* an exchange */
    DREF_ROUND_RESULTS,  /* an exchange of what each member has reduced */
    DREF_ROUND_MISMATCH, /* a vote that spreads one member's account of a disagreement */
    DREF_ROUND_INVITED,  /* a vote on each stage of forming a group of devices */
    DREF_ROUND_JOINED,
    DREF_ROUND_PROVED,
    DREF_ROUND_REPLAY, /* the votes on a graph, before an iteration of a program */
    DREF_ROUND_CAPTURE,
    DREF_ROUND_CAPTURED,
} dref_round;

/* It is large, so dref_team_init sets only what is used. */
typedef struct dref_team {
    dref_step *step;
    int count;
    int self; /* this worker's index among the members, or -1 */
    int ranks[DREF_MAX_WORKERS];
    dref_peer *peers[DREF_MAX_WORKERS]; /* NULL until reached */

    bool is_bulky; /* much is on its way, so a link's writes may be left to nng's threads */

    bool advanced;          /* in this pass */
    dref_rankset awaited;   /* the ranks that could not be heard, or told, in this pass */
    bool troubled;          /* in this pass; `trouble` says how */
    int glances;            /* passes in vain, before the clock is first read */
    int64_t idle_since;     /* or 0 */
    int64_t troubled_since; /* or 0 */
    dref_error trouble;
    int troubled_index;
    bool armed;
    struct pollfd doorbells[DREF_MAX_WORKERS]; /* this worker's own is at `self` */

    dref_error ending; /* why a wait has failed */
    bool ended_here;   /* and whether the others must hear of it from this worker */
} dref_team;

/* Finds the group of the step's command that this worker is in. */
void dref_team_init(dref_team *team, dref_step *step);
void dref_team_fini(dref_team *team);

static inline const dref_member *dref_team_member(const dref_team *team, int index)
{
    return &team->step->roster->members[team->ranks[index]];
}

/* As dref_peer_post; it tags `message`. False if the member cannot take it yet. */
bool dref_team_post(dref_team *team, int index, dref_round round, dref_message *message,
                    const dref_source *source);
void dref_team_flush(dref_team *team, int index);

/* The member's next message of this round, or NULL. Those of earlier ones are discarded. */
const dref_parcel *dref_team_peek(dref_team *team, int index, dref_round round,
                                  dref_message_kind kind);
void dref_team_release(dref_team *team, int index);

/* Whether every other member has been reached, by a ring. */
bool dref_team_shares_memory(const dref_team *team);

/* Breaks the connection to a member that has sent the wrong thing. */
void dref_team_refuse(dref_team *team, int index, const char *what);

/* If the member is lost, gives that as the claim of a command that needed it. */
bool dref_team_find_loss(const dref_team *team, int index, dref_error *out_claim);

/* Returns when another pass is worth making, or false, with `ending` set, if the collective cannot
 * finish. The loss of any member ends it, unless the caller minds losses itself. */
bool dref_team_wait(dref_team *team, bool caller_minds_losses);

/* For a caller that waits for something else: true, with `ending` set, if there is news that would
 * end a wait. */
bool dref_team_is_ended(dref_team *team);

/* Has the controller tell the other members of an ending that this worker found. */
void dref_team_abandon(const dref_team *team);

#endif
