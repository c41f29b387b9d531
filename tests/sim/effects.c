/* The arithmetic of the model, and the rules by which a command fails or passes a claim on. */
#include "tests/sim/cell.h"

/* A command on one rank, or a collective on all its members. */
typedef struct job {
    const sim_op *op;
    sim_effect *effect;
    const sim_values *terms[SIM_MAX_WORKERS]; /* the inputs that it needs */
    int term_count;
    sim_causes causes;
    bool is_skipped;
    bool is_sure; /* no input can be claimed */
} job;

static void take_input(job *self, const sim_cell *input, bool is_needed)
{
    sim_causes_merge(&self->causes, &input->causes);
    self->is_skipped |= !sim_values_any(&input->values);
    self->is_sure &= !sim_causes_any(&input->causes);
    if (is_needed)
        self->terms[self->term_count++] = &input->values;
}

static void may_fail(job *self, dref_status code)
{
    self->effect->codes |= 1U << code;
    sim_causes_add(&self->causes, self->op->number);
}

static dref_status disagreement(const sim_op *op)
{
    return op->verb == SIM_ADD ? DREF_INVALID_ARGUMENT : DREF_MISMATCH;
}

/* Adds to `sums` all that the terms from `next` on can add to `sum`. */
static void add_up(job *self, int next, sim_content sum, sim_values *sums)
{
    if (next == self->term_count) {
        sim_values_add(sums, sum);
        return;
    }

    const sim_values *term = self->terms[next];
    for (const sim_content *item = term->items; item < term->items + term->count; item++) {
        if (next > 0 && item->length > 0 && item->length != sum.length)
            may_fail(self, disagreement(self->op));
        else if (item->length > 0)
            add_up(self, next + 1,
                   (sim_content){item->length, sum.base + item->base, sum.slope + item->slope,
                                 sum.is_garbage || item->is_garbage},
                   sums);
    }
}

/* Every op but a put is a sum of its terms, and of `extra`. */
static sim_values work_out(job *self, int extra)
{
    sim_values sums = {0};
    for (int i = 0; i < self->term_count; i++) {
        sums.is_open |= self->terms[i]->is_open;
        if (sim_values_allow(self->terms[i], (sim_content){0}))
            may_fail(self, DREF_ABSENT);
    }
    if (sums.is_open)
        may_fail(self, disagreement(self->op));

    add_up(self, 0, (sim_content){.base = (uint32_t)extra}, &sums);
    self->effect->must_fail |= self->is_sure && !sim_values_any(&sums);
    return self->is_skipped ? (sim_values){0} : sums;
}

static sim_values test(const sim_values *inputs, int countdown)
{
    sim_values truths = {0};
    for (uint32_t truth = countdown == 0; inputs->is_open && truth <= 1; truth++)
        sim_values_add(&truths, (sim_content){.length = 1, .base = truth});
    for (const sim_content *item = inputs->items; item < inputs->items + inputs->count; item++)
        sim_values_add(
            &truths, (sim_content){1, sim_test_holds(item->base, countdown), 0, item->is_garbage});
    return truths;
}

/* A condition is absent, or has one element. */
static sim_values check_condition(job *self)
{
    const sim_values *input = self->terms[0];
    sim_values conditions = {.is_open = input->is_open};
    if (input->is_open)
        may_fail(self, DREF_INVALID_ARGUMENT);

    for (const sim_content *item = input->items; item < input->items + input->count; item++) {
        if (item->length > 1)
            may_fail(self, DREF_INVALID_ARGUMENT);
        else
            sim_values_add(&conditions, *item);
    }
    self->effect->must_fail |= self->is_sure && !sim_values_any(&conditions);
    return conditions;
}

static void work_alone(const sim_op *op, int rank, sim_cell *const inputs[2], sim_effect *effect)
{
    sim_cell *output = &effect->outputs[rank];
    if (op->verb == SIM_PUT) {
        sim_content content = op->content;
        content.base += (uint32_t)rank;
        sim_values_add(&output->values, content);
        return;
    }

    if (!inputs[0]) {
        sim_values_add(&output->values, (sim_content){.length = 1, .base = (uint32_t)op->amount});
        return;
    }

    const sim_run *run = &op->runs[rank];
    job self = {.op = op, .effect = effect, .is_sure = !run->was_halted};
    for (int i = 0; i < 2 && inputs[i]; i++)
        take_input(&self, inputs[i], true);

    output->values = op->verb == SIM_STOP_IF
                         ? check_condition(&self)
                         : work_out(&self, op->verb == SIM_BUMP ? op->amount : 0);
    if (op->verb == SIM_TEST)
        output->values = test(&output->values, op->amount);
    if (op->verb == SIM_BUMP && op->amount == rank) {
        may_fail(&self, DREF_ASSERTION);
        effect->must_fail |= self.is_sure;
        output->values = (sim_values){0};
    }
    output->causes = self.causes;
}

static bool receives(const sim_op *op, int rank)
{
    if (op->verb == SIM_REDUCE)
        return rank == op->root;
    return op->verb != SIM_SEND || rank == op->receiver;
}

static void work_together(const sim_op *op, sim_cell *inputs[][2], sim_effect *effect)
{
    job self = {.op = op, .effect = effect, .is_sure = true};
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        const sim_run *run = &op->runs[rank];
        if (!sim_op_is_on(op, rank))
            continue;

        if (inputs[rank][0])
            take_input(&self, inputs[rank][0], op->verb <= SIM_REDUCE || rank == op->root);
        if (!run->life || run->was_halted || run->shortage) {
            self.is_skipped = true;
            self.is_sure = false;
        }
        if (run->was_halted)
            sim_causes_add(&self.causes, SIM_CAUSE_CANCEL);
        if (run->shortage || run->was_starved)
            sim_causes_add(&self.causes, SIM_CAUSE_MEMORY);
    }

    sim_values sums = work_out(&self, 0);
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        effect->outputs[rank].causes = self.causes;
        if (receives(op, rank))
            effect->outputs[rank].values = sums;
        else if (sim_values_any(&sums))
            sim_values_add(&effect->outputs[rank].values, (sim_content){0});
    }
}

void sim_effect_work_out(const sim_op *op, sim_cell *inputs[][2], sim_effect *out_effect)
{
    *out_effect = (sim_effect){0};
    if (op->verb >= SIM_ALLREDUCE) {
        work_together(op, inputs, out_effect);
        return;
    }

    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        if (sim_op_is_on(op, rank) && op->runs[rank].life)
            work_alone(op, rank, inputs[rank], out_effect);
    }
}
