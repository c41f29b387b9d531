#include "tests/unit/task/steps.h"

#include "common/type.h"
#include "task/affine.h"

enum {
    MOST_STEPS = 100000,
    INPUT_VALUE = 16,
};

static double steps_of(dref_domain *domain, const dref_expr *expr);

static double steps_of_access(dref_domain *domain, const dref_access *access)
{
    double steps = 1;
    for (int axis = 0; access && axis < access->rank; axis++)
        steps += steps_of(domain, access->subscripts[axis]);
    return steps;
}

static double largest(dref_domain *domain, const dref_expr *bound)
{
    if (bound->op == DREF_OP_LOAD &&
        domain->binding->typed->tensors[bound->load->tensor].role == DREF_ROLE_INPUT)
        return INPUT_VALUE;

    dref_form form = dref_domain_form(domain, bound);
    return (double)dref_domain_range(domain, &form).high;
}

static double steps_of_loops(dref_domain *domain, const dref_loop *loops, int count,
                             const dref_access *target, const dref_expr *body)
{
    if (count == 0)
        return steps_of_access(domain, target) + steps_of(domain, body);

    double steps = steps_of(domain, loops->bound);
    double bound = largest(domain, loops->bound);

    int fact_count = domain->fact_count;
    dref_domain_enter(domain, loops);
    steps += DREF_MAX_OF(bound, 1) * steps_of_loops(domain, loops + 1, count - 1, target, body);
    domain->depth--;
    domain->fact_count = fact_count;
    return steps;
}

static double steps_of(dref_domain *domain, const dref_expr *expr)
{
    if (expr->op == DREF_OP_LOAD)
        return steps_of_access(domain, expr->load);
    if (expr->op == DREF_OP_REDUCE)
        return steps_of_loops(domain, expr->reduce->loops, expr->reduce->loop_count, NULL,
                              expr->reduce->body);

    double steps = 1;
    for (int i = 0; i < expr->operand_count; i++)
        steps += steps_of(domain, expr->operands[i]);
    return steps;
}

bool dref_test_is_small(const dref_binding *binding)
{
    const dref_typed_task *typed = binding->typed;
    dref_domain domain;
    dref_domain_init(&domain, binding);

    double steps = 0;
    for (int i = 0; i < typed->tensor_count; i++)
        steps += (double)dref_type_elements(&binding->types[i]);
    for (int i = 0; i < typed->statement_count; i++) {
        const dref_statement *statement = &typed->statements[i];
        steps += steps_of_loops(&domain, statement->loops, statement->loop_count,
                                &statement->target, statement->value);
    }
    return steps < MOST_STEPS;
}
