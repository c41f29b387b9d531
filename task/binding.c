#include "task/binding.h"

#include <inttypes.h>
#include <string.h>

#include "common/memory.h"
#include "common/text.h"
#include "common/type.h"
#include "task/lexer.h"
#include "task/number.h"
#include "task/port.h"
#include "task/prover.h"

dref_number dref_binding_evaluate(const dref_binding *binding, const dref_expr *expr)
{
    return dref_expr_evaluate(expr, &(dref_point){.parameters = binding->parameters});
}

/* False if the arithmetic overflows, which no size or assertion may rest on. */
static bool evaluate_exactly(const dref_binding *binding, const dref_expr *expr, int64_t *out_value)
{
    dref_point point = {.parameters = binding->parameters, .wrapped = binding->wrapped};
    *out_value = dref_expr_evaluate(expr, &point).integer;
    return !point.overflowed;
}

/* ---- Messages ---- */

typedef struct value_list {
    char text[400];
} value_list;

static void list_value(value_list *list, const char *name, dref_dtype dtype, dref_number value)
{
    char item[DREF_MAX_IDENTIFIER + 48];
    if (dref_dtype_computes_float(dtype))
        dref_text_format(item, sizeof item, " %s = %g,", name, value.real);
    else if (dtype == DREF_BOOL)
        dref_text_format(item, sizeof item, " %s = %s,", name, value.integer ? "true" : "false");
    else
        dref_text_format(item, sizeof item, " %s = %" PRId64 ",", name, value.integer);

    size_t size = strlen(list->text);
    if (!strstr(list->text, item))
        dref_text_format(list->text + size, sizeof list->text - size, "%s%s", size ? "" : ", with",
                         item);
}

static void list_attr(value_list *list, const char *name, dref_scalar value)
{
    if (value.kind == DREF_KIND_INT)
        list_value(list, name, DREF_I64, (dref_number){.integer = value.integer});
    else if (value.kind == DREF_KIND_FLOAT)
        list_value(list, name, DREF_F64, (dref_number){.real = value.real});
    else if (value.kind == DREF_KIND_BOOL)
        list_value(list, name, DREF_BOOL, (dref_number){.integer = value.boolean});
}

/* ", with pos = 7, T = 8", for the parameters and attrs that `span` names, except `unknown`. */
static value_list values_in(const dref_binding *binding, dref_span span, int unknown)
{
    const dref_typed_task *typed = binding->typed;
    const char *text = typed->task->text;
    value_list list = {""};

    for (dref_token token = dref_token_read(text, span.start);
         token.span.start < dref_span_end(span);
         token = dref_token_read(text, dref_span_end(token.span))) {
        if (token.kind != DREF_TOKEN_NAME)
            continue;

        dref_excerpt name = dref_source_excerpt(text, token.span);
        const dref_clause *attr = dref_syntax_attr(typed->task->syntax, name.text);
        if (attr)
            list_attr(&list, name.text, attr->value->literal);

        for (int i = 0; binding->parameters && i < typed->parameter_count; i++) {
            const dref_parameter *parameter = &typed->parameters[i];
            if (i != unknown && parameter->origin != DREF_ORIGIN_EXTENT &&
                strcmp(parameter->name, name.text) == 0)
                list_value(&list, name.text, parameter->dtype, binding->parameters[i]);
        }
    }

    if (list.text[0])
        list.text[strlen(list.text) - 1] = '\0';
    return list;
}

/* Where the size of this axis of an input or an output is written. */
static dref_span size_span(const dref_typed_task *typed, const dref_tensor *tensor, int axis)
{
    const dref_syntax *syntax = typed->task->syntax;
    const dref_port *ports = tensor->role == DREF_ROLE_INPUT ? syntax->inputs : syntax->outputs;
    const dref_node *node = ports[tensor->position].name->children;
    while (axis-- > 0)
        node = node->next;
    return node->span;
}

/* `unknown` is the symbol that could not be solved for, or -1. */
static dref_status refuse_size(const dref_binding *binding, int index, int axis, int unknown,
                               dref_error *err)
{
    const dref_typed_task *typed = binding->typed;
    const dref_tensor *tensor = &typed->tensors[index];
    const dref_port *port = &typed->task->syntax->inputs[tensor->position];
    dref_span span = size_span(typed, tensor, axis);

    /* Says which input the expected size came from, since either of the two may be the wrong one.
     */
    char origin[DREF_MAX_IDENTIFIER + sizeof(dref_type_text) + 16] = "";
    for (int i = 0; i < typed->solution_count; i++) {
        const dref_solution *solution = &typed->solutions[i];
        if (tensor->sizes[axis]->op == DREF_OP_PARAMETER && solution->tensor != index &&
            tensor->sizes[axis]->parameter == solution->parameter)
            dref_text_format(origin, sizeof origin, " as '%s' is %s",
                             typed->tensors[solution->tensor].name,
                             dref_type_format(&binding->types[solution->tensor]).text);
    }

    return dref_fail(
        err, DREF_INVALID_ARGUMENT, "%s: input '%s' must be %s, but is %s: axis %d %s %s%s%s",
        typed->name, tensor->name, dref_source_excerpt(typed->task->text, port->type_span).text,
        dref_type_format(&binding->types[index]).text, axis, unknown < 0 ? "is not" : "cannot be",
        dref_source_excerpt(typed->task->text, span).text, values_in(binding, span, unknown).text,
        origin);
}

