/* A search that a client has asked for. It writes no register, so it is a request. */
#include "worker/callee.h"
#include "worker/ops.h"
#include "worker/trial.h"

static bool is_cancelled(void *step)
{
    return dref_step_is_cancelled(step);
}

static void tell(void *context, dref_view json)
{
    const dref_step *step = context;
    dref_transfer news = {step->roster->session, step->command->request, step->roster->rank,
                          .data = json};
    dref_outlet_send(&step->shop->outlet,
                     &(dref_message){.kind = DREF_MESSAGE_PROGRESS, .transfer = news});
}

static dref_status answer(const dref_step *step, json_t *findings, dref_error *err)
{
    dref_bytes text = {0};
    dref_status status = dref_json_write(findings, &text, err);
    if (status == DREF_OK) {
        dref_scalar string = {.kind = DREF_KIND_STRING, .string = text.data};
        dref_step_answer_with(step, (dref_answer){.header = {DREF_KIND_STRING, .scalar = string}});
    }
    dref_bytes_fini(&text);
    return status;
}

dref_status dref_run_tune(dref_step *step, dref_error *err)
{
    if (dref_step_is_cancelled(step))
        return dref_fail(err, DREF_CANCELLED, "the search was cancelled before it began");

    dref_callee callee;
    DREF_TRY(dref_step_gather(step, err));
    DREF_TRY(dref_callee_init(&callee, step, err));

    const dref_op_function *asked = &step->command->function;
    dref_trial trial = {
        .shop = step->shop,
        .roster = step->roster,
        .call = &callee.request,
        .inputs = callee.inputs,
        .budget_ns = asked->budget_ns,
        .again = asked->force ? step->sequence : 0,
        .is_cancelled = is_cancelled,
        .tell = tell,
        .context = step,
    };
    json_t *findings;
    DREF_TRY(dref_trial_run(&trial, &findings, err));
    return answer(step, findings, err);
}
