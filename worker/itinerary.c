#include "worker/itinerary.h"

#include <string.h>

#include "common/memory.h"
#include "worker/arithmetic.h"
#include "worker/callee.h"
#include "worker/group_exchange.h"
#include "worker/ops.h"
#include "worker/trace.h"

enum {
    SHARED_CALLS = 64 /* how far back a step looks for a plan that would serve it too */
};

typedef struct planner {
    dref_itinerary *itinerary;
    const dref_worker_program *program;
    dref_step step; /* in hand, with its inputs set */
    size_t index;
    const dref_form *forms; /* of its outputs */

    dref_planned_value **locals; /* what each holds by now */
    dref_planned_value *absent;
    dref_extent *cells;
    dref_extent **last_cell;
} planner;

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory to plan a program");
}

static void *allocate(planner *self, size_t count, size_t size)
{
    return dref_arena_alloc(&self->itinerary->parts, count, size);
}

/* ---- Values. A function that gives one gives NULL if memory has run out. ---- */

static dref_planned_value *add_value(planner *self, dref_planned_value value)
{
    dref_planned_value *added = allocate(self, 1, sizeof *added);
    if (added) {
        *added = value;
        added->next = self->itinerary->values;
        self->itinerary->values = added;
    }
    return added;
}

static dref_planned_value *in_new_cell(planner *self, const dref_type *type)
{
    dref_cell *cell = allocate(self, 1, sizeof *cell);
    if (!cell)
        return NULL;

    size_t size = dref_type_bytes(type);
    cell->extent = (dref_extent){.size = size, .born = self->index, .dies = self->index};
    cell->view = (dref_buffer){.size = size, .references = 2};
    *self->last_cell = &cell->extent;
    self->last_cell = &cell->extent.next;

    dref_item item = {.kind = DREF_KIND_TENSOR, .buffer = &cell->view, .type = *type};
    return add_value(self, (dref_planned_value){.item = item, .cell = cell});
}

static dref_planned_value *in_place_of(planner *self, const dref_planned_value *other,
                                       const dref_type *type)
{
    dref_planned_value value = *other;
    value.item.type = *type;
    return add_value(self, value);
}

static dref_planned_value *value_of(planner *self, uint64_t reg)
{
    if (dref_is_local(reg))
        return self->locals[dref_local_index(reg)];

    dref_home *home = &self->itinerary->homes[dref_listing_capture(&self->program->listing, reg)];
    if (!home->value) {
        const dref_slot *slot = dref_table_slot(&self->step.shop->table, reg);
        home->value = add_value(self, (dref_planned_value){.item = slot->item, .home = home});
    }
    return home->value;
}

static void keep_until(const dref_planned_value *value, size_t step)
{
    if (value->cell)
        value->cell->extent.dies = DREF_MAX_OF(value->cell->extent.dies, step);
}

static bool share_memory(const dref_planned_value *a, const dref_planned_value *b)
{
    return a && b && a->item.kind == DREF_KIND_TENSOR && a->cell == b->cell && a->home == b->home;
}

/* How many of the step's inputs are in the value's memory. */
static size_t count_readers(const planner *self, const dref_leg *leg,
                            const dref_planned_value *value)
{
    size_t count = 0;
    for (size_t i = 0; i < self->step.command->input_count; i++)
        count += share_memory(value, leg->inputs[i]);
    return count;
}

/* ---- Calls ---- */

static bool is_same_scalar(const dref_scalar *a, const dref_scalar *b)
{
    if (a->kind != b->kind)
        return false;
    if (a->kind == DREF_KIND_STRING)
        return strcmp(a->string, b->string) == 0;
    return a->kind == DREF_KIND_BOOL ? a->boolean == b->boolean : a->integer == b->integer;
}

static bool is_same_callee(const dref_plan_request *a, const dref_plan_request *b)
{
    if (a->function != b->function || a->arg_count != b->arg_count ||
        a->attr_count != b->attr_count || (!a->function && strcmp(a->builtin, b->builtin) != 0))
        return false;

    for (size_t i = 0; i < a->attr_count; i++) {
        if (strcmp(a->attrs[i].name, b->attrs[i].name) != 0 ||
            !is_same_scalar(&a->attrs[i].value, &b->attrs[i].value))
            return false;
    }
    return true;
}

