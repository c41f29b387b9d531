/* A rollback is a vote on what each rank holds. All ranks judge the same ballots by the same rule,
 * so they all bring their values back, or none does. */
#include "worker/ops.h"
#include "worker/vote.h"

static dref_holding own_holding(const dref_step *step)
{
    const dref_slot *slot = dref_table_slot(&step->shop->table, step->command->inputs[0].reg);

    /* A register without a slot went with an earlier life of this worker. */
    if (!slot)
        return (dref_holding){.claimed = true, .ran_on = dref_rankset_of(step->roster->rank)};

    dref_holding holding = {
        .claimed = slot->claim.cause != NULL,
        .kept = slot->kept,
        .written_at = slot->written.sequence,
        .hidden_at = slot->hidden_at,
        .ran_on = slot->ran_on,
    };

    /* A claim that has outlived a controller is of no command, and hides nothing. */
    dref_rankset_add(&holding.ran_on, step->roster->rank);
    return holding;
}

/* Why `holding` is not the value from before command `hidden_at`, or NULL if it is. */
static const char *find_lack(const dref_holding *holding, uint64_t hidden_at)
{
    if (!holding)
        return "it takes no part in the rollback";
    if (!holding->claimed || (holding->kept && holding->written_at >= hidden_at))
        return "the register has been written there, by the failed command or since";
    if (!holding->kept)
        return "it had none, or the value was changed in place or lost";
    return NULL;
}

static dref_status judge(const dref_team *team, const dref_holding *holdings, dref_error *err)
{
    const dref_holding *by_rank[DREF_MAX_WORKERS] = {0};
    for (int i = 0; i < team->count; i++)
        by_rank[team->ranks[i]] = &holdings[i];

    for (int i = 0; i < team->count; i++) {
        if (!holdings[i].claimed)
            continue;

        DREF_RANKSET_EACH (rank, &holdings[i].ran_on) {
            const char *lack = find_lack(by_rank[rank], holdings[i].hidden_at);
            if (lack)
                return dref_fail(err, DREF_MISMATCH,
                                 "cannot roll back: rank %d has not kept its earlier value: %s",
                                 rank, lack);
        }
    }
    return DREF_OK;
}

static dref_status decide(dref_team *team, dref_error *err)
{
    dref_holding holdings[DREF_MAX_WORKERS];
    holdings[team->self] = own_holding(team->step);

    dref_claim loss = {0};
    dref_vote vote = {.round = DREF_ROUND_OPENING, .claim = &loss, .holdings = holdings};
    dref_status status;

    if (!dref_vote_run(team, &vote)) {
        if (team->ended_here)
            dref_team_abandon(team);
        status = dref_error_copy(err, &team->ending);
    } else if (loss.cause) {
        status = dref_fail(err, DREF_MISMATCH, "cannot roll back: rank %d is lost: %s",
                           loss.cause->error.worker, loss.cause->error.message);
    } else {
        status = judge(team, holdings, err);
    }

    dref_claim_fini(&loss);
    return status;
}

dref_status dref_run_rollback(dref_step *step, dref_error *err)
{
    const dref_operand *input = &step->command->inputs[0];
    const dref_item *value;
    const dref_claim *hiding;

    /* An input is stale on every rank or on none, so this refusal needs no vote. */
    if (dref_step_look_up(step, input, &value, &hiding, err) == DREF_NOT_FOUND)
        return DREF_NOT_FOUND;

    dref_team team;
    dref_team_init(&team, step);
    dref_status status = decide(&team, err);
    dref_team_fini(&team);
    if (status != DREF_OK)
        return status;

    dref_claim claim = dref_table_take_claim(&step->shop->table, input->reg);
    dref_claim_fini(&claim);
    dref_step_answer(step, NULL);
    return DREF_OK;
}
