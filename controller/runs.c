/* Runs of programs. A RUN stays at the head of its session's queue, and goes to the workers in
 * *slices* of whole iterations, between which other sessions have their turns. Each step of each
 * iteration has a place of its own in the order, as if the client had sent it.
 *
 * The last slice ends the run. It comes early, and has no iterations, if every worker has stopped
 * or the run is cancelled. All workers are thus given the same iterations, and need no vote to
 * agree on where a cancel fell. Where a GPU takes part it never has any, and follows a fence, so
 * that its answer tells of late faults too. */
#include <inttypes.h>

#include "controller/state.h"

enum {
    OPEN_SLICES = 2, /* one to work on, and one to follow it without a gap */
    FASTEST_GROWTH = 8,
    MOST_ITERATIONS = 1 << 20,
};

dref_status dref_runs_expect(dref_client *client, const dref_command *run, dref_error *err)
{
    if (dref_map_find(&client->runs, run->request))
        return dref_fail(err, DREF_INVALID_ARGUMENT, "two runs have the same request");
    if (!dref_map_insert(&client->runs, run->request))
        return dref_fail(err, DREF_OUT_OF_MEMORY, "the controller has no memory for a run");
    return DREF_OK;
}

void dref_runs_steer(dref_client *client, const dref_steering *steering)
{
    dref_map_entry *run = dref_map_find(&client->runs, steering->request);
    if (run && run->count != DREF_COURSE_CANCEL)
        run->count = steering->course;
}

static dref_course course_of(const dref_client *client, uint64_t request)
{
    if (client->closing || client->cancels > 0)
        return DREF_COURSE_CANCEL;
    return (dref_course)dref_map_find(&client->runs, request)->count;
}

static bool have_all_stopped(const dref_client *client)
{
    for (int rank = 0; rank < client->size; rank++) {
        const dref_seat *seat = &client->seats[rank];
        if (seat->worker->connection && seat->stopped_run != client->run.request)
            return false;
    }
    return true;
}

static bool ends_early(const dref_client *client)
{
    return course_of(client, client->run.request) == DREF_COURSE_CANCEL || have_all_stopped(client);
}

bool dref_runs_allow(const dref_client *client)
{
    if (!client->run.request || ends_early(client))
        return true;

    for (int rank = 0; rank < client->size; rank++) {
        if (client->seats[rank].open_slices >= OPEN_SLICES)
            return false;
    }
    return course_of(client, client->run.request) != DREF_COURSE_PAUSE;
}

void dref_runs_hear(dref_client *client, dref_seat *seat, const dref_pace_mark *done)
{
    if (done->run != client->run.request)
        return;

    uint64_t iterations = DREF_MIN_OF(done->commands, (uint64_t)MOST_ITERATIONS);
    seat->iterations = DREF_MIN_OF(dref_pace_fit(iterations, done), iterations * FASTEST_GROWTH);
    if (done->has_stopped)
        seat->stopped_run = done->run;
}

/* ---- Slices ---- */

static dref_status begin(dref_client *client, const dref_command *command, dref_error *err)
{
    const dref_op_run *run = &command->run;
    const dref_kept_program *program = dref_map_get(&client->programs, run->program);
    if (!program || run->value_count != program->parameter_count)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "program %" PRIu64 " does not exist, or has other parameters",
                         run->program);

    client->run = (dref_running){command->request, run->program, program, run->repeat, 0};
    for (int rank = 0; rank < client->size; rank++)
        client->seats[rank].iterations = DREF_LEAST_SLICE / program->span;
    return DREF_OK;
}

/* As many as suit the slowest worker. */
static uint64_t slice_size(const dref_client *client)
{
    uint64_t iterations = MOST_ITERATIONS;
    for (int rank = 0; rank < client->size; rank++) {
        if (client->seats[rank].worker->connection)
            iterations = DREF_MIN_OF(iterations, client->seats[rank].iterations);
    }
    return DREF_MAX_OF(iterations, UINT64_C(1));
}

static void send_slice(dref_core *core, dref_client *client, const dref_command *slice)
{
    const dref_kept_program *program = client->run.program;
    dref_clients_introduce(core, client);

    /* Even a slice without iterations may claim the captures, and becomes their last writer. */
    if (client->has_gpu)
        dref_fences_precede_run(core, client, program);
    if (slice->run.count == 0)
        dref_fences_settle(core, client, NULL);

    dref_order_insert(core, client, slice);
    dref_order_flush(core);
    core->last_sequence += slice->run.count * program->span;
    for (size_t i = 0; i < program->written_count; i++)
        dref_registers_stamp_one(core, client, program->captures[i]);

    client->run.next += slice->run.count;
    if (slice->run.is_last) {
        dref_map_remove(&client->runs, slice->request);
        client->run = (dref_running){0};
    }
}

dref_status dref_runs_advance(dref_core *core, dref_client *client, dref_command *command,
                              dref_error *err)
{
    if (!client->run.request)
        DREF_TRY(begin(client, command, err));

    dref_op_run *run = &command->run;
    uint64_t span = client->run.program->span;
    uint64_t left = run->repeat - client->run.next;
    run->first = client->run.next;
    run->count = ends_early(client) ? 0 : DREF_MIN_OF(left, slice_size(client));
    run->is_last = run->count == 0 || (run->count == left && !client->has_gpu);
    send_slice(core, client, command);

    if (run->is_last)
        dref_pace_count(core, client, command, 1 + run->count * span);
    else
        dref_pace_mark_run(core, client, run->count);
    return DREF_OK;
}

void dref_runs_abort(dref_core *core, dref_client *client)
{
    const dref_running *running = &client->run;
    if (!running->request)
        return;

    dref_op_run cut_short = {
        .program = running->id, .repeat = running->repeat, .first = running->next, .is_last = true};
    send_slice(
        core, client,
        &(dref_command){.op = DREF_OPCODE_RUN, .request = running->request, .run = cut_short});
}
