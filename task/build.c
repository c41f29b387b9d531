#include "task/build.h"

#include "task/number.h"

static const dref_expr stand_in = {.op = DREF_OP_CONSTANT, .dtype = DREF_I64};

static bool is_constant(const dref_expr *expr)
{
    return expr->op == DREF_OP_CONSTANT;
}

static void depend_on(dref_expr *expr, const dref_expr *part)
{
    expr->indices |= part->indices;
    expr->reads |= part->reads;
    expr->reduces |= part->reduces;
    expr->height = DREF_MAX_OF(expr->height, part->height + 1);
}

static const dref_expr *keep(dref_compilation *compilation, dref_expr expr)
{
    if (compilation->status != DREF_OK)
        return &stand_in;

    bool foldable = expr.operand_count > 0 && expr.op != DREF_OP_PAIR;
    for (int i = 0; i < expr.operand_count; i++) {
        depend_on(&expr, expr.operands[i]);
        foldable &= is_constant(expr.operands[i]);
    }
    if (foldable)
        return dref_build_constant(compilation, expr.dtype,
                                   dref_expr_evaluate(&expr, &(dref_point){0}));

    dref_expr *kept = dref_compilation_alloc(compilation, 1, sizeof *kept);
    if (!kept)
        return &stand_in;
    *kept = expr;
    return kept;
}

const dref_expr *dref_build_constant(dref_compilation *compilation, dref_dtype dtype,
                                     dref_number value)
{
    return keep(compilation, (dref_expr){DREF_OP_CONSTANT, dtype, .constant = value});
}

const dref_expr *dref_build_integer(dref_compilation *compilation, int64_t value)
{
    return dref_build_constant(compilation, DREF_I64, (dref_number){.integer = value});
}

const dref_expr *dref_build_parameter(dref_compilation *compilation, dref_dtype dtype,
                                      int parameter)
{
    return keep(compilation, (dref_expr){DREF_OP_PARAMETER, dtype, .parameter = parameter});
}

const dref_expr *dref_build_index(dref_compilation *compilation, int index)
{
    return keep(compilation,
                (dref_expr){DREF_OP_INDEX, DREF_I64, .indices = 1U << index, .index = index});
}

const dref_expr *dref_build_load(dref_compilation *compilation, dref_dtype storage,
                                 const dref_access *access)
{
    dref_access *kept = dref_compilation_alloc(compilation, 1, sizeof *kept);
    if (!kept)
        return &stand_in;
    *kept = *access;

    dref_expr expr = {DREF_OP_LOAD, dref_dtype_widened(storage), .reads = true, .load = kept};
    for (int axis = 0; axis < access->rank; axis++)
        depend_on(&expr, access->subscripts[axis]);
    return keep(compilation, expr);
}

const dref_expr *dref_build_reduce(dref_compilation *compilation, const dref_reduce *reduce)
{
    dref_reduce *kept = dref_compilation_alloc(compilation, 1, sizeof *kept);
    if (!kept)
        return &stand_in;
    *kept = *reduce;

    dref_expr expr = {DREF_OP_REDUCE, reduce->body->dtype, .reduces = true, .reduce = kept};
    if (dref_reducer_gives_place(reduce->reducer))
        expr.dtype = DREF_I64;

    depend_on(&expr, reduce->body);
    for (int i = reduce->loop_count - 1; i >= 0; i--) {
        depend_on(&expr, reduce->loops[i].bound);
        expr.indices &= ~(1U << reduce->loops[i].index);
    }
    return keep(compilation, expr);
}

const dref_expr *dref_build_select(dref_compilation *compilation, const dref_expr *condition,
                                   const dref_expr *a, const dref_expr *b)
{
    if (is_constant(condition))
        return condition->constant.integer ? a : b;
    return keep(compilation, (dref_expr){DREF_OP_SELECT, a->dtype, .operand_count = 3,
                                         .operands = {condition, a, b}});
}

const dref_expr *dref_build_cast(dref_compilation *compilation, dref_dtype storage,
                                 const dref_expr *operand)
{
    if (operand->dtype == storage)
        return operand;

    /* So that `(c ? 1.0 : 0.0) * x` does no work in f64. */
    const dref_expr *const *parts = operand->operands;
    if (operand->op == DREF_OP_SELECT && is_constant(parts[1]) && is_constant(parts[2]))
        return dref_build_select(compilation, parts[0],
                                 dref_build_cast(compilation, storage, parts[1]),
                                 dref_build_cast(compilation, storage, parts[2]));

    return keep(compilation,
                (dref_expr){DREF_OP_CAST, dref_dtype_widened(storage), .operand_count = 1,
                            .operands = {operand}, .storage = storage});
}

static bool is_integer(const dref_expr *expr, int64_t value)
{
    return is_constant(expr) && expr->dtype == DREF_I64 && expr->constant.integer == value;
}

const dref_expr *dref_build_op(dref_compilation *compilation, dref_op op, const dref_expr *a,
                               const dref_expr *b)
{
    /* Attrs leave subscripts such as `i * 1 + 0`, which would hide that a load is contiguous. */
    bool commutes = op == DREF_OP_ADD || op == DREF_OP_MULTIPLY;
    int64_t identity = op == DREF_OP_MULTIPLY || op == DREF_OP_FLOOR_DIVIDE;
    if (b && commutes && is_integer(a, identity))
        return b;
    if (b && (commutes || op == DREF_OP_SUBTRACT || op == DREF_OP_FLOOR_DIVIDE) &&
        is_integer(b, identity))
        return a;

    dref_dtype dtype = op == DREF_OP_ISNAN || op >= DREF_OP_LESS ? DREF_BOOL : a->dtype;
    return keep(compilation,
                (dref_expr){op, dtype, .operand_count = b ? 2 : 1, .operands = {a, b}});
}
