#include "task/affine.h"

#include "task/number.h"

enum {
    FUEL = 1 << 15
};

/* True of every i64, so it is the answer whenever the arithmetic here would overflow. */
static const dref_interval anything = {INT64_MIN, INT64_MAX};

/* ---- Forms ---- */

static dref_form within(dref_interval interval)
{
    return (dref_form){.offset = interval};
}

static dref_form exactly(int64_t value)
{
    return within((dref_interval){value, value});
}

static bool is_bounded(dref_interval interval)
{
    return interval.low > INT64_MIN || interval.high < INT64_MAX;
}

static bool accumulate(int64_t *total, int64_t factor, int64_t term)
{
    int64_t product;
    return !__builtin_mul_overflow(factor, term, &product) &&
           !__builtin_add_overflow(*total, product, total);
}

/* Adds `factor` times `term`, over the first `depth` indices. False on overflow. */
static bool add_multiple(dref_form *form, int64_t factor, const dref_form *term, int depth)
{
    for (int index = 0; index < depth; index++) {
        if (!accumulate(&form->slopes[index], factor, term->slopes[index]))
            return false;
    }
    return accumulate(&form->offset.low, factor,
                      factor < 0 ? term->offset.high : term->offset.low) &&
           accumulate(&form->offset.high, factor,
                      factor < 0 ? term->offset.low : term->offset.high);
}

static dref_form plus_multiple(const dref_domain *domain, dref_form form, int64_t factor,
                               const dref_form *term)
{
    return add_multiple(&form, factor, term, domain->depth) ? form : within(anything);
}

/* ---- Ranges ---- */

/* Takes the indices to whichever end is higher, innermost first, since an end may use outer ones.
 * False on overflow. */
static bool highest_in_loops(const dref_domain *domain, dref_form form, int64_t *out_high)
{
    for (int index = domain->depth - 1; index >= 0; index--) {
        int64_t slope = form.slopes[index];
        form.offset.low = 0;
        if (slope > 0 && !add_multiple(&form, slope, &domain->lasts[index], index))
            return false;
    }
    *out_high = form.offset.high;
    return true;
}

/* The multiple of `fact` that cancels its innermost index in `form`, or else 1. */
static int64_t cancelling_factor(const dref_domain *domain, const dref_form *form,
                                 const dref_form *fact)
{
    for (int index = domain->depth - 1; index >= 0; index--) {
        int64_t slope = form->slopes[index];
        if (fact->slopes[index] != 0 && slope != INT64_MIN)
            return DREF_MAX_OF(-slope / fact->slopes[index], 1);
    }
    return 1;
}

/* Adding a fact can only raise a form, but may cancel an index and so lower its bound. */
static bool highest(const dref_domain *domain, const dref_form *form, int64_t *out_high)
{
    bool found = highest_in_loops(domain, *form, out_high);

    for (int i = 0; i < domain->fact_count; i++) {
        const dref_form *fact = &domain->facts[i];
        dref_form raised = *form;
        int64_t high;
        if (add_multiple(&raised, cancelling_factor(domain, form, fact), fact, domain->depth) &&
            highest_in_loops(domain, raised, &high) && (!found || high < *out_high)) {
            *out_high = high;
            found = true;
        }
    }
    return found;
}

static bool has_slope(const dref_domain *domain, const dref_form *form)
{
    for (int index = 0; index < domain->depth; index++) {
        if (form->slopes[index] != 0)
            return true;
    }
    return false;
}

dref_interval dref_domain_range(const dref_domain *domain, const dref_form *form)
{
    dref_form negated = exactly(0);
    int64_t high;
    int64_t negated_low;

    if (!add_multiple(&negated, -1, form, domain->depth) || !highest(domain, form, &high) ||
        !highest(domain, &negated, &negated_low) || negated_low == INT64_MIN)
        return has_slope(domain, form) ? anything : form->offset;

    /* Crossed bounds mean that no step comes here, so any answer is true. */
    return (dref_interval){DREF_MIN_OF(-negated_low, high), high};
}

static dref_interval range_of(dref_domain *domain, const dref_expr *expr)
{
    dref_form form = dref_domain_form(domain, expr);
    return dref_domain_range(domain, &form);
}

static dref_interval hull(dref_interval a, dref_interval b)
{
    return (dref_interval){DREF_MIN_OF(a.low, b.low), DREF_MAX_OF(a.high, b.high)};
}

