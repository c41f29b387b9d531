/* Reads the givens, and then searches for what they leave open: one unknown at a time takes the
 * value that leaves the fewest conditions unmet. The values tried are small numbers, the other
 * parameters, and those around the point where the two sides of a comparison meet. */
#include "task/dummy.h"

#include <math.h>

#include "task/givens.h"
#include "task/number.h"
#include "task/syntax.h"

enum {
    PICKED_SIZE = 256,
    PICKED_SIZE_OF_MANY_AXES = 32, /* lest a tensor's size overflow */
    FEW_AXES = 4,
    SMALL_NUMBERS = 64,
    MAX_TRIALS = 4096,
};

static int32_t given_or(const dref_dummy_request *request, const char *name, int32_t usual)
{
    const dref_scalar *given = dref_given_find(request, name);
    return given && given->kind == DREF_KIND_INT ? (int32_t)given->integer : usual;
}

int32_t dref_dummy_worker_rank(const dref_dummy_request *request)
{
    return given_or(request, "worker_rank", 0);
}

int32_t dref_dummy_num_workers(const dref_dummy_request *request)
{
    return given_or(request, "num_workers", 1);
}

/* ---- Judging a choice ---- */

typedef struct search {
    const dref_dummy_request *request;
    const dref_typed_task *typed;
    dref_task_arg *args;
    dref_number *values; /* one for each parameter */
    int unknown;         /* the parameter whose turn it is */
    int unmet;           /* conditions, by `values` */
    int trials;
    dref_error shortage; /* of memory, or of room to count it; this ends the search */
} search;

static dref_number evaluate(const search *s, const dref_expr *expr)
{
    return dref_expr_evaluate(expr, &(dref_point){.parameters = s->values});
}

static double as_real(dref_number number, dref_dtype dtype)
{
    return dref_number_cast(number, dtype, DREF_F64).real;
}

static bool has_given_type(const search *s, const dref_tensor *tensor)
{
    return dref_given_spells_type(dref_given_find(s->request, tensor->name));
}

/* Brings the lets and the arguments into line with the unknowns. */
static void spread(search *s)
{
    const dref_typed_task *typed = s->typed;

    for (int i = 0; i < typed->parameter_count; i++) {
        const dref_parameter *parameter = &typed->parameters[i];
        if (parameter->origin == DREF_ORIGIN_LET)
            s->values[i] = evaluate(s, parameter->definition);
        if (parameter->origin != DREF_ORIGIN_SCALAR || dref_given_find(s->request, parameter->name))
            continue;

        dref_scalar *scalar = &s->args[parameter->position].scalar;
        if (dref_dtype_computes_float(parameter->dtype))
            *scalar = (dref_scalar){DREF_KIND_FLOAT, .real = s->values[i].real};
        else if (parameter->dtype == DREF_BOOL)
            *scalar = (dref_scalar){DREF_KIND_BOOL, .boolean = s->values[i].integer};
        else
            *scalar = (dref_scalar){DREF_KIND_INT, .integer = s->values[i].integer};
    }

    for (const dref_tensor *tensor = typed->tensors; tensor->role == DREF_ROLE_INPUT; tensor++) {
        for (int axis = 0; axis < tensor->rank && !has_given_type(s, tensor); axis++)
            s->args[tensor->position].type.shape[axis] = evaluate(s, tensor->sizes[axis]).integer;
    }
}

static dref_status try_binding(const search *s, dref_error *err)
{
    dref_binding *binding;
    DREF_TRY(dref_binding_create(s->typed, s->args, (size_t)s->typed->task->syntax->input_count,
                                 dref_dummy_worker_rank(s->request),
                                 dref_dummy_num_workers(s->request), &binding, err));
    dref_binding_destroy(binding);
    return DREF_OK;
}

static int count_false(const search *s, const dref_expr *condition)
{
    if (condition->op == DREF_OP_AND)
        return count_false(s, condition->operands[0]) + count_false(s, condition->operands[1]);
    return !evaluate(s, condition).integer;
}

