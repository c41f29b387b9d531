/* Pacing keeps a session from queueing much work at its workers, where nobody could overtake it.
 *
 * Credit bounds bytes, but a small command may take any time. So a session's commands go in
 * *slices*, each ended by a PACE, which every worker answers when it gets there, with the time that
 * the slice took. Only a few slices may be unanswered, and their size follows the slowest worker:
 * thousands of quick commands stay in flight, and a few slow ones. */
#include "common/clock.h"
#include "controller/state.h"

enum {
    MOST_REQUESTS = 32, /* in a slice, since an answer may be large */
    FASTEST_GROWTH = 4,
    LONE_SLICE = 2048, /* the most for a cluster's only session, which credit then holds back */
};

#define SLICE_TIME (10 * DREF_MILLISECOND)

static bool is_clogged(const dref_core *core, const dref_client *client)
{
    return client->connection && core->config.is_clogged &&
           core->config.is_clogged(core->config.context, client->connection);
}

bool dref_pace_allows(const dref_core *core, dref_client *client)
{
    if (client->pace.clogged)
        client->pace.clogged = is_clogged(core, client);

    /* What a client has written to a name before it closes must precede the next one's read. */
    bool is_urgent = client->closing && client->has_shared;
    return is_urgent || (client->pace.full_seats == 0 && !client->pace.clogged);
}

static void end_slice(dref_core *core, dref_client *client, uint64_t count, uint64_t run)
{
    dref_pace *pace = &client->pace;
    dref_message mark = {.kind = DREF_MESSAGE_PACE,
                         .slice = {.session = client->id, .commands = count, .run = run}};
    dref_order_flush(core);

    pace->commands = pace->requests = 0;
    pace->clogged = is_clogged(core, client);
    pace->slice = core->clients.count == 1 ? LONE_SLICE : DREF_MOST_SLICE;
    for (int rank = 0; rank < client->size; rank++) {
        dref_seat *seat = &client->seats[rank];
        if (!seat->worker->connection)
            continue;

        dref_core_send(core, seat->worker->connection, &mark);
        pace->full_seats += ++seat->open_slices == DREF_OPEN_SLICES;
        pace->slice = DREF_MIN_OF(pace->slice, seat->slice);
    }
}

void dref_pace_count(dref_core *core, dref_client *client, const dref_command *command,
                     uint64_t weight)
{
    dref_pace *pace = &client->pace;
    pace->active = true;
    pace->commands += weight;
    pace->requests += command->request != 0;

    /* The time that a run's last slice takes says nothing of how many commands would fit. */
    if (pace->commands >= DREF_MAX_OF(pace->slice, (uint64_t)DREF_LEAST_SLICE) ||
        pace->requests == MOST_REQUESTS)
        end_slice(core, client, command->op == DREF_OPCODE_RUN ? 1 : pace->commands, 0);
}

void dref_pace_mark_run(dref_core *core, dref_client *client, uint64_t iterations)
{
    client->pace.active = true;
    end_slice(core, client, iterations, client->run.request);
}

uint64_t dref_pace_fit(uint64_t count, const dref_pace_mark *done)
{
    return count * SLICE_TIME / DREF_MAX_OF(done->busy_ns, UINT64_C(1));
}

static uint64_t next_size(const dref_pace_mark *done)
{
    uint64_t commands = DREF_MIN_OF(done->commands, (uint64_t)LONE_SLICE);
    return DREF_MIN_OF(dref_pace_fit(commands, done), commands * FASTEST_GROWTH);
}

void dref_pace_hear(dref_core *core, const dref_worker *worker, const dref_pace_mark *done)
{
    dref_client *client = dref_map_get(&core->clients, done->session);
    int rank = client ? dref_clients_rank(client, worker) : -1;
    if (rank < 0 || client->seats[rank].open_slices == 0)
        return;

    dref_seat *seat = &client->seats[rank];
    if (done->run)
        dref_runs_hear(client, seat, done);
    else
        seat->slice = next_size(done);

    bool is_freed = seat->open_slices-- == DREF_OPEN_SLICES && --client->pace.full_seats == 0;
    if (is_freed || client->run.request)
        dref_order_resume(core);
}

void dref_pace_lose(dref_client *client, dref_seat *seat)
{
    client->pace.full_seats -= seat->open_slices >= DREF_OPEN_SLICES;
    seat->open_slices = 0;
    seat->slice = 0;
}

void dref_pace_tick(dref_client *client)
{
    if (!client->pace.active) {
        client->pace.slice = 0;
        for (int rank = 0; rank < client->size; rank++)
            client->seats[rank].slice = 0;
    }
    client->pace.active = false;
}
