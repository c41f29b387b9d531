/* The contents of dummy tensors. Each integer input has a range, and the ranges grow in turns for
 * as long as no more subscripts are put in doubt. */
#include "common/type.h"
#include "task/affine.h"
#include "task/dummy.h"
#include "task/number.h"
#include "task/port.h"
#include "task/syntax.h"

enum {
    FREE_WIDTH = 8,   /* of a range that nothing limits */
    WIDTH_BITS = 31,  /* a range that grows this wide has no limit */
    HIGHEST_LOW = 16, /* where a range may start */
    CHUNK = 32 * DREF_QUANT_BLOCK,
    STEPS_IN_ONE = 128, /* floats are multiples of its inverse, which every float dtype holds */
};

/* ---- Ranges of integers ---- */

typedef struct survey {
    const dref_binding *binding;
    const dref_typed_task *typed;
    dref_interval contents[DREF_MAX_TENSORS];
    dref_domain domain;
    int doubts;
} survey;

static dref_interval range_of(survey *s, const dref_expr *expr)
{
    dref_form form = dref_domain_form(&s->domain, expr);
    return dref_domain_range(&s->domain, &form);
}

static void survey_expr(survey *s, const dref_expr *expr);

static void survey_access(survey *s, const dref_access *access)
{
    for (int axis = 0; axis < access->rank; axis++) {
        survey_expr(s, access->subscripts[axis]);
        if (!s->typed->sites[access->first_site + axis].from_data)
            continue;

        dref_interval range = range_of(s, access->subscripts[axis]);
        s->doubts += range.low < 0;
        s->doubts += range.high >= s->binding->types[access->tensor].shape[axis];
    }
}

/* False if the loops have no steps. */
static bool enter_loops(survey *s, const dref_loop *loops, int count)
{
    for (int i = 0; i < count; i++) {
        survey_expr(s, loops[i].bound);
        if (!dref_domain_enter(&s->domain, &loops[i]))
            return false;
    }
    return true;
}

static void survey_expr(survey *s, const dref_expr *expr)
{
    int depth = s->domain.depth;
    int fact_count = s->domain.fact_count;

    if (expr->op == DREF_OP_LOAD)
        survey_access(s, expr->load);
    if (expr->op == DREF_OP_REDUCE && enter_loops(s, expr->reduce->loops, expr->reduce->loop_count))
        survey_expr(s, expr->reduce->body);
    for (int i = 0; i < expr->operand_count && expr->reads; i++)
        survey_expr(s, expr->operands[i]);

    s->domain.depth = depth;
    s->domain.fact_count = fact_count;
}

/* The ends of subscripts that may lie outside their axes, by the inputs' ranges. */
static int count_doubts(survey *s)
{
    s->doubts = 0;
    for (int i = 0; i < s->typed->statement_count; i++) {
        const dref_statement *statement = &s->typed->statements[i];
        const dref_tensor *target = &s->typed->tensors[statement->target.tensor];
        dref_domain_init(&s->domain, s->binding);
        s->domain.contents = s->contents;
        if (!enter_loops(s, statement->loops, statement->loop_count))
            continue;

        survey_access(s, &statement->target);
        survey_expr(s, statement->value);
        if (target->role == DREF_ROLE_LET && target->dtype == DREF_I64)
            s->contents[statement->target.tensor] = range_of(s, statement->value);
    }
    return s->doubts;
}

static bool holds_integers(const survey *s, int tensor)
{
    return dref_dtype_is(s->typed->tensors[tensor].dtype, DREF_CLASS_INT);
}

/* Gives `tensor` this range, unless that leaves more than `most` doubts. Returns those left. */
static int try_range(survey *s, int tensor, dref_interval range, int most)
{
    dref_interval before = s->contents[tensor];
    s->contents[tensor] = range;

    int doubts = count_doubts(s);
    if (doubts > most)
        s->contents[tensor] = before;
    return doubts;
}

static void widen_each(survey *s, int bit, int most)
{
    for (int tensor = 0; tensor < s->typed->first_output; tensor++) {
        dref_interval range = s->contents[tensor];
        if (holds_integers(s, tensor))
            try_range(s, tensor, (dref_interval){range.low, range.high + (INT64_C(1) << bit)},
                      most);
    }
}

static dref_interval find_range(const dref_binding *binding, int wanted)
{
    const dref_typed_task *typed = binding->typed;
    survey s = {.binding = binding, .typed = typed->written ? typed->written : typed};
    for (int tensor = s.typed->first_output; tensor < s.typed->tensor_count; tensor++)
        s.contents[tensor] = (dref_interval){INT64_MIN, INT64_MAX};

    int doubts = count_doubts(&s);
    for (int low = 1; low <= HIGHEST_LOW; low++) {
        for (int tensor = 0; tensor < s.typed->first_output && doubts > 0; tensor++) {
            int left = try_range(&s, tensor, (dref_interval){low, low}, doubts - 1);
            doubts = DREF_MIN_OF(doubts, left);
        }
    }

    for (int bit = 0; bit < WIDTH_BITS; bit++)
        widen_each(&s, bit, doubts);
    for (int bit = WIDTH_BITS; bit >= 0; bit--)
        widen_each(&s, bit, doubts);

    dref_interval range = s.contents[wanted];
    if ((range.high - range.low) >> WIDTH_BITS)
        range.high = range.low + FREE_WIDTH - 1;
    while (!dref_dtype_holds(s.typed->tensors[wanted].dtype, range.high))
        range.high = (range.low + range.high) / 2;
    return range;
}