/* Binding is the last condition. */
static int count_unmet(search *s)
{
    const dref_typed_task *typed = s->typed;
    int unmet = 0;
    spread(s);

    for (int i = 0; i < typed->assertion_count; i++)
        unmet += count_false(s, typed->assertions[i].condition);
    for (const dref_tensor *tensor = typed->tensors; tensor->role == DREF_ROLE_INPUT; tensor++) {
        const int64_t *shape = s->args[tensor->position].type.shape;
        for (int axis = 0; axis < tensor->rank; axis++)
            unmet += shape[axis] < 0 || shape[axis] != evaluate(s, tensor->sizes[axis]).integer;
    }
    if (unmet > 0)
        return unmet + 1;

    dref_error failure;
    dref_status status = try_binding(s, &failure);
    if (status == DREF_OUT_OF_MEMORY)
        s->shortage = failure;
    return status != DREF_OK;
}

/* ---- Searching ---- */

static dref_number unknown_from(const search *s, double value)
{
    const dref_parameter *parameter = &s->typed->parameters[s->unknown];
    return dref_number_cast((dref_number){.real = value}, DREF_F64,
                            parameter->storage ? parameter->storage : DREF_I64);
}

static bool is_over(const search *s)
{
    return s->unmet == 0 || s->trials >= MAX_TRIALS || s->shortage.code != DREF_OK;
}

/* Keeps `value` if it is better. */
static void try_value(search *s, double value)
{
    bool is_size = s->typed->parameters[s->unknown].origin == DREF_ORIGIN_SYMBOL;
    if (is_over(s) || !isfinite(value) || (is_size && value < 0))
        return;

    dref_number before = s->values[s->unknown];
    s->values[s->unknown] = unknown_from(s, value);
    s->trials++;

    int unmet = count_unmet(s);
    if (unmet < s->unmet)
        s->unmet = unmet;
    else
        s->values[s->unknown] = before;
    spread(s);
}

static double gap_between(const search *s, const dref_expr *a, const dref_expr *b)
{
    return as_real(evaluate(s, a), a->dtype) - as_real(evaluate(s, b), b->dtype);
}

/* Tries the values around the one at which `a` equals `b`, were both linear in the unknown. */
static void try_meeting(search *s, const dref_expr *a, const dref_expr *b)
{
    if (is_over(s))
        return;

    dref_number before = s->values[s->unknown];
    double here = as_real(before, s->typed->parameters[s->unknown].dtype);
    double gap = gap_between(s, a, b);

    s->values[s->unknown] = unknown_from(s, here + 1);
    spread(s);
    double root = here - gap / (gap_between(s, a, b) - gap);
    s->values[s->unknown] = before;
    spread(s);

    const double values[] = {root,     root - 1,    root + 1,   root / 2,
                             root * 2, root * 0.99, root * 1.01};
    for (size_t i = 0; i < DREF_COUNT(values); i++)
        try_value(s, values[i]);
}

static void try_comparisons(search *s, const dref_expr *expr)
{
    if (expr->op >= DREF_OP_LESS && expr->op <= DREF_OP_NOT_EQUAL)
        try_meeting(s, expr->operands[0], expr->operands[1]);
    for (int i = 0; i < expr->operand_count; i++)
        try_comparisons(s, expr->operands[i]);
}

static void take_turn(search *s)
{
    const dref_typed_task *typed = s->typed;

    for (const dref_tensor *tensor = typed->tensors; tensor->role == DREF_ROLE_INPUT; tensor++) {
        for (int axis = 0; axis < tensor->rank && has_given_type(s, tensor); axis++) {
            dref_number size = {.integer = s->args[tensor->position].type.shape[axis]};
            try_meeting(s, tensor->sizes[axis],
                        &(dref_expr){DREF_OP_CONSTANT, DREF_I64, .constant = size});
        }
    }
    for (int i = 0; i < typed->assertion_count; i++)
        try_comparisons(s, typed->assertions[i].condition);

    for (int number = 1; number <= SMALL_NUMBERS; number++)
        try_value(s, number);
    for (int i = 0; i < typed->parameter_count; i++)
        try_value(s, as_real(s->values[i], typed->parameters[i].dtype));
    try_value(s, 0);
}

