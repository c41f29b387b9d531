#include "worker/trial.h"

#include <string.h>

#include "common/memory.h"
#include "common/type.h"
#include "worker/tuning.h"

#define LONGEST_BUDGET (DREF_LONGEST_BUDGET * (uint64_t)DREF_SECOND)

typedef struct witness {
    const dref_trial *trial;
    bool has_waited;
    int told_count;
    dref_outcome told[DREF_MAX_CANDIDATES];
    dref_tune_report report;
} witness;

/* Each json_t here is NULL if memory has run out, and json_pack passes that on. */

static json_t *seconds(int64_t ns)
{
    return ns > 0 ? json_real((double)ns / DREF_SECOND) : json_null();
}

static json_t *describe_argument(const dref_task_arg *arg)
{
    const dref_scalar *scalar = &arg->scalar;
    switch (scalar->kind) {
    case DREF_KIND_TENSOR:
        return json_string(dref_type_format(&arg->type).text);
    case DREF_KIND_INT:
        return json_sprintf("%lld", (long long)scalar->integer);
    case DREF_KIND_FLOAT:
        return json_sprintf("%g", scalar->real);
    case DREF_KIND_BOOL:
        return json_string(scalar->boolean ? "true" : "false");
    default:
        return json_string(dref_kind_name(scalar->kind));
    }
}

json_t *dref_call_describe(const dref_plan_request *call)
{
    json_t *arguments = json_array();
    for (size_t i = 0; i < call->arg_count; i++)
        arguments = dref_json_append(arguments, describe_argument(&call->args[i]));

    const char *name = call->function ? dref_function_name(call->function) : call->builtin;
    return json_pack("{ss# so}", "task", name, (int)strnlen(name, DREF_MAX_NAME), "arguments",
                     arguments);
}

static json_t *describe_candidate(const dref_tune_report *report, const dref_candidate *candidate)
{
    bool has_failed =
        candidate->outcome == DREF_OUTCOME_DROPPED || candidate->outcome == DREF_OUTCOME_FAILED;
    json_t *described =
        json_pack("{ss ss so so so si ss?}", "schedule",
                  dref_setting_format(&report->knobs, &candidate->setting).text, "outcome",
                  dref_outcome_name(candidate->outcome), "seconds", seconds(candidate->time_ns),
                  "speed", candidate->speed > 0 ? json_real(candidate->speed) : json_null(),
                  "least_seconds", seconds(candidate->least_ns), "samples", candidate->sample_count,
                  "message", candidate->message[0] ? candidate->message : NULL);
    if (!has_failed)
        return described;

    return dref_json_merge(described,
                           json_pack("{ss ss sb}", "phase", dref_phase_name(candidate->phase),
                                     "cause", dref_status_name(candidate->cause),
                                     "may_have_written", candidate->may_have_written));
}

static json_t *describe_worker(const dref_roster *roster)
{
    if (!roster)
        return json_object();
    return json_pack("{si ss}", "worker", roster->rank, "worker_name",
                     roster->members[roster->rank].name);
}

static json_t *describe_result(const dref_trial *trial, const dref_tune_report *report)
{
    static const dref_candidate none;
    const dref_backend *backend = trial->shop->backend;
    const dref_candidate *winner =
        report->winner >= 0 ? &report->candidates[report->winner] : &none;

    json_t *candidates = json_array();
    for (int i = 0; i < report->count; i++)
        candidates =
            dref_json_append(candidates, describe_candidate(report, &report->candidates[i]));

    return json_pack("{ss si ss ss so sb sb so so sI so}", "device", backend->device, "threads",
                     backend->threads, "schedule",
                     dref_setting_format(&report->knobs, &winner->setting).text, "origin",
                     dref_chooser_name(report->chooser), "seconds", seconds(winner->time_ns),
                     "cached", report->from_cache, "complete", report->complete, "budget",
                     seconds(report->budget_ns), "elapsed", seconds(report->elapsed_ns),
                     "peak_bytes", (json_int_t)report->peak_memory, "candidates", candidates);
}

/* ---- Progress ---- */

/* With no candidate, the news is that it waits for another worker. */
static void tell(const witness *self, const dref_tune_report *report,
                 const dref_candidate *candidate)
{
    const dref_trial *trial = self->trial;
    json_t *news = dref_json_merge(
        describe_worker(trial->roster),
        json_pack("{si so so so}", "tried", self->told_count, "budget", seconds(report->budget_ns),
                  "elapsed", seconds(report->elapsed_ns), "candidate",
                  candidate ? describe_candidate(report, candidate) : json_null()));

    char text[DREF_MAX_PROGRESS];
    size_t size = news ? json_dumpb(news, text, sizeof text, DREF_JSON_TERSE) : 0;
    if (size > 0 && size <= sizeof text)
        trial->tell(trial->context, (dref_view){text, size});
    json_decref(news);
}

static void follow(void *context, const dref_tune_report *so_far)
{
    witness *self = context;
    if (so_far->count == 0 && !self->has_waited) {
        self->has_waited = true;
        tell(self, so_far, NULL);
    }

    for (int i = 0; i < so_far->count; i++) {
        dref_outcome outcome = so_far->candidates[i].outcome;
        bool is_new = self->told[i] == DREF_OUTCOME_UNTRIED;
        if (outcome == self->told[i] || !(is_new || outcome == DREF_OUTCOME_FAILED))
            continue;

        self->told[i] = outcome;
        self->told_count += is_new;
        tell(self, so_far, &so_far->candidates[i]);
    }
}

static bool is_cancelled(void *context)
{
    const dref_trial *trial = ((const witness *)context)->trial;
    return trial->is_cancelled(trial->context);
}

/* ---- Running ---- */

static dref_status run(witness *self, json_t **out_findings, dref_error *err)
{
    const dref_trial *trial = self->trial;
    dref_tune_options options = {
        .budget_ns = (int64_t)DREF_MIN_OF(trial->budget_ns, LONGEST_BUDGET),
        .measure_only = trial->measure_only,
        .again = trial->again,
        .is_cancelled = is_cancelled,
        .progress = follow,
        .context = self,
    };
    dref_status status = dref_tune_call(trial->shop, trial->roster, trial->call, trial->inputs,
                                        &options, &self->report, err);

    /* A failure is answered with its error alone, so the last candidates go as news. */
    if (status != DREF_OK && self->report.count > 0)
        follow(self, &self->report);
    DREF_TRY(status);

    json_t *subject =
        dref_json_merge(describe_worker(trial->roster), dref_call_describe(trial->call));
    *out_findings = dref_json_merge(subject, describe_result(trial, &self->report));
    return *out_findings ? DREF_OK
                         : dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a search's results");
}

dref_status dref_trial_run(const dref_trial *trial, json_t **out_findings, dref_error *err)
{
    *out_findings = NULL;
    witness *self = dref_calloc(1, sizeof *self);
    if (!self)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a search");

    self->trial = trial;
    dref_status status = run(self, out_findings, err);
    dref_dealloc(self);
    return status;
}