/* ---- Expressions ---- */

/* For an op that is monotonic in each operand, so that its extremes lie at the corners. */
static dref_interval range_at_corners(dref_op op, dref_interval a, dref_interval b)
{
    dref_interval result = {INT64_MAX, INT64_MIN};

    for (int corner = 0; corner < 4; corner++) {
        dref_number x = {.integer = corner & 1 ? a.high : a.low};
        dref_number y = {.integer = corner & 2 ? b.high : b.low};
        int64_t value;
        if (op == DREF_OP_MULTIPLY && __builtin_mul_overflow(x.integer, y.integer, &value))
            return anything;
        value = dref_number_apply(op, DREF_I64, x, y).integer;
        result = hull(result, (dref_interval){value, value});
    }
    return result;
}

static dref_form form_of_product(dref_domain *domain, const dref_expr *a, const dref_expr *b)
{
    if (!dref_expr_is_uniform(a) && !dref_expr_is_uniform(b)) {
        dref_interval left = range_of(domain, a);
        return within(range_at_corners(DREF_OP_MULTIPLY, left, range_of(domain, b)));
    }

    bool factor_first = dref_expr_is_uniform(a);
    dref_form term = dref_domain_form(domain, factor_first ? b : a);
    int64_t factor = dref_binding_evaluate(domain->binding, factor_first ? a : b).integer;
    return plus_multiple(domain, exactly(0), factor, &term);
}

static dref_interval range_of_nonlinear(dref_domain *domain, const dref_expr *expr)
{
    dref_interval a = range_of(domain, expr->operands[0]);
    if (expr->op == DREF_OP_ABS) {
        if (a.low == INT64_MIN)
            return anything;
        return (dref_interval){DREF_MAX_OF(DREF_MAX_OF(a.low, -a.high), 0),
                               DREF_MAX_OF(a.high, -a.low)};
    }

    dref_interval b = range_of(domain, expr->operands[1]);
    if (expr->op == DREF_OP_MAXIMUM || expr->op == DREF_OP_MINIMUM)
        return range_at_corners(expr->op, a, b);
    if (b.low <= 0)
        return anything;
    if (expr->op == DREF_OP_FLOOR_DIVIDE)
        return range_at_corners(expr->op, a, b);
    return (dref_interval){0, a.low >= 0 ? DREF_MIN_OF(a.high, b.high - 1) : b.high - 1};
}

static dref_interval range_of_side(dref_domain *domain, const dref_expr *select, bool side)
{
    int fact_count = domain->fact_count;
    dref_domain_assume(domain, select->operands[0], side);
    dref_interval range = range_of(domain, select->operands[side ? 1 : 2]);
    domain->fact_count = fact_count;
    return range;
}

static dref_form form_of_select(dref_domain *domain, const dref_expr *select)
{
    if (dref_expr_is_uniform(select->operands[0])) {
        bool side = dref_binding_evaluate(domain->binding, select->operands[0]).integer;
        return dref_domain_form(domain, select->operands[side ? 1 : 2]);
    }

    dref_interval taken = range_of_side(domain, select, true);
    return within(hull(taken, range_of_side(domain, select, false)));
}

dref_form dref_domain_form(dref_domain *domain, const dref_expr *expr)
{
    if (domain->fuel == 0)
        return within(anything);
    domain->fuel--;
    if (dref_expr_is_uniform(expr))
        return exactly(dref_binding_evaluate(domain->binding, expr).integer);

    dref_form form = exactly(0);
    dref_form term;
    switch (expr->op) {
    case DREF_OP_INDEX:
        form.slopes[expr->index] = 1;
        return form;
    case DREF_OP_NEGATE:
        term = dref_domain_form(domain, expr->operands[0]);
        return plus_multiple(domain, form, -1, &term);
    case DREF_OP_ADD:
    case DREF_OP_SUBTRACT:
        form = dref_domain_form(domain, expr->operands[0]);
        term = dref_domain_form(domain, expr->operands[1]);
        return plus_multiple(domain, form, expr->op == DREF_OP_ADD ? 1 : -1, &term);
    case DREF_OP_MULTIPLY:
        return form_of_product(domain, expr->operands[0], expr->operands[1]);
    case DREF_OP_ABS:
    case DREF_OP_FLOOR_DIVIDE:
    case DREF_OP_MODULO:
    case DREF_OP_MAXIMUM:
    case DREF_OP_MINIMUM:
        return within(range_of_nonlinear(domain, expr));
    case DREF_OP_SELECT:
        return form_of_select(domain, expr);
    case DREF_OP_LOAD:
        return within(domain->contents ? domain->contents[expr->load->tensor] : anything);
    case DREF_OP_CAST:
        if (expr->operands[0]->op == DREF_OP_LOAD && expr->operands[0]->dtype == DREF_U64)
            return dref_domain_form(domain, expr->operands[0]);
        return within(expr->operands[0]->dtype == DREF_BOOL ? (dref_interval){0, 1} : anything);
    default:
        return within(anything);
    }
}

