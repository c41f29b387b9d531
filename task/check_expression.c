#include <math.h>
#include <string.h>

#include "common/type.h"
#include "task/checker.h"
#include "task/number.h"
#include "task/port.h"

/* ---- Promotion ---- */

static bool is_float(dref_term term)
{
    return dref_dtype_computes_float(term.expr->dtype);
}

static dref_term convert(dref_checker *checker, dref_term term, dref_dtype dtype, bool weak)
{
    return (dref_term){dref_build_cast(&checker->compilation, dtype, term.expr), weak};
}

static dref_term as_number(dref_checker *checker, dref_term term)
{
    return term.expr->dtype == DREF_BOOL ? convert(checker, term, DREF_I64, true) : term;
}

static dref_term as_float(dref_checker *checker, dref_term term)
{
    return is_float(term) ? term : convert(checker, term, DREF_F64, true);
}

static bool is_strong(dref_term term, dref_dtype dtype)
{
    return term.expr->dtype == dtype && !term.weak;
}

static bool yields_to_u64(dref_term term)
{
    bool negative = term.expr->op == DREF_OP_CONSTANT && term.expr->constant.integer < 0;
    return term.expr->dtype == DREF_U64 || (term.weak && !negative);
}

/* Brings two terms to one dtype that is a number's. */
static void promote(dref_checker *checker, dref_term *a, dref_term *b)
{
    *a = as_number(checker, *a);
    *b = as_number(checker, *b);

    dref_dtype dtype = DREF_F64;
    bool weak = false;
    if (is_strong(*a, DREF_F64) || is_strong(*b, DREF_F64)) {
        dtype = DREF_F64;
    } else if (is_strong(*a, DREF_F32) || is_strong(*b, DREF_F32)) {
        dtype = DREF_F32;
    } else if (a->expr->dtype == DREF_I64 && b->expr->dtype == DREF_I64) {
        dtype = DREF_I64;
        weak = a->weak && b->weak;
    } else if (!is_float(*a) && !is_float(*b) && yields_to_u64(*a) && yields_to_u64(*b)) {
        dtype = DREF_U64;
    } else {
        weak = true;
    }

    *a = convert(checker, *a, dtype, weak);
    *b = convert(checker, *b, dtype, weak);
}

/* ---- Leaves ---- */

static dref_term zero(dref_checker *checker)
{
    return (dref_term){dref_build_integer(&checker->compilation, 0), true};
}

static dref_term truth(dref_checker *checker, bool value)
{
    return convert(checker, (dref_term){dref_build_integer(&checker->compilation, value), true},
                   DREF_BOOL, false);
}

dref_term dref_check_literal(dref_checker *checker, dref_scalar literal)
{
    dref_compilation *compilation = &checker->compilation;
    if (literal.kind == DREF_KIND_BOOL)
        return truth(checker, literal.boolean);
    if (literal.kind == DREF_KIND_INT)
        return (dref_term){dref_build_integer(compilation, literal.integer), true};
    return (dref_term){
        dref_build_constant(compilation, DREF_F64, (dref_number){.real = literal.real}), true};
}

/* The text of a string or of a string attr; NULL for anything else. */
static const char *string_of(const dref_checker *checker, const dref_node *node)
{
    if (node->kind == DREF_NODE_LITERAL)
        return node->literal.kind == DREF_KIND_STRING ? node->literal.string : NULL;

    const dref_entry *entry =
        node->kind == DREF_NODE_NAME ? dref_checker_find(checker, node->name) : NULL;
    return entry ? entry->string : NULL;
}

bool dref_check_rank(dref_checker *checker, const dref_node *node, int tensor)
{
    int rank = checker->typed->tensors[tensor].rank;
    if (node->child_count != rank)
        dref_checker_fail(checker, node, "'%s' has %d %s, but is given %d %s", node->name, rank,
                          rank == 1 ? "axis" : "axes", node->child_count,
                          node->child_count == 1 ? "index" : "indices");
    return node->child_count == rank;
}

dref_access dref_check_access(dref_checker *checker, const dref_node *node, int tensor)
{
    dref_access access = {.tensor = tensor};
    if (!dref_check_rank(checker, node, tensor))
        return access;

    for (const dref_node *child = node->children; child; child = child->next)
        access.subscripts[access.rank++] = dref_check_integer(checker, child, "an index");
    dref_checker_add_sites(checker, &access, node);
    return access;
}