static dref_planned_value *scalar_source(dref_planned_value *argument)
{
    return argument && argument->item.kind != DREF_KIND_TENSOR ? argument : NULL;
}

static bool serves(const dref_planned_call *call, const dref_callee *callee, const dref_leg *leg)
{
    if (!is_same_callee(&call->request, &callee->request))
        return false;

    for (size_t i = 0; i < callee->request.arg_count; i++) {
        const dref_task_arg *has = &call->args[i];
        const dref_task_arg *needs = &callee->args[i];
        if (call->sources[i] != scalar_source(leg->inputs[callee->first + i]) ||
            !is_same_scalar(&has->scalar, &needs->scalar) ||
            !dref_type_equal(&has->type, &needs->type))
            return false;
    }
    return true;
}

static dref_status add_call(planner *self, const dref_callee *callee, dref_leg *leg,
                            dref_error *err)
{
    size_t count = callee->request.arg_count;
    dref_planned_call *call = allocate(self, 1, sizeof *call);
    if (!call || !(call->args = allocate(self, count, sizeof *call->args)) ||
        !(call->sources = allocate(self, count, sizeof(dref_planned_value *))))
        return no_memory(err);

    call->request = callee->request;
    call->request.args = call->args;
    for (size_t i = 0; i < count; i++) {
        call->args[i] = callee->args[i];
        call->sources[i] = scalar_source(leg->inputs[callee->first + i]);
        call->varies |= call->sources[i] != NULL;
    }

    DREF_TRY(dref_plan_create(self->step.shop->library, &call->request, &call->plan, err));
    call->next = self->itinerary->calls;
    leg->call = self->itinerary->calls = call;
    return DREF_OK;
}

static dref_status find_call(planner *self, const dref_callee *callee, dref_leg *leg,
                             dref_error *err)
{
    leg->call = self->itinerary->calls;
    for (int age = 0; leg->call && age < SHARED_CALLS; age++) {
        if (serves(leg->call, callee, leg))
            return DREF_OK;
        leg->call = leg->call->next;
    }
    return add_call(self, callee, leg, err);
}

/* An output that shares `input` takes its place if nobody could see the old contents again. */
static void place_shared(planner *self, dref_leg *leg, size_t output, size_t input)
{
    const dref_operand *source = &self->step.command->inputs[input];
    dref_planned_value *old = leg->inputs[input];
    bool is_given_up =
        source->reg == self->step.command->outputs[output].reg || source->use == DREF_USE_LAST;
    bool is_its_own = old->cell ? !old->cell->is_aliased : !dref_is_local(source->reg);

    dref_planned_output *planned = &leg->outputs[output];
    if (is_given_up && is_its_own && count_readers(self, leg, old) == 1) {
        planned->value = old->cell ? in_place_of(self, old, &self->forms[output].type) : old;
    } else {
        planned->value = in_new_cell(self, &self->forms[output].type);
        planned->seed = old;
    }
}

/* A step that fails must leave a capture as it was, unless it writes that in place. On the host,
 * where no graph knows its address, a capture takes over the buffer that a collective has filled.
 */
static void place_fresh(planner *self, dref_leg *leg, size_t output, bool may_fail)
{
    dref_planned_output *planned = &leg->outputs[output];
    bool trades = leg->kind == DREF_LEG_COLLECTIVE && self->step.shop->backend->ops->host_address;
    if (self->forms[output].kind == DREF_KIND_ABSENT)
        planned->value = self->absent;
    else if (planned->home &&
             (trades || (!may_fail && count_readers(self, leg, planned->home->value) == 0)))
        planned->value = planned->home->value;
    else
        planned->value = in_new_cell(self, &self->forms[output].type);
}

static dref_status plan_call(planner *self, dref_leg *leg, dref_error *err)
{
    dref_callee callee;
    DREF_TRY(dref_callee_init(&callee, &self->step, err));
    DREF_TRY(find_call(self, &callee, leg, err));

    const dref_plan *plan = leg->call->plan;
    leg->kind = DREF_LEG_CALL;
    for (size_t i = 0; i < plan->output_count; i++) {
        if (plan->shares[i] >= 0)
            place_shared(self, leg, i, callee.first + (size_t)plan->shares[i]);
        else
            place_fresh(self, leg, i, plan->may_fault || leg->call->varies);
    }
    return DREF_OK;
}

/* ---- Other steps ---- */

