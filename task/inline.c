/* An outer rewrite walks the reader. At each load of the let, an inner one copies the let's value,
 * with the load's subscripts for its indices. */
#include "task/inline.h"

#include "task/readers.h"
#include "task/rewrite.h"

static bool runs_to(const dref_rewrite *outer, const dref_expr *subscript, const dref_expr *bound)
{
    const dref_inlining *in = outer->context;
    if (subscript->op != DREF_OP_INDEX)
        return false;

    int index = subscript->index;
    const dref_loop *loop =
        index < outer->outer_depth ? &in->reader->loops[index] : outer->loops[index];
    return dref_expr_equal(loop->bound, bound);
}

/* A let reads as zero beyond a row's own bound. */
static const dref_expr *within_bounds(const dref_rewrite *outer, dref_rewrite *inner,
                                      const dref_expr *value)
{
    dref_compilation *compilation = outer->compilation;
    dref_inlining *in = outer->context;

    for (int axis = in->definition->loop_count - 1; axis >= 0; axis--) {
        const dref_expr *bound = in->definition->loops[axis].bound;
        if (dref_expr_is_uniform(bound))
            continue;
        bound = dref_rewrite_expr(inner, bound);
        if (runs_to(outer, inner->indices[axis], bound))
            continue;

        in->needs_condition = true;
        value = dref_build_select(
            compilation, dref_build_op(compilation, DREF_OP_LESS, inner->indices[axis], bound),
            value, dref_build_constant(compilation, value->dtype, (dref_number){0}));
    }
    return value;
}

static dref_producer copy_source(const dref_inlining *in, dref_rewrite *inner)
{
    dref_producer copy = *in->definition_source;
    if (!copy.exists)
        copy = (dref_producer){true, dref_let_element(in->definition, &in->definition->target)};

    for (int axis = 0; axis < copy.element.rank; axis++)
        copy.element.subscripts[axis] = dref_rewrite_expr(inner, copy.element.subscripts[axis]);
    return copy;
}

/* The `h` of a subscript `h * size + d`, where `d` runs to `size`; or NULL. Unless the product is
 * uniform, the proof that the subscript is in range also shows that it does not wrap. */
static const dref_expr *find_quotient(const dref_rewrite *outer, const dref_expr *subscript,
                                      const dref_expr *size, const dref_expr **out_remainder)
{
    for (int side = 0; subscript->op == DREF_OP_ADD && side < 2; side++) {
        const dref_expr *product = subscript->operands[side];
        *out_remainder = subscript->operands[!side];
        if (product->op != DREF_OP_MULTIPLY || product->indices == 0 ||
            !runs_to(outer, *out_remainder, size))
            continue;

        for (int factor = 0; factor < 2; factor++) {
            if (dref_expr_equal(product->operands[factor], size))
                return product->operands[!factor];
        }
    }
    return NULL;
}

/* A let that splits its index, read by a statement that merges its own, needs no division. */
static const dref_expr *replace_digit(dref_rewrite *inner, const dref_expr *expr)
{
    const dref_rewrite *outer = inner->context;
    const dref_inlining *in = outer->context;
    const dref_expr *const *operands = expr->operands;
    if ((expr->op != DREF_OP_FLOOR_DIVIDE && expr->op != DREF_OP_MODULO) ||
        operands[0]->op != DREF_OP_INDEX || operands[0]->index >= in->definition->loop_count ||
        !dref_expr_is_uniform(operands[1]))
        return NULL;

    const dref_expr *remainder;
    const dref_expr *quotient =
        find_quotient(outer, inner->indices[operands[0]->index], operands[1], &remainder);
    return quotient && expr->op == DREF_OP_MODULO ? remainder : quotient;
}

static const dref_expr *replace_load(dref_rewrite *outer, const dref_expr *expr)
{
    dref_inlining *in = outer->context;
    if (expr->op != DREF_OP_LOAD || expr->load->tensor != in->definition->target.tensor)
        return NULL;
    if (in->copy && in->loads_are_equal)
        return in->copy;

    dref_rewrite inner = {
        .compilation = outer->compilation,
        .replace = replace_digit,
        .context = outer,
        .outer_depth = outer->depth,
        .depth = outer->depth,
    };
    for (int axis = 0; axis < expr->load->rank; axis++)
        inner.indices[axis] = dref_rewrite_expr(outer, expr->load->subscripts[axis]);

    in->copy = within_bounds(outer, &inner, dref_rewrite_expr(&inner, in->definition->value));
    in->source = copy_source(in, &inner);
    outer->too_deep |= inner.too_deep;
    return in->copy;
}

bool dref_inline(dref_compilation *compilation, dref_inlining *inlining,
                 dref_statement *out_statement)
{
    const dref_statement *reader = inlining->reader;
    dref_rewrite outer;
    dref_rewrite_init(&outer, compilation, reader->loop_count);
    outer.replace = replace_load;
    outer.context = inlining;

    *out_statement = *reader;
    out_statement->target = dref_rewrite_access(&outer, &reader->target);
    out_statement->value = dref_rewrite_expr(&outer, reader->value);
    return !outer.too_deep && dref_statement_height(out_statement) <= DREF_MAX_EXPR_HEIGHT;
}
