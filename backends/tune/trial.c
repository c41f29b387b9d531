#include "backends/tune/trial.h"

#include <stdlib.h>

#include "common/text.h"

int64_t dref_trials_elapsed(dref_trials *trials)
{
    trials->report->elapsed_ns = trials->driver->ops->now_ns(trials->driver) - trials->start_ns;
    return trials->report->elapsed_ns;
}

void dref_trials_tell(dref_trials *trials)
{
    dref_trials_elapsed(trials);
    if (trials->options->progress)
        trials->options->progress(trials->options->context, trials->report);
}

dref_status dref_trials_check_cancel(const dref_trials *trials, dref_error *err)
{
    const dref_tune_options *options = trials->options;
    if (options->is_cancelled && options->is_cancelled(options->context))
        return dref_fail(err, DREF_CANCELLED, "the search was cancelled");
    return DREF_OK;
}

int dref_trials_find(dref_trials *trials, const dref_setting *setting)
{
    dref_tune_report *report = trials->report;
    for (int i = 0; i < report->count; i++) {
        if (dref_setting_equal(&report->candidates[i].setting, setting))
            return i;
    }
    if (report->count == DREF_MAX_CANDIDATES)
        return -1;

    report->candidates[report->count] = (dref_candidate){.setting = *setting};
    return report->count++;
}

void dref_trials_retire(dref_trials *trials, int index)
{
    if (trials->kernels[index])
        trials->driver->ops->release(trials->driver, trials->kernels[index]);
    trials->kernels[index] = NULL;
}

void dref_trials_drop(dref_trials *trials)
{
    trials->driver->ops->drop_fork(trials->driver);
    for (int i = 0; i < trials->report->count; i++)
        dref_trials_retire(trials, i);
}

/* ---- Failures ---- */

static void disqualify(dref_trials *trials, int index, dref_outcome outcome)
{
    const dref_failure *failure = &trials->failure;
    dref_candidate *candidate = &trials->report->candidates[index];
    *candidate = (dref_candidate){.setting = candidate->setting,
                                  .outcome = outcome,
                                  .phase = failure->phase,
                                  .cause = failure->cause.code,
                                  .may_have_written = failure->may_have_written};
    dref_text_format(candidate->message, sizeof candidate->message, "%s", failure->cause.message);
    dref_trials_retire(trials, index);
    dref_trials_tell(trials);
}

/* Acts on `trials->failure`, whose phase and cause are set. */
static dref_status handle_failure(dref_trials *trials, int index, dref_error *err)
{
    dref_driver *driver = trials->driver;
    dref_failure *failure = &trials->failure;
    if (failure->cause.code == DREF_CANCELLED)
        DREF_TRY(dref_trials_check_cancel(trials, err));

    driver->ops->classify(driver, failure);
    disqualify(trials, index,
               failure->phase <= DREF_PHASE_LIMITS ? DREF_OUTCOME_DROPPED : DREF_OUTCOME_FAILED);

    if (failure->culprit == DREF_CULPRIT_DEVICE)
        return driver->ops->poison(driver, &failure->cause, err);
    if (failure->culprit == DREF_CULPRIT_TOOLCHAIN)
        return dref_error_copy(err, &failure->cause);

    /* Otherwise the next candidate's preparation rolls the fork back. */
    trials->fork_is_spoiled = failure->may_have_written;
    return failure->may_have_written ? dref_error_copy(err, &failure->cause) : DREF_OK;
}

/* ---- The phases. Each of these leaves its failure in `trials->failure` ---- */

static dref_status build(dref_trials *trials, int index)
{
    dref_driver *driver = trials->driver;
    dref_failure *failure = &trials->failure;
    const dref_setting *setting = &trials->report->candidates[index].setting;
    DREF_TRY(driver->ops->limits(driver, setting, &failure->phase, &failure->cause));

    dref_kernel *kernel;
    dref_driver_build *make =
        trials->was_compiled[index] ? driver->ops->relink : driver->ops->compile;
    DREF_TRY(make(driver, setting, &kernel, &failure->phase, &failure->cause));
    trials->kernels[index] = kernel;
    trials->was_compiled[index] = true;
    return DREF_OK;
}

