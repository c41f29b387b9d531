/* The model of runs. Their steps are ops like any other, so what is left is what each iteration
 * emits, where each rank may stop, what a run that is cut short claims, and how it is answered. */
#include <inttypes.h>

#include "tests/sim/model.h"
#include "tests/sim/world.h"

/* One life's way through a run. */
typedef struct course {
    const sim_life *life;
    bool is_late; /* it has come back in mid-run */
    bool has_begun;
    uint64_t done; /* iterations */
    bool may_go_on;
    bool may_have_stopped;

    sim_causes causes; /* that its answer may give */
    bool must_fail;
    uint64_t latest_root; /* that its answer may have, if `must_fail` */
} course;

/* What the vote at the end of an iteration may come to. */
typedef struct verdict {
    bool may_go_on;
    bool may_be_true;
    bool must_claim;
    sim_causes causes;
} verdict;

/* By the number of the run. */
static course *courses[SIM_MAX_OPS + 1];

void sim_model_begin_loops(void)
{
    for (int number = 1; number <= sim_past.op_count; number++) {
        if (sim_past.ops[number]->verb == SIM_RUN)
            courses[number] = sim_alloc(SIM_MAX_WORKERS * sizeof(course));
    }
}

/* NULL if the rank has not run the op. */
static course *course_of(const sim_op *op, int rank)
{
    const sim_op *run = op->loop->run;
    const sim_life *life = op->runs[rank].life;
    course *self = &courses[run->number][rank];
    if (life && self->life != life)
        *self = (course){life, life != run->runs[rank].life, .done = op->iteration,
                         .may_go_on = true, .latest_root = UINT64_MAX};
    if (!life)
        return NULL;

    sim_causes_merge(&self->causes, sim_model_exposure(op->session));
    if (op->runs[rank].was_starved) {
        sim_causes_add(&self->causes, SIM_CAUSE_MEMORY);
        sim_causes_add(&self->causes, SIM_CAUSE_LOSS + life->worker);
    }
    return self;
}

static sim_causes only(int cause)
{
    sim_causes causes = {0};
    sim_causes_add(&causes, cause);
    return causes;
}

/* ---- Steps ---- */

static bool are_all_commands(const sim_causes *causes)
{
    for (int cause = SIM_CAUSE_LOSS; cause < SIM_CAUSE_COUNT; cause++) {
        if (sim_causes_have(causes, cause))
            return false;
    }
    return true;
}

static bool has_faulted(const sim_op *op)
{
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        if (op->runs[rank].faulted && sim_world.devices[op->runs[rank].life->worker] != SIM_CPU)
            return true;
    }
    return false;
}

static bool is_divided(const sim_op *op)
{
    bool ways[2] = {0};
    for (int rank = 0; op->verb >= SIM_ALLREDUCE && rank < SIM_MAX_WORKERS; rank++)
        ways[op->runs[rank].was_in_graph] |= op->runs[rank].life && sim_op_is_on(op, rank);
    return ways[false] && ways[true];
}

/* A barrier passes on the claims of its members, which have no input. */
static sim_cell outcome_of(const sim_op *op, int rank)
{
    if (op->output)
        return *sim_model_reach(op->output, op, rank);

    sim_cell outcome = {.values.count = 1, .causes = sim_model_upsets(op, sim_model_partners(op))};
    if (sim_past.has_starved_worker)
        sim_causes_add(&outcome.causes, SIM_CAUSE_MEMORY);
    return outcome;
}

/* A run's answer is the earliest claim that a step has ended in; roots of different controllers
 * have no order. */
static void follow_step(const sim_op *op)
{
    sim_tallies[SIM_GRAPH_DIVIDED] += is_divided(op);
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        course *self = course_of(op, rank);
        if (self && has_faulted(op) && sim_model_is_calm(op))
            self->must_fail = true;
        if (!self || !sim_op_is_on(op, rank))
            continue;

        sim_cell outcome = outcome_of(op, rank);
        sim_causes_merge(&self->causes, &outcome.causes);
        if (sim_values_any(&outcome.values))
            continue;

        self->must_fail = true;
        if (are_all_commands(&outcome.causes) && op->session->generation == 1)
            self->latest_root = DREF_MIN_OF(self->latest_root, op->sequence);
    }
}

