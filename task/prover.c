/* A subscript ends up in one of three ways. Its range lies within the axis: proved. Or a corner of
 * its loops is found where it does not, and nothing guards it: the launch is refused. Or neither:
 * it is checked at use. So a loose range costs speed, and never refuses a good launch. */
#include "task/prover.h"

#include "task/affine.h"
#include "task/number.h"

typedef struct prover {
    dref_binding *binding;
    dref_domain domain;
    dref_error *err;
} prover;

void dref_prove_extents(dref_binding *binding)
{
    const dref_typed_task *typed = binding->typed;
    dref_domain domain;

    for (int i = 0; i < typed->statement_count; i++) {
        const dref_statement *statement = &typed->statements[i];
        const dref_tensor *tensor = &typed->tensors[statement->target.tensor];
        if (tensor->role != DREF_ROLE_LET || !tensor->zeroed)
            continue;

        dref_domain_init(&domain, binding);
        bool has_steps = true;
        for (int axis = 0; axis < tensor->rank; axis++) {
            const dref_loop *loop = &statement->loops[axis];
            if (!dref_expr_is_uniform(loop->bound)) {
                dref_form bound = dref_domain_form(&domain, loop->bound);
                int64_t extent = has_steps ? dref_domain_range(&domain, &bound).high : 0;
                binding->parameters[tensor->sizes[axis]->parameter].integer =
                    DREF_MAX_OF(extent, 0);
            }
            has_steps &= dref_domain_enter(&domain, loop);
        }
    }
}

/* Evaluates `subscript` at one corner of the loops: where its form is highest or lowest, with the
 * indices that have no slope all first or all last. False if the loops have no such step. */
static bool evaluate_at_corner(const prover *p, const dref_expr *subscript, const dref_form *form,
                               bool highest, bool others_last, int64_t *out_value)
{
    int64_t indices[DREF_MAX_LOOP_DEPTH];
    dref_point point = {p->binding->parameters, .indices = indices};

    for (int index = 0; index < p->domain.depth; index++) {
        const dref_expr *bound = p->domain.loops[index]->bound;
        int64_t steps =
            bound->reads || bound->reduces ? 0 : dref_expr_evaluate(bound, &point).integer;
        if (steps <= 0)
            return false;

        int64_t slope = form->slopes[index];
        bool last = slope == 0 ? others_last : (slope > 0) == highest;
        indices[index] = last ? steps - 1 : 0;
    }
    *out_value = dref_expr_evaluate(subscript, &point).integer;
    return true;
}

static dref_status prove_subscript(prover *p, const dref_access *access, int axis)
{
    int site = access->first_site + axis;
    const dref_expr *subscript = access->subscripts[axis];
    int64_t size = p->binding->types[access->tensor].shape[axis];
    if (p->binding->checked[site])
        return DREF_OK;

    dref_form form = dref_domain_form(&p->domain, subscript);
    dref_interval range = dref_domain_range(&p->domain, &form);
    if (range.low >= 0 && range.high < size)
        return DREF_OK;

    p->binding->checked[site] = true;
    p->binding->proved = false;
    if (p->binding->typed->sites[site].guarded || subscript->reduces)
        return DREF_OK;

    for (int corner = 0; corner < 4; corner++) {
        int64_t value;
        if (evaluate_at_corner(p, subscript, &form, corner & 1, corner & 2, &value) &&
            (value < 0 || value >= size))
            return dref_binding_fault(p->binding, site, value, p->err);
    }
    return DREF_OK;
}

static dref_status prove_within(prover *p, const dref_expr *expr);

static dref_status prove_access(prover *p, const dref_access *access)
{
    for (int axis = 0; axis < access->rank; axis++) {
        DREF_TRY(prove_within(p, access->subscripts[axis]));
        DREF_TRY(prove_subscript(p, access, axis));
    }
    return DREF_OK;
}

/* `target` is NULL for a reduction. */
static dref_status prove_in_loops(prover *p, const dref_loop *loops, int count,
                                  const dref_access *target, const dref_expr *body)
{
    int depth = p->domain.depth;
    int fact_count = p->domain.fact_count;
    bool has_steps = true;

    for (int i = 0; i < count && has_steps; i++) {
        DREF_TRY(prove_within(p, loops[i].bound));
        has_steps = dref_domain_enter(&p->domain, &loops[i]);
    }
    if (has_steps && target)
        DREF_TRY(prove_access(p, target));
    if (has_steps)
        DREF_TRY(prove_within(p, body));

    p->domain.depth = depth;
    p->domain.fact_count = fact_count;
    return DREF_OK;
}

static dref_status prove_side(prover *p, const dref_expr *select, bool side)
{
    const dref_expr *condition = select->operands[0];
    const dref_expr *value = select->operands[side ? 1 : 2];
    if (!value->reads || (dref_expr_is_uniform(condition) &&
                          dref_binding_evaluate(p->binding, condition).integer != side))
        return DREF_OK;

    int fact_count = p->domain.fact_count;
    dref_domain_assume(&p->domain, condition, side);
    dref_status status = prove_within(p, value);
    p->domain.fact_count = fact_count;
    return status;
}

static dref_status prove_within(prover *p, const dref_expr *expr)
{
    if (!expr->reads)
        return DREF_OK;

    switch (expr->op) {
    case DREF_OP_LOAD:
        return prove_access(p, expr->load);
    case DREF_OP_REDUCE:
        return prove_in_loops(p, expr->reduce->loops, expr->reduce->loop_count, NULL,
                              expr->reduce->body);
    case DREF_OP_SELECT:
        DREF_TRY(prove_within(p, expr->operands[0]));
        DREF_TRY(prove_side(p, expr, true));
        return prove_side(p, expr, false);
    default:
        for (int i = 0; i < expr->operand_count; i++)
            DREF_TRY(prove_within(p, expr->operands[i]));
        return DREF_OK;
    }
}

dref_status dref_prove_subscripts(dref_binding *binding, dref_error *err)
{
    const dref_typed_task *typed = binding->typed;

    /* No initialiser: clearing the domain's tables would cost more than most proofs. */
    prover p;
    p.binding = binding;
    p.err = err;
    dref_domain_init(&p.domain, binding);

    binding->proved = true;
    for (int site = 0; site < typed->site_count; site++)
        binding->checked[site] = typed->sites[site].from_data;

    for (int i = 0; i < typed->statement_count; i++) {
        const dref_statement *statement = &typed->statements[i];
        DREF_TRY(prove_in_loops(&p, statement->loops, statement->loop_count, &statement->target,
                                statement->value));
    }
    return DREF_OK;
}
