/* The candidates of one search: building, checking and timing each, and what a failure leads to.
 *
 * A function here that returns a failure has found that the search cannot go on as it is. A failure
 * that is only a candidate's is written in the report, and returns DREF_OK. */
#ifndef DREF_BACKENDS_TUNE_TRIAL_H
#define DREF_BACKENDS_TUNE_TRIAL_H

#include "backends/tune/check.h"
#include "backends/tune/report.h"

/* A sample repeats a launch for about this long, if it is quick. */
#define DREF_SAMPLE_NS DREF_MILLISECOND

typedef struct dref_trials {
    dref_driver *driver;
    const dref_tune_options *options;
    dref_tune_report *report;
    int64_t start_ns;

    dref_checker *checker; /* or NULL, to check nothing */
    dref_failure failure;  /* the latest of any candidate */
    bool fork_is_spoiled;  /* by that one, and a new fork could go on without it */

    dref_kernel *kernels[DREF_MAX_CANDIDATES]; /* of those that may yet be timed */
    bool was_compiled[DREF_MAX_CANDIDATES];
} dref_trials;

/* Brings the report's elapsed time up to date, and returns it. */
int64_t dref_trials_elapsed(dref_trials *trials);

void dref_trials_tell(dref_trials *trials);

/* Fails with `cancelled` if the caller has asked for that. */
dref_status dref_trials_check_cancel(const dref_trials *trials, dref_error *err);

/* The candidate with `setting`, which is added if it is new; -1 if the report is full. */
int dref_trials_find(dref_trials *trials, const dref_setting *setting);

/* True if the candidate is right, and has its kernel. */
static inline bool dref_trials_is_fit(const dref_trials *trials, int index)
{
    return trials->kernels[index] != NULL;
}

/* Takes a candidate through every phase and checks its output. That run gives it a first time. */
dref_status dref_trials_enter(dref_trials *trials, int index, dref_error *err);

/* Times one launch of a fit candidate, which may be unfit afterwards. */
dref_status dref_trials_sample(dref_trials *trials, int index, int64_t *out_ns, dref_error *err);

/* Writes the times of a candidate's latest samples in the report. It sorts them.
 *
 * A disturbance only ever adds time, and on a busy host it meets half of all samples. So a search
 * goes by the lower quartile. A measurement says what a call will take, and has the median. */
void dref_trials_record(dref_trials *trials, int index, int64_t *samples, int count);

/* Releases a candidate's kernel, if it has one. Its outcome stays. */
void dref_trials_retire(dref_trials *trials, int index);

/* Releases all kernels, and drops the fork. */
void dref_trials_drop(dref_trials *trials);

#endif
