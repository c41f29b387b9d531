#include "task/readers.h"

typedef struct survey {
    const dref_typed_task *typed;
    const dref_statement *definition;
    const dref_statement *reader;
    const dref_expr *bounds[DREF_MAX_LOOP_DEPTH];

    const dref_expr *first_load;
    const dref_statement *first_reader; /* or NULL, if that load is within a reduction */
    bool covers;                        /* the first load does */
    dref_readers found;
} survey;

/* Where in its statement an expression stands. */
typedef struct context {
    int depth;
    bool aside; /* under a condition, or in a subscript or a bound */
    bool in_score;
} context;

dref_tensor_element dref_let_element(const dref_statement *definition, const dref_access *access)
{
    dref_tensor_element element = {.rank = access->rank};
    for (int axis = 0; axis < access->rank; axis++) {
        element.subscripts[axis] = access->subscripts[axis];
        element.sizes[axis] = definition->loops[axis].bound;
    }
    return element;
}

static bool is_natural(const dref_typed_task *typed, const dref_expr *expr)
{
    if (expr->op == DREF_OP_CONSTANT)
        return expr->constant.integer >= 0;
    if (expr->op == DREF_OP_PARAMETER)
        return typed->parameters[expr->parameter].origin == DREF_ORIGIN_SYMBOL;
    return (expr->op == DREF_OP_ADD || expr->op == DREF_OP_MULTIPLY ||
            expr->op == DREF_OP_FLOOR_DIVIDE) &&
           is_natural(typed, expr->operands[0]) && is_natural(typed, expr->operands[1]);
}

/* A binding refuses any size that overflows, and an output's that is negative. */
bool dref_statement_has_exact_bounds(const dref_typed_task *typed, const dref_statement *statement)
{
    bool is_let = typed->tensors[statement->target.tensor].role == DREF_ROLE_LET;
    for (int i = 0; i < statement->loop_count && is_let; i++) {
        if (!is_natural(typed, statement->loops[i].bound))
            return false;
    }
    return statement->plain;
}

static bool only_columns_repeat(const survey *s, const dref_tensor_element *element, int depth)
{
    static const dref_expr one = {DREF_OP_CONSTANT, DREF_I64, .constant = {.integer = 1}};
    const dref_expr *bounds[DREF_MAX_LOOP_DEPTH];
    for (int index = 0; index < depth; index++)
        bounds[index] = index == s->reader->loop_count - 1 ? &one : s->bounds[index];

    dref_inverse inverse;
    return dref_inverse_derive(element, bounds, depth, &inverse);
}

static bool leaves_a_loop_out(const dref_statement *statement, const dref_expr *load)
{
    for (int index = 0; index < statement->loop_count; index++) {
        if (!(load->indices >> index & 1))
            return true;
    }
    return false;
}

static void note_load(survey *s, const dref_expr *load, context at)
{
    dref_readers *found = &s->found;
    dref_tensor_element element = dref_let_element(s->definition, load->load);
    dref_inverse inverse;
    bool has_inverse = dref_inverse_derive(&element, s->bounds, at.depth, &inverse);
    bool is_outermost = at.depth == s->reader->loop_count;

    for (int axis = 0; axis < load->load->rank; axis++)
        found->from_data |= s->typed->sites[load->load->first_site + axis].from_data ||
                            load->load->subscripts[axis]->reduces;

    if (found->load_count++ == 0) {
        s->first_load = load;
        s->first_reader = is_outermost ? s->reader : NULL;
        s->covers = inverse.covers && dref_statement_has_exact_bounds(s->typed, s->reader);
        found->once = has_inverse;
        found->inner_bound = at.depth > 0 ? s->bounds[at.depth - 1] : NULL;
        found->is_score = at.in_score && !at.aside && only_columns_repeat(s, &element, at.depth);
    } else {
        found->once &=
            s->reader == s->first_reader && is_outermost && dref_expr_equal(load, s->first_load);
        found->is_score = false;
    }
    found->direct |= is_outermost && !at.aside;
    found->all_reused &= !is_outermost && leaves_a_loop_out(s->reader, load);
    found->repeated_in_reduction |= !is_outermost && !has_inverse;
    found->broadcast |=
        is_outermost && leaves_a_loop_out(s->reader, load) && load->indices >> (at.depth - 1);
    found->last = (int)(s->reader - s->typed->statements);
}

static void survey_expr(survey *s, const dref_expr *expr, context at);

static void survey_reduction(survey *s, const dref_reduce *reduce, context at)
{
    bool weighs = reduce->reducer == DREF_REDUCER_SOFTMAX_MEAN && reduce->loop_count == 1 &&
                  at.depth == s->reader->loop_count;

    for (int i = 0; i < reduce->loop_count; i++) {
        survey_expr(s, reduce->loops[i].bound, (context){at.depth, .aside = true});
        s->bounds[at.depth++] = reduce->loops[i].bound;
    }
    if (weighs)
        survey_expr(s, dref_reduce_score(reduce), (context){at.depth, at.aside, true});
    survey_expr(s, weighs ? dref_reduce_value(reduce) : reduce->body,
                (context){at.depth, at.aside, false});
}

static void survey_expr(survey *s, const dref_expr *expr, context at)
{
    if (!expr->reads)
        return;
    if (expr->op == DREF_OP_REDUCE) {
        survey_reduction(s, expr->reduce, at);
        return;
    }

    if (expr->op == DREF_OP_LOAD && expr->load->tensor == s->definition->target.tensor)
        note_load(s, expr, at);
    for (int i = 0; dref_expr_part(expr, i); i++) {
        at.aside |= expr->op == DREF_OP_LOAD || (expr->op == DREF_OP_SELECT && i > 0);
        survey_expr(s, dref_expr_part(expr, i), at);
    }
}

static void survey_reader(survey *s)
{
    const dref_statement *reader = s->reader;
    for (int i = 0; i < reader->loop_count; i++)
        s->bounds[i] = reader->loops[i].bound;

    for (int axis = 0; axis < reader->target.rank; axis++)
        survey_expr(s, reader->target.subscripts[axis],
                    (context){reader->loop_count, .aside = true});
    survey_expr(s, reader->value, (context){.depth = reader->loop_count});
}

dref_readers dref_readers_survey(const dref_typed_task *typed, int number)
{
    survey s = {.typed = typed,
                .definition = &typed->statements[number],
                .found = {.last = number, .all_reused = true}};
    for (int i = number + 1; i < typed->statement_count; i++) {
        s.reader = &typed->statements[i];
        survey_reader(&s);
    }

    dref_readers found = s.found;
    for (int i = number + 1; i <= found.last; i++) {
        int target = typed->statements[i].target.tensor;
        found.overwritten |= typed->tensors[target].role == DREF_ROLE_OUTPUT &&
                             dref_expr_reads(s.definition->value, target);
    }
    found.direct &= found.once;
    found.whole = found.direct && s.covers;
    return found;
}
