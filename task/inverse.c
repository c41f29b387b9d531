/* A subscript is read as a *digit* of some number, as `n // W % H` is of `n`. That number is read
 * as a sum of indices with strides, such as `i * D + d`. A group is sound if the digits of its
 * number follow one another without gap or overlap, and so do the indices. */
#include "task/inverse.h"

#include "task/build.h"

enum {
    MAX_FACTORS = 8
};

/* ---- Products of sizes ---- */

typedef struct product {
    int64_t constant; /* 0 if the product is not known */
    int count;
    const dref_expr *factors[MAX_FACTORS];
} product;

static const product one = {.constant = 1};

static product times(product p, const dref_expr *factor)
{
    if (!dref_expr_is_uniform(factor) || p.count == MAX_FACTORS)
        return (product){0};
    if (factor->op == DREF_OP_MULTIPLY)
        return times(times(p, factor->operands[0]), factor->operands[1]);

    if (factor->op != DREF_OP_CONSTANT)
        p.factors[p.count++] = factor;
    else if (__builtin_mul_overflow(p.constant, factor->constant.integer, &p.constant))
        p.constant = 0;
    return p;
}

static bool products_equal(const product *a, product b)
{
    if (a->constant <= 0 || a->constant != b.constant || a->count != b.count)
        return false;

    for (int i = 0; i < a->count; i++) {
        int match = 0;
        while (match < b.count && !dref_expr_equal(a->factors[i], b.factors[match]))
            match++;
        if (match == b.count)
            return false;
        b.factors[match] = b.factors[--b.count];
    }
    return true;
}

static bool is_constant(const dref_expr *expr, int64_t value)
{
    return expr->op == DREF_OP_CONSTANT && expr->constant.integer == value;
}

/* ---- Digits ---- */

/* number % high // low */
typedef struct digit {
    const dref_expr *number; /* NULL once its axis needs no more thought */
    product low;
    product high;
    bool wraps; /* else it has no `high` */
} digit;

static digit read_digit(const dref_expr *expr)
{
    if (expr->op != DREF_OP_FLOOR_DIVIDE && expr->op != DREF_OP_MODULO)
        return (digit){.number = expr, .low = one};

    digit d = read_digit(expr->operands[0]);
    if (expr->op == DREF_OP_FLOOR_DIVIDE) {
        d.low = times(d.low, expr->operands[1]);
    } else {
        d.high = d.wraps ? (product){0} : times(d.low, expr->operands[1]);
        d.wraps = true;
    }
    return d;
}

typedef struct derivation {
    const dref_tensor_element *element;
    const dref_expr *const *bounds;
    int depth;
    digit digits[DREF_MAX_RANK];
    product strides[DREF_MAX_LOOP_DEPTH];
    uint32_t seen; /* indices that have a stride */
} derivation;

static int find_digit(const derivation *d, const dref_expr *number, const product *low)
{
    for (int axis = 0; axis < d->element->rank; axis++) {
        const digit *candidate = &d->digits[axis];
        if (candidate->number && dref_expr_equal(candidate->number, number) &&
            products_equal(low, candidate->low))
            return axis;
    }
    return -1;
}

/* Takes the digits of `number` from the lowest up. `out_wraps` is that of the highest. */
static bool chain_digits(derivation *d, const dref_expr *number, dref_axis_group *group,
                         product *out_reach, bool *out_wraps)
{
    *out_reach = one;
    *out_wraps = true;

    for (int axis; *out_wraps && (axis = find_digit(d, number, out_reach)) >= 0;) {
        digit *found = &d->digits[axis];
        *out_reach = times(*out_reach, d->element->sizes[axis]);
        *out_wraps = found->wraps;
        if (found->wraps && !products_equal(out_reach, found->high))
            return false;

        found->number = NULL;
        group->axes[group->axis_count++] = axis;
    }
    return group->axis_count > 0;
}

/* ---- Strides ---- */