/* ---- Ranges of floats ---- */

/* The operand that an op asks something of, or NULL. */
typedef const dref_expr *demand(const dref_expr *expr);

static const dref_expr *wants_positive(const dref_expr *expr)
{
    if (expr->op == DREF_OP_SQRT || expr->op == DREF_OP_RSQRT || expr->op == DREF_OP_LOG ||
        expr->op == DREF_OP_POW)
        return expr->operands[0];
    return expr->op == DREF_OP_DIVIDE ? expr->operands[1] : NULL;
}

/* A float that becomes an integer is likely to be a subscript. */
static const dref_expr *wants_fraction(const dref_expr *expr)
{
    bool truncates = expr->op == DREF_OP_CAST && dref_dtype_is(expr->storage, DREF_CLASS_INT) &&
                     dref_dtype_computes_float(expr->operands[0]->dtype);
    return truncates ? expr->operands[0] : NULL;
}

static bool is_asked_in(const dref_expr *expr, demand *asks, int tensor)
{
    if (asks(expr) && dref_expr_reads(asks(expr), tensor))
        return true;

    for (int i = 0; expr->reads && dref_expr_part(expr, i); i++) {
        if (is_asked_in(dref_expr_part(expr, i), asks, tensor))
            return true;
    }
    return false;
}

static bool is_asked(const dref_typed_task *typed, demand *asks, int tensor)
{
    for (int i = 0; i < typed->statement_count; i++) {
        const dref_statement *statement = &typed->statements[i];
        for (int axis = 0; axis < statement->target.rank; axis++) {
            if (is_asked_in(statement->target.subscripts[axis], asks, tensor))
                return true;
        }
        if (is_asked_in(statement->value, asks, tensor))
            return true;
    }
    return false;
}

/* In steps. */
static dref_interval float_range(const dref_typed_task *typed, int tensor)
{
    const dref_signature *signature = dref_task_signature(typed->task);
    int read_as = tensor;
    for (size_t i = 0; i < signature->output_count; i++) {
        if (signature->shares[i] == typed->tensors[tensor].position)
            read_as = typed->first_output + (int)i;
    }

    bool is_positive = is_asked(typed, wants_positive, read_as);
    if (is_asked(typed, wants_fraction, read_as))
        return (dref_interval){is_positive ? STEPS_IN_ONE / 2 : 0, STEPS_IN_ONE - 1};
    if (is_positive)
        return (dref_interval){STEPS_IN_ONE / 2, STEPS_IN_ONE * 3 / 2 - 1};
    return (dref_interval){-STEPS_IN_ONE, STEPS_IN_ONE - 1};
}

/* ---- Filling ---- */

/* The high half of a linear congruential sequence, scaled to the range. */
static int64_t draw(uint64_t *state, dref_interval range)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return range.low + (int64_t)((*state >> 32) * (uint64_t)(range.high - range.low + 1) >> 32);
}

static void fill_floats(const dref_type *type, dref_interval range, uint64_t state, char *data)
{
    size_t total = dref_type_elements(type);
    float chunk[CHUNK];

    for (size_t done = 0; done < total; done += CHUNK) {
        size_t count = DREF_MIN_OF(total - done, (size_t)CHUNK);
        for (size_t i = 0; i < count; i++)
            chunk[i] = (float)draw(&state, range) / STEPS_IN_ONE;
        dref_convert(DREF_F32, chunk, type->dtype, data + dref_dtype_size(type->dtype, done), count,
                     NULL);
    }
}

void dref_dummy_fill(const dref_binding *binding, int position, void *data)
{
    int tensor = 0;
    while (binding->typed->tensors[tensor].position != position)
        tensor++;

    const dref_type *type = &binding->types[tensor];
    uint64_t state = UINT64_C(0x9e3779b97f4a7c15) * (uint64_t)(position + 1);
    if (dref_dtype_is(type->dtype, DREF_CLASS_FLOAT | DREF_CLASS_QUANTISED)) {
        fill_floats(type, float_range(binding->typed, tensor), state, data);
        return;
    }

    dref_interval range =
        type->dtype == DREF_BOOL ? (dref_interval){0, 1} : find_range(binding, tensor);
    int64_t total = (int64_t)dref_type_elements(type);
    for (int64_t i = 0; i < total; i++)
        dref_number_store(type->dtype, data, i, (dref_number){.integer = draw(&state, range)});
}
