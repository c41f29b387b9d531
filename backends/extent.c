#include "backends/extent.h"

#include "backends/access.h"
#include "task/affine.h"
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

int64_t dref_loop_guess(const dref_loop *loop, const dref_binding *binding, const int64_t *indices)
{
    bool known = !loop->bound->reads && !loop->bound->reduces;
    return known ? steps_of(loop, binding, indices) : GUESSED_STEPS;
}

/* ---- Limits ---- */

static dref_interval range_of_bound(const dref_statement *statement, int number,
                                    const dref_binding *binding)
{
    dref_domain domain;
    dref_domain_init(&domain, binding);
    for (int i = 0; i < number; i++) {
        if (!dref_domain_enter(&domain, &statement->loops[i]))
            return (dref_interval){0, 0};
    }

    dref_form bound = dref_domain_form(&domain, statement->loops[number].bound);
    return dref_domain_range(&domain, &bound);
}

/* The steps of an independent loop differ in a subscript, so its axis has room for only so many. */
static int64_t room_in_target(const dref_access *target, int index, const dref_binding *binding)
{
    int64_t room = 0;
    for (int axis = 0; axis < target->rank; axis++) {
        if (dref_expr_uses(target->subscripts[axis], index))
            room = DREF_MAX_OF(room, binding->types[target->tensor].shape[axis]);
    }
    return room;
}

void dref_statement_limits(const dref_statement *statement, const dref_binding *binding,
                           int64_t *out_limits)
{
    bool each_step_stores = true;
    for (int i = statement->loop_count - 1; i >= 0; i--) {
        const dref_loop *loop = &statement->loops[i];
        if (dref_expr_is_uniform(loop->bound)) {
            out_limits[i] = steps_of(loop, binding, NULL);
            continue;
        }

        int64_t room = room_in_target(&statement->target, i, binding);
        int64_t highest = range_of_bound(statement, i, binding).high;
        out_limits[i] = DREF_MAX_OF(highest, 0);
        if (loop->independent && each_step_stores && room < out_limits[i])
            out_limits[i] = room + 1;
        each_step_stores = false;
    }
}

/* ---- Gaps ---- */

/* A ragged let often has no gaps in one launch, as attention's have none for a single query. */
static bool fills_let(int tensor, const dref_binding *binding)
{
    const dref_statement *writer = binding->typed->statements;
    while (writer->target.tensor != tensor)
        writer++;

    const int64_t *shape = binding->types[tensor].shape;
    for (int i = 0; i < writer->loop_count; i++) {
        if (!dref_expr_is_uniform(writer->loops[i].bound) &&
            range_of_bound(writer, i, binding).low < shape[i])
            return false;
    }
    return true;
}

/* True if a statement writes a whole block, and gives its first and last place on each axis. */
static bool find_block(const dref_statement *statement, const dref_binding *binding,
                       dref_interval *out_spans)
{
    int64_t firsts[DREF_MAX_LOOP_DEPTH] = {0};
    int64_t lasts[DREF_MAX_LOOP_DEPTH];
    for (int i = 0; i < statement->loop_count; i++) {
        const dref_loop *loop = &statement->loops[i];
        lasts[i] = dref_expr_is_uniform(loop->bound) ? steps_of(loop, binding, NULL) - 1 : -1;
        if (lasts[i] < 0)
            return false;
    }

    uint32_t used = 0;
    for (int axis = 0; axis < statement->target.rank; axis++) {
        const dref_expr *subscript = statement->target.subscripts[axis];
        int index = subscript->indices ? __builtin_ctz(subscript->indices) : -1;
        bool runs = index >= 0 && subscript->indices == dref_index_bit(index) &&
                    dref_expr_counts_up(subscript, index);
        if (subscript->reads || subscript->reduces || (index >= 0 && !runs) ||
            (subscript->indices & used))
            return false;

        used |= subscript->indices;
        dref_point first = {binding->parameters, .indices = firsts};
        dref_point last = {binding->parameters, .indices = lasts};
        out_spans[axis] = (dref_interval){dref_expr_evaluate(subscript, &first).integer,
                                          dref_expr_evaluate(subscript, &last).integer};
    }
    return true;
}

