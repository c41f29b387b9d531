/* Where the statement splits an axis of the source, it keeps its own loops for that axis. Where it
 * merges axes, it takes the source's. Either way its subscripts stay linear. */
#include "task/epilogue.h"

#include "task/readers.h"
#include "task/rewrite.h"
#include "task/syntax.h"

enum {
    /* An innermost loop that is shorter than this would waste most of each tile. */
    FEWEST_COLUMNS = 16
};

typedef struct order {
    const dref_statement *statement;
    const dref_tensor_element *source;
    const dref_expr *bounds[DREF_MAX_LOOP_DEPTH]; /* the statement's */
    dref_inverse inverse;
    const dref_axis_group *group_of[DREF_MAX_RANK]; /* for each axis, or NULL */
    uint32_t taken;                                 /* axes that become loops */

    dref_tensor_element coordinates; /* of those axes, in the new loops */
    dref_loop *loops;
    int loop_count;
} order;

static bool keeps_own_loops(const order *o, const dref_axis_group *group)
{
    const dref_expr *columns = o->bounds[group->loops[0]];
    bool is_narrow = group->loop_count > 1 && group->axes[0] == o->source->rank - 1 &&
                     columns->op == DREF_OP_CONSTANT && columns->constant.integer < FEWEST_COLUMNS;
    return group->axis_count == 1 && !is_narrow;
}

static bool plan(order *o, const dref_typed_task *typed)
{
    const dref_statement *statement = o->statement;
    for (int i = 0; i < statement->loop_count; i++) {
        o->bounds[i] = statement->loops[i].bound;
        if (!statement->loops[i].independent || !dref_expr_is_uniform(o->bounds[i]))
            return false;
    }
    if (!dref_inverse_derive(o->source, o->bounds, statement->loop_count, &o->inverse))
        return false;

    for (int i = 0; i < o->inverse.group_count; i++) {
        const dref_axis_group *group = &o->inverse.groups[i];
        for (int j = 0; j < group->axis_count; j++) {
            o->group_of[group->axes[j]] = group;
            o->taken |= (uint32_t)!keeps_own_loops(o, group) << group->axes[j];
        }
    }
    for (int axis = 0; axis < o->source->rank; axis++) {
        if ((o->taken >> axis & 1) && !dref_expr_is_uniform(o->source->sizes[axis]))
            return false;
    }
    return !o->taken || (o->inverse.covers && dref_statement_has_exact_bounds(typed, statement));
}

bool dref_epilogue_can_reorder(const dref_typed_task *typed, const dref_statement *statement,
                               const dref_tensor_element *source)
{
    return plan(&(order){.statement = statement, .source = source}, typed);
}

/* Returns the new loop's index. */
static const dref_expr *add_loop(order *o, dref_compilation *compilation, const char *name,
                                 const dref_expr *bound)
{
    int index = o->loop_count++;
    o->loops[index] = (dref_loop){name, index, bound, .independent = true};
    return dref_build_index(compilation, index);
}

/* Fills `indices` with what each of the statement's becomes. */
static void add_loops(order *o, dref_compilation *compilation, const dref_expr **indices)
{
    const dref_loop *old = o->statement->loops;
    for (int i = 0; i < o->statement->loop_count; i++)
        indices[i] = dref_build_integer(compilation, 0);

    for (int axis = 0; axis < o->source->rank; axis++) {
        const dref_axis_group *group = o->group_of[axis];
        if (!group)
            continue;
        if (o->taken >> axis & 1) {
            o->coordinates.subscripts[axis] =
                add_loop(o, compilation, old[group->loops[0]].name, o->source->sizes[axis]);
            continue;
        }
        for (int i = group->loop_count - 1; i >= 0; i--) {
            const dref_loop *loop = &old[group->loops[i]];
            indices[loop->index] = add_loop(o, compilation, loop->name, loop->bound);
        }
    }

    for (int i = 0; i < o->inverse.group_count; i++) {
        const dref_axis_group *group = &o->inverse.groups[i];
        if (o->taken >> group->axes[0] & 1)
            dref_axis_group_invert(compilation, group, &o->coordinates, o->bounds, indices);
    }
}

/* Turns `c // D` straight into `h`, and not into `(h * D + d) // D`. */
static const dref_expr *replace_subscript(dref_rewrite *rewrite, const dref_expr *expr)
{
    const order *o = rewrite->context;
    for (int axis = 0; axis < o->source->rank; axis++) {
        if ((o->taken >> axis & 1) && dref_expr_equal(expr, o->source->subscripts[axis]))
            return o->coordinates.subscripts[axis];
    }
    return NULL;
}

static bool is_plain(const dref_statement *statement)
{
    for (int axis = 0; axis < statement->target.rank; axis++) {
        const dref_expr *subscript = statement->target.subscripts[axis];
        if (subscript->op != DREF_OP_INDEX || subscript->index != axis)
            return false;
    }
    return true;
}

void dref_epilogue_reorder(dref_compilation *compilation, const dref_typed_task *typed,
                           dref_statement *statement, const dref_tensor_element *source)
{
    order o = {.statement = statement, .source = source, .coordinates = *source};
    if (!plan(&o, typed) || statement->loop_count + source->rank > DREF_MAX_LOOP_DEPTH)
        return;
    o.loops = dref_compilation_alloc(compilation, DREF_MAX_LOOP_DEPTH, sizeof *o.loops);
    if (!o.loops)
        return;

    dref_rewrite rewrite = {
        .compilation = compilation, .replace = replace_subscript, .context = &o};
    add_loops(&o, compilation, rewrite.indices);
    rewrite.outer_depth = rewrite.depth = o.loop_count;

    dref_statement reordered = *statement;
    reordered.loops = o.loops;
    reordered.loop_count = o.loop_count;
    reordered.target = dref_rewrite_access(&rewrite, &statement->target);
    reordered.value = dref_rewrite_expr(&rewrite, statement->value);
    reordered.plain &= is_plain(&reordered);
    if (!rewrite.too_deep && dref_statement_height(&reordered) <= DREF_MAX_EXPR_HEIGHT &&
        dref_expr_size(reordered.value, DREF_MAX_NODES) <= DREF_MAX_NODES)
        *statement = reordered;
}