dref_status dref_binding_fault(const dref_binding *binding, int site, int64_t value,
                               dref_error *err)
{
    const dref_typed_task *typed = binding->typed;
    const dref_site *place = &typed->sites[site];
    const dref_type *type = &binding->types[place->tensor];

    return dref_fail(err, DREF_OUT_OF_RANGE,
                     "%s: index %" PRId64 " is out of range for axis %d, of size %" PRId64
                     ", in %s%s",
                     typed->name, value, place->axis, type->shape[place->axis],
                     dref_source_excerpt(typed->task->text, place->span).text,
                     values_in(binding, place->span, -1).text);
}

/* ---- Parameters ---- */

dref_number dref_scalar_number(const dref_scalar *scalar, dref_dtype storage)
{
    if (scalar->kind == DREF_KIND_FLOAT)
        return dref_number_cast((dref_number){.real = scalar->real}, DREF_F64, storage);

    int64_t integer = scalar->kind == DREF_KIND_BOOL ? scalar->boolean : scalar->integer;
    return dref_number_cast((dref_number){.integer = integer}, DREF_I64, storage);
}

/* Turns the result of an op into its unknown operand. False if no integer gives that result. */
static bool undo(dref_op op, bool unknown_is_first, int64_t known, int64_t *value)
{
    if (op == DREF_OP_ADD)
        return !__builtin_sub_overflow(*value, known, value);
    if (op == DREF_OP_SUBTRACT)
        return unknown_is_first ? !__builtin_add_overflow(*value, known, value)
                                : !__builtin_sub_overflow(known, *value, value);
    if (known == 0)
        return *value == 0;
    if (*value == INT64_MIN || *value % known != 0)
        return false;
    *value /= known;
    return true;
}

static dref_status solve(dref_binding *binding, const dref_solution *solution, dref_error *err)
{
    const dref_expr *expr = binding->typed->tensors[solution->tensor].sizes[solution->axis];
    int64_t value = binding->types[solution->tensor].shape[solution->axis];
    bool solvable = true;

    while (solvable && expr->op != DREF_OP_PARAMETER) {
        bool is_first = dref_expr_uses_parameter(expr->operands[0], solution->parameter);
        int64_t known;
        solvable = evaluate_exactly(binding, expr->operands[is_first], &known) &&
                   undo(expr->op, is_first, known, &value);
        expr = expr->operands[!is_first];
    }
    if (!solvable || value < 0)
        return refuse_size(binding, solution->tensor, solution->axis, solution->parameter, err);

    binding->parameters[solution->parameter].integer = value;
    return DREF_OK;
}

static dref_status bind_inputs(dref_binding *binding, const dref_task_arg *args, dref_error *err)
{
    const dref_typed_task *typed = binding->typed;

    for (int i = 0; i < typed->first_output; i++) {
        const dref_tensor *tensor = &typed->tensors[i];
        size_t size;
        binding->types[i] = args[tensor->position].type;
        DREF_TRY(dref_type_size(&binding->types[i], &size, err));
        if (binding->types[i].dtype != tensor->dtype)
            return dref_fail(err, DREF_INVALID_ARGUMENT, "%s was typed for '%s' of %s, not %s",
                             typed->name, tensor->name, dref_dtype_name(tensor->dtype),
                             dref_dtype_name(binding->types[i].dtype));
    }

    for (int i = 0; i < typed->solution_count; i++)
        DREF_TRY(solve(binding, &typed->solutions[i], err));

    for (int i = 0; i < typed->first_output; i++) {
        for (int axis = 0; axis < typed->tensors[i].rank; axis++) {
            int64_t size;
            if (!evaluate_exactly(binding, typed->tensors[i].sizes[axis], &size) ||
                size != binding->types[i].shape[axis])
                return refuse_size(binding, i, axis, -1, err);
        }
    }
    return DREF_OK;
}

