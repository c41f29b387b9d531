/* Each stage ends in a vote, so that a failure anywhere stops all members at the same place:
 *
 *     drain the stream, and member 0 invites; vote; join; vote; prove; vote
 *
 * After the first vote no member has earlier work left, so the deadlines time only the stages. */
#include "worker/group_forming.h"

#include "common/log.h"
#include "worker/vote.h"

typedef struct forming {
    dref_team *team;
    dref_step *step;
    dref_backend *backend;
    dref_invitation invitation;
    dref_group *group;
} forming;

static dref_status drain_and_invite(forming *self, dref_error *err)
{
    DREF_TRY(dref_backend_finish(self->backend, err));
    if (self->team->self != 0)
        return DREF_OK;
    return self->backend->groups->invite(self->backend, &self->invitation, err);
}

static dref_status start_joining(forming *self, dref_error *err)
{
    return dref_groups_add(self->step->shop->groups, self->team, &self->invitation, &self->group,
                           err);
}

static dref_status start_proving(forming *self, dref_error *err)
{
    return self->backend->groups->prove(self->group, err);
}

/* Whether a member has voted with a claim already, so that waiting for it is in vain. */
static bool is_hopeless(dref_team *team, dref_round round)
{
    for (int i = 0; i < team->count; i++) {
        const dref_parcel *ballot =
            i == team->self ? NULL : dref_team_peek(team, i, round, DREF_MESSAGE_VOTE);
        if (ballot && ballot->claim)
            return true;
    }
    return false;
}

/* News is looked for after each poll: it explains a failure, and it may have come too early to
 * find the group. */
static bool await_stage(forming *self, dref_round round)
{
    for (bool done = false; !done && !is_hopeless(self->team, round);) {
        dref_error err;
        dref_status status = self->backend->groups->poll(self->group, &done, &err);
        if (dref_team_is_ended(self->team))
            return false;

        if (status != DREF_OK) {
            dref_step_fail(self->step, &err);
            break;
        }
    }
    return true;
}

static bool run_stage(forming *self, dref_status (*start)(forming *self, dref_error *err),
                      dref_round round)
{
    if (self->step->claim.cause)
        return true;

    dref_error err;
    if (start(self, &err) != DREF_OK)
        dref_step_fail(self->step, &err);
    else if (self->group && !await_stage(self, round))
        return false;

    return dref_vote_run(self->team,
                         &(dref_vote){
                             .round = round,
                             .claim = &self->step->claim,
                             .invitation = round == DREF_ROUND_INVITED ? &self->invitation : NULL,
                         });
}

bool dref_group_form(dref_team *team, dref_group **out_group)
{
    *out_group = NULL;
    forming self = {.team = team, .step = team->step, .backend = team->step->shop->backend};
    if (!run_stage(&self, drain_and_invite, DREF_ROUND_INVITED) ||
        !run_stage(&self, start_joining, DREF_ROUND_JOINED) ||
        !run_stage(&self, start_proving, DREF_ROUND_PROVED)) {
        if (self.group) {
            dref_groups_give_up(self.step->shop->groups, team, &team->ending);
            dref_groups_drop(self.step->shop->groups, team);
        }
        return false;
    }

    if (!self.step->claim.cause) {
        dref_log(DREF_LOG_DEBUG, "formed a group of %d devices", team->count);
        *out_group = self.group;
    } else if (self.group) {
        dref_groups_drop(self.step->shop->groups, team);
    }
    return true;
}