static bool is_being_written(const dref_checker *checker, const dref_access *access)
{
    const dref_access *target = checker->target_access;
    if (!target || target->tensor != access->tensor || target->rank != access->rank)
        return false;

    for (int axis = 0; axis < access->rank; axis++) {
        if (!dref_expr_equal(access->subscripts[axis], target->subscripts[axis]))
            return false;
    }
    return true;
}

/* These rules let a statement run its steps in any order, and in place. */
static void check_readable(dref_checker *checker, const dref_node *node, const dref_entry *entry,
                           const dref_access *access)
{
    const dref_tensor *tensor = &checker->typed->tensors[access->tensor];
    bool is_target = access->tensor == checker->target;
    if (tensor->role != DREF_ROLE_OUTPUT)
        return;

    if (entry->shared_by >= 0) {
        if (!is_being_written(checker, access))
            dref_checker_fail(checker, node,
                              "'%s' shares '%s', so '%s' may be read only at the element being "
                              "written",
                              tensor->name, node->name, node->name);
    } else if (is_target ? !checker->target_has_value : !entry->written) {
        dref_checker_fail(checker, node, "'%s' is read before it is written", node->name);
    } else if (is_target && !is_being_written(checker, access)) {
        dref_checker_fail(checker, node, "here '%s' may be read only at the element being written",
                          node->name);
    }
}

static dref_term check_load(dref_checker *checker, const dref_node *node, const dref_entry *entry)
{
    int tensor = entry->shared_by >= 0 ? entry->shared_by : entry->tensor;
    dref_access access = dref_check_access(checker, node, tensor);
    check_readable(checker, node, entry, &access);

    dref_dtype dtype = checker->typed->tensors[tensor].dtype;
    return (dref_term){dref_build_load(&checker->compilation, dtype, &access), entry->term.weak};
}

static dref_term check_element(dref_checker *checker, const dref_node *node)
{
    const dref_entry *entry = dref_checker_find(checker, node->name);
    if (entry && entry->meaning == DREF_MEANS_TENSOR)
        return check_load(checker, node, entry);
    if (entry && entry->is_let && node->child_count == 0)
        return entry->term;

    if (entry)
        dref_checker_fail(checker, node, "'%s' is not a tensor", node->name);
    else
        dref_checker_fail(checker, node, "unknown tensor '%s'; expected one of %s", node->name,
                          dref_checker_list(checker, DREF_MEANS_TENSOR).text);
    return zero(checker);
}

static dref_term check_unknown_name(dref_checker *checker, const dref_node *node)
{
    bool is_inf = strcmp(node->name, "inf") == 0;
    if (is_inf || strcmp(node->name, "nan") == 0)
        return dref_check_literal(checker,
                                  (dref_scalar){DREF_KIND_FLOAT, .real = is_inf ? INFINITY : NAN});

    if (!checker->declares_symbols)
        dref_checker_fail(checker, node, "unknown name '%s'; expected one of %s", node->name,
                          dref_checker_list(checker, DREF_MEANS_VALUE).text);
    else if (node->name[0] < 'A' || node->name[0] > 'Z')
        dref_checker_fail(checker, node, "unknown name '%s'; a symbol starts with a capital",
                          node->name);
    if (dref_checker_failed(checker))
        return zero(checker);

    dref_parameter symbol = {node->name, DREF_ORIGIN_SYMBOL, DREF_I64, .span = node->span};
    dref_term term = {dref_checker_add_parameter(checker, symbol), true};
    dref_checker_declare(checker, node, DREF_MEANS_VALUE)->term = term;
    return term;
}

static dref_term check_name(dref_checker *checker, const dref_node *node)
{
    const dref_entry *entry = dref_checker_find(checker, node->name);
    if (!entry)
        return check_unknown_name(checker, node);
    if (entry->meaning == DREF_MEANS_VALUE)
        return entry->term;

    bool has_axes = checker->typed->tensors[entry->tensor].rank > 0;
    if (entry->is_let && !has_axes)
        return check_load(checker, node, entry);

    dref_checker_fail(checker, node, "'%s' is a tensor; read an element of it, as in %s[%s]",
                      node->name, node->name, has_axes ? "i" : "");
    return zero(checker);
}

/* ---- Operators and functions ---- */

static dref_term apply_unary(dref_checker *checker, dref_op op, dref_term operand)
{
    bool rounds = op == DREF_OP_FLOOR || op == DREF_OP_CEIL || op == DREF_OP_ROUND;
    operand = as_number(checker, operand);
    if (rounds && !is_float(operand))
        return operand;
    if (op != DREF_OP_NEGATE && op != DREF_OP_ABS)
        operand = as_float(checker, operand);
    return (dref_term){dref_build_op(&checker->compilation, op, operand.expr, NULL), operand.weak};
}

