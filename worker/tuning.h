/* Tuning on a worker, beside live data. Executor thread only. */
#ifndef DREF_WORKER_TUNING_H
#define DREF_WORKER_TUNING_H

#include "backends/tune/report.h"
#include "worker/step.h"

/* Tunes or times `call`, whose tensors are `inputs` (NULL for a scalar). Candidates work on a fork
 * of the shop's table, which is then dropped: no register changes, and all memory comes back. It
 * first waits for the device, so that the faults of earlier commands reach their sessions; those of
 * candidates reach nobody. Blocks.
 *
 * Outside a cluster, a shop needs only `backend`, `library` and `pool`, and `roster` is NULL. In a
 * session, a late fault that no fence has settled counts as a claim on the inputs.
 *
 * `out_report` is filled after a failure too, as far as the search came. Then nothing is cached. */
dref_status dref_tune_call(dref_workshop *shop, const dref_roster *roster,
                           const dref_plan_request *call, dref_memory *const *inputs,
                           const dref_tune_options *options, dref_tune_report *out_report,
                           dref_error *err);

/* The same for a call whose plan asks for it. A failure is only logged: the call goes on untuned,
 * and meets for itself whatever is wrong with its arguments or the device. */
void dref_tune_first_use(dref_step *step, const dref_plan_request *call,
                         dref_memory *const *inputs);

#endif
