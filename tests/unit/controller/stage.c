#include "tests/unit/controller/stage.h"

#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "protocol/codec.h"

end ends[ENDS];
dref_core *core;
static dref_decoder decoder;
static dref_bytes frame;
dref_error err;

static uint64_t *find_register(end *worker, uint64_t reg)
{
    for (size_t i = 0; i < worker->register_count; i++) {
        if (worker->registers[i] == reg)
            return &worker->registers[i];
    }
    return NULL;
}

static void obey(end *worker, const dref_command *command)
{
    worker->commands_of[command->line]++;
    for (size_t i = 0; i < command->output_count; i++) {
        if (command->outputs[i].use != DREF_USE_FRESH)
            continue;
        ck_assert_msg(!find_register(worker, command->outputs[i].reg), "an id was reused");
        ck_assert_uint_lt(worker->register_count, MAX_REGISTERS);
        worker->registers[worker->register_count++] = command->outputs[i].reg;
    }

    for (size_t i = 0; i < command->input_count; i++) {
        uint64_t *held = find_register(worker, command->inputs[i].reg);
        if (command->inputs[i].use == DREF_USE_STALE)
            worker->stale_uses++;
        else if (!held)
            ck_abort_msg("a register was used after it was freed");
        else if (command->inputs[i].use == DREF_USE_LAST)
            *held = worker->registers[--worker->register_count];
    }
}

static void trace(end *worker, uint64_t session, const dref_command *command)
{
    size_t length = strlen(worker->trace);
    dref_text_format(worker->trace + length, sizeof worker->trace - length, "%s ",
                     dref_command_name(command));
    if (command->op == DREF_OPCODE_FENCE) {
        worker->fenced_session = session;
        worker->fenced_ranks = command->on;
    } else if (command->op == DREF_OPCODE_RUN) {
        worker->run = command->run;
        worker->run.values = worker->run.strides = NULL;
        worker->iterations += command->run.count;
    }
}

static void obey_batch(end *worker, dref_batch batch)
{
    ck_assert_uint_gt(batch.sequence, worker->sequence);
    for (dref_view next; dref_frame_take(&batch.commands, &next);) {
        dref_message message;
        if (dref_decode(&decoder, next, &message, &err) != DREF_OK)
            ck_abort_msg("%s", err.message);
        obey(worker, &message.command);
        trace(worker, batch.session, &message.command);
        worker->sequence = batch.sequence++;
        worker->debt += dref_command_cost(&message.command, next.size);
    }
}

static void take_answer(end *client, const dref_answer *answer)
{
    client->error = answer->error ? *answer->error : (dref_error){0};
    client->opened = (uint64_t)answer->header.scalar.integer;
    if (answer->head.size > 0 && answer->head.size < sizeof client->report)
        memcpy(memset(client->report, 0, sizeof client->report), answer->head.data,
               answer->head.size);
}

static void perform(void *context, const dref_action *action)
{
    (void)context;
    end *to = &ends[action->connection];
    const dref_message *message = action->message;

    switch (message ? (int)message->kind : -1) {
    case -1:
        to->closed = true;
        break;
    case DREF_MESSAGE_REFUSED:
        to->refusal = *message->notice.error;
        break;
    case DREF_MESSAGE_WELCOME:
        to->incarnation = message->welcome.incarnation;
        break;
    case DREF_MESSAGE_SESSION:
        to->session = message->session.id;
        to->sessions_heard++;
        break;
    case DREF_MESSAGE_LEASE:
        if (to->leases++ == 0)
            to->next_reg = message->lease.first;
        break;
    case DREF_MESSAGE_CREDIT:
        to->credit_returned += message->credit;
        break;
    case DREF_MESSAGE_PING:
        to->ping = message->ping;
        break;
    case DREF_MESSAGE_LOST:
    case DREF_MESSAGE_FAILURE:
        to->error = *message->notice.error;
        to->notices++;
        break;
    case DREF_MESSAGE_ANSWER:
        take_answer(to, &message->answer);
        break;
    case DREF_MESSAGE_NAME:
        to->debt += dref_naming_cost(&message->naming);
        break;
    case DREF_MESSAGE_PACE:
        if (to->slice_count == DREF_COUNT(to->slices))
            to->slice_count--;
        to->slices[to->slice_count++] = message->slice;
        break;
    case DREF_MESSAGE_STOP:
        to->stop = message->stop;
        to->stops++;
        break;
    case DREF_MESSAGE_BATCH:
        obey_batch(to, message->batch);
        break;
    default:
        break;
    }
}

/* ---- What the ends do ---- */

static bool is_clogged(void *context, uint64_t who)
{
    (void)context;
    return ends[who].is_clogged;
}

