#include "task/checker.h"
#include "task/port.h"

/* ---- Ports ---- */

static void declare_scalar(dref_checker *checker, int position, dref_dtype dtype)
{
    const dref_port *port = &checker->syntax->inputs[position];
    dref_parameter parameter = {
        .name = port->name->name,
        .origin = DREF_ORIGIN_SCALAR,
        .dtype = dref_dtype_widened(dtype),
        .position = position,
        .storage = dtype,
    };
    dref_checker_declare(checker, port->name, DREF_MEANS_VALUE)->term = (dref_term){
        dref_checker_add_parameter(checker, parameter), port->classes || dref_dtype_is_weak(dtype)};
}

static void declare_ports(dref_checker *checker, const dref_task_arg *args)
{
    const dref_syntax *syntax = checker->syntax;

    for (int i = 0; i < syntax->input_count; i++) {
        const dref_port *port = &syntax->inputs[i];
        dref_dtype dtype = dref_port_dtype(syntax, port, args);
        if (port->is_tensor)
            dref_checker_add_tensor(checker, port->name, DREF_ROLE_INPUT, i, dtype);
        else
            declare_scalar(checker, i, dtype);
    }

    checker->typed->first_output = checker->typed->tensor_count;
    for (int i = 0; i < syntax->output_count; i++) {
        const dref_port *port = &syntax->outputs[i];
        dref_entry *output = dref_checker_add_tensor(checker, port->name, DREF_ROLE_OUTPUT, i,
                                                     dref_port_dtype(syntax, port, args));
        if (port->shares && !dref_checker_failed(checker)) {
            dref_checker_find(checker, port->shares->name)->shared_by = output->tensor;
            output->is_shared = true;
        }
    }
}

static void check_sizes(dref_checker *checker, dref_tensor *tensor)
{
    bool is_input = tensor->role == DREF_ROLE_INPUT;
    const dref_port *ports = is_input ? checker->syntax->inputs : checker->syntax->outputs;
    const dref_node *node = ports[tensor->position].name->children;

    checker->declares_symbols = is_input;
    for (int axis = 0; axis < tensor->rank; axis++, node = node->next) {
        const dref_expr *size = dref_check_integer(checker, node, "a size");
        if (!dref_expr_is_uniform(size))
            dref_checker_fail(checker, node, "a size cannot read a tensor or hold a reduction");
        if (size->op == DREF_OP_CONSTANT && size->constant.integer < 0)
            dref_checker_fail(checker, node, "a size cannot be negative");
        tensor->sizes[axis] = size;
    }
    checker->declares_symbols = false;
}

/* ---- Solving for symbols ---- */

typedef struct unknowns {
    int count; /* uses of symbols that are not solved yet */
    int parameter;
    bool buried; /* one lies under an operation that cannot be undone */
} unknowns;

static void find_unknowns(const dref_expr *expr, const bool *unsolved, bool buried, unknowns *found)
{
    if (expr->op == DREF_OP_PARAMETER && unsolved[expr->parameter]) {
        found->count++;
        found->parameter = expr->parameter;
        found->buried |= buried;
    }

    buried |=
        expr->op != DREF_OP_ADD && expr->op != DREF_OP_SUBTRACT && expr->op != DREF_OP_MULTIPLY;
    for (int i = 0; i < expr->operand_count; i++)
        find_unknowns(expr->operands[i], unsolved, buried, found);
}

/* One pass over the sizes of inputs that are no higher than `height`. True if it solved any. */
static bool solve_some(dref_typed_task *typed, bool *unsolved, int height)
{
    int before = typed->solution_count;

    for (int tensor = 0; tensor < typed->first_output; tensor++) {
        for (int axis = 0; axis < typed->tensors[tensor].rank; axis++) {
            const dref_expr *size = typed->tensors[tensor].sizes[axis];
            unknowns found = {0};
            find_unknowns(size, unsolved, false, &found);
            if (size->height > height || found.count != 1 || found.buried)
                continue;

            typed->solutions[typed->solution_count++] =
                (dref_solution){tensor, axis, found.parameter};
            unsolved[found.parameter] = false;
        }
    }
    return typed->solution_count > before;
}

static void plan_solutions(dref_checker *checker)
{
    dref_typed_task *typed = checker->typed;
    bool *unsolved = dref_compilation_alloc(&checker->compilation, (size_t)typed->parameter_count,
                                            sizeof *unsolved);
    if (!unsolved)
        return;
    for (int i = 0; i < typed->parameter_count; i++)
        unsolved[i] = typed->parameters[i].origin == DREF_ORIGIN_SYMBOL;

    /* Bare symbols come first: `H * D` says nothing of H when D is 0. */
    solve_some(typed, unsolved, 0);
    while (solve_some(typed, unsolved, DREF_MAX_EXPR_HEIGHT))
        continue;

    for (int i = 0; i < typed->parameter_count; i++) {
        if (unsolved[i])
            dref_compilation_fail(&checker->compilation, typed->parameters[i].span,
                                  "the inputs' shapes do not give '%s'; it must be the only "
                                  "unknown in some size, once, under + - and * alone",
                                  typed->parameters[i].name);
    }
}

void dref_check_signature(dref_checker *checker, const dref_task_arg *args)
{
    declare_ports(checker, args);
    for (int i = 0; i < checker->typed->tensor_count && !dref_checker_failed(checker); i++)
        check_sizes(checker, &checker->typed->tensors[i]);
    if (!dref_checker_failed(checker))
        plan_solutions(checker);
}
