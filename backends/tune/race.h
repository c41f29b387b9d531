/* Comparing the times of fit candidates. Their samples take turns, so that whatever else slows the
 * device slows them alike. Failures are as in trial.h. */
#ifndef DREF_BACKENDS_TUNE_RACE_H
#define DREF_BACKENDS_TUNE_RACE_H

#include "backends/tune/trial.h"

enum {
    DREF_MAX_RUNNERS = DREF_MAX_SEEDS + 3, /* with the leader, the baseline and an earlier winner */
    DREF_LEAST_DUEL_ROUNDS = 3,
    DREF_DUEL_ROUNDS = 30,
};

/* Finds the fastest of `count` candidates, or -1 if none is still fit. The first keeps its place
 * unless another is clearly and steadily faster. Near ties are timed again, in rounds that end
 * before `deadline_ns` have elapsed. */
dref_status dref_race(dref_trials *trials, const int *candidates, int count, int64_t deadline_ns,
                      int *out_fastest, dref_error *err);

/* The same for two, from more samples, and -1 if the holder becomes unfit. Whoever has won many
 * races has also been lucky, and this is what keeps luck out of the cache. */
dref_status dref_duel(dref_trials *trials, int holder, int challenger, int64_t deadline_ns,
                      int *out_fastest, dref_error *err);

#endif
