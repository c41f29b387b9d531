/* The real core, behind simulated sockets. All that it says passes here, so this is also where
 * lives begin and end, and where credit is counted. */
#include <inttypes.h>

#include "common/text.h"
#include "protocol/codec.h"
#include "tests/sim/world.h"

enum {
    MAX_CONNECTIONS = 4096,

    /* A session's last turn, and the commands that never wait, may overdraw a worker's credit. */
    OVERDRAFT = 512 << 10,
};

typedef struct connection {
    uint64_t id;
    sim_socket *socket;
    bool is_open; /* the core knows of it */

    /* A worker's: */
    sim_offer *offers;
    sim_life *life;
    int64_t debt;
    bool is_empty;
} connection;

static struct controller {
    sim_process *process;
    dref_core *core;
    bool is_awake;
    uint16_t epoch;
    size_t first; /* the earlier connections were to earlier controllers, or have ended */
    size_t count;
    connection *workers[SIM_MAX_WORKERS]; /* NULL while one is not in service */
    dref_decoder decoder;
} self;

static connection *connections[MAX_CONNECTIONS];

/* ---- Lives ---- */

static void begin_life(connection *peer)
{
    int index = peer->socket->other->host;
    const sim_worker *worker = peer->socket->other->waker.context;
    sim_life *life = peer->life = sim_alloc(sizeof *life);
    *life = (sim_life){.worker = index,
                       .process = &worker->process,
                       .generation = sim_past.generation,
                       .previous = sim_past.lives[index],
                       .began_at = sim_moment(),
                       .lost_at = SIM_NEVER,
                       .offers = peer->offers};

    sim_trace("controller welcomes w%d", index);
    sim_tallies[SIM_WORKER_REJOINED] += life->previous != NULL;
    sim_past.lives[index] = life;
    self.workers[index] = peer;
}

static void end_life(connection *peer)
{
    sim_life *life = peer->life;
    if (!life || life->lost_at != SIM_NEVER)
        return;

    sim_trace("controller loses w%d", life->worker);
    life->lost_at = sim_moment();
    self.workers[life->worker] = NULL;
    if (self.core && !sim_faults_explain_loss(life))
        sim_fail("w%d was given up for lost, and nothing had happened to it", life->worker);
}

sim_life *sim_controller_life(const sim_socket *socket)
{
    return ((const connection *)socket->other->waker.context)->life;
}

static void hang_up(connection *peer)
{
    end_life(peer);
    sim_socket_close(peer->socket);
}

/* ---- Actions ---- */

static void charge(connection *peer, dref_view commands)
{
    for (dref_view frame; dref_frame_take(&commands, &frame);) {
        dref_message message;
        if (dref_decode(&self.decoder, frame, &message, NULL) != DREF_OK)
            sim_fail("a batch holds a frame that cannot be decoded");
        peer->debt += dref_command_cost(&message.command, frame.size);
    }

    sim_tallies[SIM_CREDIT_SPENT] += peer->debt >= DREF_WORKER_CREDIT;
    if (peer->debt > DREF_WORKER_CREDIT + OVERDRAFT)
        sim_fail("credit: w%d has been sent commands that cost %" PRId64, peer->life->worker,
                 peer->debt);
}

static void perform(void *context, const dref_action *action)
{
    (void)context;
    connection *peer = connections[action->connection - 1];
    const dref_message *message = action->message;
    sim_past.has_starved_controller |= self.process->starvings > 0;
    if (!message) {
        sim_tallies[SIM_WORKER_SILENT] += peer->life != NULL;
        hang_up(peer);
        return;
    }

    if (message->kind == DREF_MESSAGE_WELCOME)
        begin_life(peer);
    else if (message->kind == DREF_MESSAGE_REFUSED)
        end_life(peer);
    else if (message->kind == DREF_MESSAGE_BATCH)
        charge(peer, message->batch.commands);
    else if (message->kind == DREF_MESSAGE_NAME)
        peer->debt += dref_naming_cost(&message->naming);

    sim_names_follow(message);
    sim_socket_send(peer->socket, message);
}

/* ---- Events ---- */

static void step(dref_event event)
{
    sim_become(self.process);
    dref_core_step(self.core, &event);
    sim_become(NULL);
    sim_past.has_starved_controller |= self.process->starvings > 0;
}

static void note_offer(connection *peer, const dref_naming *naming)
{
    sim_offer *offer = sim_alloc(sizeof *offer);
    *offer = (sim_offer){peer->offers, sim_names_born_at(naming->born)};
    peer->offers = offer;
}

static void note(connection *peer, const dref_message *message)
{
    if (message->kind == DREF_MESSAGE_HEIRLOOM)
        note_offer(peer, &message->naming);
    else if (message->kind == DREF_MESSAGE_CREDIT)
        peer->debt -= message->credit;
    else if (message->kind == DREF_MESSAGE_STATE)
        peer->is_empty = message->state.registers == 0 && message->state.bytes == 0;
}