void finish_slices(uint64_t worker, int64_t command_ns)
{
    end *self = &ends[worker];
    for (int left = self->slice_count; left > 0; left--) {
        dref_message mark = {.kind = DREF_MESSAGE_PACE, .slice = self->slices[0]};
        mark.slice.busy_ns = mark.slice.commands * (uint64_t)command_ns;
        mark.slice.has_stopped = self->has_stopped;
        memmove(self->slices, self->slices + 1,
                (size_t)--self->slice_count * sizeof(dref_pace_mark));
        dref_core_step(
            core,
            &(dref_event){.kind = DREF_EVENT_MESSAGE, .connection = worker, .message = &mark});
    }
    dref_core_step(core, &(dref_event){.kind = DREF_EVENT_QUIET});
}

static bool finish_quick_slices(void)
{
    bool any = false;
    for (uint64_t who = 0; who < ENDS; who++) {
        if (ends[who].slice_count > 0 && !ends[who].is_slow) {
            finish_slices(who, 1);
            any = true;
        }
    }
    return any;
}

void happen(dref_event_kind kind, uint64_t who)
{
    dref_core_step(core, &(dref_event){.kind = kind, .connection = who, .reason = "it hung up"});
    dref_core_step(core, &(dref_event){.kind = DREF_EVENT_QUIET});
    while (finish_quick_slices())
        continue;
}

void say(uint64_t who, dref_message message)
{
    dref_bytes_truncate(&frame, 0);
    if (dref_encode(&frame, &message, &err) != DREF_OK)
        ck_abort_msg("%s", err.message);
    dref_core_step(
        core, &(dref_event){DREF_EVENT_MESSAGE, who, &message, dref_bytes_view(&frame), NULL, 0});
    happen(DREF_EVENT_QUIET, 0);
}

static void join_as(uint64_t who, const char *name, dref_gpu_info gpu)
{
    dref_join offer = {.pid = 42, .revision = DREF_PROTOCOL_REVISION, .gpu = gpu};
    memcpy(offer.name, name, strlen(name) + 1);
    happen(DREF_EVENT_OPENED, who);
    say(who, dref_hello_message());
    say(who, (dref_message){.kind = DREF_MESSAGE_JOIN, .join = &offer});
}

void join(uint64_t who, const char *name)
{
    join_as(who, name, (dref_gpu_info){0});
}

void join_with_gpu(uint64_t who, const char *name)
{
    join_as(who, name, (dref_gpu_info){.uuid = "GPU-1"});
}

void connect_to(uint64_t who, const char *const *workers, size_t count)
{
    happen(DREF_EVENT_OPENED, who);
    say(who, dref_hello_message());
    say(who, (dref_message){.kind = DREF_MESSAGE_CONNECT, .connect = {workers, count}});
}

void order(uint64_t who, dref_command command)
{
    command.line = (int32_t)who;
    say(who, (dref_message){.kind = DREF_MESSAGE_COMMAND, .command = command});
}

uint64_t make(uint64_t who)
{
    dref_operand fresh = {.reg = ends[who].next_reg++, .use = DREF_USE_FRESH};
    order(who, (dref_command){.op = DREF_OPCODE_ALLOC, .outputs = &fresh, .output_count = 1});
    return fresh.reg;
}

void use(uint64_t who, uint64_t reg, dref_use how)
{
    dref_operand input = {.reg = reg, .use = how};
    order(who, (dref_command){.op = DREF_OPCODE_FREE, .inputs = &input, .input_count = 1});
}

dref_status request(uint64_t who, dref_message_kind kind, const char *name, uint64_t reg)
{
    say(who, (dref_message){.kind = kind, .request = {.id = 1, .name = name, .reg = reg}});
    return dref_error_copy(&err, &ends[who].error);
}

void repay(uint64_t worker)
{
    int64_t debt = ends[worker].debt;
    ends[worker].debt = 0;
    say(worker, (dref_message){.kind = DREF_MESSAGE_CREDIT, .credit = debt});
}

void answer_ping(uint64_t worker)
{
    say(worker, (dref_message){.kind = DREF_MESSAGE_STATE, .state.ping = ends[worker].ping});
}

void flood(uint64_t who, int count)
{
    for (int i = 0; i < count; i++)
        order(who, (dref_command){.op = DREF_OPCODE_RELEASE});
}

void start_core(void)
{
    dref_core_config config = {.epoch = 3,
                               .pid = 1,
                               .heartbeat_limit_ns = 5 * DREF_SECOND,
                               .perform = perform,
                               .is_clogged = is_clogged,
                               .started = STARTED};
    memset(ends, 0, sizeof ends);
    ASSERT_OK(dref_core_create(&config, &core, &err));
}

void set_up(void)
{
    dref_bytes_extend(&frame, 4096);
    start_core();
    join(W1, "w1");
    join(W0, "w0");
    connect_to(ALICE, NULL, 0);
    connect_to(BOB, NULL, 0);
}

void tear_down(void)
{
    dref_core_destroy(core);
    dref_decoder_fini(&decoder);
    dref_bytes_fini(&frame);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}
