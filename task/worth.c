#include "task/worth.h"

#include "task/number.h"
#include "task/rewrite.h"

/* Costs are in additions. */
enum {
    DIVISION_COST = 4,
    FUNCTION_COST = 16,
    CHEAP = 12,     /* it may be worked out again at each use */
    ALL_LOADS = 48, /* the most that a cheap let may add to its readers together */
};

static int cost_of_op(dref_op op)
{
    if (op >= DREF_OP_FLOOR && op <= DREF_OP_ROUND)
        return 1;
    if ((op >= DREF_OP_SQRT && op <= DREF_OP_GELU_TANH) || op == DREF_OP_POW)
        return FUNCTION_COST;
    if (op == DREF_OP_FLOOR_DIVIDE || op == DREF_OP_MODULO || op == DREF_OP_DIVIDE)
        return DIVISION_COST;
    return 1;
}

/* Arithmetic on indices alone is free: most of it leaves the inner loops. */
static int cost_of(const dref_expr *expr)
{
    if (dref_expr_is_uniform(expr) || (!expr->reads && !dref_dtype_computes_float(expr->dtype)))
        return 0;

    int cost = cost_of_op(expr->op);
    for (int i = 0; dref_expr_part(expr, i); i++)
        cost += cost_of(dref_expr_part(expr, i));
    return cost;
}

/* ---- Reductions ---- */

typedef struct reductions {
    int count; /* may exceed the room */
    const dref_reduce *list[DREF_MAX_SHARED_REDUCTIONS];
} reductions;

static void collect(const dref_expr *expr, reductions *found)
{
    for (int i = 0; i < expr->operand_count && expr->reduces; i++)
        collect(expr->operands[i], found);
    if (expr->op != DREF_OP_REDUCE)
        return;

    for (int i = 0; i < DREF_MIN_OF(found->count, DREF_MAX_SHARED_REDUCTIONS); i++) {
        if (found->list[i] == expr->reduce)
            return;
    }
    if (found->count++ < DREF_MAX_SHARED_REDUCTIONS)
        found->list[found->count - 1] = expr->reduce;
}

static bool has_load_over(const dref_expr *expr, uint32_t indices)
{
    for (int i = 0; expr->op != DREF_OP_LOAD && expr->reads && dref_expr_part(expr, i); i++) {
        if (has_load_over(dref_expr_part(expr, i), indices))
            return true;
    }
    return expr->op == DREF_OP_LOAD && expr->indices == indices;
}

static bool loads_are_matched(const dref_expr *expr, const dref_expr *other)
{
    if (expr->op == DREF_OP_LOAD)
        return expr->indices == 0 || has_load_over(other, expr->indices);

    for (int i = 0; expr->reads && dref_expr_part(expr, i); i++) {
        if (!loads_are_matched(dref_expr_part(expr, i), other))
            return false;
    }
    return true;
}

bool dref_reductions_are_alike(const dref_expr *value)
{
    reductions found = {0};
    collect(value, &found);
    if (found.count > DREF_MAX_SHARED_REDUCTIONS)
        return false;

    for (int i = 1; i < found.count; i++) {
        const dref_reduce *a = found.list[0];
        const dref_reduce *b = found.list[i];
        if (a->reducer != b->reducer || a->reducer == DREF_REDUCER_SOFTMAX_MEAN ||
            a->body->dtype != b->body->dtype || !loads_are_matched(a->body, b->body) ||
            !loads_are_matched(b->body, a->body))
            return false;
    }
    return true;
}

/* A generator works out the sums of a matrix product once, however often the epilogue uses them. */
static bool is_matrix_product(const dref_statement *definition)
{
    reductions found = {0};
    collect(definition->value, &found);
    if (definition->loop_count == 0 || found.count > DREF_MAX_SHARED_REDUCTIONS)
        return false;

    uint32_t column = 1U << (definition->loop_count - 1);
    for (int i = 0; i < found.count; i++) {
        const dref_expr *body = found.list[i]->body;
        if (found.list[i]->reducer != DREF_REDUCER_SUM || body->op != DREF_OP_MULTIPLY ||
            !dref_dtype_computes_float(body->dtype) ||
            ((body->operands[0]->indices ^ body->operands[1]->indices) & column) == 0)
            return false;
    }
    return true;
}

bool dref_let_is_worth_inlining(const dref_statement *definition, const dref_readers *readers)
{
    if (readers->load_count == 0)
        return true;
    if (definition->value->reduces && readers->is_score)
        return is_matrix_product(definition);
    if (definition->value->reduces)
        return readers->direct && (readers->load_count == 1 || is_matrix_product(definition));

    int cost = cost_of(definition->value);
    return readers->once || (cost <= CHEAP && cost * readers->load_count <= ALL_LOADS);
}
