/* A search or a timing, told as JSON: the same for a session and for a tool. */
#ifndef DREF_WORKER_TRIAL_H
#define DREF_WORKER_TRIAL_H

#include "common/json.h"
#include "worker/step.h"

typedef struct dref_trial {
    dref_workshop *shop;
    const dref_roster *roster; /* NULL outside a cluster */
    const dref_plan_request *call;
    dref_memory *const *inputs;

    uint64_t budget_ns; /* these three as in dref_tune_options */
    uint64_t again;
    bool measure_only;

    bool (*is_cancelled)(void *context);
    /* Called at most twice for each candidate, and once more. */
    void (*tell)(void *context, dref_view json);
    void *context;
} dref_trial;

/* Runs dref_tune_call. The caller releases the findings, whose text is under DREF_MAX_TEXT. */
dref_status dref_trial_run(const dref_trial *trial, json_t **out_findings, dref_error *err);

/* {"task", "arguments"}, or NULL if memory has run out. */
json_t *dref_call_describe(const dref_plan_request *call);

#endif
