#include "backends/access.h"

#define ALL_INDICES UINT32_MAX

bool dref_expr_is_affine(const dref_expr *expr, uint32_t indices)
{
    if ((expr->indices & indices) == 0 || expr->op == DREF_OP_INDEX)
        return true;

    const dref_expr *a = expr->operands[0];
    const dref_expr *b = expr->operands[1];
    switch (expr->op) {
    case DREF_OP_NEGATE:
        return dref_expr_is_affine(a, indices);
    case DREF_OP_ADD:
    case DREF_OP_SUBTRACT:
        return dref_expr_is_affine(a, indices) && dref_expr_is_affine(b, indices);
    case DREF_OP_MULTIPLY:
        if (a->indices & indices)
            return (b->indices & indices) == 0 && dref_expr_is_affine(a, indices);
        return dref_expr_is_affine(b, indices);
    default:
        return false;
    }
}

bool dref_expr_counts_up(const dref_expr *expr, int index)
{
    if (expr->op == DREF_OP_INDEX)
        return expr->index == index;
    if (expr->op != DREF_OP_ADD && expr->op != DREF_OP_SUBTRACT)
        return false;

    const dref_expr *a = expr->operands[0];
    const dref_expr *b = expr->operands[1];
    if (dref_expr_uses(a, index))
        return !dref_expr_uses(b, index) && dref_expr_counts_up(a, index);
    return expr->op == DREF_OP_ADD && dref_expr_counts_up(b, index);
}

bool dref_access_is_contiguous(const dref_access *access, int index)
{
    for (int axis = 0; axis < access->rank - 1; axis++) {
        if (dref_expr_uses(access->subscripts[axis], index))
            return false;
    }
    return access->rank > 0 && dref_expr_counts_up(access->subscripts[access->rank - 1], index);
}

int dref_expr_contiguous_loads(const dref_expr *expr, int index)
{
    if (!dref_expr_uses(expr, index))
        return 0;
    if (expr->op == DREF_OP_LOAD)
        return dref_access_is_contiguous(expr->load, index);

    int count = 0;
    for (int i = 0; dref_expr_part(expr, i); i++)
        count += dref_expr_contiguous_loads(dref_expr_part(expr, i), index);
    return count;
}

int dref_expr_crossing_loads(const dref_expr *expr, int along, int across)
{
    if (expr->op == DREF_OP_LOAD)
        return dref_expr_uses(expr, across) && dref_access_is_contiguous(expr->load, along) &&
               !dref_access_is_contiguous(expr->load, across);

    int count = 0;
    for (int i = 0; i < expr->operand_count; i++)
        count += dref_expr_crossing_loads(expr->operands[i], along, across);
    return count;
}

/* ---- Doubtful sites ---- */

/* What makes the sites below a point of a statement hard to prove. */
typedef struct doubts {
    bool *sites;
    const dref_expr *value; /* the statement's */
    uint32_t nonlinear;     /* indices whose bounds are not linear */
    uint32_t limiting; /* indices in an inner bound, whose steps count only where it has some */
    bool guarded;      /* by a condition that changes within a launch */
} doubts;

static bool is_linear(const dref_expr *expr, const doubts *context)
{
    return !expr->reads && !expr->reduces && (expr->indices & context->nonlinear) == 0 &&
           dref_expr_is_affine(expr, ALL_INDICES);
}

static bool is_linear_bound(const dref_expr *bound, const doubts *context)
{
    if (bound->op != DREF_OP_MINIMUM)
        return is_linear(bound, context);
    return is_linear_bound(bound->operands[0], context) &&
           is_linear_bound(bound->operands[1], context);
}

static void mark_expr(const dref_expr *expr, doubts context);

static void mark_loops(const dref_loop *loops, int count, doubts *context)
{
    for (int i = 0; i < count; i++) {
        mark_expr(loops[i].bound, *context);
        if (!is_linear_bound(loops[i].bound, context))
            context->nonlinear |= dref_index_bit(loops[i].index);
        context->limiting |= loops[i].bound->indices;
    }
}

static void mark_access(const dref_access *access, doubts context)
{
    for (int axis = 0; axis < access->rank; axis++) {
        const dref_expr *subscript = access->subscripts[axis];
        context.sites[access->first_site + axis] |= context.guarded ||
                                                    (subscript->indices & context.limiting) ||
                                                    !is_linear(subscript, &context);
        mark_expr(subscript, context);
    }
}

/* True if `part` stands in `expr` outside any condition. Fusion may put one sum in many places. */
static bool always_evaluates(const dref_expr *expr, const dref_expr *part)
{
    int count = expr->op == DREF_OP_SELECT ? 1 : expr->operand_count;
    for (int i = 0; i < count && expr->reduces; i++) {
        if (always_evaluates(expr->operands[i], part))
            return true;
    }
    return expr == part;
}

static void mark_expr(const dref_expr *expr, doubts context)
{
    if (expr->op == DREF_OP_LOAD) {
        mark_access(expr->load, context);
    } else if (expr->op == DREF_OP_REDUCE) {
        context.guarded = context.guarded && !always_evaluates(context.value, expr);
        mark_loops(expr->reduce->loops, expr->reduce->loop_count, &context);
        mark_expr(expr->reduce->body, context);
    } else if (expr->reads) {
        for (int i = 0; i < expr->operand_count; i++) {
            mark_expr(expr->operands[i], context);
            context.guarded |=
                expr->op == DREF_OP_SELECT && !dref_expr_is_uniform(expr->operands[0]);
        }
    }
}

void dref_sites_mark_doubtful(const dref_typed_task *task, bool *out_doubtful)
{
    for (int site = 0; site < task->site_count; site++)
        out_doubtful[site] = task->sites[site].from_data;

    for (int i = 0; i < task->statement_count; i++) {
        const dref_statement *statement = &task->statements[i];
        doubts context = {.sites = out_doubtful, .value = statement->value};
        mark_loops(statement->loops, statement->loop_count, &context);
        mark_access(&statement->target, context);
        mark_expr(statement->value, context);
    }
}
