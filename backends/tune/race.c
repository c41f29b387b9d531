#include "backends/tune/race.h"

enum {
    FIRST_ROUNDS = 3,
    TIE_ROUNDS = 9,

    /* Between equals, winning so many rounds running, or losing only one in every so many more, has
     * a chance of about 2%. */
    SURE_ROUNDS = 6,
    ROUNDS_PER_LOSS = 3,

    /* A sample of this length is not much changed by the loss of a time slice. */
    LONG_SAMPLE_NS = 20 * DREF_MILLISECOND,
};

/* These are ratios of times. */
#define HOPELESS 1.5 /* beyond it, one long sample is enough */
#define NEAR_TIE 1.08
#define MARGIN 0.97

typedef struct runner {
    int index;
    bool is_out; /* of further rounds */
    int count;
    int64_t samples[DREF_DUEL_ROUNDS]; /* by round */
    double time_ns;                    /* as in the report */
} runner;

typedef struct race {
    dref_trials *trials;
    int rounds;
    int64_t round_ns; /* what the latest took */
    int count;
    runner runners[DREF_MAX_RUNNERS];
} race;

static bool is_running(const race *self, const runner *r)
{
    return !r->is_out && dref_trials_is_fit(self->trials, r->index);
}

/* Each round starts with another runner. */
static dref_status run_round(race *self, dref_error *err)
{
    int64_t start_ns = dref_trials_elapsed(self->trials);
    for (int i = 0; i < self->count; i++) {
        runner *r = &self->runners[(i + self->rounds) % self->count];
        if (!is_running(self, r))
            continue;

        DREF_TRY(dref_trials_sample(self->trials, r->index, &r->samples[r->count++], err));
        if (is_running(self, r)) {
            runner sorted = *r;
            dref_trials_record(self->trials, r->index, sorted.samples, sorted.count);
            r->time_ns = (double)self->trials->report->candidates[r->index].time_ns;
        }
    }
    self->rounds++;
    self->round_ns = dref_trials_elapsed(self->trials) - start_ns;
    return DREF_OK;
}

static bool has_time_for_round(const race *self, int64_t deadline_ns)
{
    return dref_trials_elapsed(self->trials) + self->round_ns <= deadline_ns;
}

/* The runner with the best time, or NULL. */
static const runner *find_leader(const race *self)
{
    const runner *leader = NULL;
    for (const runner *r = self->runners; r < self->runners + self->count; r++) {
        if (is_running(self, r) && (!leader || r->time_ns < leader->time_ns))
            leader = r;
    }
    return leader;
}

static bool is_beaten(const runner *r, const runner *leader)
{
    if (r->count >= FIRST_ROUNDS)
        return r->time_ns > NEAR_TIE * leader->time_ns;
    return r->time_ns > HOPELESS * leader->time_ns && r->time_ns >= LONG_SAMPLE_NS;
}

/* Takes out those that are beaten, and returns how many are left. */
static int thin_out(race *self)
{
    const runner *leader = find_leader(self);
    int left = 0;
    for (runner *r = self->runners; leader && r < self->runners + self->count; r++) {
        r->is_out |= is_beaten(r, leader);
        left += is_running(self, r);
    }
    return left;
}

static int count_losses(const runner *a, const runner *b)
{
    int lost = 0;
    for (int round = 0; round < a->count; round++)
        lost += a->samples[round] >= b->samples[round];
    return lost;
}

/* True if `a` is faster by the margin, and has won three in four of the rounds. */
static bool overtakes(const runner *a, const runner *b)
{
    return a->time_ns <= MARGIN * b->time_ns && 4 * count_losses(a, b) <= a->count;
}

/* The same, beyond what luck explains. A disturbance only adds time, so none of `b`'s samples may
 * be better than `a`'s best; or, where there are few, than its worst. */
static bool surely_overtakes(const race *self, const runner *a, const runner *b)
{
    const dref_candidate *candidates = self->trials->report->candidates;
    int64_t standard_ns = candidates[a->index].least_ns;
    for (int round = 0; round < a->count && a->count < SURE_ROUNDS; round++)
        standard_ns = DREF_MAX_OF(standard_ns, a->samples[round]);

    return a->time_ns <= MARGIN * b->time_ns && standard_ns < candidates[b->index].least_ns &&
           count_losses(a, b) <= DREF_MAX_OF(a->count - SURE_ROUNDS, 0) / ROUNDS_PER_LOSS;
}

dref_status dref_race(dref_trials *trials, const int *candidates, int count, int64_t deadline_ns,
                      int *out_fastest, dref_error *err)
{
    race self = {.trials = trials, .count = count};
    for (int i = 0; i < count; i++)
        self.runners[i].index = candidates[i];

    do
        DREF_TRY(run_round(&self, err));
    while (thin_out(&self) > 1 && self.rounds < TIE_ROUNDS &&
           has_time_for_round(&self, deadline_ns));

    const runner *first = &self.runners[0];
    const runner *leader = find_leader(&self);
    if (leader && is_running(&self, first) && !overtakes(leader, first))
        leader = first;
    *out_fastest = leader ? leader->index : -1;
    return DREF_OK;
}

dref_status dref_duel(dref_trials *trials, int holder, int challenger, int64_t deadline_ns,
                      int *out_fastest, dref_error *err)
{
    race self = {
        .trials = trials, .count = 2, .runners = {{.index = holder}, {.index = challenger}}};
    const runner *first = &self.runners[0];
    const runner *second = &self.runners[1];

    while (self.rounds < DREF_LEAST_DUEL_ROUNDS ||
           (self.rounds < DREF_DUEL_ROUNDS && has_time_for_round(&self, deadline_ns)))
        DREF_TRY(run_round(&self, err));

    if (!is_running(&self, first))
        *out_fastest = -1;
    else if (is_running(&self, second) && surely_overtakes(&self, second, first))
        *out_fastest = challenger;
    else
        *out_fastest = holder;
    return DREF_OK;
}
