#include "task/ir.h"

#include <inttypes.h>

static const char *const op_names[] = {
    [DREF_OP_CONSTANT] = "constant",
    [DREF_OP_PARAMETER] = "parameter",
    [DREF_OP_INDEX] = "index",
    [DREF_OP_LOAD] = "load",
    [DREF_OP_REDUCE] = "reduce",
    [DREF_OP_SELECT] = "select",
    [DREF_OP_CAST] = "cast",
    [DREF_OP_NOT] = "not",
    [DREF_OP_ISNAN] = "isnan",
    [DREF_OP_NEGATE] = "negate",
    [DREF_OP_ABS] = "abs",
    [DREF_OP_SQRT] = "sqrt",
    [DREF_OP_RSQRT] = "rsqrt",
    [DREF_OP_EXP] = "exp",
    [DREF_OP_LOG] = "log",
    [DREF_OP_SIN] = "sin",
    [DREF_OP_COS] = "cos",
    [DREF_OP_TANH] = "tanh",
    [DREF_OP_ERF] = "erf",
    [DREF_OP_FLOOR] = "floor",
    [DREF_OP_CEIL] = "ceil",
    [DREF_OP_ROUND] = "round",
    [DREF_OP_SIGMOID] = "sigmoid",
    [DREF_OP_SILU] = "silu",
    [DREF_OP_GELU] = "gelu",
    [DREF_OP_GELU_TANH] = "gelu_tanh",
    [DREF_OP_ADD] = "add",
    [DREF_OP_SUBTRACT] = "subtract",
    [DREF_OP_MULTIPLY] = "multiply",
    [DREF_OP_DIVIDE] = "divide",
    [DREF_OP_POW] = "pow",
    [DREF_OP_FLOOR_DIVIDE] = "floor_divide",
    [DREF_OP_MODULO] = "modulo",
    [DREF_OP_MAXIMUM] = "maximum",
    [DREF_OP_MINIMUM] = "minimum",
    [DREF_OP_LESS] = "less",
    [DREF_OP_LESS_EQUAL] = "less_equal",
    [DREF_OP_EQUAL] = "equal",
    [DREF_OP_NOT_EQUAL] = "not_equal",
    [DREF_OP_AND] = "and",
    [DREF_OP_OR] = "or",
};

static const char *const reducer_names[] = {
    [DREF_REDUCER_SUM] = "sum", [DREF_REDUCER_PROD] = "prod",     [DREF_REDUCER_MAX] = "max",
    [DREF_REDUCER_MIN] = "min", [DREF_REDUCER_ARGMAX] = "argmax", [DREF_REDUCER_ARGMIN] = "argmin",
    [DREF_REDUCER_ANY] = "any", [DREF_REDUCER_ALL] = "all",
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

/* ---- The canonical text ---- */

static void describe(const dref_expr *expr, dref_bytes *text);

static void describe_all(const dref_expr *const *exprs, int count, dref_bytes *text)
{
    for (int i = 0; i < count; i++)
        describe(exprs[i], text);
}

static void describe_access(const dref_access *access, dref_bytes *text)
{
    dref_bytes_printf(text, " t%d@%d[", access->tensor, access->first_site);
    describe_all(access->subscripts, access->rank, text);
    dref_bytes_printf(text, " ]");
}

static void describe_loops(const dref_loop *loops, int count, dref_bytes *text)
{
    for (int i = 0; i < count; i++) {
        dref_bytes_printf(text, " i%d <", loops[i].index);
        describe(loops[i].bound, text);
    }
    dref_bytes_printf(text, " :");
}

static void describe(const dref_expr *expr, dref_bytes *text)
{
    switch (expr->op) {
    case DREF_OP_CONSTANT:
        dref_bytes_printf(text, " %s#%" PRIx64, dref_dtype_name(expr->dtype),
                          expr->constant.natural);
        return;
    case DREF_OP_PARAMETER:
        dref_bytes_printf(text, " p%d", expr->parameter);
        return;
    case DREF_OP_INDEX:
        dref_bytes_printf(text, " i%d", expr->index);
        return;
    case DREF_OP_LOAD:
        describe_access(expr->load, text);
        return;
    case DREF_OP_REDUCE:
        dref_bytes_printf(text, " (%s", dref_reducer_name(expr->reduce->reducer));
        describe_loops(expr->reduce->loops, expr->reduce->loop_count, text);
        describe(expr->reduce->body, text);
        break;
    default:
        dref_bytes_printf(text, " (%s",
                          expr->op == DREF_OP_CAST ? dref_dtype_name(expr->storage)
                                                   : dref_op_name(expr->op));
        describe_all(expr->operands, expr->operand_count, text);
    }
    dref_bytes_printf(text, ")");
}

void dref_typed_task_describe(const dref_typed_task *typed, dref_bytes *text)
{
    static const char *const roles[] = {"input", "output", "let"};

    for (int i = 0; i < typed->parameter_count; i++)
        dref_bytes_printf(text, "p%d %s\n", i, dref_dtype_name(typed->parameters[i].dtype));

    for (int i = 0; i < typed->tensor_count; i++) {
        const dref_tensor *tensor = &typed->tensors[i];
        dref_bytes_printf(text, "t%d %s %d %s[", i, roles[tensor->role], tensor->position,
                          dref_dtype_name(tensor->dtype));
        describe_all(tensor->sizes, tensor->rank, text);
        dref_bytes_printf(text, " ]%s\n", tensor->zeroed ? " zeroed" : "");
    }

    for (int i = 0; i < typed->statement_count; i++) {
        const dref_statement *statement = &typed->statements[i];
        dref_bytes_printf(text, "%s", statement->plain ? "each" : "for");
        describe_loops(statement->loops, statement->loop_count, text);
        describe_access(&statement->target, text);
        dref_bytes_printf(text, "%s", statement->adds ? " +=" : " =");
        describe(statement->value, text);
        dref_bytes_printf(text, "\n");
    }
}