static bool uses_value(const dref_statement *statement, int tensor)
{
    for (int axis = 0; axis < statement->target.rank; axis++) {
        if (dref_expr_reads(statement->target.subscripts[axis], tensor))
            return true;
    }
    return dref_expr_reads(statement->value, tensor) ||
           (statement->adds && statement->target.tensor == tensor);
}

/* True if blocks that follow one another along `axis`, as concat's do, fill an output before its
 * value is used. The binding has refused any block that leaves its tensor. */
static bool fills_along(int tensor, int axis, const dref_binding *binding)
{
    const dref_typed_task *task = binding->typed;
    const dref_type *type = &binding->types[tensor];
    int64_t filled = 0;

    for (int i = 0; i < task->statement_count && filled < type->shape[axis]; i++) {
        const dref_statement *statement = &task->statements[i];
        dref_interval spans[DREF_MAX_RANK] = {0};
        if (uses_value(statement, tensor))
            return false;
        if (statement->target.tensor != tensor || !find_block(statement, binding, spans))
            continue;

        bool extends = spans[axis].low <= filled;
        for (int other = 0; other < type->rank; other++)
            extends &= other == axis ||
                       (spans[other].low == 0 && spans[other].high == type->shape[other] - 1);
        if (extends)
            filled = DREF_MAX_OF(filled, spans[axis].high + 1);
    }
    return filled == type->shape[axis];
}

bool dref_tensor_needs_zeros(int tensor, const dref_binding *binding)
{
    const dref_tensor *declared = &binding->typed->tensors[tensor];
    if (!declared->zeroed)
        return false;
    if (declared->role == DREF_ROLE_LET)
        return !fills_let(tensor, binding);

    for (int axis = 0; axis < declared->rank; axis++) {
        if (fills_along(tensor, axis, binding))
            return false;
    }
    return true;
}

/* ---- Alignment ---- */

/* `width` is a power of two, so arithmetic that wraps keeps its multiples. */
static bool is_multiple(const dref_expr *expr, int index, int width, const dref_binding *binding)
{
    if (dref_expr_is_uniform(expr))
        return dref_binding_evaluate(binding, expr).integer % width == 0;
    if (expr->op == DREF_OP_INDEX)
        return expr->index == index;
    if (expr->op < DREF_OP_ADD || expr->op > DREF_OP_MULTIPLY)
        return false;

    bool a = is_multiple(expr->operands[0], index, width, binding);
    bool b = is_multiple(expr->operands[1], index, width, binding);
    return expr->op == DREF_OP_MULTIPLY ? a || b : a && b;
}

bool dref_access_is_aligned(const dref_access *access, int index, int width,
                            const dref_binding *binding)
{
    const int64_t *shape = binding->types[access->tensor].shape;
    int last = access->rank - 1;
    for (int axis = 0; axis < last && shape[last] % width != 0; axis++) {
        if (shape[axis] > 1)
            return false;
    }
    return is_multiple(access->subscripts[last], index, width, binding);
}

/* ---- Work ---- */

/* The work of `body` in `nest`, taking each index at its middle. */
static double work_of(dref_nest nest, const dref_expr *body, const dref_binding *binding,
                      int64_t *indices)
{
    double repeats = 1;
    for (int i = 0; i < nest.count; i++) {
        const dref_loop *loop = &nest.loops[i];
        int64_t steps = dref_loop_guess(loop, binding, indices);
        indices[loop->index] = steps / 2;
        repeats *= (double)steps;
    }

    if (body->op == DREF_OP_REDUCE) {
        dref_nest inner = dref_reduce_nest(body->reduce);
        return repeats * work_of(inner, body->reduce->body, binding, indices);
    }

    bool is_function =
        (body->op >= DREF_OP_SQRT && body->op <= DREF_OP_GELU_TANH) || body->op == DREF_OP_PAIR;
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
    return work_of(dref_statement_nest(statement), statement->value, binding, indices);
}

bool dref_schedule_serves(const dref_schedule *schedule, const dref_binding *binding)
{
    for (int site = 0; !binding->proved && site < schedule->task->site_count; site++) {
        if (binding->checked[site] && !schedule->checked[site])
            return false;
    }
    return true;
}