/* ---- Loops and guards ---- */

void dref_domain_init(dref_domain *domain, const dref_binding *binding)
{
    domain->binding = binding;
    domain->contents = NULL;
    domain->fuel = FUEL;
    domain->depth = 0;
    domain->fact_count = 0;
}

static void add_fact(dref_domain *domain, const dref_form *fact)
{
    if (domain->fact_count < DREF_MAX_FACTS)
        domain->facts[domain->fact_count++] = *fact;
}

bool dref_domain_enter(dref_domain *domain, const dref_loop *loop)
{
    dref_form last = dref_domain_form(domain, loop->bound);
    dref_interval bounds = dref_domain_range(domain, &last);
    dref_form one = exactly(1);

    if (!is_bounded(bounds) || !add_multiple(&last, -1, &one, domain->depth))
        last = exactly(INT64_MAX - 1);
    else if (bounds.low <= 0)
        add_fact(domain, &last); /* the body runs only where the loop has a step */

    domain->loops[domain->depth] = loop;
    domain->lasts[domain->depth++] = last;
    return bounds.high > 0;
}

/* Notes that `low + gap <= high`. */
static void assume_order(dref_domain *domain, const dref_expr *low, int gap, const dref_expr *high)
{
    dref_form below = dref_domain_form(domain, low);
    dref_form above = dref_domain_form(domain, high);
    dref_form margin = exactly(gap);

    if (is_bounded(dref_domain_range(domain, &below)) &&
        is_bounded(dref_domain_range(domain, &above)) &&
        add_multiple(&above, -1, &below, domain->depth) &&
        add_multiple(&above, -1, &margin, domain->depth))
        add_fact(domain, &above);
}

/* Of two that are ordered anyway, as in `i != 0`, differing makes the order strict. */
static void assume_different(dref_domain *domain, const dref_expr *a, const dref_expr *b)
{
    dref_form first = dref_domain_form(domain, a);
    dref_form second = dref_domain_form(domain, b);
    dref_form difference = plus_multiple(domain, first, -1, &second);
    dref_interval range = dref_domain_range(domain, &difference);

    if (range.low >= 0)
        assume_order(domain, b, 1, a);
    else if (range.high <= 0)
        assume_order(domain, a, 1, b);
}

static void assume_comparison(dref_domain *domain, const dref_expr *comparison, bool value)
{
    const dref_expr *a = comparison->operands[0];
    const dref_expr *b = comparison->operands[1];
    bool strict = comparison->op == DREF_OP_LESS;

    if (strict || comparison->op == DREF_OP_LESS_EQUAL) {
        assume_order(domain, value ? a : b, strict == value, value ? b : a);
    } else if ((comparison->op == DREF_OP_EQUAL) == value) {
        assume_order(domain, a, 0, b);
        assume_order(domain, b, 0, a);
    } else {
        assume_different(domain, a, b);
    }
}

void dref_domain_assume(dref_domain *domain, const dref_expr *condition, bool value)
{
    dref_op op = condition->op;
    if (domain->fuel == 0 || condition->indices == 0)
        return;

    if (op == DREF_OP_NOT) {
        dref_domain_assume(domain, condition->operands[0], !value);
    } else if (op == (value ? DREF_OP_AND : DREF_OP_OR)) {
        dref_domain_assume(domain, condition->operands[0], value);
        dref_domain_assume(domain, condition->operands[1], value);
    } else if (op >= DREF_OP_LESS && op <= DREF_OP_NOT_EQUAL &&
               condition->operands[0]->dtype == DREF_I64) {
        assume_comparison(domain, condition, value);
    }
}