static bool is_unknown(const search *s, int index)
{
    const dref_parameter *parameter = &s->typed->parameters[index];
    return (parameter->origin == DREF_ORIGIN_SYMBOL || parameter->origin == DREF_ORIGIN_SCALAR) &&
           !dref_given_find(s->request, parameter->name);
}

static int64_t pick_size(const dref_typed_task *typed)
{
    for (int i = 0; i < typed->tensor_count; i++) {
        if (typed->tensors[i].rank > FEW_AXES)
            return PICKED_SIZE_OF_MANY_AXES;
    }
    return PICKED_SIZE;
}

/* Where the search for a symbol starts; -1 if nothing that is given bears on it. */
static int64_t first_size(const search *s, int symbol)
{
    const dref_scalar *given = dref_given_find(s->request, s->typed->parameters[symbol].name);
    if (given)
        return given->integer;

    int64_t size = s->request->picks_sizes ? pick_size(s->typed) : -1;
    for (const dref_tensor *tensor = s->typed->tensors; tensor->role == DREF_ROLE_INPUT; tensor++) {
        for (int axis = 0; axis < tensor->rank && has_given_type(s, tensor); axis++) {
            if (!dref_expr_uses_parameter(tensor->sizes[axis], symbol))
                continue;
            if (tensor->sizes[axis]->op == DREF_OP_PARAMETER)
                return s->args[tensor->position].type.shape[axis];
            size = 1;
        }
    }
    return size;
}

static dref_status start(search *s, dref_error *err)
{
    for (int i = 0; i < s->typed->parameter_count; i++) {
        const dref_parameter *parameter = &s->typed->parameters[i];
        dref_number *value = &s->values[i];

        if (parameter->origin == DREF_ORIGIN_WORKER_RANK)
            value->integer = dref_dummy_worker_rank(s->request);
        else if (parameter->origin == DREF_ORIGIN_NUM_WORKERS)
            value->integer = dref_dummy_num_workers(s->request);
        else if (parameter->origin == DREF_ORIGIN_SCALAR)
            *value = dref_scalar_number(&s->args[parameter->position].scalar, parameter->storage);
        else if (parameter->origin == DREF_ORIGIN_SYMBOL)
            value->integer = first_size(s, i);

        if (parameter->origin == DREF_ORIGIN_SYMBOL && value->integer < 0)
            return dref_fail(err, DREF_INVALID_ARGUMENT,
                             "%s: symbol '%s' needs a size, as in %s=%d", s->typed->name,
                             parameter->name, parameter->name, PICKED_SIZE);
    }
    s->unmet = count_unmet(s);
    return DREF_OK;
}

static dref_status find_unknowns(search *s, dref_error *err)
{
    DREF_TRY(start(s, err));

    for (int before = 0; !is_over(s) && s->unmet != before;) {
        before = s->unmet;
        for (s->unknown = 0; s->unknown < s->typed->parameter_count; s->unknown++) {
            if (is_unknown(s, s->unknown))
                take_turn(s);
        }
    }

    if (s->shortage.code != DREF_OK)
        return dref_error_copy(err, &s->shortage);
    return s->unmet == 0 ? DREF_OK : try_binding(s, err);
}

dref_status dref_dummy_args(const dref_dummy_request *request, dref_task_arg *out_args,
                            dref_error *err)
{
    dref_typed_task *typed;
    dref_status status = dref_givens_read(request, out_args, &typed, err);
    if (status == DREF_OK) {
        search s = {.request = request, .typed = typed, .args = out_args};
        s.values =
            dref_arena_alloc(&typed->arena, (size_t)typed->parameter_count, sizeof *s.values);
        status = s.values ? find_unknowns(&s, err)
                          : dref_fail(err, DREF_OUT_OF_MEMORY, "making up arguments");
    }
    dref_typed_task_destroy(typed);
    return status;
}
