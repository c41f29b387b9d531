/* Ops, as the commands and requests that a client sends for them. */
#include "protocol/codec.h"
#include "tests/sim/client.h"

enum {
    PESTERING_REQUESTS = 1 << 20 /* and up */
};

static const char *const tasks[SIM_TASK_COUNT] = {
    [SIM_TASK_BUMP] = "task bump(x: i32[N], amount: i64) -> (y: i32[N] shares x) {\n"
                      "    assert amount != worker_rank, \"unlucky\"\n"
                      "    for i < N: y[i] = x[i] + i32(amount)\n"
                      "}\n",
    [SIM_TASK_TEST] = "task test(x: i32[N], countdown: i64) -> (y: i32[1]) {\n"
                      "    y[i] = i32(countdown == 0 or u32(x[0]) % 23 == 0)\n"
                      "}\n",
};

void sim_client_send(sim_client *client, const dref_command *command)
{
    dref_message message = {.kind = DREF_MESSAGE_COMMAND, .command = *command};
    if (client->recording) {
        if (dref_encode(client->recording, &message, NULL) != DREF_OK)
            sim_fail("a step cannot be encoded");
        return;
    }

    client->credit -= dref_command_cost(command, sim_socket_send(client->socket, &message));
    sim_tallies[SIM_COMMAND]++;
}

static void send_free(sim_client *client, uint64_t id)
{
    dref_operand freed = {.reg = id, .use = DREF_USE_LAST};
    sim_client_send(client,
                    &(dref_command){.op = DREF_OPCODE_FREE, .inputs = &freed, .input_count = 1});
}

void sim_client_free(sim_client *client, sim_handle *handle)
{
    sim_trace("s%d frees r%d", client->session.number, handle->reg ? handle->reg->number : 0);
    send_free(client, handle->id);
    handle->id = 0;
}

void sim_client_pester(sim_client *client, const sim_handle *handle, int rank)
{
    dref_command read = {
        .op = DREF_OPCODE_READ,
        .on = dref_rankset_of(rank),
        .inputs = &(dref_operand){.reg = handle->id},
        .input_count = 1,
        .request = PESTERING_REQUESTS + sim_moment(),
    };
    sim_client_send(client, &read);
}

void sim_client_search(sim_client *client, const sim_handle *handle)
{
    dref_command tune = {
        .op = DREF_OPCODE_TUNE,
        .inputs = (dref_operand[]){{.reg = handle->id}, {.reg = handle->id}},
        .input_count = 2,
        .request = PESTERING_REQUESTS + sim_moment(),
        .function = {.name = "add"},
    };
    sim_trace("s%d searches", client->session.number);
    client->search = tune.request;
    client->searchers = (1U << client->session.lineup->size) - 1;
    sim_client_send(client, &tune);
    if (sim_one_in(3))
        sim_socket_send(client->socket, &(dref_message){.kind = DREF_MESSAGE_STOP});
}

/* ---- One function for each kind of op. `command` has the op's registers. ---- */

static void upload(sim_client *client, const sim_op *op, int rank)
{
    size_t length = (size_t)op->content.length;
    uint32_t *elements = sim_alloc(length * sizeof *elements);
    for (uint32_t i = 0; i < length; i++)
        elements[i] = op->content.base + (uint32_t)rank + i * op->content.slope;

    dref_command piece = {
        .op = DREF_OPCODE_UPLOAD,
        .on = dref_rankset_of(rank),
        .line = op->number,
        .upload = {(uint64_t)op->number, {DREF_KIND_TENSOR, {DREF_I32, 1, {op->content.length}}}},
    };
    for (size_t sent = 0, count; sent < length; sent += count) {
        count = sim_one_in(3) ? 1 + (size_t)sim_below((int)(length - sent)) : length - sent;
        piece.upload.offset = sent * sizeof *elements;
        piece.upload.data = (dref_view){(const char *)(elements + sent), count * sizeof *elements};
        sim_client_send(client, &piece);
    }
}

static void send_put(sim_client *client, const sim_op *op, dref_command *command)
{
    for (int rank = 0; rank < op->session->lineup->size; rank++) {
        if (sim_op_is_on(op, rank))
            upload(client, op, rank);
    }

    command->op = DREF_OPCODE_COMMIT;
    command->upload.id = (uint64_t)op->number;
    sim_client_send(client, command);
}

static dref_operand amount_of(const sim_op *op)
{
    if (op->parameter)
        return (dref_operand){.reg = dref_local((size_t)op->parameter - 1)};
    return (dref_operand){.scalar = {.kind = DREF_KIND_INT, .integer = op->amount}};
}

static void send_closer(sim_client *client, const sim_op *op, dref_command command)
{
    dref_operand input = command.input_count > 0 ? command.inputs[0] : amount_of(op);
    command.op = op->verb == SIM_EMIT ? DREF_OPCODE_EMIT : DREF_OPCODE_STOP_IF;
    command.inputs = &input;
    command.input_count = 1;
    sim_client_send(client, &command);
}

static void send_call(sim_client *client, sim_op *op, dref_command command)
{
    op->task = op->verb == SIM_TEST ? SIM_TASK_TEST : SIM_TASK_BUMP;
    op->definition = client->definitions[op->task];

    dref_operand inputs[] = {
        {.reg = client->functions[op->task]}, command.inputs[0], amount_of(op)};
    command.op = DREF_OPCODE_CALL;
    command.inputs = inputs;
    command.input_count = DREF_COUNT(inputs);
    sim_client_send(client, &command);
}

