/* In place of the search itself, which needs a generator and the disk. It holds the executor as a
 * real one does, writes to the worker's real fork, tells of its progress, and can be cancelled. */
#include "backends/tune/tune.h"
#include "tests/sim/world.h"

enum {
    MOST_CANDIDATES = 4
};

dref_status sim_library_tune(dref_library *library, const dref_plan_request *call,
                             dref_memory *const *inputs, dref_fork fork,
                             const dref_tune_options *options, dref_tune_report *report,
                             dref_error *err) SIM_WRAPS(dref_library_tune);

static dref_status try_candidates(dref_backend *backend, dref_fork fork,
                                  const dref_tune_options *options, dref_tune_report *report,
                                  dref_error *err)
{
    static const uint32_t garbage[] = {7, 0, 7};
    for (int left = 1 + sim_below(MOST_CANDIDATES); left > 0; left--) {
        if (options->is_cancelled(options->context))
            return dref_fail(err, DREF_CANCELLED, "the search was cancelled");

        dref_memory *output;
        DREF_TRY(fork.put(fork.context, 0, sizeof garbage, &output, err));
        DREF_TRY(backend->ops->write(backend, output, 0, garbage, sizeof garbage, err));
        DREF_TRY(dref_backend_finish(backend, err));
        sim_fibre_sleep(sim_span(DREF_MILLISECOND, SIM_HEARTBEAT_LIMIT / 2));

        report->candidates[report->count++] = (dref_candidate){.outcome = DREF_OUTCOME_TIMED};
        options->progress(options->context, report);
    }
    return DREF_OK;
}

dref_status sim_library_tune(dref_library *library, const dref_plan_request *call,
                             dref_memory *const *inputs, dref_fork fork,
                             const dref_tune_options *options, dref_tune_report *report,
                             dref_error *err)
{
    (void)library;
    (void)call;
    (void)inputs;
    dref_status status =
        try_candidates(sim_this_worker()->setup.backend, fork, options, report, err);
    fork.drop(fork.context);
    return status;
}
