/* A fence settles what a session has written. Each worker waits for the session's risks, and they
 * vote. If one has had a late fault, all claim what was written from that command up to here.
 *
 * A worker that is lost, or cannot be reached, may have had a fault that nobody will learn of. That
 * can have spread only through collectives, so the others claim from their first doubtful one. */
#include "worker/ops.h"
#include "worker/vote.h"
#include "worker/watch.h"

/* Gives the reason why some member was not heard, if one was not. */
static dref_claim hold_vote(dref_step *step, dref_late_fault *fault)
{
    dref_team team;
    dref_team_init(&team, step);

    dref_claim silence = {0};
    dref_vote vote = {.round = DREF_ROUND_OPENING, .claim = &silence, .fault = fault};
    if (!dref_vote_run(&team, &vote)) {
        if (team.ended_here) {
            dref_step_locate(step, &team.ending);
            team.ending.root = team.ending.sequence = step->sequence;
            dref_team_abandon(&team);
        }
        dref_claim_merge(&silence, dref_claim_make(&team.ending));
    }

    dref_team_fini(&team);
    return silence;
}

dref_status dref_run_fence(dref_step *step, dref_error *err)
{
    dref_roster *roster = step->roster;
    if (!dref_watch_await(step->shop->watch, roster))
        return dref_error_copy(err, &step->shop->backend->poison);

    dref_claim silence = hold_vote(step, &roster->fault);
    if (silence.cause && roster->doubt)
        dref_late_fault_merge(&roster->fault, (dref_late_fault){roster->doubt, silence});
    else
        dref_claim_fini(&silence);

    if (roster->fault.since) {
        dref_table_claim_since(&step->shop->table, roster->session, &roster->fault,
                               dref_rankset_all(roster->size));
        dref_step_tell(step, &roster->fault.claim.cause->error);
    }

    dref_claim_fini(&roster->fault.claim);
    roster->fault.since = roster->doubt = 0;
    return DREF_OK;
}