/* ---- Runs that are cut short ---- */

/* A claim that hides a value keeps it, and an earlier claim stays. */
static void hide(sim_cell *cell, const sim_op *writer, const sim_causes *causes, bool is_sure)
{
    if (!sim_values_any(&cell->values))
        return;

    bool was_sure = !sim_causes_any(&cell->causes);
    if (was_sure)
        cell->kept = (sim_values){0};

    sim_values_merge(&cell->kept, &cell->values);
    sim_causes_merge(&cell->causes, causes);
    cell->surely_kept = was_sure;
    cell->writer = was_sure ? writer : NULL;
    if (is_sure)
        cell->values = (sim_values){0};
}

/* For a rollback, each capture is claimed by a command of its own, on the ranks that write it. */
static const sim_op *make_claimers(const sim_op *op)
{
    const sim_outline *outline = op->loop->outline;
    sim_op *claimers = sim_alloc((size_t)outline->capture_count * sizeof *claimers);
    for (int i = 0; i < outline->capture_count; i++) {
        claimers[i] = *op;
        claimers[i].on = outline->captures[i].writers;
    }
    return claimers;
}

static void cut_short(const sim_op *op, const sim_op *claimers, int rank, sim_causes causes,
                      bool is_sure)
{
    const sim_outline *outline = op->loop->outline;
    if (op->runs[rank].was_starved)
        sim_causes_add(&causes, SIM_CAUSE_MEMORY);

    for (int i = 0; i < outline->capture_count; i++) {
        if (outline->captures[i].writers >> rank & 1)
            hide(sim_model_reach(outline->captures[i].reg, op, rank), &claimers[i], &causes,
                 is_sure);
    }

    course *self = course_of(op, rank);
    sim_causes_merge(&self->causes, &causes);
    self->must_fail |= is_sure;
}

/* ---- The end of an iteration ---- */

/* A capture that was left in the arena, and for which there is no other memory, is gone. */
static void allow_eviction(const sim_op *closing, int rank)
{
    const sim_outline *outline = closing->loop->outline;
    sim_causes_add(&course_of(closing, rank)->causes, SIM_CAUSE_MEMORY);

    for (int i = 0; i < outline->capture_count; i++) {
        if (!(outline->captures[i].writers >> rank & 1))
            continue;

        sim_cell *cell = sim_model_reach(outline->captures[i].reg, closing, rank);
        sim_causes_add(&cell->causes, SIM_CAUSE_MEMORY);
        cell->surely_kept = false;
        cell->writer = NULL;
    }
}

static void judge_emissions(const sim_op *closing)
{
    for (int step = 0; step < closing->step; step++) {
        const sim_op *op = sim_loop_op(closing->loop, closing->iteration, step);
        if (op->verb != SIM_EMIT || !op->sights[0].seen_at)
            continue;

        sim_tallies[op->sights[0].code == DREF_OK ? SIM_EMITTED_VALUE : SIM_EMITTED_CLAIM]++;
        sim_model_see(op, 0, op->output);
    }
}

/* Garbage is claimed by the fence that comes before the vote. */
static void count_condition(verdict *vote, const sim_cell *condition)
{
    const sim_values *values = &condition->values;
    bool may_be_true = values->is_open;
    bool may_be_false = values->is_open;
    for (const sim_content *item = values->items; item < values->items + values->count; item++) {
        may_be_true |= !item->is_garbage && item->base != 0;
        may_be_false |= !item->is_garbage && item->base == 0;
    }

    sim_causes_merge(&vote->causes, &condition->causes);
    vote->may_be_true |= may_be_true;
    vote->may_go_on &= may_be_false;
    vote->must_claim |= !may_be_true && !may_be_false;
}

static verdict count_votes(const sim_op *closing)
{
    verdict vote = {.may_go_on = true, .causes = sim_model_upsets(closing, ~0U)};
    for (int rank = 0; rank < closing->session->lineup->size; rank++) {
        const sim_run *run = &closing->runs[rank];
        vote.must_claim |= !run->life;
        if (run->was_starved)
            sim_causes_add(&vote.causes, SIM_CAUSE_MEMORY);

        for (int step = 0; run->life && step < closing->step; step++) {
            const sim_op *op = sim_loop_op(closing->loop, closing->iteration, step);
            if (op->verb == SIM_STOP_IF)
                count_condition(&vote, sim_model_reach(op->output, op, rank));
        }
    }

    vote.may_go_on &= !vote.must_claim;
    vote.may_be_true &= !vote.must_claim;
    return vote;
}