static dref_status refuse_scalar(const planner *self, dref_error *err)
{
    return dref_fail(err, DREF_UNSUPPORTED, "step %zu writes a scalar", self->index);
}

static dref_status plan_arithmetic(planner *self, dref_leg *leg, dref_error *err)
{
    dref_planned_value result = {0};
    if (leg->outputs[0].home)
        return refuse_scalar(self, err);
    DREF_TRY(dref_arithmetic_run(&self->step, &result.item, err));

    leg->kind = DREF_LEG_ARITHMETIC;
    leg->outputs[0].value = add_value(self, result);
    return DREF_OK;
}

/* A temporary may stand for another value, as long as that will not change. */
static dref_status plan_sharing(planner *self, dref_leg *leg, dref_error *err)
{
    dref_planned_value *input = leg->inputs[0];
    dref_planned_output *planned = &leg->outputs[0];
    bool is_tensor = self->forms[0].kind == DREF_KIND_TENSOR;
    if (!input || (planned->home && !is_tensor && self->forms[0].kind != DREF_KIND_ABSENT))
        return refuse_scalar(self, err);

    if (!is_tensor) {
        planned->value = input;
    } else if (planned->home || (input->home && input->home->is_written)) {
        leg->kind = DREF_LEG_COPY;
        leg->stripe = dref_stripe_run(0, dref_type_bytes(&input->item.type));
        place_fresh(self, leg, 0, false);
    } else {
        planned->value = in_place_of(self, input, &self->forms[0].type);
        if (input->cell && self->step.command->inputs[0].use != DREF_USE_LAST)
            input->cell->is_aliased = true;
    }
    return DREF_OK;
}

static dref_status plan_slice(planner *self, dref_leg *leg, dref_error *err)
{
    dref_part part;
    DREF_TRY(dref_slice_part(&self->step.command->slice, &self->step.inputs[0]->type, &part, err));

    leg->kind = DREF_LEG_COPY;
    leg->stripe = part.stripe;
    place_fresh(self, leg, 0, false);
    return DREF_OK;
}

static dref_status plan_collective(planner *self, dref_leg *leg, dref_error *err)
{
    dref_team team;
    dref_team_init(&team, &self->step);
    bool has_output = self->step.command->output_count > 0;
    if (team.count == 1 && has_output && self->forms[0].kind == DREF_KIND_TENSOR)
        return plan_sharing(self, leg, err);

    leg->kind = DREF_LEG_COLLECTIVE;
    if (has_output)
        place_fresh(self, leg, 0, true);
    if (team.count == 1 || !has_output || !self->step.shop->backend->graphs)
        return DREF_OK;

    leg->terms = allocate(self, 1, sizeof *leg->terms + (size_t)team.count * sizeof(dref_type));
    return leg->terms ? DREF_OK : no_memory(err);
}

static dref_status plan_op(planner *self, dref_leg *leg, dref_error *err)
{
    const dref_command *command = self->step.command;
    switch (command->op) {
    case DREF_OPCODE_CALL:
        return dref_is_arithmetic(&self->step) ? plan_arithmetic(self, leg, err)
                                               : plan_call(self, leg, err);
    case DREF_OPCODE_COLLECTIVE:
        return plan_collective(self, leg, err);
    case DREF_OPCODE_ALLOC:
        leg->kind = DREF_LEG_ZERO;
        place_fresh(self, leg, 0, false);
        return DREF_OK;
    case DREF_OPCODE_SLICE:
        return plan_slice(self, leg, err);
    default:
        return plan_sharing(self, leg, err);
    }
}

/* ---- A whole iteration ---- */

static dref_status find_operands(planner *self, dref_leg *leg, dref_error *err)
{
    const dref_command *command = self->step.command;
    for (size_t i = 0; i < command->input_count; i++) {
        uint64_t reg = command->inputs[i].reg;
        leg->inputs[i] = reg ? value_of(self, reg) : NULL;
        if (reg && !leg->inputs[i])
            return no_memory(err);
        self->step.inputs[i] = reg ? &leg->inputs[i]->item : NULL;
    }

    for (size_t i = 0; i < command->output_count; i++) {
        if (dref_is_local(command->outputs[i].reg))
            continue;

        dref_planned_value *present = value_of(self, command->outputs[i].reg);
        if (!present)
            return no_memory(err);
        leg->outputs[i].home = present->home;
    }
    return DREF_OK;
}

