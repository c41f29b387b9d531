/* A session's start and end, and what comes back to it. */
#include "tests/sim/client.h"

#include <inttypes.h>
#include <string.h>

#include "common/text.h"

enum {
    CLOSE_REQUEST = SIM_MAX_OPS + 1
};

static const char *const worker_names[SIM_MAX_WORKERS] = {"w0", "w1", "w2", "w3"};

sim_handle *sim_client_spare(sim_client *client)
{
    for (int i = 0; i < SIM_MAX_HANDLES; i++) {
        if (!client->handles[i].id)
            return &client->handles[i];
    }
    return NULL;
}

/* ---- Requests ---- */

static sim_request *find_request(sim_client *client, const sim_op *op)
{
    for (int i = 0; i < SIM_MAX_REQUESTS; i++) {
        if (client->requests[i].op == op)
            return &client->requests[i];
    }
    return NULL;
}

void sim_client_expect(sim_client *client, sim_op *op, unsigned ranks)
{
    *find_request(client, NULL) = (sim_request){.op = op, .awaited = ranks, .is_clean = true};
    client->request_count++;
}

static sim_request *find_awaited(sim_client *client, uint64_t number, int rank)
{
    const sim_op *op = sim_op_numbered(number);
    sim_request *request = op ? find_request(client, op) : NULL;
    return request && request->awaited >> rank & 1 ? request : NULL;
}

static void settle_before(const sim_op *sync)
{
    uint64_t now = sim_moment();
    for (int number = 1; number <= sync->number; number++) {
        sim_op *op = sim_past.ops[number];
        if (op->session == sync->session)
            op->settled_at = DREF_MIN_OF(op->settled_at, now);
    }
}

static void finish(sim_client *client, sim_request *request)
{
    if (request->op->verb == SIM_SYNC && request->is_clean)
        settle_before(request->op);
    if (request->is_pinned)
        sim_client_send(client, &(dref_command){.op = DREF_OPCODE_RELEASE,
                                                .pin = (uint64_t)request->op->number});
    request->op = NULL;
    client->request_count--;
}

static int worker_named(const char *name)
{
    for (int index = 0; index < SIM_MAX_WORKERS; index++) {
        if (strcmp(name, worker_names[index]) == 0)
            return index;
    }
    return -1;
}

/* A failure of a step names its iteration and step, once, and no other failure names any. */
static void check_naming(const dref_error *error)
{
    const sim_op *op = sim_op_placed(error->root);
    if (!op || !error->command[0] || !sim_is_commands_own(error->code))
        return;

    char words[64] = "";
    if (op->loop)
        dref_text_format(words, sizeof words, "iteration %" PRIu64 ", step %d: ", op->iteration,
                         op->step);

    size_t length = strlen(words);
    sim_tallies[SIM_STEP_NAMED] += op->loop != NULL;
    if (error->in_program != (op->loop != NULL) || error->iteration != op->iteration ||
        error->step != (uint32_t)op->step || strncmp(error->message, words, length) != 0 ||
        strstr(error->message + length, "iteration"))
        sim_fail("wrong place: %s failed as iteration %" PRIu64 ", step %" PRIu32 ", with: %s",
                 sim_op_text(op), error->iteration, error->step, error->message);
}

static void take_sight(const sim_client *client, sim_op *op, int rank, const dref_error *error)
{
    sim_sight *sight = &op->sights[rank];
    sight->seen_at = sim_moment();
    if (error) {
        sim_trace("s%d: #%d, rank %d: %s at %" PRIu32 ": %s", client->session.number, op->number,
                  rank, dref_status_name(error->code), (uint32_t)error->root, error->message);
        sight->code = error->code;
        sight->root = error->root;
        sight->culprit = worker_named(error->worker_name);
        sight->is_of_command = error->command[0] != '\0';
        check_naming(error);
    } else {
        sim_trace("s%d: #%d, rank %d: ok %u+%ui [%d]", client->session.number, op->number, rank,
                  sight->content.base, sight->content.slope, sight->content.length);
    }
}

static void see(sim_client *client, sim_request *request, int rank, const dref_error *error)
{
    take_sight(client, request->op, rank, error);
    request->is_clean &= !error;
    request->awaited &= ~(1U << rank);
    if (!request->awaited)
        finish(client, request);
}

/* ---- Tensors ---- */

static void recognise(sim_content *content, const uint32_t *elements)
{
    content->base = elements[0];
    content->slope = content->length > 1 ? elements[1] - elements[0] : 0;
    for (int i = 0; i < content->length; i++)
        content->is_garbage |= elements[i] != content->base + (uint32_t)i * content->slope;
}

