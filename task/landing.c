#include "task/landing.h"

#include "task/readers.h"
#include "task/rewrite.h"

/* In nodes. A chain of reshapes doubles a subscript at each link. */
enum {
    LARGEST_SUBSCRIPT = 256
};

typedef struct tracer {
    dref_compilation *compilation;
    const dref_typed_task *typed;
    dref_landing *landings;
    const dref_statement *statement;
    const dref_expr *bounds[DREF_MAX_LOOP_DEPTH]; /* the statement's */
} tracer;

static const dref_landing otherwise = {.kind = DREF_LANDS_OTHERWISE};

static dref_tensor_element element_of(const dref_typed_task *typed, const dref_access *access)
{
    const dref_tensor *tensor = &typed->tensors[access->tensor];
    if (tensor->role == DREF_ROLE_LET) {
        const dref_statement *definition = typed->statements;
        while (definition->target.tensor != access->tensor)
            definition++;
        return dref_let_element(definition, access);
    }

    dref_tensor_element element = {.rank = access->rank};
    for (int axis = 0; axis < access->rank; axis++) {
        element.subscripts[axis] = access->subscripts[axis];
        element.sizes[axis] = tensor->sizes[axis];
    }
    return element;
}

/* Where the statement takes the input by way of `load`. */
static dref_landing land_through(const tracer *t, const dref_access *load)
{
    const dref_statement *statement = t->statement;
    const dref_landing *before = &t->landings[load->tensor];
    dref_tensor_element read = element_of(t->typed, load);
    dref_inverse inverse;
    if (before->kind != DREF_LANDS_ONCE ||
        !dref_inverse_derive(&read, t->bounds, statement->loop_count, &inverse))
        return otherwise;

    dref_rewrite rewrite = {.compilation = t->compilation};
    for (int i = 0; i < statement->loop_count; i++)
        rewrite.indices[i] = dref_build_integer(t->compilation, 0);
    for (int i = 0; i < inverse.group_count; i++)
        dref_axis_group_invert(t->compilation, &inverse.groups[i], &before->element, t->bounds,
                               rewrite.indices);

    dref_landing after = {DREF_LANDS_ONCE, element_of(t->typed, &statement->target)};
    for (int axis = 0; axis < after.element.rank; axis++) {
        const dref_expr **subscript = &after.element.subscripts[axis];
        if ((*subscript)->reads || (*subscript)->reduces)
            return otherwise;

        *subscript = dref_rewrite_expr(&rewrite, *subscript);
        if (dref_expr_size(*subscript, LARGEST_SUBSCRIPT) > LARGEST_SUBSCRIPT)
            return otherwise;
    }
    return after;
}

static void note_landing(const tracer *t, dref_landing found)
{
    dref_landing *known = &t->landings[t->statement->target.tensor];
    bool agrees = known->kind == found.kind;
    for (int axis = 0; agrees && axis < found.element.rank; axis++)
        agrees = dref_expr_equal(known->element.subscripts[axis], found.element.subscripts[axis]);
    *known = agrees || known->kind == DREF_LANDS_NOWHERE ? found : otherwise;
}

/* A statement reads its target only where it writes it, which moves nothing. */
static void trace(const tracer *t, const dref_expr *expr, bool is_reduced)
{
    if (expr->op == DREF_OP_LOAD && expr->load->tensor != t->statement->target.tensor &&
        t->landings[expr->load->tensor].kind != DREF_LANDS_NOWHERE)
        note_landing(t, is_reduced ? otherwise : land_through(t, expr->load));

    for (int i = 0; expr->reads && dref_expr_part(expr, i); i++)
        trace(t, dref_expr_part(expr, i), is_reduced || expr->op == DREF_OP_REDUCE);
}

static void start(const tracer *t, int input)
{
    const dref_tensor *tensor = &t->typed->tensors[input];
    dref_access whole = {.tensor = input, .rank = tensor->rank};
    for (int axis = 0; axis < tensor->rank; axis++)
        whole.subscripts[axis] = dref_build_index(t->compilation, axis);
    t->landings[input] = (dref_landing){DREF_LANDS_ONCE, element_of(t->typed, &whole)};

    const dref_signature *signature = dref_task_signature(t->typed->task);
    for (size_t i = 0; i < signature->output_count; i++) {
        if (signature->shares[i] == tensor->position)
            t->landings[t->typed->first_output + (int)i] = t->landings[input];
    }
}

const dref_landing *dref_landings_find(dref_compilation *compilation, const dref_typed_task *typed,
                                       int input)
{
    tracer t = {.compilation = compilation, .typed = typed};
    t.landings =
        dref_compilation_alloc(compilation, (size_t)typed->tensor_count, sizeof *t.landings);
    if (!t.landings)
        return NULL;

    start(&t, input);
    for (int i = 0; i < typed->statement_count; i++) {
        t.statement = &typed->statements[i];
        for (int loop = 0; loop < t.statement->loop_count; loop++)
            t.bounds[loop] = t.statement->loops[loop].bound;

        for (int axis = 0; axis < t.statement->target.rank; axis++)
            trace(&t, t.statement->target.subscripts[axis], true);
        trace(&t, t.statement->value, false);
    }
    return compilation->status == DREF_OK ? t.landings : NULL;
}