static bool read_strides(derivation *d, const dref_expr *expr, product stride)
{
    const dref_expr *const *operands = expr->operands;
    if (expr->op == DREF_OP_ADD)
        return read_strides(d, operands[0], stride) && read_strides(d, operands[1], stride);
    if (expr->op == DREF_OP_MULTIPLY) {
        bool factor_first = dref_expr_is_uniform(operands[0]);
        return read_strides(d, operands[factor_first], times(stride, operands[!factor_first]));
    }
    if (expr->op != DREF_OP_INDEX || (d->seen & expr->indices))
        return false;

    d->seen |= expr->indices;
    d->strides[expr->index] = stride;
    return true;
}

/* Loops of one step share their stride with another, and must come before it. */
static int find_stride(const derivation *d, uint32_t indices, const product *stride)
{
    int found = -1;
    for (int index = 0; index < d->depth; index++) {
        if ((indices >> index & 1) && products_equal(stride, d->strides[index]) &&
            (found < 0 || is_constant(d->bounds[index], 1)))
            found = index;
    }
    return found;
}

static bool chain_loops(derivation *d, const dref_expr *number, dref_axis_group *group,
                        product *out_reach)
{
    *out_reach = one;
    if (!read_strides(d, number, one))
        return false;

    for (uint32_t left = number->indices; left != 0;) {
        int index = find_stride(d, left, out_reach);
        if (index < 0)
            return false;

        left &= ~(1U << index);
        *out_reach = times(*out_reach, d->bounds[index]);
        group->loops[group->loop_count++] = index;
    }
    return true;
}

/* ---- Groups ---- */

static bool add_group(derivation *d, const dref_expr *number, dref_inverse *inverse)
{
    dref_axis_group *group = &inverse->groups[inverse->group_count++];
    product elements;
    product steps;
    bool wraps;
    if (!chain_digits(d, number, group, &elements, &wraps) ||
        !chain_loops(d, number, group, &steps))
        return false;

    bool covers = products_equal(&elements, steps);
    inverse->covers &= covers;
    return covers || !wraps;
}

bool dref_inverse_derive(const dref_tensor_element *element, const dref_expr *const *bounds,
                         int depth, dref_inverse *out_inverse)
{
    derivation d = {.element = element, .bounds = bounds, .depth = depth};
    *out_inverse = (dref_inverse){.covers = true};

    for (int axis = 0; axis < element->rank; axis++) {
        if (!is_constant(element->subscripts[axis], 0) || !is_constant(element->sizes[axis], 1))
            d.digits[axis] = read_digit(element->subscripts[axis]);
    }
    for (int axis = 0; axis < element->rank; axis++) {
        if (d.digits[axis].number && !add_group(&d, d.digits[axis].number, out_inverse))
            return false;
        if (d.digits[axis].number)
            return false;
    }

    for (int index = 0; index < depth; index++) {
        if (!(d.seen >> index & 1) && !is_constant(bounds[index], 1))
            return false;
    }
    return true;
}

void dref_axis_group_invert(dref_compilation *compilation, const dref_axis_group *group,
                            const dref_tensor_element *coordinates, const dref_expr *const *bounds,
                            const dref_expr **indices)
{
    const dref_expr *number = coordinates->subscripts[group->axes[group->axis_count - 1]];
    for (int i = group->axis_count - 2; i >= 0; i--) {
        int axis = group->axes[i];
        number = dref_build_op(compilation, DREF_OP_MULTIPLY, number, coordinates->sizes[axis]);
        number = dref_build_op(compilation, DREF_OP_ADD, number, coordinates->subscripts[axis]);
    }

    for (int i = 0; i < group->loop_count - 1; i++) {
        int index = group->loops[i];
        indices[index] = dref_build_op(compilation, DREF_OP_MODULO, number, bounds[index]);
        number = dref_build_op(compilation, DREF_OP_FLOOR_DIVIDE, number, bounds[index]);
    }
    indices[group->loops[group->loop_count - 1]] = number;
}