static dref_term apply_binary(dref_checker *checker, dref_op op, dref_term a, dref_term b)
{
    promote(checker, &a, &b);
    if (op == DREF_OP_DIVIDE || op == DREF_OP_POW || op == DREF_OP_PAIR) {
        a = as_float(checker, a);
        b = as_float(checker, b);
    }
    return (dref_term){dref_build_op(&checker->compilation, op, a.expr, b.expr), a.weak};
}

const dref_expr *dref_check_condition(dref_checker *checker, const dref_node *node)
{
    return convert(checker, dref_check_expression(checker, node), DREF_BOOL, false).expr;
}

const dref_expr *dref_check_integer(dref_checker *checker, const dref_node *node, const char *what)
{
    dref_term term = dref_check_expression(checker, node);
    if (is_float(term)) {
        bool divides = node->kind == DREF_NODE_OPERATOR && node->op == DREF_OP_DIVIDE;
        dref_checker_fail(checker, node, "%s must be an integer, not a float; %s", what,
                          divides ? "divide with '//'" : "convert it with i64(...)");
    }
    return convert(checker, term, DREF_I64, false).expr;
}

static dref_term check_select(dref_checker *checker, const dref_node *node)
{
    const dref_expr *condition = dref_check_condition(checker, node->children);

    checker->guards++;
    dref_term a = dref_check_expression(checker, node->children->next);
    dref_term b = dref_check_expression(checker, node->children->next->next);
    checker->guards--;

    if (a.expr->dtype != DREF_BOOL || b.expr->dtype != DREF_BOOL)
        promote(checker, &a, &b);
    return (dref_term){dref_build_select(&checker->compilation, condition, a.expr, b.expr), a.weak};
}

/* The left side of `and` and `or` guards the right. */
static dref_term check_logic(dref_checker *checker, const dref_node *node)
{
    dref_compilation *compilation = &checker->compilation;
    const dref_expr *left = dref_check_condition(checker, node->children);

    checker->guards++;
    const dref_expr *right = dref_check_condition(checker, node->children->next);
    checker->guards--;

    if (!right->reads && left->op != DREF_OP_CONSTANT)
        return (dref_term){dref_build_op(compilation, node->op, left, right), false};

    bool is_and = node->op == DREF_OP_AND;
    const dref_expr *settled = truth(checker, !is_and).expr;
    return (dref_term){
        dref_build_select(compilation, left, is_and ? right : settled, is_and ? settled : right),
        false};
}

static dref_term check_infix(dref_checker *checker, dref_op op, const dref_node *left)
{
    const char *first = string_of(checker, left);
    const char *second = string_of(checker, left->next);
    if (first && second && (op == DREF_OP_EQUAL || op == DREF_OP_NOT_EQUAL))
        return truth(checker, (strcmp(first, second) == 0) == (op == DREF_OP_EQUAL));

    dref_term a = dref_check_expression(checker, left);
    dref_term b = dref_check_expression(checker, left->next);
    return apply_binary(checker, op, a, b);
}

static dref_term check_operator(dref_checker *checker, const dref_node *node)
{
    switch (node->op) {
    case DREF_OP_SELECT:
        return check_select(checker, node);
    case DREF_OP_AND:
    case DREF_OP_OR:
        return check_logic(checker, node);
    case DREF_OP_NOT:
        return (dref_term){dref_build_op(&checker->compilation, DREF_OP_NOT,
                                         dref_check_condition(checker, node->children), NULL),
                           false};
    case DREF_OP_NEGATE:
        return apply_unary(checker, node->op, dref_check_expression(checker, node->children));
    default:
        return check_infix(checker, node->op, node->children);
    }
}

static bool is_function(dref_op op)
{
    return (op >= DREF_OP_ABS && op <= DREF_OP_GELU_TANH) || op == DREF_OP_ISNAN ||
           op == DREF_OP_POW || op == DREF_OP_MAXIMUM || op == DREF_OP_MINIMUM;
}

/* The op of the function `name`, or DREF_OP_CONSTANT if there is none. */
static dref_op find_function(const char *name)
{
    for (dref_op op = DREF_OP_CONSTANT; op <= DREF_OP_OR; op++) {
        if (is_function(op) && strcmp(name, dref_op_name(op)) == 0)
            return op;
    }
    return DREF_OP_CONSTANT;
}

