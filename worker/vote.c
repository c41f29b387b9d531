#include "worker/vote.h"

#include <string.h>

typedef struct tally {
    dref_team *team;
    const dref_vote *vote;
    dref_message ballot;
    dref_rankset told; /* by index in the team */
    dref_rankset heard;
} tally;

static void record(tally *count, int index, const dref_parcel *ballot)
{
    const dref_vote *vote = count->vote;
    dref_step *step = count->team->step;
    if (ballot->claim && ballot->faulted_at && vote->fault)
        dref_late_fault_merge(
            vote->fault, (dref_late_fault){ballot->faulted_at, dref_claim_make(ballot->claim)});
    else if (ballot->claim)
        dref_claim_merge(vote->claim, dref_claim_make(ballot->claim));

    if (ballot->unsettled && step->command->output_count > 0 && !step->roster->doubt)
        step->roster->doubt = step->sequence;
    if (vote->types)
        vote->types[index] = ballot->type;
    if (vote->holdings)
        vote->holdings[index] = ballot->holding ? *ballot->holding : (dref_holding){0};
    if (vote->origin && *vote->origin != ballot->origin)
        *vote->origin = 0;
    if (vote->invitation && index == 0 && ballot->invitation.size > 0)
        memcpy(vote->invitation, ballot->invitation.data, ballot->invitation.size);

    dref_rankset_add(&count->heard, index);
}

static void tell(tally *count, int index)
{
    if (!dref_team_post(count->team, index, count->vote->round, &count->ballot, NULL))
        return;

    if (count->vote->rider)
        dref_exchange_post(count->vote->rider, index);
    dref_team_flush(count->team, index);
    dref_rankset_add(&count->told, index);
}

static void hear(tally *count, int index)
{
    const dref_parcel *ballot =
        dref_team_peek(count->team, index, count->vote->round, DREF_MESSAGE_VOTE);
    if (!ballot)
        return;

    if (ballot->claim && (ballot->claim->code == DREF_OK || ballot->claim->root == 0)) {
        dref_team_refuse(count->team, index, "a claim without a cause");
        return;
    }
    record(count, index, ballot);
    dref_team_release(count->team, index);
}

static bool is_settled(const tally *count, int index)
{
    return dref_rankset_has(&count->told, index) && dref_rankset_has(&count->heard, index);
}

static void settle_if_lost(tally *count, int index)
{
    dref_error loss;
    if (!dref_team_find_loss(count->team, index, &loss))
        return;

    record(count, index, &(dref_parcel){.claim = &loss});
    dref_rankset_add(&count->told, index);
    count->team->advanced = true;
}

/* True when all members are settled. */
static bool make_pass(tally *count, bool minds_losses)
{
    int size = count->team->count;
    for (int i = 0; i < size; i++) {
        if (!dref_rankset_has(&count->told, i))
            tell(count, i);
    }

    bool all_settled = true;
    for (int i = 0; i < size; i++) {
        if (!dref_rankset_has(&count->heard, i))
            hear(count, i);
        if (minds_losses && !is_settled(count, i))
            settle_if_lost(count, i);
        all_settled &= is_settled(count, i);
    }
    return all_settled;
}

bool dref_vote_run(dref_team *team, const dref_vote *vote)
{
    tally count = {
        .team = team,
        .vote = vote,
        .ballot = {.kind = DREF_MESSAGE_VOTE,
                   .parcel.unsettled = dref_roster_is_unsettled(team->step->roster)},
        .told = dref_rankset_of(team->self),
        .heard = dref_rankset_of(team->self),
    };

    dref_error claim;
    const dref_claim *own = vote->fault ? &vote->fault->claim : vote->claim;
    if (own->cause) {
        dref_claim_report(own, &claim);
        count.ballot.parcel.claim = &claim;
    }
    if (vote->fault)
        count.ballot.parcel.faulted_at = vote->fault->since;
    if (vote->types)
        count.ballot.parcel.type = vote->types[team->self];
    if (vote->holdings)
        count.ballot.parcel.holding = &vote->holdings[team->self];
    if (vote->origin)
        count.ballot.parcel.origin = *vote->origin;
    if (vote->invitation && team->self == 0)
        count.ballot.parcel.invitation =
            (dref_view){vote->invitation->bytes, sizeof vote->invitation->bytes};

    /* Every survivor casts its opening vote. It may leave before any later one, on a loss. */
    bool minds_losses = vote->round == DREF_ROUND_OPENING;
    while (!make_pass(&count, minds_losses)) {
        if (!dref_team_wait(team, minds_losses))
            return false;
    }
    return true;
}