/* `checker` may be NULL. */
static dref_status prepare(dref_trials *trials, int index, dref_checker *checker)
{
    dref_driver *driver = trials->driver;
    dref_error *cause = &trials->failure.cause;
    trials->failure.phase = DREF_PHASE_PREFLIGHT;
    DREF_TRY(driver->ops->preflight(driver, trials->kernels[index], cause));

    uint64_t memory = driver->ops->memory_in_use(driver);
    trials->report->peak_memory = DREF_MAX_OF(trials->report->peak_memory, memory);

    DREF_TRY(driver->ops->roll_back(driver, cause));
    if (checker)
        DREF_TRY(dref_checker_soil(checker, cause));
    return driver->ops->sync(driver, cause);
}

static dref_status time_runs(dref_trials *trials, int index, int64_t runs, int64_t *out_ns)
{
    dref_driver *driver = trials->driver;
    dref_error *cause = &trials->failure.cause;
    int64_t start_ns = driver->ops->now_ns(driver);

    trials->failure.phase = DREF_PHASE_LAUNCH;
    for (int64_t i = 0; i < runs; i++)
        DREF_TRY(driver->ops->run(driver, trials->kernels[index], cause));
    trials->failure.phase = DREF_PHASE_SYNC;
    DREF_TRY(driver->ops->sync(driver, cause));

    int64_t each_ns = (driver->ops->now_ns(driver) - start_ns) / runs;
    *out_ns = DREF_MAX_OF(each_ns, 1);
    return DREF_OK;
}

/* ---- Candidates ---- */

dref_status dref_trials_enter(dref_trials *trials, int index, dref_error *err)
{
    int64_t first_ns;
    DREF_TRY(dref_trials_check_cancel(trials, err));
    if (build(trials, index) != DREF_OK || prepare(trials, index, trials->checker) != DREF_OK ||
        time_runs(trials, index, 1, &first_ns) != DREF_OK)
        return handle_failure(trials, index, err);

    dref_status verdict =
        trials->checker ? dref_checker_judge(trials->checker, &trials->failure.cause) : DREF_OK;
    if (verdict == DREF_MISMATCH) {
        trials->failure.may_have_written = false;
        disqualify(trials, index, DREF_OUTCOME_WRONG);
        return DREF_OK;
    }
    if (verdict != DREF_OK)
        return handle_failure(trials, index, err);

    trials->report->candidates[index].outcome = DREF_OUTCOME_TIMED;
    dref_trials_record(trials, index, &first_ns, 1);
    dref_trials_tell(trials);
    return DREF_OK;
}

dref_status dref_trials_sample(dref_trials *trials, int index, int64_t *out_ns, dref_error *err)
{
    int64_t runs = DREF_SAMPLE_NS / trials->report->candidates[index].least_ns;
    runs = DREF_MIN_OF(DREF_MAX_OF(runs, 1), DREF_MAX_UNSYNCED_RUNS);

    *out_ns = 0;
    DREF_TRY(dref_trials_check_cancel(trials, err));
    if (prepare(trials, index, NULL) != DREF_OK ||
        time_runs(trials, index, runs, out_ns) != DREF_OK)
        return handle_failure(trials, index, err);
    return DREF_OK;
}

static int compare_times(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a;
    int64_t second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

void dref_trials_record(dref_trials *trials, int index, int64_t *samples, int count)
{
    qsort(samples, (size_t)count, sizeof *samples, compare_times);
    dref_candidate *candidate = &trials->report->candidates[index];
    candidate->time_ns = samples[trials->options->measure_only ? count / 2 : (count - 1) / 4];
    candidate->least_ns = samples[0];
    candidate->sample_count = count;
}
