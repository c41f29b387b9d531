#include "task/checker.h"
#include "task/number.h"

/* ---- Loops ---- */

static dref_loop *allocate_loops(dref_checker *checker, const dref_node *node)
{
    return dref_compilation_alloc(&checker->compilation, (size_t)node->child_count,
                                  sizeof(dref_loop));
}

static void open_ranges(dref_checker *checker, const dref_node *ranges, dref_loop *loops)
{
    for (const dref_node *range = ranges->children; range; range = range->next) {
        const dref_expr *bound = dref_check_integer(checker, range->children, "a bound");
        if (bound->reads || bound->reduces)
            dref_checker_fail(checker, range->children,
                              "this bound cannot read a tensor or hold a reduction");
        *loops++ = dref_checker_open_loop(checker, range, bound);
    }
}

/* The indices that the value of `subscript` gives away: those of `pos + s`, or of `h * D + d`. */
static uint32_t indices_told_by(const dref_expr *subscript, const dref_loop *loops)
{
    if (subscript->op == DREF_OP_INDEX)
        return subscript->indices;
    if (subscript->op != DREF_OP_ADD && subscript->op != DREF_OP_SUBTRACT)
        return 0;

    for (int side = 0; side < 2; side++) {
        const dref_expr *part = subscript->operands[side];
        const dref_expr *rest = subscript->operands[!side];
        if (dref_expr_is_uniform(rest))
            return indices_told_by(part, loops);
        if (subscript->op != DREF_OP_ADD || part->op != DREF_OP_MULTIPLY ||
            rest->op != DREF_OP_INDEX || !dref_expr_is_uniform(loops[rest->index].bound))
            continue;

        for (int factor = 0; factor < 2; factor++) {
            if (dref_expr_equal(part->operands[factor], loops[rest->index].bound))
                return rest->indices | indices_told_by(part->operands[!factor], loops);
        }
    }
    return 0;
}

static void add_statement(dref_checker *checker, dref_statement statement, dref_loop *loops)
{
    if (dref_checker_failed(checker))
        return;

    uint32_t told = 0;
    for (int axis = 0; axis < statement.target.rank; axis++)
        told |= indices_told_by(statement.target.subscripts[axis], loops);
    for (int i = 0; i < statement.loop_count; i++)
        loops[i].independent = told >> i & 1;

    statement.loops = loops;
    checker->typed->statements[checker->typed->statement_count++] = statement;
}

/* ---- Lets ---- */

static bool is_never_negative(const dref_checker *checker, const dref_expr *expr)
{
    if (expr->op == DREF_OP_PARAMETER)
        return checker->typed->parameters[expr->parameter].origin == DREF_ORIGIN_SYMBOL;
    return expr->op == DREF_OP_CONSTANT && expr->constant.integer >= 0;
}

static const dref_expr *size_for(dref_checker *checker, const dref_loop *loop)
{
    dref_compilation *compilation = &checker->compilation;
    if (!dref_expr_is_uniform(loop->bound))
        return dref_checker_add_parameter(
            checker, (dref_parameter){loop->name, DREF_ORIGIN_EXTENT, .dtype = DREF_I64});
    if (is_never_negative(checker, loop->bound))
        return loop->bound;
    return dref_build_op(compilation, DREF_OP_MAXIMUM, loop->bound,
                         dref_build_integer(compilation, 0));
}

static void define_value(dref_checker *checker, const dref_node *name, dref_term value)
{
    if (value.expr->height > 0) {
        dref_parameter parameter = {name->name, DREF_ORIGIN_LET, value.expr->dtype,
                                    .definition = value.expr};
        value.expr = dref_checker_add_parameter(checker, parameter);
    }

    dref_entry *entry = dref_checker_declare(checker, name, DREF_MEANS_VALUE);
    entry->term = value;
    entry->is_let = true;
}

static void define_tensor(dref_checker *checker, const dref_node *name, dref_loop *loops,
                          dref_term value)
{
    dref_typed_task *typed = checker->typed;
    int position = typed->tensor_count - typed->first_output - checker->syntax->output_count;
    dref_entry *entry =
        dref_checker_add_tensor(checker, name, DREF_ROLE_LET, position, value.expr->dtype);
    entry->term.weak = value.weak;
    entry->is_let = true;

    dref_tensor *tensor = &typed->tensors[entry->tensor];
    dref_statement statement = {
        .loop_count = tensor->rank,
        .target = {.tensor = entry->tensor, .rank = tensor->rank},
        .value = value.expr,
        .plain = true,
    };
    for (int axis = 0; axis < tensor->rank; axis++) {
        statement.target.subscripts[axis] = dref_build_index(&checker->compilation, axis);
        tensor->sizes[axis] = size_for(checker, &loops[axis]);
        tensor->zeroed |= !dref_expr_is_uniform(loops[axis].bound);
    }
    dref_checker_add_sites(checker, &statement.target, name);
    add_statement(checker, statement, loops);
}

static void check_let(dref_checker *checker, const dref_clause *clause)
{
    dref_loop *loops = allocate_loops(checker, clause->ranges);
    if (!loops)
        return;

    dref_entry *scope = checker->scope;
    open_ranges(checker, clause->ranges, loops);
    dref_term value = dref_check_expression(checker, clause->value);
    checker->scope = scope;
    checker->depth = 0;

    if (clause->ranges->child_count == 0 && dref_expr_is_uniform(value.expr))
        define_value(checker, clause->target, value);
    else
        define_tensor(checker, clause->target, loops, value);
}