static dref_status plan_leg(planner *self, dref_leg *leg, dref_error *err)
{
    const dref_command *command = self->step.command;
    leg->inputs = allocate(self, command->input_count, sizeof(dref_planned_value *));
    leg->outputs = allocate(self, command->output_count, sizeof *leg->outputs);
    if (!leg->inputs || !leg->outputs)
        return no_memory(err);

    bool takes_part = dref_command_is_on(command, self->step.roster->rank);
    if (takes_part) {
        DREF_TRY(find_operands(self, leg, err));
        DREF_TRY(plan_op(self, leg, err));
        self->forms += command->output_count;
    }

    for (size_t i = 0; i < command->output_count; i++) {
        uint64_t reg = command->outputs[i].reg;
        dref_planned_value **value = &leg->outputs[i].value;
        if (!takes_part && command->outputs[i].use == DREF_USE_FRESH)
            *value = self->absent;
        if (takes_part && !*value)
            return no_memory(err);

        if (*value && dref_is_local(reg)) {
            self->locals[dref_local_index(reg)] = *value;
            keep_until(*value, self->program->last_steps[dref_local_index(reg)]);
        }
    }
    return DREF_OK;
}

static dref_status plan_all(planner *self, const int64_t *parameters, dref_error *err)
{
    const dref_listing *listing = &self->program->listing;
    dref_itinerary *made = self->itinerary;
    made->legs = allocate(self, listing->step_count, sizeof *made->legs);
    made->homes = allocate(self, listing->capture_count, sizeof *made->homes);
    made->parameters = allocate(self, listing->parameter_count, sizeof *made->parameters);
    self->locals = allocate(self, listing->local_count, sizeof(dref_planned_value *));
    self->absent = add_value(self, (dref_planned_value){.item.kind = DREF_KIND_ABSENT});
    if (!made->legs || !made->homes || !made->parameters || !self->locals || !self->absent)
        return no_memory(err);

    for (size_t i = 0; i < listing->capture_count; i++)
        made->homes[i].is_written =
            dref_rankset_has(&listing->captures[i].writers, self->step.roster->rank);
    for (size_t i = 0; i < listing->parameter_count; i++) {
        made->parameters[i].item = dref_item_of_integer(parameters[i]);
        self->locals[i] = &made->parameters[i];
    }

    for (; self->index < listing->step_count; self->index++) {
        self->step.command = &listing->steps[self->index];
        DREF_TRY(plan_leg(self, &made->legs[self->index], err));
    }

    made->arena.size = dref_layout_arena(self->cells);
    return DREF_OK;
}

dref_status dref_itinerary_create(dref_workshop *shop, dref_roster *roster,
                                  const dref_worker_program *program, const int64_t *parameters,
                                  dref_itinerary **out_itinerary, dref_error *err)
{
    *out_itinerary = NULL;
    if (!shop->backend->ops->view)
        return dref_fail(err, DREF_UNSUPPORTED, "the device cannot share an arena out");

    dref_itinerary *itinerary = dref_calloc(1, sizeof *itinerary);
    if (!itinerary)
        return no_memory(err);

    planner self = {.itinerary = itinerary,
                    .program = program,
                    .step = {.shop = shop, .roster = roster},
                    .forms = program->trace->outputs,
                    .last_cell = &self.cells};
    itinerary->generation = dref_library_generation(shop->library);
    dref_status status = plan_all(&self, parameters, err);
    if (status != DREF_OK) {
        dref_itinerary_destroy(itinerary);
        return status;
    }
    *out_itinerary = itinerary;
    return DREF_OK;
}

void dref_itinerary_unbind(dref_itinerary *itinerary)
{
    if (!itinerary)
        return;

    dref_buffer_release(itinerary->arena.buffer);
    dref_buffer_release(itinerary->scratch.buffer);
    itinerary->arena.buffer = itinerary->scratch.buffer = NULL;
}

void dref_itinerary_destroy(dref_itinerary *itinerary)
{
    if (!itinerary)
        return;

    dref_itinerary_unbind(itinerary);
    for (dref_planned_call *call = itinerary->calls; call; call = call->next)
        dref_plan_destroy(call->plan);
    dref_arena_fini(&itinerary->parts);
    dref_dealloc(itinerary);
}
