#include "backends/tune/race.h"

enum {
    FIRST_ROUNDS = 3,
    TIE_ROUNDS = 9,
    LEAST_DUEL_ROUNDS = 3,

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
    return DREF_OK;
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

/* True if `a` is faster by the margin, and has won three in four of the rounds. */
static bool overtakes(const runner *a, const runner *b)
{
    int won = 0;
    for (int round = 0; round < a->count; round++)
        won += a->samples[round] < b->samples[round];
    return a->time_ns <= MARGIN * b->time_ns && 4 * won >= 3 * a->count;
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
           dref_trials_elapsed(trials) < deadline_ns);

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

    while (self.rounds < LEAST_DUEL_ROUNDS ||
           (self.rounds < DREF_DUEL_ROUNDS && dref_trials_elapsed(trials) < deadline_ns))
        DREF_TRY(run_round(&self, err));

    if (!is_running(&self, first))
        *out_fastest = -1;
    else if (is_running(&self, second) && overtakes(second, first))
        *out_fastest = challenger;
    else
        *out_fastest = holder;
    return DREF_OK;
}
