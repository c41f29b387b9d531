#include "task/worth.h"

#include "task/number.h"
#include "task/rewrite.h"

/* Costs are in additions. */
enum {
    DIVISION_COST = 4,
    FUNCTION_COST = 16,
    CHEAP = 12,     /* it may be worked out again at each use */
    TRIVIAL = 4,    /* and even at each step of a reduction */
    ALL_LOADS = 48, /* the most that the copies of a let may cost together */
};

enum {
    FEWEST_LANES = 8
};

static int cost_of_op(dref_op op)
{
    if (op >= DREF_OP_FLOOR && op <= DREF_OP_ROUND)
        return 1;
    if ((op >= DREF_OP_SQRT && op <= DREF_OP_GELU_TANH) || op == DREF_OP_POW)
        return FUNCTION_COST;
    if (op == DREF_OP_FLOOR_DIVIDE || op == DREF_OP_MODULO || op == DREF_OP_DIVIDE)
        return DIVISION_COST;
    return 1;
}

/* Subscripts and guards made of indices alone are free: most of their work leaves the inner loops.
 * A reduction counts as the one step that uses its result. */
static int cost_of(const dref_expr *expr)
{
    if (dref_expr_is_uniform(expr) || expr->op == DREF_OP_INDEX)
        return 0;

    int cost = cost_of_op(expr->op);
    for (int i = 0; expr->op != DREF_OP_REDUCE && dref_expr_part(expr, i); i++) {
        const dref_expr *part = dref_expr_part(expr, i);
        bool locates = expr->op == DREF_OP_LOAD || (expr->op == DREF_OP_SELECT && i == 0);
        cost += locates && !part->reads ? 0 : cost_of(part);
    }
    return cost;
}

/* ---- Reductions ---- */

typedef struct reductions {
    int count; /* may exceed the room */
    const dref_reduce *list[DREF_MAX_SHARED_REDUCTIONS];
} reductions;

static void collect(const dref_expr *expr, reductions *found)
{
    for (int i = 0; i < expr->operand_count && expr->reduces; i++)
        collect(expr->operands[i], found);
    if (expr->op != DREF_OP_REDUCE)
        return;

    for (int i = 0; i < DREF_MIN_OF(found->count, DREF_MAX_SHARED_REDUCTIONS); i++) {
        if (found->list[i] == expr->reduce)
            return;
    }
    if (found->count++ < DREF_MAX_SHARED_REDUCTIONS)
        found->list[found->count - 1] = expr->reduce;
}

static bool has_load_over(const dref_expr *expr, uint32_t indices)
{
    for (int i = 0; expr->op != DREF_OP_LOAD && expr->reads && dref_expr_part(expr, i); i++) {
        if (has_load_over(dref_expr_part(expr, i), indices))
            return true;
    }
    return expr->op == DREF_OP_LOAD && expr->indices == indices;
}

static bool loads_are_matched(const dref_expr *expr, const dref_expr *other)
{
    if (expr->op == DREF_OP_LOAD)
        return expr->indices == 0 || has_load_over(other, expr->indices);

    for (int i = 0; expr->reads && dref_expr_part(expr, i); i++) {
        if (!loads_are_matched(dref_expr_part(expr, i), other))
            return false;
    }
    return true;
}

bool dref_reductions_are_alike(const dref_expr *value)
{
    reductions found = {0};
    collect(value, &found);
    if (found.count > DREF_MAX_SHARED_REDUCTIONS)
        return false;

    for (int i = 1; i < found.count; i++) {
        const dref_reduce *a = found.list[0];
        const dref_reduce *b = found.list[i];
        if (a->reducer != b->reducer || a->reducer == DREF_REDUCER_SOFTMAX_MEAN ||
            a->body->dtype != b->body->dtype || !loads_are_matched(a->body, b->body) ||
            !loads_are_matched(b->body, a->body))
            return false;
    }
    return true;
}

/* A generator works out the sums of a matrix product once, however often the epilogue uses them. */
static bool is_matrix_product(const dref_statement *definition)
{
    reductions found = {0};
    collect(definition->value, &found);
    if (definition->loop_count == 0 || found.count > DREF_MAX_SHARED_REDUCTIONS)
        return false;

    uint32_t column = 1U << (definition->loop_count - 1);
    for (int i = 0; i < found.count; i++) {
        const dref_expr *body = found.list[i]->body;
        if (found.list[i]->reducer != DREF_REDUCER_SUM || body->op != DREF_OP_MULTIPLY ||
            !dref_dtype_computes_float(body->dtype) ||
            ((body->operands[0]->indices ^ body->operands[1]->indices) & column) == 0)
            return false;
    }
    return true;
}

