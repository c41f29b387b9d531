/* Runs of programs, as a worker goes through them. Each slice gives its steps their places in the
 * history. Those that go one by one then pass through worker.c as commands do; those that follow an
 * itinerary or a graph are entered here, as far as the worker has got. */
#include <inttypes.h>

#include "tests/sim/world.h"
#include "worker/graphing.h"
#include "worker/iteration.h"
#include "worker/run.h"

/* ---- Steps ---- */

static sim_op *find_step(const sim_worker *worker, uint64_t iteration, int step, int rank)
{
    const sim_op *slice = worker->slice;
    const sim_loop *loop = slice->loop;
    if (iteration >= loop->length || iteration - slice->iteration >= slice->count)
        sim_fail("wrong stop: w%d has come to iteration %" PRIu64 " of %s", worker->index,
                 iteration, sim_op_text(loop->run));

    /* An iteration that has begun is always whole. */
    if (step == 0) {
        sim_run *closing = &sim_loop_op(loop, iteration, loop->outline->step_count)->runs[rank];
        *closing = (sim_run){.life = slice->runs[rank].life, .began_at = sim_moment()};
        sim_tallies[SIM_ITERATION]++;
    }
    return sim_loop_op(loop, iteration, step);
}

sim_op *sim_slices_find_step(const sim_worker *worker, const dref_step *step)
{
    return find_step(worker, step->place->iteration, (int)step->place->step, step->roster->rank);
}

/* ---- Itineraries ---- */

static void enter_replayed(sim_worker *worker, int count)
{
    const dref_iteration *iteration = worker->replay ? worker->replay : worker->election;
    int rank = iteration->roster->rank;

    for (; worker->replayed_steps < count; worker->replayed_steps++) {
        sim_op *op = find_step(worker, iteration->place.iteration, worker->replayed_steps, rank);
        sim_trace("w%d replays #%d at %" PRIu32, worker->index, op->number, (uint32_t)op->sequence);
        if (op->sequence != iteration->sequence + (uint64_t)op->step)
            sim_fail("%s has two places in the order", sim_op_text(op));
        sim_worker_take_up(worker, op, rank);
        worker->run->was_in_graph = !worker->replay;
    }
}

void sim_slices_catch_up(sim_worker *worker)
{
    if (worker->replay)
        enter_replayed(worker, (int)worker->replay->place.step + 1);
}

bool sim_replay_run(dref_iteration *iteration, size_t *out_next) SIM_WRAPS(dref_replay_run);
bool sim_real_replay_run(dref_iteration *iteration, size_t *out_next) SIM_WRAPPED(dref_replay_run);

bool sim_replay_run(dref_iteration *iteration, size_t *out_next)
{
    sim_worker *self = sim_this_worker();
    self->replay = iteration;
    self->replayed_steps = 0;

    bool is_whole = sim_real_replay_run(iteration, out_next);
    enter_replayed(self, is_whole ? self->slice->loop->outline->step_count : (int)*out_next);
    sim_tallies[is_whole ? SIM_REPLAYED : SIM_REPLAY_LEFT]++;

    self->replay = NULL;
    self->op = NULL;
    self->run = NULL;
    sim_worker_pass_time(self);
    return is_whole;
}

void sim_replay_recover(dref_iteration *iteration) SIM_WRAPS(dref_replay_recover);
void sim_real_replay_recover(dref_iteration *iteration) SIM_WRAPPED(dref_replay_recover);

/* What this lacks, the closing lacks. */
void sim_replay_recover(dref_iteration *iteration)
{
    sim_worker *self = sim_this_worker();
    const sim_loop *loop = self->slice->loop;
    sim_op *closing = sim_loop_op(loop, iteration->place.iteration, loop->outline->step_count);

    self->run = &closing->runs[iteration->roster->rank];
    sim_real_replay_recover(iteration);
    self->run = NULL;
}

dref_status sim_pool_alloc(dref_pool *pool, size_t size, dref_buffer **out_buffer, dref_error *err)
    SIM_WRAPS(dref_pool_alloc);
dref_status sim_real_pool_alloc(dref_pool *pool, size_t size, dref_buffer **out_buffer,
                                dref_error *err) SIM_WRAPPED(dref_pool_alloc);

/* A step reports only its first failure in a run, so its shortages are seen here. */
dref_status sim_pool_alloc(dref_pool *pool, size_t size, dref_buffer **out_buffer, dref_error *err)
{
    sim_worker *self = sim_this_worker();
    dref_status status = sim_real_pool_alloc(pool, size, out_buffer, err);
    if (!self->slice || (status != DREF_OUT_OF_MEMORY && status != DREF_LIMIT_EXCEEDED))
        return status;

    sim_slices_catch_up(self);
    if (self->run)
        self->run->shortage = status;
    return status;
}

/* ---- Graphs ---- */

const sim_op *sim_slices_find_closing(const sim_worker *worker)
{
    const sim_loop *loop = worker->slice->loop;
    return sim_loop_op(loop, worker->election->place.iteration, loop->outline->step_count);
}