static bool goes_on(const sim_op *closing, int rank)
{
    const sim_loop *loop = closing->loop;
    return closing->iteration + 1 < loop->length &&
           sim_loop_op(loop, closing->iteration + 1, closing->step)->runs[rank].life ==
               closing->runs[rank].life;
}

static void follow_vote(const sim_op *closing)
{
    verdict vote = count_votes(closing);
    bool may_claim = sim_causes_any(&vote.causes);
    bool leaves_any_out = closing->iteration + 1 < closing->loop->repeat;
    const sim_op *claimers = may_claim ? make_claimers(closing) : NULL;
    bool has_stopped = false;
    bool has_gone_on = false;

    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        course *self = course_of(closing, rank);
        if (!self)
            continue;
        if (goes_on(closing, rank) && !vote.may_go_on)
            sim_fail("wrong stop: rank %d has gone on after %s", rank, sim_op_text(closing));
        if (goes_on(closing, rank)) {
            has_gone_on = true;
            continue;
        }

        const sim_op *run = closing->loop->run;
        has_stopped |= run->sights[rank].seen_at && !sim_model_is_cut_short(run, rank);
        self->may_go_on = vote.may_go_on;
        self->may_have_stopped = vote.may_be_true || may_claim;
        self->must_fail |= vote.must_claim;
        sim_causes_merge(&self->causes, &vote.causes);
        if (may_claim && leaves_any_out)
            cut_short(closing, claimers, rank, vote.causes, vote.must_claim);
    }

    sim_tallies[SIM_RUN_PARTED] += has_stopped && has_gone_on;
    sim_tallies[SIM_RUN_STOPPED] += leaves_any_out && !vote.may_go_on && !may_claim;
    sim_tallies[SIM_RUN_CLAIMED] += leaves_any_out && vote.must_claim;
}

static void follow_closing(const sim_op *closing)
{
    const sim_outline *outline = closing->loop->outline;
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        course *self = course_of(closing, rank);
        if (!self)
            continue;
        if (closing->iteration != self->done++ || (self->is_late && outline->may_stop))
            sim_fail("wrong count: rank %d should not have come to %s", rank, sim_op_text(closing));

        if (closing->runs[rank].shortage || closing->runs[rank].was_starved)
            allow_eviction(closing, rank);
    }

    judge_emissions(closing);
    if (outline->may_stop)
        follow_vote(closing);
    if (outline->may_stop || outline->emit_count > 0)
        *sim_model_exposure(closing->session) = (sim_causes){0};
}

/* ---- The end of a slice ---- */

/* A controller that has no memory ends a session before its client knows. */
static bool is_cancelled(const sim_op *slice, int rank)
{
    const sim_session *session = slice->session;
    uint64_t ended_at = DREF_MIN_OF(session->died_at, session->closed_at);
    uint64_t cancelled_at =
        DREF_MIN_OF(slice->loop->cancelled_at, sim_model_next_cancel(slice->loop->run));
    return DREF_MIN_OF(ended_at, cancelled_at) < slice->runs[rank].began_at ||
           sim_past.has_starved_controller;
}

static void end_early(const sim_op *slice, const sim_op *claimers, int rank, const course *self)
{
    if (is_cancelled(slice, rank)) {
        bool has_died = slice->session->died_at < slice->runs[rank].began_at;
        sim_tallies[has_died ? SIM_RUN_ORPHANED : SIM_RUN_CANCELLED] += rank == 0;
        cut_short(slice, claimers, rank, only(SIM_CAUSE_CANCEL), !self->may_have_stopped);
    } else if (!self->may_have_stopped) {
        sim_fail("wrong count: %s has ended after %" PRIu64 " on rank %d, for no cause",
                 sim_op_text(slice->loop->run), self->done, rank);
    }
}

