#include "task/ir.h"

static const char *const op_names[] = {
    [DREF_OP_CONSTANT] = "constant", [DREF_OP_PARAMETER] = "parameter",
    [DREF_OP_INDEX] = "index",       [DREF_OP_LOAD] = "load",
    [DREF_OP_REDUCE] = "reduce",     [DREF_OP_SELECT] = "select",
    [DREF_OP_CAST] = "cast",         [DREF_OP_NOT] = "not",
    [DREF_OP_ISNAN] = "isnan",       [DREF_OP_NEGATE] = "negate",
    [DREF_OP_ABS] = "abs",           [DREF_OP_SQRT] = "sqrt",
    [DREF_OP_RSQRT] = "rsqrt",       [DREF_OP_EXP] = "exp",
    [DREF_OP_LOG] = "log",           [DREF_OP_SIN] = "sin",
    [DREF_OP_COS] = "cos",           [DREF_OP_TANH] = "tanh",
    [DREF_OP_ERF] = "erf",           [DREF_OP_FLOOR] = "floor",
    [DREF_OP_CEIL] = "ceil",         [DREF_OP_ROUND] = "round",
    [DREF_OP_SIGMOID] = "sigmoid",   [DREF_OP_SILU] = "silu",
    [DREF_OP_GELU] = "gelu",         [DREF_OP_GELU_TANH] = "gelu_tanh",
    [DREF_OP_ADD] = "add",           [DREF_OP_SUBTRACT] = "subtract",
    [DREF_OP_MULTIPLY] = "multiply", [DREF_OP_DIVIDE] = "divide",
    [DREF_OP_POW] = "pow",           [DREF_OP_FLOOR_DIVIDE] = "floor_divide",
    [DREF_OP_MODULO] = "modulo",     [DREF_OP_MAXIMUM] = "maximum",
    [DREF_OP_MINIMUM] = "minimum",   [DREF_OP_PAIR] = "pair",
    [DREF_OP_LESS] = "less",         [DREF_OP_LESS_EQUAL] = "less_equal",
    [DREF_OP_EQUAL] = "equal",       [DREF_OP_NOT_EQUAL] = "not_equal",
    [DREF_OP_AND] = "and",           [DREF_OP_OR] = "or",
};

static const char *const reducer_names[] = {
    [DREF_REDUCER_SUM] = "sum",
    [DREF_REDUCER_PROD] = "prod",
    [DREF_REDUCER_MAX] = "max",
    [DREF_REDUCER_MIN] = "min",
    [DREF_REDUCER_ARGMAX] = "argmax",
    [DREF_REDUCER_ARGMIN] = "argmin",
    [DREF_REDUCER_ANY] = "any",
    [DREF_REDUCER_ALL] = "all",
    [DREF_REDUCER_SOFTMAX_MEAN] = "softmax_mean",
};

const char *dref_op_name(dref_op op)
{
    return op_names[op];
}

const char *dref_reducer_name(dref_reducer reducer)
{
    return reducer_names[reducer];
}

dref_dtype dref_dtype_widened(dref_dtype dtype)
{
    switch (dtype) {
    case DREF_F64:
    case DREF_U64:
    case DREF_BOOL:
        return dtype;
    case DREF_F16:
    case DREF_BF16:
    case DREF_F32:
    case DREF_Q8:
    case DREF_Q4:
        return DREF_F32;
    default:
        return DREF_I64;
    }
}

/* ---- Walking ---- */

const dref_expr *dref_expr_part(const dref_expr *expr, int number)
{
    if (expr->op == DREF_OP_LOAD)
        return number < expr->load->rank ? expr->load->subscripts[number] : NULL;
    if (expr->op != DREF_OP_REDUCE)
        return number < expr->operand_count ? expr->operands[number] : NULL;
    if (number < expr->reduce->loop_count)
        return expr->reduce->loops[number].bound;
    return number == expr->reduce->loop_count ? expr->reduce->body : NULL;
}

bool dref_expr_reads(const dref_expr *expr, int tensor)
{
    if (expr->op == DREF_OP_LOAD && expr->load->tensor == tensor)
        return true;

    for (int i = 0; expr->reads && dref_expr_part(expr, i); i++) {
        if (dref_expr_reads(dref_expr_part(expr, i), tensor))
            return true;
    }
    return false;
}

bool dref_statement_reads(const dref_statement *statement, int tensor)
{
    for (int axis = 0; axis < statement->target.rank; axis++) {
        if (dref_expr_reads(statement->target.subscripts[axis], tensor))
            return true;
    }
    return dref_expr_reads(statement->value, tensor);
}

bool dref_expr_uses_parameter(const dref_expr *expr, int parameter)
{
    for (int i = 0; dref_expr_part(expr, i); i++) {
        if (dref_expr_uses_parameter(dref_expr_part(expr, i), parameter))
            return true;
    }
    return expr->op == DREF_OP_PARAMETER && expr->parameter == parameter;
}

/* ---- Equality ---- */

static bool all_equal(const dref_expr *const *a, const dref_expr *const *b, int count)
{
    for (int i = 0; i < count; i++) {
        if (!dref_expr_equal(a[i], b[i]))
            return false;
    }
    return true;
}

static bool reductions_equal(const dref_reduce *a, const dref_reduce *b)
{
    if (a->reducer != b->reducer || a->loop_count != b->loop_count)
        return false;

    for (int i = 0; i < a->loop_count; i++) {
        if (a->loops[i].index != b->loops[i].index ||
            !dref_expr_equal(a->loops[i].bound, b->loops[i].bound))
            return false;
    }
    return dref_expr_equal(a->body, b->body);
}

bool dref_expr_equal(const dref_expr *a, const dref_expr *b)
{
    /* A size may be vast, and is shared by every loop over its axis. */
    if (a == b)
        return true;
    if (a->op != b->op || a->dtype != b->dtype)
        return false;

    switch (a->op) {
    case DREF_OP_CONSTANT:
        return a->constant.natural == b->constant.natural;
    case DREF_OP_PARAMETER:
        return a->parameter == b->parameter;
    case DREF_OP_INDEX:
        return a->index == b->index;
    case DREF_OP_LOAD:
        return a->load->tensor == b->load->tensor &&
               all_equal(a->load->subscripts, b->load->subscripts, a->load->rank);
    case DREF_OP_REDUCE:
        return reductions_equal(a->reduce, b->reduce);
    case DREF_OP_CAST:
        return a->storage == b->storage && dref_expr_equal(a->operands[0], b->operands[0]);
    default:
        return all_equal(a->operands, b->operands, a->operand_count);
    }
}
