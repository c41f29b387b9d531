#include "backends/tune/race.h"

enum {
    FIRST_ROUNDS = 3,
    TIE_ROUNDS = 9,
    LEAST_DUEL_ROUNDS = 3,
};

/* These are ratios of times. */
#define HOPELESS 1.5 /* beyond it, one sample is enough */
#define NEAR_TIE 1.08
#define RACE_MARGIN 0.98
#define DUEL_MARGIN 0.97

typedef struct runner {
    int index;
    bool is_out; /* of further rounds */
    int count;
    int64_t samples[DREF_DUEL_ROUNDS]; /* by round */
} runner;

typedef struct race {
    dref_trials *trials;
    int rounds;
    int count;
    runner runners[DREF_MAX_RUNNERS];
} race;

static bool is_running(const race *self, const runner *r)
{
    return !r->is_out && dref_trials_is_fit(self->trials, r->index);
}

static const dref_candidate *times_of(const race *self, const runner *r)
{
    return &self->trials->report->candidates[r->index];
}

/* Each round starts with another runner. */
static dref_status run_round(race *self, dref_error *err)
{
    for (int i = 0; i < self->count; i++) {
        runner *r = &self->runners[(i + self->rounds) % self->count];
        if (!is_running(self, r))
            continue;

        DREF_TRY(dref_trials_sample(self->trials, r->index, &r->samples[r->count++], err));
        if (is_running(self, r)) {
            runner sorted = *r;
            dref_trials_record(self->trials, r->index, sorted.samples, sorted.count);
        }
    }
    self->rounds++;
    return DREF_OK;
}

/* The runner with the least median, or NULL. */
static const runner *find_leader(const race *self)
{
    const runner *leader = NULL;
    for (const runner *r = self->runners; r < self->runners + self->count; r++) {
        if (is_running(self, r) &&
            (!leader || times_of(self, r)->median_ns < times_of(self, leader)->median_ns))
            leader = r;
    }
    return leader;
}

/* Takes out those whose best sample is beyond `ratio` of the leader's median: a disturbance can
 * only add time. Returns how many are left. */
static int thin_out(race *self, double ratio)
{
    const runner *leader = find_leader(self);
    int left = 0;
    for (runner *r = self->runners; leader && r < self->runners + self->count; r++) {
        r->is_out |=
            (double)times_of(self, r)->least_ns > ratio * (double)times_of(self, leader)->median_ns;
        left += is_running(self, r);
    }
    return left;
}

static bool is_faster(const race *self, const runner *a, const runner *b, double margin)
{
    return (double)times_of(self, a)->median_ns <= margin * (double)times_of(self, b)->median_ns;
}

dref_status dref_race(dref_trials *trials, const int *candidates, int count, int64_t deadline_ns,
                      int *out_fastest, dref_error *err)
{
    race self = {.trials = trials, .count = count};
    for (int i = 0; i < count; i++)
        self.runners[i].index = candidates[i];

    do
        DREF_TRY(run_round(&self, err));
    while (thin_out(&self, self.rounds < FIRST_ROUNDS ? HOPELESS : NEAR_TIE) > 1 &&
           self.rounds < TIE_ROUNDS && dref_trials_elapsed(trials) < deadline_ns);

    const runner *first = &self.runners[0];
    const runner *leader = find_leader(&self);
    if (leader && is_running(&self, first) && !is_faster(&self, leader, first, RACE_MARGIN))
        leader = first;
    *out_fastest = leader ? leader->index : -1;
    return DREF_OK;
}

/* True if `a` has won at least two rounds in three. */
static bool is_steadily_ahead(const runner *a, const runner *b)
{
    int won = 0;
    for (int round = 0; round < a->count; round++)
        won += a->samples[round] < b->samples[round];
    return 3 * won >= 2 * a->count;
}

dref_status dref_duel(dref_trials *trials, int holder, int challenger, int64_t deadline_ns,
                      int *out_fastest, dref_error *err)
{
    race self = {
        .trials = trials, .count = 2, .runners = {{.index = holder}, {.index = challenger}}};
    const runner *first = &self.runners[0];
    const runner *second = &self.runners[1];

    while (self.rounds < LEAST_DUEL_ROUNDS ||
           (self.rounds < DREF_DUEL_ROUNDS && dref_trials_elapsed(trials) < deadline_ns))
        DREF_TRY(run_round(&self, err));

    if (!is_running(&self, first))
        *out_fastest = -1;
    else if (is_running(&self, second) && is_faster(&self, second, first, DUEL_MARGIN) &&
             is_steadily_ahead(second, first))
        *out_fastest = challenger;
    else
        *out_fastest = holder;
    return DREF_OK;
}
