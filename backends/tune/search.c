/* The *baseline* is what calls get without tuning: the default, or the plain schedule if that
 * cannot be built. A search has nothing to compare with unless the baseline runs and is right, so
 * its failure is the search's. The *leader* starts as the baseline, and meets the others in heats.
 * The baseline runs in all of them, as the measure, and so may take the lead back.
 *
 * A candidate that fails after it may have written spoils the fork, and all that was learnt on it.
 * The search then starts again without that candidate. */
#include "backends/tune/search.h"

#include "backends/tune/race.h"

enum {
    MAX_FORKS = 4,
    DUEL_SHARE = 4,  /* at most one part in so many of the budget is kept for the duel */
    DUEL_GRACE = 20, /* and it may overrun by one part in so many, as a late compile can eat that */
};

typedef struct search {
    dref_trials *trials;
    dref_search_space space;
    const dref_setting *earlier;
    dref_make_up make_up;
    bool has_made_up;
    int baseline;
    int leader;
    int64_t entry_ns; /* what the latest candidate took to enter */
} search;

static dref_candidate *candidate_at(const search *self, int index)
{
    return &self->trials->report->candidates[index];
}

/* ---- The baseline ---- */

static dref_status lose_baseline(const search *self, dref_error *err)
{
    const dref_candidate *baseline = candidate_at(self, self->baseline);
    if (baseline->outcome != DREF_OUTCOME_WRONG)
        return dref_fail(err, baseline->cause, "%s", baseline->message);
    return dref_fail(err, DREF_MISMATCH,
                     "candidates cannot be checked against the default schedule, as %s",
                     baseline->message);
}

static dref_status enter(search *self, int index, dref_error *err)
{
    int64_t start_ns = dref_trials_elapsed(self->trials);
    dref_status status = dref_trials_enter(self->trials, index, err);
    self->entry_ns = dref_trials_elapsed(self->trials) - start_ns;
    return status;
}

static bool cannot_be_built(const dref_candidate *candidate)
{
    return candidate->cause != DREF_OK && candidate->cause != DREF_OUT_OF_MEMORY &&
           candidate->phase < DREF_PHASE_PREFLIGHT;
}

static dref_status enter_baseline(search *self, dref_error *err)
{
    DREF_TRY(enter(self, self->baseline, err));
    if (self->baseline == 0 && cannot_be_built(candidate_at(self, 0))) {
        self->baseline =
            dref_trials_find(self->trials, &(dref_setting){.values[DREF_KNOB_PLAIN] = 1});
        DREF_TRY(enter(self, self->baseline, err));
    }

    self->leader = self->baseline;
    return dref_trials_is_fit(self->trials, self->baseline) ? DREF_OK : lose_baseline(self, err);
}

/* ---- Heats ---- */

/* When the heats must end. The duel's least rounds come first, however long a launch takes. */
static int64_t deadline_of(const search *self)
{
    int64_t budget_ns = self->trials->report->budget_ns;
    int64_t round_ns =
        2 * DREF_MAX_OF(candidate_at(self, self->baseline)->least_ns, DREF_SAMPLE_NS);
    int64_t duel_ns = DREF_MIN_OF(round_ns * DREF_DUEL_ROUNDS, budget_ns / DUEL_SHARE);
    return budget_ns - DREF_MAX_OF(duel_ns, round_ns * DREF_LEAST_DUEL_ROUNDS);
}

/* True if one more candidate fits in, with a sample each for the `runners` before it. */
static bool has_time(const search *self, int runners)
{
    dref_tune_report *report = self->trials->report;
    int64_t needed_ns = self->entry_ns + candidate_at(self, self->baseline)->least_ns +
                        runners * candidate_at(self, self->leader)->least_ns;
    report->complete &= dref_trials_elapsed(self->trials) + needed_ns < deadline_of(self);
    return report->complete;
}

/* For a candidate that has just raced the baseline. */
static void note_speed(const search *self, int index)
{
    dref_candidate *candidate = candidate_at(self, index);
    if (candidate->time_ns > 0)
        candidate->speed =
            (double)candidate_at(self, self->baseline)->time_ns / (double)candidate->time_ns;
}

/* Races the leader against those of `settings` that are new. */
static dref_status run_heat(search *self, const dref_setting *settings, int count, dref_error *err)
{
    dref_trials *trials = self->trials;
    int runners[DREF_MAX_RUNNERS] = {self->leader, self->baseline};
    int veterans = self->leader == self->baseline ? 1 : 2;
    int runner_count = veterans;
    for (int i = 0; i < count; i++) {
        int index = dref_trials_find(trials, &settings[i]);
        if (index < 0 || candidate_at(self, index)->outcome != DREF_OUTCOME_UNTRIED)
            continue;

        /* A short search must not put the default in the place of a winner that it has not met. */
        bool has_won = self->earlier && dref_setting_equal(&settings[i], self->earlier);
        if (!has_time(self, runner_count) && !has_won)
            continue;

        DREF_TRY(enter(self, index, err));
        if (dref_trials_is_fit(trials, index))
            runners[runner_count++] = index;
    }
    if (runner_count == veterans)
        return DREF_OK;

    int fastest;
    DREF_TRY(dref_race(trials, runners, runner_count, deadline_of(self), &fastest, err));
    if (!dref_trials_is_fit(trials, self->baseline))
        return lose_baseline(self, err);

    self->leader = fastest < 0 ? self->baseline : fastest;
    for (int i = 0; i < runner_count; i++) {
        note_speed(self, runners[i]);
        if (runners[i] != self->leader && runners[i] != self->baseline)
            dref_trials_retire(trials, runners[i]);
    }
    return DREF_OK;
}

