/* A fence settles what a session has written. Each worker waits for the session's risks, and they
 * vote. If one has had a late fault, all claim what was written from that command up to here.
 *
 * A worker that is lost, or cannot be reached, may have had a fault that nobody will learn of. That
 * can have spread only through collectives, so the others claim from their first doubtful one.
 *
 * A cancel is the same vote, on the first command that any worker has skipped. */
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

static void claim_since(dref_table *table, const dref_roster *roster, dref_late_fault *fault)
{
    if (fault->since)
        dref_table_claim_since(table, roster->session, fault, dref_rankset_all(roster->size));
    dref_claim_fini(&fault->claim);
    fault->since = 0;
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

    if (roster->fault.since)
        dref_step_tell(step, &roster->fault.claim.cause->error);
    if (roster->fault.since && roster->run.request)
        dref_claim_merge(&roster->run.first_claim, dref_claim_share(&roster->fault.claim, 0));
    claim_since(&step->shop->table, roster, &roster->fault);
    roster->doubt = 0;
    return DREF_OK;
}

/* What a silent member skipped has spoiled nothing, and the client needs no news of its own deed.
 */
dref_status dref_run_cancellation(dref_step *step, dref_error *err)
{
    (void)err;
    dref_claim silence = hold_vote(step, &step->roster->skipped);
    dref_claim_fini(&silence);
    claim_since(&step->shop->table, step->roster, &step->roster->skipped);
    return DREF_OK;
}

/* No vote has spread this cause, and the estate knows such a one by its having no root. */
static void unsettle(const dref_late_fault *fault)
{
    if (fault->since)
        fault->claim.cause->error.root = 0;
}

void dref_fence_cut_short(dref_table *table, dref_roster *roster)
{
    unsettle(&roster->skipped);
    if (roster->doubt) {
        dref_error cause;
        dref_error_set(&cause, DREF_UNAVAILABLE, "the controller was lost before a write settled");
        dref_late_fault_merge(&roster->fault,
                              (dref_late_fault){roster->doubt, dref_claim_make(&cause)});
    }
    unsettle(&roster->fault);
    claim_since(table, roster, &roster->fault);
}
