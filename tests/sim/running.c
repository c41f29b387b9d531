/* Runs of programs, as a client starts and steers them. Each is unrolled into the history first. */
#include "tests/sim/client.h"

enum {
    MOST_ITERATIONS = 16
};

typedef struct parameters {
    int64_t values[SIM_PARAMETERS];
    int64_t strides[SIM_PARAMETERS];
} parameters;

/* ---- Unrolling ---- */

static sim_register *resolve(const sim_handle *handle, sim_register *const *temporaries)
{
    return dref_is_local(handle->id) ? temporaries[dref_local_index(handle->id)] : handle->reg;
}

static sim_op *add_part(sim_loop *loop, const sim_op *pattern, uint64_t iteration)
{
    sim_op *op = sim_op_add(loop->run->session, pattern->verb);
    sim_op made = *op;
    *op = *pattern;
    op->number = made.number;
    op->issued_at = made.issued_at;
    op->settled_at = op->heard_at = SIM_NEVER;
    op->loop = loop;
    op->iteration = iteration;
    sim_past.unrolled_count++;
    return op;
}

static void unroll(sim_loop *loop, const sim_program *program, const parameters *given,
                   uint64_t iteration)
{
    sim_register *temporaries[SIM_PARAMETERS + SIM_MAX_STEPS];
    int step_count = program->outline.step_count;

    for (const sim_step *step = program->steps; step < program->steps + step_count; step++) {
        sim_op *op = add_part(loop, &step->op, iteration);
        if (step->is_fresh) {
            sim_register *made = sim_alloc(sizeof *made);
            *made = (sim_register){++sim_past.register_count, op, .unnamed_at = SIM_NEVER};
            temporaries[dref_local_index(step->output.id)] = made;
        }

        for (int i = 0; i < 2; i++)
            op->inputs[i] = resolve(&step->inputs[i], temporaries);
        op->output = resolve(&step->output, temporaries);

        int index = op->parameter - 1;
        if (op->parameter)
            op->amount = (int)(given->values[index] + given->strides[index] * (int64_t)iteration);
        sim_trace("%s", sim_op_text(op));
    }

    const sim_op *run = loop->run;
    add_part(
        loop,
        &(sim_op){.verb = SIM_CLOSING, .session = run->session, .on = run->on, .step = step_count},
        iteration);
}

/* ---- Steering ---- */

typedef struct steering {
    sim_client *client;
    sim_loop *loop;
    dref_course course;
} steering;

/* It may come long after the run has ended. */
static void steer(void *subject)
{
    static const char *const words[] = {"resumes", "pauses", "cancels"};
    const steering *self = subject;
    sim_loop *loop = self->loop;
    if (self->client->has_ended || self->client->is_closing)
        return;

    sim_trace("s%d %s #%d", self->client->session.number, words[self->course], loop->run->number);
    sim_tallies[SIM_RUN_PAUSED] +=
        self->course == DREF_COURSE_PAUSE && !loop->run->sights[0].seen_at;
    if (self->course == DREF_COURSE_CANCEL)
        loop->cancelled_at = sim_moment();

    sim_socket_send(self->client->socket,
                    &(dref_message){.kind = DREF_MESSAGE_STEER,
                                    .steering = {(uint64_t)loop->run->number, self->course}});
}

static void steer_after(int64_t delay, steering plan)
{
    steering *kept = sim_alloc(sizeof *kept);
    *kept = plan;
    sim_after(delay, steer, kept);
}

/* A long pause lets a worker be lost, and come back, in mid-run. */
static void plan_steering(sim_client *client, sim_loop *loop)
{
    int64_t now = sim_span(DREF_MICROSECOND, 50 * DREF_MILLISECOND);
    bool is_paused = sim_one_in(4);
    bool is_cancelled = sim_one_in(5);
    if (is_paused) {
        steer_after(now, (steering){client, loop, DREF_COURSE_PAUSE});
        now += sim_span(sim_one_in(2) ? DREF_MILLISECOND : SIM_HEARTBEAT_LIMIT / 4,
                        SIM_HEARTBEAT_LIMIT);
        sim_faults_tempt();
    }

    if (is_cancelled)
        steer_after(now, (steering){client, loop, DREF_COURSE_CANCEL});
    if (is_paused && (!is_cancelled || sim_one_in(2)))
        steer_after(now + DREF_MICROSECOND, (steering){client, loop, DREF_COURSE_GO});
}

/* ---- Starting ---- */

static void set_parameter(parameters *given, int parameter, int64_t value, int64_t stride)
{
    given->values[parameter - 1] = value;
    given->strides[parameter - 1] = stride;
}

/* Amounts that pass through the ranks make assertions fail in some iterations. */
static parameters choose_parameters(uint64_t stops_at)
{
    parameters given;
    bool is_unlucky = sim_one_in(4);
    set_parameter(&given, SIM_BUMP_PARAMETER, is_unlucky ? 2 + sim_below(8) : 10 + sim_below(4),
                  is_unlucky ? -1 - sim_below(3) : sim_below(3));
    set_parameter(&given, SIM_COUNTDOWN_PARAMETER, (int64_t)stops_at, -1);
    set_parameter(&given, SIM_FLAG_PARAMETER, 0, sim_one_in(2));
    return given;
}

void sim_client_run(sim_client *client, const sim_program *program, int room)
{
    sim_loop *loop = sim_alloc(sizeof *loop);
    sim_op *run = sim_op_add(&client->session, SIM_RUN);
    int most = DREF_MIN_OF((room - 1) / (program->outline.step_count + 1), MOST_ITERATIONS);
    uint64_t length =
        sim_one_in(32)
            ? 0
            : DREF_MIN_OF((uint64_t)sim_span(2, MOST_ITERATIONS) - sim_one_in(4), (uint64_t)most);
    *loop = (sim_loop){&program->outline, run, length, length, .cancelled_at = SIM_NEVER};
    run->loop = loop;

    bool is_stopped = program->counts_down && length > 0 && !sim_one_in(3);
    if (is_stopped)
        loop->repeat = sim_one_in(2) ? UINT64_MAX : length + (uint64_t)sim_below(3);

    parameters given = choose_parameters(is_stopped ? length - 1 : length);
    sim_trace("%s", sim_op_text(run));
    sim_tallies[SIM_RUN_ISSUED]++;
    for (uint64_t iteration = 0; iteration < length; iteration++)
        unroll(loop, program, &given, iteration);

    dref_command command = {
        .op = DREF_OPCODE_RUN,
        .request = (uint64_t)run->number,
        .run = {program->id, loop->repeat, given.values, SIM_PARAMETERS, given.strides,
                SIM_PARAMETERS},
    };
    sim_client_expect(client, run, run->on);
    sim_client_send(client, &command);
    plan_steering(client, loop);
}
