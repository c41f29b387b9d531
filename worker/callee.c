#include "worker/callee.h"

static dref_status describe_argument(dref_callee *self, const dref_step *step, size_t index,
                                     dref_error *err)
{
    const dref_operand *operand = &step->command->inputs[self->first + index];
    dref_task_arg *arg = &self->args[index];
    self->inputs[index] = NULL;
    if (!operand->reg) {
        *arg = (dref_task_arg){.scalar = operand->scalar};
        return DREF_OK;
    }

    const dref_item *item;
    DREF_TRY(dref_step_input(step, self->first + index, DREF_WANT_TENSOR | DREF_WANT_SCALAR, &item,
                             err));
    if (item->kind == DREF_KIND_TENSOR) {
        *arg = (dref_task_arg){.type = item->type, .scalar.kind = DREF_KIND_TENSOR};
        self->inputs[index] = item->buffer->memory;
    } else {
        *arg = (dref_task_arg){.scalar = item->scalar};
    }
    return DREF_OK;
}

dref_status dref_callee_init(dref_callee *callee, const dref_step *step, dref_error *err)
{
    const dref_op_function *named = &step->command->function;
    callee->first = named->name ? 0 : 1;
    callee->request = (dref_plan_request){
        .builtin = named->name,
        .attrs = named->attrs,
        .attr_count = named->attr_count,
        .args = callee->args,
        .arg_count = step->command->input_count - callee->first,
        .worker_rank = step->roster->rank,
        .num_workers = step->roster->size,
    };

    if (!named->name) {
        const dref_item *function;
        DREF_TRY(dref_step_input(step, 0, DREF_WANT_FUNCTION, &function, err));
        callee->request.function = function->function;
    }
    for (size_t i = 0; i < callee->request.arg_count; i++)
        DREF_TRY(describe_argument(callee, step, i, err));
    return DREF_OK;
}