static bool needs_node(const sim_op *op, int rank, bool of_group)
{
    bool launches = op->verb == SIM_ADD || op->verb == SIM_BUMP || op->verb == SIM_TEST;
    bool exchanges =
        op->verb >= SIM_ALLREDUCE && op->verb <= SIM_SEND && __builtin_popcount(op->on) > 1;
    return sim_op_is_on(op, rank) && (of_group ? exchanges : launches);
}

void sim_slices_advance(sim_worker *worker, bool to_group)
{
    do {
        if (worker->replayed_steps == worker->slice->loop->outline->step_count)
            sim_fail("a graph of w%d has a node for no step", worker->index);
        enter_replayed(worker, worker->replayed_steps + 1);
    } while (!needs_node(worker->op, worker->election->roster->rank, to_group));
}

bool sim_graphing_try(dref_iteration *iteration, bool is_bound) SIM_WRAPS(dref_graphing_try);
bool sim_real_graphing_try(dref_iteration *iteration, bool is_bound) SIM_WRAPPED(dref_graphing_try);

bool sim_graphing_try(dref_iteration *iteration, bool is_bound)
{
    sim_worker *self = sim_this_worker();
    self->election = iteration;
    self->replayed_steps = 0;

    bool is_replayed = sim_real_graphing_try(iteration, is_bound);
    if (is_replayed)
        enter_replayed(self, self->slice->loop->outline->step_count);

    self->election = NULL;
    self->op = NULL;
    self->run = NULL;
    if (is_replayed)
        sim_worker_pass_time(self);
    return is_replayed;
}

/* ---- Slices ---- */

/* An iteration takes a place for each step, and two more. The slice's op has the last of all. */
static sim_op *find_slice(sim_loop *loop, const dref_op_run *given, uint64_t own)
{
    int step_count = loop->outline->step_count;
    uint64_t span = (uint64_t)step_count + 2;
    uint64_t end = own + given->count * span;
    for (sim_op *slice = loop->latest_slice; slice; slice = slice->earlier_slice) {
        if (slice->sequence == end)
            return slice;
    }

    sim_op *slice = sim_alloc(sizeof *slice);
    *slice = (sim_op){.number = loop->run->number,
                      .verb = SIM_SLICE,
                      .session = loop->run->session,
                      .on = loop->run->on,
                      .loop = loop,
                      .iteration = given->first,
                      .count = given->count,
                      .is_last = given->is_last,
                      .earlier_slice = loop->latest_slice,
                      .sequence = end};
    sim_past.slice_count++;

    for (uint64_t i = 0; i < given->count && given->first + i < loop->length; i++) {
        for (int step = 0; step <= step_count; step++)
            sim_loop_op(loop, given->first + i, step)->sequence =
                own + 1 + i * span + (uint64_t)step;
    }
    return loop->latest_slice = slice;
}

/* Much of what a run allocates is for no one step. */
static void note_starving(sim_op *slice, int rank)
{
    const sim_loop *loop = slice->loop;
    uint64_t end = DREF_MIN_OF(slice->iteration + slice->count, loop->length);
    slice->runs[rank].was_starved = true;

    for (uint64_t iteration = slice->iteration; iteration < end; iteration++) {
        for (int step = 0; step <= loop->outline->step_count; step++) {
            sim_run *run = &sim_loop_op(loop, iteration, step)->runs[rank];
            run->was_starved = run->life != NULL;
        }
    }
}

dref_status sim_run_slice(dref_workshop *shop, dref_roster *roster, dref_estate *estate,
                          const dref_command *command, uint64_t *sequence, dref_error *err)
    SIM_WRAPS(dref_run_program_slice);
dref_status sim_real_run_slice(dref_workshop *shop, dref_roster *roster, dref_estate *estate,
                               const dref_command *command, uint64_t *sequence, dref_error *err)
    SIM_WRAPPED(dref_run_program_slice);

dref_status sim_run_slice(dref_workshop *shop, dref_roster *roster, dref_estate *estate,
                          const dref_command *command, uint64_t *sequence, dref_error *err)
{
    sim_worker *self = sim_this_worker();
    sim_op *run = sim_op_numbered(command->request);
    sim_op *slice = find_slice(run->loop, &command->run, *sequence);
    sim_trace("w%d runs %" PRIu64 " iterations of #%d from %" PRIu64 " at %" PRIu32 "%s",
              self->index, slice->count, run->number, slice->iteration, (uint32_t)*sequence,
              slice->is_last ? ", the last" : "");

    sim_worker_take_up(self, slice, roster->rank);
    if (command->run.first == 0)
        sim_worker_take_up(self, run, roster->rank);
    self->op = NULL;
    self->run = NULL;
    if (sim_one_in(roster->size))
        sim_faults_tempt();

    int starvings = self->process.starvings;
    self->slice = slice;
    dref_status status = sim_real_run_slice(shop, roster, estate, command, sequence, err);
    self->slice = NULL;

    slice->runs[roster->rank].has_answered = status == DREF_OK;
    if (self->process.starvings > starvings)
        note_starving(slice, roster->rank);
    return status;
}
