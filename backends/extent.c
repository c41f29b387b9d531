#include "backends/extent.h"

#include "backends/access.h"
#include "task/number.h"

enum {
    GUESSED_STEPS = 64, /* for a bound that only the data knows */
    FUNCTION_COST = 16, /* of exp and its like, in additions */
};

static int64_t steps_of(const dref_loop *loop, const dref_binding *binding, const int64_t *indices)
{
    const dref_expr *bound = loop->bound;
    dref_point point = {.parameters = binding->parameters, .indices = indices};
    int64_t steps = bound->op == DREF_OP_PARAMETER ? binding->parameters[bound->parameter].integer
                                                   : dref_expr_evaluate(bound, &point).integer;
    return DREF_MAX_OF(steps, 0);
}

int64_t dref_nest_steps(dref_nest nest, const dref_binding *binding, const int64_t *indices)
{
    int64_t steps = 1;
    for (int i = 0; i < nest.count; i++) {
        if (__builtin_mul_overflow(steps, steps_of(&nest.loops[i], binding, indices), &steps))
            steps = INT64_MAX;
    }
    return steps;
}

void dref_nest_locate(dref_nest nest, const dref_binding *binding, int64_t step, int64_t *indices)
{
    for (int i = nest.count - 1; i >= 0; i--) {
        int64_t steps = steps_of(&nest.loops[i], binding, indices);
        indices[nest.loops[i].index] = step < steps ? step : step % DREF_MAX_OF(steps, 1);
        step = step < steps ? 0 : step / DREF_MAX_OF(steps, 1);
    }
}

/* The work of `body` in `nest`, taking each index at its middle. */
static double work_of(dref_nest nest, const dref_expr *body, const dref_binding *binding,
                      int64_t *indices)
{
    double repeats = 1;
    for (int i = 0; i < nest.count; i++) {
        const dref_loop *loop = &nest.loops[i];
        bool known = !loop->bound->reads && !loop->bound->reduces;
        int64_t steps = known ? steps_of(loop, binding, indices) : GUESSED_STEPS;
        indices[loop->index] = steps / 2;
        repeats *= (double)steps;
    }

    if (body->op == DREF_OP_REDUCE) {
        dref_nest inner = {body->reduce->loop_count, body->reduce->loops};
        return repeats * work_of(inner, body->reduce->body, binding, indices);
    }

    bool is_function = body->op >= DREF_OP_SQRT && body->op <= DREF_OP_GELU_TANH;
    double work = is_function ? FUNCTION_COST : 1;
    for (int i = 0; i < body->operand_count; i++) {
        if (!dref_expr_is_uniform(body->operands[i]))
            work += work_of((dref_nest){0}, body->operands[i], binding, indices);
    }
    return repeats * work;
}

double dref_statement_work(const dref_statement *statement, const dref_binding *binding)
{
    int64_t indices[DREF_MAX_LOOP_DEPTH];
    dref_nest loops = {statement->loop_count, statement->loops};
    return work_of(loops, statement->value, binding, indices);
}

bool dref_schedule_serves(const dref_schedule *schedule, const dref_binding *binding)
{
    for (int site = 0; !binding->proved && site < schedule->task->site_count; site++) {
        if (binding->checked[site] && !schedule->checked[site])
            return false;
    }
    return true;
}