static bool is_attention(const dref_statement *statement)
{
    reductions found = {0};
    collect(statement->value, &found);
    return found.count == 1 && found.list[0]->reducer == DREF_REDUCER_SOFTMAX_MEAN;
}

/* ---- Costly lets, which must be worked out once ---- */

/* True if all that is made of `tensor` has its dtype, or is a condition. */
static bool stays_in_dtype(const dref_expr *expr, int tensor, dref_dtype dtype)
{
    if (!dref_expr_reads(expr, tensor))
        return true;

    for (int i = 0; dref_expr_part(expr, i); i++) {
        if (!stays_in_dtype(dref_expr_part(expr, i), tensor, dtype))
            return false;
    }
    return expr->dtype == dtype || expr->dtype == DREF_BOOL;
}

/* A costly let has vectors in a statement of its own. A scatter, an argmax, a change of width or a
 * short loop would work it out an element at a time. */
static bool keeps_vectors(const dref_typed_task *typed, const dref_statement *definition,
                          const dref_readers *readers)
{
    const dref_statement *reader = &typed->statements[readers->last];
    for (int i = 0; i < reader->loop_count; i++) {
        if (!reader->loops[i].independent)
            return false;
    }

    const dref_expr *steps = readers->inner_bound;
    if (steps && steps->op == DREF_OP_CONSTANT && steps->constant.integer < FEWEST_LANES)
        return false;
    return reader->value->dtype == definition->value->dtype &&
           stays_in_dtype(reader->value, definition->target.tensor, definition->value->dtype);
}

/* ---- Cheap lets, which may be worked out again ---- */

/* A tile works a factor out as it fetches it, and then uses it for many sums. */
static bool is_fetched_by_tiles(const dref_typed_task *typed, int number,
                                const dref_readers *readers)
{
    for (int i = number + 1; i <= readers->last; i++) {
        const dref_statement *reader = &typed->statements[i];
        if (dref_statement_reads(reader, typed->statements[number].target.tensor) &&
            !is_matrix_product(reader) && !is_attention(reader))
            return false;
    }
    return readers->all_reused;
}

static bool steps_by_one(const dref_expr *subscript, uint32_t index)
{
    if (subscript->op != DREF_OP_ADD && subscript->op != DREF_OP_SUBTRACT)
        return subscript->op == DREF_OP_INDEX;

    const dref_expr *const *operands = subscript->operands;
    if (!(operands[1]->indices & index))
        return steps_by_one(operands[0], index);
    return subscript->op == DREF_OP_ADD && !(operands[0]->indices & index) &&
           steps_by_one(operands[1], index);
}

/* True if it can be had a vector at a time along `index`, which is a bit, as a stored let can. */
static bool is_smooth(const dref_expr *expr, uint32_t index)
{
    if (!(expr->indices & index))
        return true;
    if (expr->op == DREF_OP_FLOOR_DIVIDE || expr->op == DREF_OP_MODULO)
        return false;
    if (expr->op == DREF_OP_SELECT && expr->reads && !expr->operands[0]->reads &&
        (expr->operands[0]->indices & index))
        return false;

    for (int i = 0; dref_expr_part(expr, i); i++) {
        const dref_expr *part = dref_expr_part(expr, i);
        if (expr->op == DREF_OP_LOAD && (part->indices & index))
            return i == expr->load->rank - 1 && steps_by_one(part, index);
        if (!is_smooth(part, index))
            return false;
    }
    return true;
}

static bool is_worth_repeating(const dref_typed_task *typed, int number,
                               const dref_readers *readers)
{
    const dref_statement *definition = &typed->statements[number];
    bool is_slice =
        readers->load_count == 1 && !readers->broadcast && !readers->repeated_in_reduction;
    if (is_slice || is_fetched_by_tiles(typed, number, readers))
        return true;

    uint32_t last_index = (1U << definition->loop_count) >> 1;
    return is_smooth(definition->value, last_index) &&
           (cost_of(definition->value) <= TRIVIAL || !readers->repeated_in_reduction);
}

/* ---- Any let ---- */

bool dref_let_is_worth_inlining(const dref_typed_task *typed, int number,
                                const dref_readers *readers)
{
    const dref_statement *definition = &typed->statements[number];
    if (readers->load_count == 0)
        return true;

    /* Each load gets a copy, so a chain of lets that use the last one twice doubles at each link.
     */
    int cost = cost_of(definition->value);
    if (readers->load_count > 1 && cost > ALL_LOADS / readers->load_count)
        return false;
    if (!definition->value->reduces && cost > CHEAP)
        return readers->once && keeps_vectors(typed, definition, readers);
    if (!definition->value->reduces)
        return readers->once || is_worth_repeating(typed, number, readers);
    if (readers->is_score)
        return is_matrix_product(definition);
    return readers->direct && (readers->load_count == 1 || is_matrix_product(definition));
}