static dref_status bind_parameters(dref_binding *binding, const dref_task_arg *args,
                                   int32_t worker_rank, int32_t num_workers, dref_error *err)
{
    const dref_typed_task *typed = binding->typed;

    for (int i = 0; i < typed->parameter_count; i++) {
        const dref_parameter *parameter = &typed->parameters[i];
        if (parameter->origin == DREF_ORIGIN_WORKER_RANK)
            binding->parameters[i].integer = worker_rank;
        else if (parameter->origin == DREF_ORIGIN_NUM_WORKERS)
            binding->parameters[i].integer = num_workers;
        else if (parameter->origin == DREF_ORIGIN_SCALAR)
            binding->parameters[i] =
                dref_scalar_number(&args[parameter->position].scalar, parameter->storage);
    }

    DREF_TRY(bind_inputs(binding, args, err));

    for (int i = 0; i < typed->parameter_count; i++) {
        const dref_parameter *parameter = &typed->parameters[i];
        if (parameter->origin == DREF_ORIGIN_LET)
            binding->wrapped[i] =
                !evaluate_exactly(binding, parameter->definition, &binding->parameters[i].integer);
    }
    return DREF_OK;
}

static dref_status decide(const dref_binding *binding, const dref_assertion *assertion,
                          dref_error *err)
{
    int64_t holds;
    bool exact = evaluate_exactly(binding, assertion->condition, &holds);
    if (exact && holds)
        return DREF_OK;

    const dref_typed_task *typed = binding->typed;
    return dref_fail(err, DREF_ASSERTION, "%s: %.400s: %s %s%s", typed->name,
                     assertion->message ? assertion->message : "an assertion failed",
                     dref_source_excerpt(typed->task->text, assertion->span).text,
                     exact ? "is false" : "overflows",
                     values_in(binding, assertion->span, -1).text);
}

dref_status dref_constant_assertions_decide(const dref_typed_task *typed, dref_error *err)
{
    dref_compilation compilation = {.text = typed->task->text, .err = err};

    for (int i = 0; i < typed->assertion_count; i++) {
        const dref_assertion *assertion = &typed->assertions[i];
        dref_error failure;
        if (assertion->condition->op == DREF_OP_CONSTANT &&
            decide(&(dref_binding){.typed = typed}, assertion, &failure) != DREF_OK)
            dref_compilation_fail(&compilation, assertion->span, "%s", failure.message);
    }
    dref_compilation_recode(&compilation, DREF_ASSERTION);
    return compilation.status;
}

/* ---- Outputs and lets ---- */

/* Returns NULL, or what is wrong with the size. */
static const char *evaluate_size(const dref_binding *binding, const dref_expr *size,
                                 int64_t *out_size)
{
    if (!evaluate_exactly(binding, size, out_size))
        return "overflows";

    bool is_extent = size->op == DREF_OP_PARAMETER &&
                     binding->typed->parameters[size->parameter].origin == DREF_ORIGIN_EXTENT;
    if (is_extent && *out_size == INT64_MAX)
        return "has no known limit; give its bound one with minimum(...)";
    return *out_size < 0 ? "is negative" : NULL;
}

static dref_status shape_tensor(dref_binding *binding, int index, dref_error *err)
{
    const dref_typed_task *typed = binding->typed;
    const dref_tensor *tensor = &typed->tensors[index];
    dref_type *type = &binding->types[index];
    *type = (dref_type){.dtype = tensor->dtype, .rank = tensor->rank};

    for (int axis = 0; axis < tensor->rank; axis++) {
        const char *problem = evaluate_size(binding, tensor->sizes[axis], &type->shape[axis]);
        if (!problem)
            continue;

        dref_span span =
            tensor->role == DREF_ROLE_LET ? tensor->span : size_span(typed, tensor, axis);
        return dref_fail(err, DREF_INVALID_ARGUMENT, "%s: the size of axis %d of '%s' %s: %s%s",
                         typed->name, axis, tensor->name, problem,
                         dref_source_excerpt(typed->task->text, span).text,
                         values_in(binding, span, -1).text);
    }

    size_t size;
    dref_status status = dref_type_size(type, &size, err);
    if (status != DREF_OK)
        dref_error_prefix(err, "%s: '%s'", typed->name, tensor->name);
    return status;
}

static dref_status check_sharing(const dref_binding *binding, int index, const dref_task_arg *args,
                                 dref_error *err)
{
    const dref_typed_task *typed = binding->typed;
    const dref_port *port = &typed->task->syntax->outputs[typed->tensors[index].position];
    if (!port->shares || dref_type_equal(&binding->types[index], &args[port->shared_input].type))
        return DREF_OK;

    return dref_fail(err, DREF_INVALID_ARGUMENT,
                     "%s: output '%s' is %s, so it cannot share '%s', which is %s", typed->name,
                     port->name->name, dref_type_format(&binding->types[index]).text,
                     port->shares->name, dref_type_format(&args[port->shared_input].type).text);
}

