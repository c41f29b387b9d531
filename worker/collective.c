/* One collective on one worker.
 *
 *     reductions:  check the input, make the output, vote, exchange
 *     the others:  check the input, vote, make the output, vote, exchange
 *
 * The first pieces of the exchange leave with the last vote, so a small reduction takes one trip.
 * If the vote fails they are never asked for, and the next collective discards them.
 *
 * Whatever fails on a member before a vote becomes its claim, and the vote gives all members the
 * earliest, so they stop at the same place. Only a loss or a broken link stops some and not others,
 * and of those the controller tells them all. */
#include "worker/collective_plan.h"
#include "worker/ops.h"
#include "worker/vote.h"

/* It is large, and each part sets only what the team's size needs. */
typedef struct collective {
    dref_step *step;
    dref_team team;
    dref_collective_plan plan;
    dref_exchange exchange;
    dref_reducer reducer;
    const dref_item *input; /* NULL if it is not needed */
} collective;

static bool is_claimed(const collective *run)
{
    return run->step->claim.cause != NULL;
}

/* Does one member's own work, unless it has a claim already. */
static void attempt(collective *run, dref_status (*work)(collective *run, dref_error *err))
{
    dref_error err;
    if (!is_claimed(run) && work(run, &err) != DREF_OK)
        dref_step_fail(run->step, &err);
}

static dref_status take_input(collective *run, dref_error *err)
{
    if (!dref_collective_needs_input(&run->plan))
        return DREF_OK;

    DREF_TRY(dref_step_input(run->step, 0, DREF_WANT_TENSOR, &run->input, err));
    run->plan.inputs[run->team.self] = run->input->type;
    return dref_collective_check_input(&run->plan, err);
}

static dref_status locate(const collective *run, const dref_item *item, char **out_bytes,
                          dref_error *err)
{
    dref_backend *backend = run->step->shop->backend;
    *out_bytes = NULL;
    if (!item || item->kind != DREF_KIND_TENSOR || dref_type_bytes(&item->type) == 0)
        return DREF_OK;

    if (!backend->ops->host_address)
        return dref_fail(err, DREF_UNSUPPORTED, "collectives cannot reach the memory of %s",
                         backend->device);
    *out_bytes = backend->ops->host_address(backend, item->buffer->memory);
    return DREF_OK;
}

static dref_status make_output(collective *run, dref_error *err)
{
    dref_workshop *shop = run->step->shop;
    dref_collective_plan *plan = &run->plan;
    dref_item *output = &run->step->outputs[0];

    DREF_TRY(dref_collective_route(plan, run->exchange.lanes, err));
    if (plan->keeps_input)
        *output = dref_item_share(run->input);
    else if (plan->output.dtype != DREF_NO_DTYPE)
        DREF_TRY(dref_item_init_tensor(output, shop->pool, &plan->output, err));

    if (dref_collective_reduces(plan->collective)) {
        run->reducer = (dref_reducer){plan->inputs[run->team.self].dtype, plan->collective->op};
        run->exchange.reducer = &run->reducer;
    }

    char *source;
    DREF_TRY(locate(run, run->input, &source, err));
    DREF_TRY(locate(run, output, &run->exchange.target, err));
    run->exchange.source = source;
    return dref_backend_finish(shop->backend, err);
}

/* From here on, a function returns false if a wait has failed, as dref_team_wait does. */

static bool vote(collective *run, dref_round round, bool carries_data)
{
    return dref_vote_run(&run->team,
                         &(dref_vote){
                             .round = round,
                             .claim = &run->step->claim,
                             .types = round == DREF_ROUND_OPENING ? run->plan.inputs : NULL,
                             .rider = carries_data && !is_claimed(run) ? &run->exchange : NULL,
                         });
}

/* All members see a disagreement, but one reports it, so that all hold the very same error. */
static bool compare_inputs(collective *run)
{
    int blamed;
    dref_error err;
    if (is_claimed(run) || dref_collective_compare_inputs(&run->plan, &blamed, &err) == DREF_OK)
        return true;

    if (blamed == run->team.self)
        dref_step_fail(run->step, &err);
    if (!vote(run, DREF_ROUND_MISMATCH, false))
        return false;

    if (!is_claimed(run))
        dref_step_fail(run->step, &err);
    return true;
}

/* Leaves every member with its output, or all with one claim. */
static bool agree(collective *run)
{
    attempt(run, take_input);
    if (dref_collective_reduces(run->plan.collective)) {
        attempt(run, make_output);
        return vote(run, DREF_ROUND_OPENING, true) && compare_inputs(run);
    }

    if (!vote(run, DREF_ROUND_OPENING, false) || !compare_inputs(run))
        return false;
    if (is_claimed(run) || run->plan.collective->kind == DREF_BARRIER)
        return true;

    attempt(run, make_output);
    return vote(run, DREF_ROUND_OUTPUTS, true);
}

static bool move_data(collective *run)
{
    dref_exchange *exchange = &run->exchange;
    if (is_claimed(run) || run->plan.collective->kind == DREF_BARRIER)
        return true;
    if (!dref_exchange_run(exchange))
        return false;
    if (!run->plan.shares_result)
        return true;

    char *output = exchange->target;
    dref_exchange_init(exchange, &run->team, DREF_ROUND_RESULTS);
    exchange->source = exchange->target = output;
    dref_collective_route_result(&run->plan, exchange->lanes);
    return dref_exchange_run(exchange);
}

static void give_up(collective *run)
{
    dref_team *team = &run->team;
    if (team->ended_here) {
        dref_step_fail(run->step, &team->ending);
        dref_team_abandon(team);
    } else {
        dref_claim_merge(&run->step->claim, dref_claim_make(&team->ending));
    }
}

dref_status dref_run_collective(dref_step *step, dref_error *err)
{
    (void)err;

    collective run;
    run.step = step;
    run.input = NULL;
    dref_team_init(&run.team, step);
    dref_exchange_init(&run.exchange, &run.team, DREF_ROUND_DATA);
    run.plan.collective = &step->command->collective;
    run.plan.team = &run.team;
    run.plan.inputs[run.team.self] = (dref_type){0};

    if (!agree(&run) || !move_data(&run))
        give_up(&run);
    dref_team_fini(&run.team);
    return DREF_OK;
}