static void hear_tensor(sim_client *client, sim_request *request, const dref_answer *answer)
{
    int rank = answer->rank;
    sim_content *content = &request->op->sights[rank].content;
    content->length = (int)answer->header.type.shape[0];
    size_t size = (size_t)content->length * sizeof(uint32_t);
    request->elements[rank] = memcpy(sim_alloc(size), answer->head.data, answer->head.size);

    if (size == answer->head.size) {
        recognise(content, request->elements[rank]);
        see(client, request, rank, NULL);
        return;
    }

    request->is_pinned = true;
    sim_socket_send(client->socket,
                    &(dref_message){.kind = DREF_MESSAGE_FETCH,
                                    .transfer = {.request = answer->request,
                                                 .rank = rank,
                                                 .offset = answer->head.size,
                                                 .size = size - answer->head.size}});
}

/* Data that is gone went with a worker, and news of that loss ends the wait. */
static void hear_data(sim_client *client, const dref_transfer *transfer)
{
    int rank = transfer->rank;
    sim_request *request = find_awaited(client, transfer->request, rank);
    if (!request || transfer->data.size == 0)
        return;

    sim_tallies[SIM_READ_PINNED]++;
    memcpy((char *)request->elements[rank] + transfer->offset, transfer->data.data,
           transfer->data.size);
    recognise(&request->op->sights[rank].content, request->elements[rank]);
    see(client, request, rank, NULL);
}

/* ---- Emissions ---- */

static sim_op *next_emit(const sim_loop *loop)
{
    int count = loop->outline->emit_count;
    uint64_t iteration = count > 0 ? (uint64_t)(loop->emitted / count) : loop->length;
    if (iteration >= loop->length)
        sim_fail("wrong emission: %s has emitted too much", sim_op_text(loop->run));

    for (int step = 0, passed = 0;; step++) {
        sim_op *op = sim_loop_op(loop, iteration, step);
        if (op->verb == SIM_EMIT && passed++ == loop->emitted % count)
            return op;
    }
}

/* True if the value is now whole. */
static bool take_piece(sim_request *request, sim_content *content, const dref_emission *emission)
{
    if (emission->header.kind != DREF_KIND_TENSOR) {
        *content = (sim_content){.length = 1, .base = (uint32_t)emission->header.scalar.integer};
        return true;
    }

    content->length = (int)emission->header.type.shape[0];
    size_t size = (size_t)content->length * sizeof(uint32_t);
    if (emission->offset == 0)
        request->elements[0] = sim_alloc(size);

    memcpy((char *)request->elements[0] + emission->offset, emission->data.data,
           emission->data.size);
    if (emission->offset + emission->data.size < size)
        return false;

    recognise(content, request->elements[0]);
    return true;
}

/* Once rank 0 has been lost, what it emits would come after a gap. */
static void hear_emission(sim_client *client, const dref_emission *emission)
{
    sim_request *request = find_awaited(client, emission->request, 0);
    if (!request)
        return;

    sim_loop *loop = request->op->loop;
    sim_op *emit = next_emit(loop);
    if (emission->error || take_piece(request, &emit->sights[0].content, emission)) {
        take_sight(client, emit, 0, emission->error);
        loop->emitted++;
    }
}

/* ---- Messages ---- */

static void end(sim_client *client)
{
    sim_socket_close(client->socket);
    client->has_ended = true;
}

static void hold(sim_client *client, sim_op *open, uint64_t id)
{
    sim_handle *handle = sim_client_spare(client);
    *handle = (sim_handle){id, sim_names_register(id)};
    open->inputs[0] = handle->reg;
    if (!handle->reg)
        sim_client_free(client, handle);
}

static void hear_answer(sim_client *client, const dref_answer *answer)
{
    if (answer->request == CLOSE_REQUEST) {
        end(client);
        return;
    }

    if (answer->request == client->search) {
        client->searchers &= ~(1U << answer->rank);
        sim_tallies[SIM_SEARCH_FINISHED] += !answer->error;
        sim_tallies[SIM_SEARCH_CANCELLED] += answer->error && answer->error->code == DREF_CANCELLED;
        return;
    }

    sim_request *request = find_awaited(client, answer->request, answer->rank);
    if (request && request->op->verb == SIM_RUN)
        request->op->sights[answer->rank].iterations = (uint64_t)answer->header.scalar.integer;
    if (request && !answer->error && request->op->verb == SIM_OPEN)
        hold(client, request->op, (uint64_t)answer->header.scalar.integer);
    if (request && !answer->error && answer->header.kind == DREF_KIND_TENSOR)
        hear_tensor(client, request, answer);
    else if (request)
        see(client, request, answer->rank, answer->error);
}