static bool hear_one(connection *peer)
{
    dref_received received;
    dref_error err;
    if (peer->socket->is_closed || !dref_core_has_room(self.core, peer->id))
        return false;

    if (sim_socket_receive(peer->socket, &received, &err) != DREF_OK) {
        hang_up(peer);
        step((dref_event){DREF_EVENT_CLOSED, peer->id, .reason = err.message});
        return false;
    }
    if (received.frame.size == 0)
        return false;

    if (!peer->is_open)
        step((dref_event){.kind = DREF_EVENT_OPENED, .connection = peer->id});
    peer->is_open = true;

    note(peer, &received.message);
    if (!peer->socket->is_closed)
        step(
            (dref_event){DREF_EVENT_MESSAGE, peer->id, &received.message, .frame = received.frame});
    return true;
}

static void serve(void *subject)
{
    if (subject != self.process)
        return;

    self.is_awake = false;
    while (self.first < self.count && connections[self.first]->socket->is_closed)
        self.first++;

    for (bool has_heard = true; has_heard;) {
        has_heard = false;
        for (size_t i = self.first; i < self.count; i++)
            has_heard |= hear_one(connections[i]);
    }
    step((dref_event){.kind = DREF_EVENT_QUIET});
}

static void wake(void *context)
{
    (void)context;
    if (!self.is_awake)
        sim_after(sim_span(DREF_MICROSECOND, 200 * DREF_MICROSECOND), serve, self.process);
    self.is_awake = true;
}

static void tick(void *subject)
{
    if (subject != self.process)
        return;

    step((dref_event){.kind = DREF_EVENT_TICK});
    serve(subject);
    sim_after(dref_core_tick_ns(self.core), tick, subject);
}

sim_socket *sim_controller_dial(int host, dref_waker waker)
{
    sim_socket *socket = sim_socket_connect(host, SIM_CONTROLLER_HOST, waker);
    if (!self.core) {
        sim_socket_close(socket->other);
        return socket;
    }
    if (self.count == MAX_CONNECTIONS)
        sim_fail("hang: the controller is dialled without end");

    connection *peer = connections[self.count++] = sim_alloc(sizeof *peer);
    *peer = (connection){.id = self.count, .socket = socket->other};
    peer->socket->waker = (dref_waker){wake, peer};
    return socket;
}

/* ---- Lifetime ---- */

void sim_controller_begin(void)
{
    self = (struct controller){.epoch = (uint16_t)sim_below(DREF_MAX_EPOCH)};
}

/* Epochs differ, but a later one may be smaller. */
void sim_controller_start(void)
{
    int generation = ++sim_past.generation;
    sim_past.ended_at[generation] = SIM_NEVER;
    self.epoch = (uint16_t)((self.epoch + 1500) % DREF_MAX_EPOCH);
    self.process = sim_alloc(sizeof *self.process);
    self.is_awake = false;
    dref_text_format(self.process->name, sizeof self.process->name, "controller %d", generation);
    sim_trace("%s starts", self.process->name);

    dref_core_config config = {
        .epoch = (uint16_t)(self.epoch + 1),
        .heartbeat_limit_ns = SIM_HEARTBEAT_LIMIT,
        .perform = perform,
        .started = (uint64_t)(DREF_SECOND + sim_now()),
        .quotas = sim_world.quotas,
    };
    dref_error err;
    sim_become(self.process);
    if (dref_core_create(&config, &self.core, &err) != DREF_OK)
        sim_fail("%s", err.message);

    sim_become(NULL);
    sim_after(dref_core_tick_ns(self.core), tick, self.process);
}

void sim_controller_kill(void)
{
    dref_core_destroy(self.core);
    self.core = NULL;
    sim_process_check_exit(self.process);
    sim_tallies[SIM_CONTROLLER_STARVED] += (uint64_t)self.process->starvings;
    self.process = NULL;

    sim_past.ended_at[sim_past.generation] = sim_moment();
    for (; self.first < self.count; self.first++)
        hang_up(connections[self.first]);
    dref_decoder_fini(&self.decoder);
    sim_names_forget_controller();
}

sim_process *sim_controller_process(void)
{
    return self.process;
}

bool sim_controller_has_all_workers(void)
{
    for (int index = 0; index < sim_world.worker_count; index++) {
        connection *peer = self.workers[index];
        if (!peer || peer->socket->breaks_at || peer->socket->other->breaks_at)
            return false;
    }
    return true;
}

bool sim_controller_finds_all_empty(void)
{
    for (int index = 0; index < sim_world.worker_count; index++) {
        if (!self.workers[index] || !self.workers[index]->is_empty)
            return false;
    }
    return true;
}