static dref_status try_seeds(search *self, dref_error *err)
{
    dref_setting seeds[DREF_MAX_SEEDS + 1];
    int count = 0;
    if (self->earlier)
        seeds[count++] = *self->earlier;
    for (int i = 0; i < self->space.seed_count; i++)
        seeds[count++] = self->space.seeds[i];
    return run_heat(self, seeds, count, err);
}

static dref_status try_knob(search *self, int index, dref_error *err)
{
    const dref_knob *knob = &self->trials->report->knobs.items[index];
    dref_setting settings[DREF_MAX_KNOB_VALUES + 1];
    int count = 0;

    /* The first has 0, for the generator's own choice. */
    do {
        settings[count] = candidate_at(self, self->leader)->setting;
        settings[count].values[index] = count ? knob->values[count - 1] : 0;
    } while (count++ < DREF_MAX_KNOB_VALUES && knob->values[count - 1]);
    return run_heat(self, settings, count, err);
}

/* Goes round the knobs until none has changed the leader. The plain schedule has no knobs. */
static dref_status climb(search *self, dref_error *err)
{
    const dref_tune_report *report = self->trials->report;
    for (int before = -1; before != self->leader;) {
        before = self->leader;
        for (int knob = DREF_KNOB_PLAIN + 1; knob < report->knobs.count; knob++) {
            bool is_plain = candidate_at(self, self->leader)->setting.values[DREF_KNOB_PLAIN];
            if (self->space.knobs >> knob & 1 && report->complete && !is_plain)
                DREF_TRY(try_knob(self, knob, err));
        }
    }
    return DREF_OK;
}

/* ---- The whole ---- */

static dref_status choose_winner(search *self, dref_error *err)
{
    dref_trials *trials = self->trials;
    int64_t deadline_ns = trials->report->budget_ns;
    int winner = self->baseline;

    /* A first run is cold, so a baseline that has met nobody is timed once more. */
    if (self->leader != self->baseline)
        DREF_TRY(dref_duel(trials, self->baseline, self->leader,
                           deadline_ns + deadline_ns / DUEL_GRACE, &winner, err));
    else if (dref_trials_elapsed(trials) + candidate_at(self, winner)->least_ns < deadline_ns &&
             candidate_at(self, winner)->sample_count == 1)
        DREF_TRY(dref_race(trials, &self->baseline, 1, deadline_ns, &winner, err));
    if (winner < 0)
        return lose_baseline(self, err);

    note_speed(self, self->baseline);
    note_speed(self, self->leader);
    DREF_TRY(dref_trials_check_cancel(trials, err));
    trials->report->winner = winner;
    candidate_at(self, winner)->outcome = DREF_OUTCOME_WON;
    return DREF_OK;
}

static dref_status search_fork(search *self, dref_error *err)
{
    dref_trials *trials = self->trials;
    dref_checker checker;
    trials->checker = &checker;
    trials->fork_is_spoiled = false;

    dref_status status = dref_checker_init(&checker, trials->driver, self->make_up, err);
    self->has_made_up = checker.has_made_up;
    if (status == DREF_OK)
        status = enter_baseline(self, err);
    if (status == DREF_OK)
        status = try_seeds(self, err);
    if (status == DREF_OK)
        status = climb(self, err);
    if (status == DREF_OK)
        status = choose_winner(self, err);

    dref_trials_drop(trials);
    dref_checker_fini(&checker);
    trials->checker = NULL;
    return status;
}

static void forget_times(dref_tune_report *report)
{
    for (dref_candidate *c = report->candidates; c < report->candidates + report->count; c++) {
        if (c->outcome == DREF_OUTCOME_TIMED)
            *c = (dref_candidate){.setting = c->setting};
    }
}

/* A made-up float may become a bad subscript. Real ones may cancel out, or be NaNs, and so leave
 * nothing to check. Either way the search begins again, once, with other values. */
static dref_status search_on_fit_values(search *self, dref_error *err)
{
    dref_status status = search_fork(self, err);
    bool were_bad = status == DREF_OUT_OF_RANGE && self->has_made_up;
    if (self->make_up != DREF_MAKE_UP_CONSTANTS || (!were_bad && status != DREF_MISMATCH))
        return status;

    dref_candidate *baseline = candidate_at(self, self->baseline);
    *baseline = (dref_candidate){.setting = baseline->setting};
    forget_times(self->trials->report);
    self->make_up = were_bad ? DREF_MAKE_UP_NONE : DREF_MAKE_UP_ALL;
    return search_fork(self, err);
}

dref_status dref_search(dref_trials *trials, const dref_setting *earlier, dref_error *err)
{
    search self = {.trials = trials, .earlier = earlier};
    DREF_TRY(trials->driver->ops->capabilities(trials->driver, &self.space, err));
    self.baseline = dref_trials_find(trials, &(dref_setting){0});
    trials->report->complete = true;

    for (int forks = 1;; forks++) {
        dref_status status = search_on_fit_values(&self, err);
        if (!trials->fork_is_spoiled)
            return status;

        forget_times(trials->report);
        if (forks == MAX_FORKS || candidate_at(&self, self.baseline)->cause != DREF_OK)
            return status;
    }
}