static void hear_loss(sim_client *client, const dref_error *loss)
{
    client->searchers &= ~(1U << loss->worker);
    for (sim_request *each = client->requests; each < client->requests + SIM_MAX_REQUESTS; each++) {
        if (each->op && each->op->verb < SIM_KEEP && each->awaited >> loss->worker & 1) {
            each->op->sights[loss->worker].is_news = true;
            see(client, each, loss->worker, loss);
        }
    }
}

static void hear_failure(const dref_error *failure)
{
    check_naming(failure);

    sim_op *op = sim_op_placed(failure->root);
    if (op && op->heard_at == SIM_NEVER)
        op->heard_at = sim_moment();
}

/* A worker that has yet to join is not found, and the sessions that it has had may linger. */
static void hear_refusal(sim_client *client, const dref_error *cause)
{
    sim_trace("s%d is refused: %s", client->session.number, cause->message);
    sim_tallies[SIM_CLIENT_REFUSED]++;
    bool is_early = !client->session.id &&
                    (cause->code == DREF_NOT_FOUND || cause->code == DREF_LIMIT_EXCEEDED);
    if (!is_early && !(cause->code == DREF_OUT_OF_MEMORY && sim_past.has_starved_controller))
        sim_fail("s%d was refused: %s", client->session.number, cause->message);
    sim_client_kill(client);
}

static void hear(sim_client *client, const dref_message *message)
{
    if (message->kind == DREF_MESSAGE_SESSION)
        client->session.id = message->session.id;
    else if (message->kind == DREF_MESSAGE_LEASE && !client->next_id)
        client->next_id = message->lease.first;
    else if (message->kind == DREF_MESSAGE_CREDIT)
        client->credit += message->credit;
    else if (message->kind == DREF_MESSAGE_ANSWER)
        hear_answer(client, &message->answer);
    else if (message->kind == DREF_MESSAGE_DATA)
        hear_data(client, &message->transfer);
    else if (message->kind == DREF_MESSAGE_EMISSION)
        hear_emission(client, &message->emission);
    else if (message->kind == DREF_MESSAGE_LOST)
        hear_loss(client, message->notice.error);
    else if (message->kind == DREF_MESSAGE_FAILURE)
        hear_failure(message->notice.error);
    else if (message->kind == DREF_MESSAGE_REFUSED)
        hear_refusal(client, message->notice.error);
}

static void wake(void *context)
{
    sim_client *client = context;
    for (dref_received received; !client->has_ended;) {
        if (sim_socket_receive(client->socket, &received, NULL) != DREF_OK)
            sim_client_kill(client);
        else if (received.frame.size > 0)
            hear(client, &received.message);
        else
            break;
    }
    client->on_news(client);
}

/* ---- Lifetime ---- */

void sim_client_connect(sim_client *client, const sim_lineup *lineup,
                        void (*on_news)(sim_client *client))
{
    client->session = (sim_session){++sim_past.session_count, sim_past.generation, lineup,
                                    .died_at = SIM_NEVER, .closed_at = SIM_NEVER};
    client->on_news = on_news;
    client->credit = DREF_CLIENT_CREDIT;
    client->socket = sim_controller_dial(SIM_CLIENT_HOST, (dref_waker){wake, client});
    sim_trace("s%d connects", client->session.number);

    const char *names[SIM_MAX_WORKERS];
    for (int rank = 0; rank < lineup->size; rank++)
        names[rank] = worker_names[lineup->workers[rank]];

    dref_message hello = dref_hello_message();
    sim_socket_send(client->socket, &hello);
    sim_socket_send(client->socket, &(dref_message){.kind = DREF_MESSAGE_CONNECT,
                                                    .connect = {names, (size_t)lineup->size}});
}

void sim_client_close(sim_client *client)
{
    sim_trace("s%d closes", client->session.number);
    client->is_closing = true;
    client->session.closed_at = sim_moment();
    sim_socket_send(client->socket,
                    &(dref_message){.kind = DREF_MESSAGE_CLOSE, .request.id = CLOSE_REQUEST});
}

void sim_client_kill(sim_client *client)
{
    sim_trace("s%d has ended", client->session.number);
    client->session.died_at = sim_moment();
    end(client);
}