static dref_name_list list_functions(void)
{
    dref_name_list list = {"relu"};
    for (dref_op op = DREF_OP_CONSTANT; op <= DREF_OP_OR; op++) {
        if (is_function(op))
            dref_name_list_add(&list, dref_op_name(op));
    }
    return list;
}

/* `dtype` is what the name spells, if anything. */
static void refuse_function(dref_checker *checker, const dref_node *node, dref_dtype dtype)
{
    if (dref_dtype_is(dtype, DREF_CLASS_QUANTISED))
        dref_checker_fail(checker, node, "one value cannot be cast to %s; use astype on a tensor",
                          dref_dtype_name(dtype));
    else if (strcmp(node->name, dref_reducer_name(DREF_REDUCER_SOFTMAX_MEAN)) == 0)
        dref_checker_fail(checker, node, "'%s' is a reduction, as in %s(j < N: score[j], value[j])",
                          node->name, node->name);
    else
        dref_checker_fail(checker, node,
                          "unknown function '%s'; expected a dtype, a reduction or one of %s",
                          node->name, list_functions().text);
}

static dref_term check_call(dref_checker *checker, const dref_node *node)
{
    dref_op op = find_function(node->name);
    bool is_relu = strcmp(node->name, "relu") == 0;
    bool is_cast = op == DREF_OP_CONSTANT && !is_relu;
    dref_dtype dtype = is_cast ? dref_syntax_dtype(checker->syntax, node->name) : DREF_NO_DTYPE;
    int arity = op >= DREF_OP_ADD ? 2 : 1;

    if (is_cast && !dref_dtype_is(dtype, DREF_CLASS_ANY & ~DREF_CLASS_QUANTISED))
        refuse_function(checker, node, dtype);
    else if (node->child_count != arity)
        dref_checker_fail(checker, node, "'%s' takes %s, not %d", node->name,
                          arity == 1 ? "1 argument" : "2 arguments", node->child_count);
    if (dref_checker_failed(checker))
        return zero(checker);

    if (arity == 2)
        return check_infix(checker, op, node->children);

    dref_term operand = dref_check_expression(checker, node->children);
    if (is_cast)
        return convert(checker, operand, dtype, dref_dtype_is_weak(dtype));
    if (is_relu)
        return apply_binary(checker, DREF_OP_MAXIMUM, operand, zero(checker));
    return apply_unary(checker, op, operand);
}

static dref_term check_reduction(dref_checker *checker, const dref_node *node)
{
    dref_reduce reduce = {.reducer = node->reducer, .loop_count = node->child_count - 1};
    dref_loop *loops =
        dref_compilation_alloc(&checker->compilation, (size_t)reduce.loop_count, sizeof *loops);
    if (!loops)
        return zero(checker);

    dref_entry *scope = checker->scope;
    int depth = checker->depth;
    const dref_node *child = node->children;
    for (int i = 0; i < reduce.loop_count; i++, child = child->next)
        loops[i] = dref_checker_open_loop(checker, child,
                                          dref_check_integer(checker, child->children, "a bound"));

    dref_term body = node->reducer == DREF_REDUCER_ANY || node->reducer == DREF_REDUCER_ALL
                         ? (dref_term){dref_check_condition(checker, child), false}
                         : as_number(checker, dref_check_expression(checker, child));
    checker->scope = scope;
    checker->depth = depth;

    reduce.loops = loops;
    reduce.body = body.expr;
    bool weak = dref_reducer_gives_place(node->reducer) || body.weak;
    return (dref_term){dref_build_reduce(&checker->compilation, &reduce), weak};
}

static dref_term check_node(dref_checker *checker, const dref_node *node)
{
    switch (node->kind) {
    case DREF_NODE_LITERAL:
        return dref_check_literal(checker, node->literal);
    case DREF_NODE_NAME:
        return check_name(checker, node);
    case DREF_NODE_ELEMENT:
        return check_element(checker, node);
    case DREF_NODE_CALL:
        return check_call(checker, node);
    case DREF_NODE_REDUCE:
        return check_reduction(checker, node);
    default:
        return check_operator(checker, node);
    }
}

dref_term dref_check_expression(dref_checker *checker, const dref_node *node)
{
    if (string_of(checker, node))
        dref_checker_fail(checker, node, "a string can only be compared with a string");
    if (dref_checker_failed(checker))
        return zero(checker);

    dref_term term = check_node(checker, node);

    /* The statement may wrap one more conversion around it. */
    if (term.expr->height >= DREF_MAX_EXPR_HEIGHT)
        dref_checker_fail(checker, node, "this expression nests too deep; name a part with 'let'");
    return term;
}
