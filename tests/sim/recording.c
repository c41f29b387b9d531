/* Programs: making one up, and sending it. */
#include "tests/sim/client.h"

typedef struct draft {
    sim_client *client;
    sim_program *program;
    uint64_t ramps[SIM_MAX_STEPS]; /* the temporaries that any step can take */
    int ramp_count;
} draft;

/* ---- Operands ---- */

static sim_capture *capture(sim_outline *outline, const sim_handle *handle)
{
    for (int i = 0; i < outline->capture_count; i++) {
        if (outline->captures[i].id == handle->id)
            return &outline->captures[i];
    }

    sim_capture *added = &outline->captures[outline->capture_count++];
    *added = (sim_capture){.id = handle->id, .reg = handle->reg};
    return added;
}

static sim_handle choose_operand(draft *self)
{
    if (self->ramp_count > 0 && sim_one_in(2))
        return (sim_handle){.id = self->ramps[sim_below(self->ramp_count)]};

    const sim_handle *handle = sim_workload_choose_handle(self->client);
    capture(&self->program->outline, handle);
    return *handle;
}

static void write_to(draft *self, sim_step *step, sim_handle output)
{
    step->output = output;
    if (output.reg)
        capture(&self->program->outline, &output)->writers |= step->op.on;
}

static void make_temporary(draft *self, sim_step *step)
{
    step->output.id = dref_local((size_t)self->program->local_count++);
    step->is_fresh = true;
}

/* ---- Steps ---- */

static unsigned everywhere(const draft *self)
{
    return (1U << self->client->session.lineup->size) - 1;
}

static sim_step *add_step(draft *self, sim_verb verb)
{
    sim_program *program = self->program;
    sim_step *step = &program->steps[program->outline.step_count];
    step->op = (sim_op){.verb = verb,
                        .session = &self->client->session,
                        .on = everywhere(self),
                        .step = program->outline.step_count++};
    sim_workload_choose_details(&step->op);
    return step;
}

/* A constant amount that fails, or a temporary that some ranks lack, fails in every iteration. */
static void add_work(draft *self)
{
    static const sim_verb verbs[] = {
        SIM_COPY,      SIM_COPY,   SIM_ADD,  SIM_ADD,       SIM_ADD,       SIM_BUMP,
        SIM_BUMP,      SIM_BUMP,   SIM_BUMP, SIM_ALLREDUCE, SIM_ALLREDUCE, SIM_ALLREDUCE,
        SIM_BROADCAST, SIM_REDUCE, SIM_SEND, SIM_BARRIER,
    };
    sim_verb verb = verbs[sim_below(DREF_COUNT(verbs))];
    sim_step *step = add_step(self, verb);
    if (verb == SIM_BARRIER)
        return;

    for (int i = 0; i < (verb == SIM_ADD ? 2 : 1); i++)
        step->inputs[i] = choose_operand(self);
    if (verb == SIM_BUMP && !sim_one_in(3))
        step->op.parameter = SIM_BUMP_PARAMETER;

    bool is_whole = step->op.on == everywhere(self) && verb != SIM_REDUCE && verb != SIM_SEND;
    if (verb == SIM_BUMP && sim_one_in(2))
        write_to(self, step, step->inputs[0]);
    else if (sim_one_in(2))
        write_to(self, step, choose_operand(self));
    else
        make_temporary(self, step);

    if (step->is_fresh && (is_whole || sim_one_in(4)))
        self->ramps[self->ramp_count++] = step->output.id;
}

/* This is how a program usually hands a result on to its next iteration. */
static void add_carry(draft *self)
{
    sim_step *step = add_step(self, SIM_COPY);
    step->inputs[0].id = self->ramps[sim_below(self->ramp_count)];
    write_to(self, step, *sim_workload_choose_handle(self->client));
}

static void add_emit(draft *self)
{
    sim_step *step = add_step(self, SIM_EMIT);
    step->op.on = 1;
    if (sim_one_in(8))
        step->op.parameter = SIM_BUMP_PARAMETER;
    else
        step->inputs[0] = choose_operand(self);

    make_temporary(self, step);
    self->program->outline.emit_count++;
}

