#include "task/rewrite.h"

void dref_rewrite_init(dref_rewrite *rewrite, dref_compilation *compilation, int depth)
{
    *rewrite = (dref_rewrite){.compilation = compilation, .outer_depth = depth, .depth = depth};
    for (int index = 0; index < depth; index++)
        rewrite->indices[index] = dref_build_index(compilation, index);
}

dref_access dref_rewrite_access(dref_rewrite *rewrite, const dref_access *access)
{
    dref_access copy = *access;
    for (int axis = 0; axis < access->rank; axis++)
        copy.subscripts[axis] = dref_rewrite_expr(rewrite, access->subscripts[axis]);
    return copy;
}

static const dref_expr *copy_reduction(dref_rewrite *rewrite, const dref_expr *expr)
{
    dref_compilation *compilation = rewrite->compilation;
    dref_reduce reduce = *expr->reduce;
    dref_loop *loops =
        dref_compilation_alloc(compilation, (size_t)reduce.loop_count, sizeof *loops);
    rewrite->too_deep |= rewrite->depth + reduce.loop_count > DREF_MAX_LOOP_DEPTH;
    if (!loops || rewrite->too_deep)
        return expr;

    for (int i = 0; i < reduce.loop_count; i++) {
        loops[i] = reduce.loops[i];
        loops[i].bound = dref_rewrite_expr(rewrite, reduce.loops[i].bound);
        loops[i].index = rewrite->depth++;
        rewrite->loops[loops[i].index] = &loops[i];
        rewrite->indices[reduce.loops[i].index] = dref_build_index(compilation, loops[i].index);
    }
    reduce.loops = loops;
    reduce.body = dref_rewrite_expr(rewrite, reduce.body);
    rewrite->depth -= reduce.loop_count;
    return dref_build_reduce(compilation, &reduce);
}

static const dref_expr *share_reduction(dref_rewrite *rewrite, const dref_expr *expr)
{
    for (int i = 0; i < rewrite->shared_count; i++) {
        if (rewrite->shared[i][0] == expr)
            return rewrite->shared[i][1];
    }

    const dref_expr *copy = copy_reduction(rewrite, expr);
    if (rewrite->shared_count < DREF_MAX_SHARED_REDUCTIONS) {
        rewrite->shared[rewrite->shared_count][0] = expr;
        rewrite->shared[rewrite->shared_count++][1] = copy;
    }
    return copy;
}

static const dref_expr *copy_operation(dref_rewrite *rewrite, const dref_expr *expr)
{
    dref_compilation *compilation = rewrite->compilation;
    const dref_expr *operands[3] = {0};
    for (int i = 0; i < expr->operand_count; i++)
        operands[i] = dref_rewrite_expr(rewrite, expr->operands[i]);

    if (expr->op == DREF_OP_SELECT)
        return dref_build_select(compilation, operands[0], operands[1], operands[2]);
    if (expr->op == DREF_OP_CAST)
        return dref_build_cast(compilation, expr->storage, operands[0]);
    return dref_build_op(compilation, expr->op, operands[0], operands[1]);
}

const dref_expr *dref_rewrite_expr(dref_rewrite *rewrite, const dref_expr *expr)
{
    if (dref_expr_is_uniform(expr) || rewrite->compilation->status != DREF_OK)
        return expr;

    const dref_expr *replaced = rewrite->replace ? rewrite->replace(rewrite, expr) : NULL;
    if (replaced)
        return replaced;

    if (expr->op == DREF_OP_INDEX)
        return rewrite->indices[expr->index];
    if (expr->op == DREF_OP_LOAD) {
        dref_access access = dref_rewrite_access(rewrite, expr->load);
        return dref_build_load(rewrite->compilation, expr->dtype, &access);
    }
    if (expr->op != DREF_OP_REDUCE)
        return copy_operation(rewrite, expr);
    return rewrite->depth == rewrite->outer_depth ? share_reduction(rewrite, expr)
                                                  : copy_reduction(rewrite, expr);
}

int dref_expr_size(const dref_expr *expr, int limit)
{
    int size = 1;
    for (int i = 0; size <= limit && dref_expr_part(expr, i); i++)
        size += dref_expr_size(dref_expr_part(expr, i), limit - size);
    return size;
}

int dref_statement_height(const dref_statement *statement)
{
    int height = statement->value->height;
    for (int axis = 0; axis < statement->target.rank; axis++)
        height = DREF_MAX_OF(height, statement->target.subscripts[axis]->height + 1);
    return height;
}