/* ---- Stores ---- */

/* The output that `node` names, or NULL after failing. */
static dref_entry *find_output(dref_checker *checker, const dref_node *node)
{
    dref_entry *entry = dref_checker_find(checker, node->name);
    const dref_tensor *tensors = checker->typed->tensors;

    if (entry && entry->meaning == DREF_MEANS_TENSOR &&
        tensors[entry->tensor].role == DREF_ROLE_OUTPUT)
        return entry;

    if (!entry)
        dref_checker_fail(checker, node, "'%s' is not an output; define a new tensor with 'let'",
                          node->name);
    else if (entry->shared_by >= 0)
        dref_checker_fail(checker, node, "'%s' is an input; write to '%s', which shares it",
                          node->name, tensors[entry->shared_by].name);
    else
        dref_checker_fail(checker, node, "'%s' is not an output, so it cannot be written",
                          node->name);
    return NULL;
}

/* Each new name on the left of an equation runs over its axis. Returns how many there are. */
static int open_axes(dref_checker *checker, const dref_node *target, int tensor, dref_loop *loops)
{
    if (!dref_check_rank(checker, target, tensor))
        return 0;

    const dref_expr *const *size = checker->typed->tensors[tensor].sizes;
    int count = 0;
    for (const dref_node *node = target->children; node; node = node->next, size++) {
        if (node->kind == DREF_NODE_NAME && !dref_checker_find(checker, node->name))
            loops[count++] = dref_checker_open_loop(checker, node, *size);
        else if (node->kind != DREF_NODE_LITERAL)
            dref_checker_fail(checker, node,
                              "an index on the left must be a new name; to write chosen elements, "
                              "use 'for i < N: ...'");
    }
    return count;
}

/* A store narrows only within a class, so any other conversion is spelt out before it. */
static const dref_expr *convert_for_store(dref_checker *checker, const dref_expr *value,
                                          dref_dtype storage, bool adds)
{
    dref_dtype widened = dref_dtype_widened(storage);
    if (value->dtype == widened)
        return value;

    bool wraps = !dref_dtype_computes_float(value->dtype) && widened == DREF_I64;
    return dref_build_cast(&checker->compilation, adds || wraps ? widened : storage, value);
}

static void check_store(dref_checker *checker, const dref_clause *clause)
{
    dref_entry *output = find_output(checker, clause->target);
    dref_loop *loops = allocate_loops(checker, clause->ranges ? clause->ranges : clause->target);
    if (!output || !loops)
        return;

    dref_entry *scope = checker->scope;
    dref_tensor *tensor = &checker->typed->tensors[output->tensor];
    dref_statement statement = {.adds = clause->adds};
    if (clause->ranges) {
        open_ranges(checker, clause->ranges, loops);
        statement.loop_count = clause->ranges->child_count;
    } else {
        statement.loop_count = open_axes(checker, clause->target, output->tensor, loops);
        statement.plain = statement.loop_count == tensor->rank;
    }
    if (clause->adds && tensor->dtype == DREF_BOOL)
        dref_checker_fail(checker, clause->target, "'%s' is bool, so it cannot be added to",
                          tensor->name);

    tensor->zeroed |= !statement.plain && !output->written && !output->is_shared;
    checker->target = output->tensor;
    checker->target_has_value = !statement.plain || output->written || output->is_shared;
    statement.target = dref_check_access(checker, clause->target, output->tensor);

    checker->target_access = &statement.target;
    statement.value = convert_for_store(checker, dref_check_expression(checker, clause->value).expr,
                                        tensor->dtype, clause->adds);
    add_statement(checker, statement, loops);

    output->written = true;
    checker->target = -1;
    checker->target_access = NULL;
    checker->scope = scope;
    checker->depth = 0;
}

/* ---- The body ---- */

static void check_assertion(dref_checker *checker, const dref_clause *clause)
{
    const dref_expr *condition = dref_check_condition(checker, clause->value);
    if (!dref_expr_is_uniform(condition))
        dref_checker_fail(checker, clause->value,
                          "an assertion is decided before the launch, so it cannot read a tensor "
                          "or hold a reduction");

    checker->typed->assertions[checker->typed->assertion_count++] =
        (dref_assertion){condition, clause->message, clause->value->span};
}

void dref_check_body(dref_checker *checker)
{
    const dref_syntax *syntax = checker->syntax;

    for (const dref_clause *clause = syntax->clauses; clause; clause = clause->next) {
        if (clause->kind == DREF_CLAUSE_ASSERT)
            check_assertion(checker, clause);
        else if (clause->kind == DREF_CLAUSE_LET)
            check_let(checker, clause);
        else if (clause->kind != DREF_CLAUSE_ATTR)
            check_store(checker, clause);
        if (dref_checker_failed(checker))
            return;
    }

    for (int i = 0; i < syntax->output_count; i++) {
        const dref_node *name = syntax->outputs[i].name;
        if (!dref_checker_find(checker, name->name)->written)
            dref_checker_fail(checker, name, "output '%s' is never written", name->name);
    }
}