/* It is mostly a test, but may be a parameter, or a whole ramp, which is refused. */
static void add_condition(draft *self)
{
    sim_program *program = self->program;
    sim_step *test = sim_one_in(6) ? NULL : add_step(self, SIM_TEST);
    if (test) {
        test->op.parameter = SIM_COUNTDOWN_PARAMETER;
        test->inputs[0] = choose_operand(self);
        make_temporary(self, test);
    }

    sim_step *step = add_step(self, SIM_STOP_IF);
    if (test)
        step->inputs[0] = test->output;
    else if (sim_one_in(4))
        step->inputs[0] = choose_operand(self);
    else
        step->op.parameter = SIM_FLAG_PARAMETER;

    make_temporary(self, step);
    program->counts_down |= test && test->op.on & step->op.on;
    program->outline.may_stop = true;
}

static void add_steps(draft *self)
{
    int length = 1 + sim_below(SIM_MAX_STEPS - 3);
    int emit_odds = sim_one_in(3) ? 0 : 4;
    int stop_odds = sim_one_in(2) ? 0 : 8;

    while (self->program->outline.step_count < length) {
        if (sim_one_in(emit_odds))
            add_emit(self);
        else if (sim_one_in(stop_odds))
            add_condition(self);
        else
            add_work(self);
    }
    if (self->ramp_count > 0 && sim_one_in(2))
        add_carry(self);
    if (stop_odds && !self->program->outline.may_stop)
        add_condition(self);
}

/* ---- Sending ---- */

static void encode_step(sim_client *client, sim_step *step)
{
    dref_operand inputs[] = {{.reg = step->inputs[0].id}, {.reg = step->inputs[1].id}};
    dref_operand output = {.reg = step->output.id,
                           .use = step->is_fresh ? DREF_USE_FRESH : DREF_USE_BORROW};
    dref_command command = {.inputs = inputs,
                            .input_count = (size_t)(inputs[0].reg != 0) + (inputs[1].reg != 0),
                            .outputs = &output,
                            .output_count = output.reg != 0};
    if (step->op.on != (1U << client->session.lineup->size) - 1)
        command.on.words[0] = step->op.on;
    sim_client_send_op(client, &step->op, &command);
}

static void send_program(sim_client *client, sim_program *program)
{
    const sim_outline *outline = &program->outline;
    dref_bytes steps = {0};
    client->recording = &steps;
    for (int i = 0; i < outline->step_count; i++)
        encode_step(client, &program->steps[i]);
    client->recording = NULL;

    dref_operand captures[SIM_TASK_COUNT + SIM_MAX_CAPTURES] = {0};
    dref_op_record record = {program->id, SIM_PARAMETERS, captures, 0, dref_bytes_view(&steps)};
    for (sim_task task = 0; task < SIM_TASK_COUNT; task++)
        captures[record.capture_count++].reg = client->functions[task];
    for (int i = 0; i < outline->capture_count; i++)
        captures[record.capture_count++].reg = outline->captures[i].id;

    sim_client_send(client, &(dref_command){.op = DREF_OPCODE_RECORD, .record = record});
    dref_bytes_fini(&steps);
}

const sim_program *sim_client_record(sim_client *client)
{
    sim_program *program = sim_alloc(sizeof *program);
    program->id = sim_moment();
    program->local_count = SIM_PARAMETERS;

    sim_trace("s%d records a program", client->session.number);
    add_steps(&(draft){.client = client, .program = program});
    send_program(client, program);
    return program;
}

void sim_client_discard(sim_client *client, const sim_program *program)
{
    for (int i = 0; i < SIM_MAX_REQUESTS; i++) {
        const sim_op *op = client->requests[i].op;
        sim_tallies[SIM_RUN_OF_DISCARDED] +=
            op && op->loop && op->loop->outline == &program->outline;
    }

    sim_trace("s%d discards a program", client->session.number);
    sim_client_send(client, &(dref_command){.op = DREF_OPCODE_DISCARD, .record.id = program->id});
}