static void send_collective(sim_client *client, const sim_op *op, dref_command command)
{
    static const dref_collective_kind kinds[] = {
        [SIM_ALLREDUCE] = DREF_ALLREDUCE, [SIM_REDUCE] = DREF_REDUCE,
        [SIM_BROADCAST] = DREF_BROADCAST, [SIM_SEND] = DREF_SEND,
        [SIM_BARRIER] = DREF_BARRIER,
    };
    dref_rank_list pair = {(const int32_t[]){op->root, op->receiver}, 2};

    command.op = DREF_OPCODE_COLLECTIVE;
    command.collective = (dref_op_collective){
        .kind = kinds[op->verb],
        .root = __builtin_popcount(op->on & ((1U << op->root) - 1)),
        .groups = &pair,
        .group_count = op->verb == SIM_SEND,
    };
    sim_client_send(client, &command);
}

static void send_definition(sim_client *client, const sim_op *op, dref_command command)
{
    uint64_t *function = &client->functions[op->task];
    if (*function)
        send_free(client, *function);
    *function = client->next_id++;
    client->definitions[op->task] = op;

    command.op = DREF_OPCODE_DEFINE;
    command.outputs = &(dref_operand){.reg = *function, .use = DREF_USE_FRESH};
    command.output_count = 1;
    command.function.text = tasks[op->task];
    sim_client_send(client, &command);
}

static void send_request(sim_client *client, sim_op *op, dref_command *command)
{
    command->op = op->verb == SIM_READ   ? DREF_OPCODE_READ
                  : op->verb == SIM_SYNC ? DREF_OPCODE_SYNC
                                         : DREF_OPCODE_ROLLBACK;
    command->request = (uint64_t)op->number;
    sim_client_expect(client, op, op->on);
    sim_client_send(client, command);
}

static void send_naming(sim_client *client, sim_op *op, uint64_t id)
{
    const char name[] = {'n', (char)('0' + op->name), '\0'};
    dref_message_kind kind = op->verb == SIM_KEEP   ? DREF_MESSAGE_KEEP
                             : op->verb == SIM_OPEN ? DREF_MESSAGE_OPEN
                                                    : DREF_MESSAGE_FORGET;
    sim_client_expect(client, op, 1);
    sim_socket_send(client->socket,
                    &(dref_message){.kind = kind, .request = {(uint64_t)op->number, name, id}});
}

void sim_client_send_op(sim_client *client, sim_op *op, dref_command *command)
{
    if (op->verb == SIM_PUT) {
        send_put(client, op, command);
    } else if (op->verb == SIM_BUMP || op->verb == SIM_TEST) {
        send_call(client, op, *command);
    } else if (op->verb == SIM_EMIT || op->verb == SIM_STOP_IF) {
        send_closer(client, op, *command);
    } else if (op->verb >= SIM_ALLREDUCE && op->verb <= SIM_BARRIER) {
        send_collective(client, op, *command);
    } else if (op->verb == SIM_DEFINE) {
        send_definition(client, op, *command);
    } else if (op->verb >= SIM_READ && op->verb <= SIM_ROLLBACK) {
        send_request(client, op, command);
    } else if (op->verb >= SIM_KEEP) {
        send_naming(client, op, command->inputs[0].reg);
    } else {
        command->op = op->verb == SIM_COPY  ? DREF_OPCODE_COPY
                      : op->verb == SIM_ADD ? DREF_OPCODE_CALL
                                            : DREF_OPCODE_CANCEL;
        command->function.name = op->verb == SIM_ADD ? "add" : NULL;
        sim_client_send(client, command);
    }
}

/* ---- Operands ---- */

static dref_operand bind_output(sim_client *client, sim_op *op, sim_handle *handle)
{
    bool is_fresh = !handle->id;
    if (is_fresh) {
        *handle = (sim_handle){client->next_id++, sim_alloc(sizeof *handle->reg)};
        *handle->reg = (sim_register){++sim_past.register_count, op, .unnamed_at = SIM_NEVER};
        sim_names_identify(handle->id, handle->reg);
    }

    op->output = handle->reg;
    return (dref_operand){.reg = handle->id, .use = is_fresh ? DREF_USE_FRESH : DREF_USE_BORROW};
}

void sim_client_issue(sim_client *client, sim_op *op, sim_operands operands)
{
    dref_operand inputs[2] = {0};
    dref_operand output;
    dref_command command = {.inputs = inputs, .outputs = &output, .line = op->number};
    if (op->on != (1U << op->session->lineup->size) - 1)
        command.on.words[0] = op->on;

    for (int i = 0; i < 2 && operands.inputs[i]; i++) {
        op->inputs[i] = operands.inputs[i]->reg;
        inputs[command.input_count++].reg = operands.inputs[i]->id;
    }
    if (operands.output) {
        output = bind_output(client, op, operands.output);
        command.output_count = 1;
    }
    if (operands.inputs[0] && operands.gives_up_first) {
        inputs[0].use = DREF_USE_LAST;
        operands.inputs[0]->id = 0;
    }

    sim_trace("%s%s", sim_op_text(op), operands.gives_up_first ? ", giving its input up" : "");
    sim_client_send_op(client, op, &command);
}