static void judge_outcome(const sim_op *run, int rank, const course *self)
{
    const sim_sight *sight = &run->sights[rank];
    sim_tally kind;
    int cause = sight->code == DREF_OK ? 0 : sim_model_cause(sight, &kind);
    if (cause == SIM_CAUSE_MEMORY && sim_past.has_starved_worker)
        return;

    if (sight->code == DREF_OK
            ? self->must_fail
            : !sim_causes_have(&self->causes, cause) || sight->root > self->latest_root)
        sim_fail("wrong outcome: %s gave %s at %" PRIu32 " on rank %d, and the model has %s%s",
                 sim_op_text(run), dref_status_name(sight->code), (uint32_t)sight->root, rank,
                 self->must_fail ? "a sure failure, of " : "",
                 sim_cell_text(&(sim_cell){.causes = self->causes}));
}

static void judge_answer(const sim_loop *loop, int rank, const course *self)
{
    const sim_op *run = loop->run;
    const sim_sight *sight = &run->sights[rank];
    if (!sight->seen_at || sim_model_is_cut_short(run, rank))
        return;

    if (!self || self->is_late || sight->iterations != self->done)
        sim_fail("wrong count: %s gave %" PRIu64 " on rank %d, which had done %" PRIu64,
                 sim_op_text(run), sight->iterations, rank, self ? self->done : 0);
    if (rank == 0 && (uint64_t)loop->emitted != self->done * (uint64_t)loop->outline->emit_count)
        sim_fail("wrong emission: %s gave %d values in %" PRIu64 " iterations", sim_op_text(run),
                 loop->emitted, self->done);
    judge_outcome(run, rank, self);
}

/* A worker that has come back cannot know whether the others have stopped. */
static void rejoin(const sim_op *slice, int rank, course *self)
{
    sim_tallies[SIM_RUN_REJOINED]++;
    if (!slice->loop->outline->may_stop)
        return;

    self->may_go_on = false;
    self->may_have_stopped = true;
    cut_short(slice, make_claimers(slice), rank, only(SIM_CAUSE_LOSS + self->life->worker), true);
}

static void finish_slice(const sim_op *slice, const sim_op *claimers, int rank, course *self)
{
    const sim_loop *loop = slice->loop;
    if (self->done < slice->iteration + slice->count) {
        if (!self->may_have_stopped)
            sim_fail("wrong stop: %s has stopped after %" PRIu64 " on rank %d, for no cause",
                     sim_op_text(loop->run), self->done, rank);
        self->may_go_on = false;
    }
    if (slice->is_last && self->may_go_on && self->done < loop->repeat)
        end_early(slice, claimers, rank, self);
}

/* A slice counts as a write, whatever it has done. Each rank had the register before that. */
static void stamp(const sim_op *slice, const sim_register *reg)
{
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        if (slice->runs[rank].life)
            sim_model_reach(reg, slice, rank);
    }
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        if (slice->runs[rank].has_answered)
            sim_model_stamp(reg, slice, rank);
    }
}

static void follow_slice(const sim_op *slice)
{
    const sim_op *claimers = slice->is_last ? make_claimers(slice) : NULL;
    const course *first = NULL;

    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        course *self = course_of(slice, rank);
        if (self && self->is_late && !self->has_begun)
            rejoin(slice, rank, self);
        if (self)
            self->has_begun = true;
        if (self && slice->runs[rank].has_answered)
            finish_slice(slice, claimers, rank, self);
        if (slice->is_last)
            judge_answer(slice->loop, rank, self);

        first = first ? first : self;
        if (self && self->done != first->done && sim_model_is_calm(slice->loop->run))
            sim_fail("wrong count: the ranks of %s have done %" PRIu64 " and %" PRIu64,
                     sim_op_text(slice->loop->run), first->done, self->done);
    }

    const sim_outline *outline = slice->loop->outline;
    for (int i = 0; i < outline->capture_count; i++) {
        if (outline->captures[i].writers)
            stamp(slice, outline->captures[i].reg);
    }
    if (slice->is_last)
        *sim_model_exposure(slice->session) = (sim_causes){0};
}

void sim_model_follow_loop(const sim_op *op)
{
    if (op->verb == SIM_SLICE)
        follow_slice(op);
    else if (op->verb == SIM_CLOSING)
        follow_closing(op);
    else
        follow_step(op);
}