static dref_status place_in_scratch(dref_binding *binding, int index, dref_error *err)
{
    size_t size = dref_type_bytes(&binding->types[index]);
    binding->scratch_offsets[index] = binding->scratch_size;
    binding->scratch_size += (size + DREF_SCRATCH_ALIGNMENT - 1) & -(size_t)DREF_SCRATCH_ALIGNMENT;

    /* Each let is below 2^63 bytes, so the sum cannot wrap before it is caught here. */
    if (binding->scratch_size > INT64_MAX)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "%s: its lets are too large for any memory",
                         binding->typed->name);
    return DREF_OK;
}

/* ---- A whole binding ---- */

static dref_status bind_as_written(dref_binding *binding, const dref_task_arg *args,
                                   int32_t worker_rank, int32_t num_workers, dref_error *err)
{
    const dref_typed_task *typed = binding->typed;

    DREF_TRY(bind_parameters(binding, args, worker_rank, num_workers, err));
    for (int i = 0; i < typed->assertion_count; i++)
        DREF_TRY(decide(binding, &typed->assertions[i], err));

    dref_prove_extents(binding);
    for (int i = typed->first_output; i < typed->tensor_count; i++) {
        DREF_TRY(shape_tensor(binding, i, err));
        if (typed->tensors[i].role == DREF_ROLE_OUTPUT)
            DREF_TRY(check_sharing(binding, i, args, err));
    }
    return dref_prove_subscripts(binding, err);
}

static bool allows_fusion(const dref_binding *binding, const dref_typed_task *fused)
{
    for (int site = 0; fused->written && site < fused->site_count; site++) {
        if (fused->needs_proof[site] && binding->checked[site])
            return false;
    }
    return true;
}

/* All is decided and proved of the task as it was written, so fusion changes no failure. */
static dref_status bind(dref_binding *binding, const dref_typed_task *typed,
                        const dref_task_arg *args, int32_t worker_rank, int32_t num_workers,
                        dref_error *err)
{
    binding->typed = typed->written ? typed->written : typed;
    DREF_TRY(bind_as_written(binding, args, worker_rank, num_workers, err));
    if (allows_fusion(binding, typed))
        binding->typed = typed;

    for (int i = typed->first_output; i < typed->tensor_count; i++) {
        const dref_tensor *tensor = &binding->typed->tensors[i];
        if (tensor->role == DREF_ROLE_LET && tensor->place != DREF_LET_INLINED)
            DREF_TRY(place_in_scratch(binding, i, err));
    }
    return DREF_OK;
}

static size_t size_for(const dref_typed_task *typed)
{
    size_t parameters = (size_t)typed->parameter_count;
    return sizeof(dref_binding) + parameters * sizeof(dref_number) +
           (size_t)typed->tensor_count * (sizeof(dref_type) + sizeof(size_t)) +
           (parameters + (size_t)typed->site_count) * sizeof(bool);
}

/* The arrays follow the binding in one block, those with the widest alignment first. */
dref_status dref_binding_renew(dref_binding *binding, const dref_typed_task *typed,
                               const dref_task_arg *args, size_t arg_count, int32_t worker_rank,
                               int32_t num_workers, dref_error *err)
{
    DREF_TRY(dref_ports_accept(typed->task, args, arg_count, err));

    memset(binding, 0, size_for(typed));
    binding->parameters = (dref_number *)(binding + 1);
    binding->types = (dref_type *)(binding->parameters + typed->parameter_count);
    binding->scratch_offsets = (size_t *)(binding->types + typed->tensor_count);
    binding->wrapped = (bool *)(binding->scratch_offsets + typed->tensor_count);
    binding->checked = binding->wrapped + typed->parameter_count;
    return bind(binding, typed, args, worker_rank, num_workers, err);
}

dref_status dref_binding_create(const dref_typed_task *typed, const dref_task_arg *args,
                                size_t arg_count, int32_t worker_rank, int32_t num_workers,
                                dref_binding **out_binding, dref_error *err)
{
    *out_binding = NULL;
    dref_binding *binding = dref_malloc(size_for(typed));
    if (!binding)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "binding %s", typed->name);

    dref_status status =
        dref_binding_renew(binding, typed, args, arg_count, worker_rank, num_workers, err);
    if (status != DREF_OK) {
        dref_binding_destroy(binding);
        return status;
    }
    *out_binding = binding;
    return DREF_OK;
}

void dref_binding_destroy(dref_binding *binding)
{
    dref_dealloc(binding);
}

bool dref_binding_may_fault(const dref_binding *binding)
{
    for (int site = 0; site < binding->typed->site_count; site++) {
        if (binding->checked[site])
            return true;
    }
    return false;
}
