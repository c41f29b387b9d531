/* Loops that a thread runs, alone or as its share of a team's, and the reductions made of them. */
#include "backends/cuda/emit.h"

enum {
    /* Steps whose loads are in flight together, if the body is no higher than the second. */
    UNROLLED_STEPS = 4,
    UNROLLED_HEIGHT = 8,
};

/* ---- Leaving early ---- */

static bool checks_within(const dref_emitter *e, const dref_expr *expr, int index);

static bool checks_access(const dref_emitter *e, const dref_access *access, int index)
{
    for (int axis = 0; axis < access->rank; axis++) {
        const dref_expr *subscript = access->subscripts[axis];
        if (dref_expr_uses(subscript, index) &&
            (e->schedule->checked[access->first_site + axis] || checks_within(e, subscript, index)))
            return true;
    }
    return false;
}

static bool checks_within(const dref_emitter *e, const dref_expr *expr, int index)
{
    if (!expr->reads || !dref_expr_uses(expr, index))
        return false;
    if (expr->op == DREF_OP_LOAD)
        return checks_access(e, expr->load, index);

    for (int i = 0; dref_expr_part(expr, i); i++) {
        if (checks_within(e, dref_expr_part(expr, i), index))
            return true;
    }
    return false;
}

/* A loop that can run off an axis may have any bound at all, so it ends with a fault. */
static const char *exit_of(const dref_emitter *e, const dref_cuda_body *body, int index)
{
    bool checks = checks_within(e, body->value, index) ||
                  (body->target && checks_access(e, body->target, index));
    return checks ? " && !fault.raised" : "";
}

/* ---- Loops ---- */

typedef struct walk {
    dref_nest nest;
    const dref_cuda_body *body;
    int width;
    dref_code shares; /* the array of them, or empty */
} walk;

static bool is_short(const dref_cuda_body *body)
{
    return !body->is_wide && !body->target && !body->value->reduces &&
           body->value->height <= UNROLLED_HEIGHT;
}

/* The thread's share of `count` runs of `width` steps of loop `number`. They pass over `gap` steps
 * at step `gap_start`, or at the very start if that is NULL. */
typedef struct stretch {
    int number;
    const char *count;
    int width;
    const char *gap;
    const char *gap_start;
} stretch;

static dref_code emit_step_count(dref_emitter *e, const walk *w, stretch s)
{
    if (!w->shares.text[0])
        return dref_code_format("%s", s.count);
    return dref_emit_variable(e, "i64", "%s[%d].steps(%s)", w->shares.text, s.number, s.count);
}

static void declare_index(dref_emitter *e, const walk *w, stretch s, dref_code step)
{
    int index = w->nest.loops[s.number].index;
    if (w->shares.text[0])
        step = dref_emit_variable(e, "i64", "%s[%d].at(%s) * %d", w->shares.text, s.number,
                                  step.text, s.width);

    if (s.gap_start)
        dref_emit_line(e, "const i64 k%d = %s + (%s < %s ? 0 : %s);", index, step.text, step.text,
                       s.gap_start, s.gap);
    else
        dref_emit_line(e, "const i64 k%d = %s + %s;", index, step.text, s.gap);
    e->scope |= dref_index_bit(index);
}

/* Gives the loop's counter. */
static dref_code open_loop(dref_emitter *e, const walk *w, stretch s, dref_code steps, int stride,
                           int unrolled)
{
    dref_code step = dref_emit_variable(e, "i64", "0");
    dref_emit_line(e, "#pragma unroll %d", unrolled);
    dref_emit_line(e, "for (; %s < %s%s; %s += %d) {", step.text, steps.text,
                   exit_of(e, w->body, w->nest.loops[s.number].index), step.text, stride);
    return step;
}

static void emit_batches(dref_emitter *e, const walk *w, stretch s)
{
    const char *total = w->body->batched_total;
    dref_code steps = emit_step_count(e, w, s);
    dref_code first = open_loop(e, w, s, steps, UNROLLED_STEPS, 1);

    dref_emit_line(e, "#pragma unroll");
    dref_emit_line(e, "for (int n = 0; n < %d; n++) {", UNROLLED_STEPS);
    dref_code spare = dref_emit_variable(e, "bool", "%s + n >= %s", first.text, steps.text);
    dref_code before = dref_emit_variable(e, "auto", "%s", total);
    declare_index(e, w, s, dref_code_format("%s + (%s ? 0 : n)", first.text, spare.text));
    w->body->emit(e, w->body->context, s.width);
    dref_emit_line(e, "if (%s) %s = %s;", spare.text, total, before.text);
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");
}

static void emit_stretch(dref_emitter *e, const walk *w, stretch s)
{
    bool unrolls = w->shares.text[0] && is_short(w->body);
    if (unrolls && w->body->batched_total) {
        emit_batches(e, w, s);
        return;
    }

    dref_code steps = emit_step_count(e, w, s);
    declare_index(e, w, s, open_loop(e, w, s, steps, 1, unrolls ? UNROLLED_STEPS : 1));
    w->body->emit(e, w->body->context, s.width);
    dref_emit_line(e, "}");
}

/* First the packs of a row, and then the loose steps on both sides of them. */
static void emit_packed_row(dref_emitter *e, const walk *w, int number, dref_code bound)
{
    dref_code head = dref_emit_variable(e, "i64", "loose_head<%d>(me.item, %s)", w->width,
                                        DREF_CUDA_COUNT(e, skew));
    dref_code packs =
        dref_emit_variable(e, "i64", "%s ? (u64)i64_maximum(%s - %s, 0) / %d : 0",
                           DREF_CUDA_COUNT(e, packed), bound.text, head.text, w->width);
    emit_stretch(e, w, (stretch){number, packs.text, w->width, .gap = head.text});

    dref_code done = dref_emit_variable(e, "i64", "%s * %d", packs.text, w->width);
    dref_code loose = dref_emit_variable(e, "i64", "%s - %s", bound.text, done.text);
    emit_stretch(e, w, (stretch){number, loose.text, 1, done.text, head.text});
}

static void emit_innermost(dref_emitter *e, const walk *w, dref_code bound)
{
    const dref_cuda_body *body = w->body;
    int number = w->nest.count - 1;
    int hoisted_count = e->hoisted_count;

    dref_emit_line(e, "if (%s > 0) {", bound.text);
    dref_emit_hoist(e, body->value);
    if (w->width > 1)
        emit_packed_row(e, w, number, bound);
    else
        emit_stretch(e, w, (stretch){number, bound.text, 1, .gap = "0"});

    dref_emit_line(e, "}");
    e->hoisted_count = hoisted_count;
}

static void emit_loops_from(dref_emitter *e, const walk *w, int number)
{
    dref_code bound = dref_emit_scalar(e, w->nest.loops[number].bound);
    if (number == w->nest.count - 1) {
        emit_innermost(e, w, bound);
        return;
    }

    stretch whole = {number, bound.text, 1, .gap = "0"};
    declare_index(e, w, whole, open_loop(e, w, whole, emit_step_count(e, w, whole), 1, 1));
    emit_loops_from(e, w, number + 1);
    dref_emit_line(e, "}");
}

static dref_code emit_shares(dref_emitter *e, int count, const char *word)
{
    dref_code worker = dref_emit_variable(e, "int", "me.worker");
    dref_code fields = dref_emit_variable(e, "u64", "%s", word);
    dref_code shares = dref_code_format("v%d", e->variable_count++);

    dref_emit_line(e, "share %s[%d];", shares.text, count);
    for (int i = count - 1; i >= 0; i--)
        dref_emit_line(e, "%s[%d] = take_share(%s, %s);", shares.text, i, worker.text, fields.text);
    return shares;
}

void dref_cuda_emit_loops(dref_emitter *e, dref_nest nest, const char *shares, int width,
                          const dref_cuda_body *body)
{
    if (nest.count == 0) {
        body->emit(e, body->context, 1);
        return;
    }

    uint32_t scope = e->scope;
    dref_emit_unless_empty(e, (dref_nest){nest.count - 1, nest.loops + 1});
    walk w = {nest, body, width, shares ? emit_shares(e, nest.count, shares) : (dref_code){""}};
    emit_loops_from(e, &w, 0);
    dref_emit_line(e, "}");
    e->scope = scope;
}

static void emit_store_step(dref_emitter *e, const void *context, int width)
{
    (void)context;
    dref_cuda_emit_store(e, width);
}

dref_cuda_body dref_cuda_store_body(const dref_emitter *e)
{
    const dref_statement *statement = e->stage->statement;
    return (dref_cuda_body){statement->value, &statement->target, .emit = emit_store_step};
}

/* ---- Reductions ---- */

static bool weighs(const dref_reduce *reduce)
{
    return reduce->reducer == DREF_REDUCER_SOFTMAX_MEAN;
}

static dref_code total_type_in(const dref_reduce *reduce, dref_dtype dtype)
{
    if (!weighs(reduce) && !dref_reducer_gives_place(reduce->reducer))
        return dref_code_format("%s", dref_c_type(dtype));
    return dref_code_format("%s<%s>", weighs(reduce) ? "weighed" : "ranked", dref_c_type(dtype));
}

dref_code dref_cuda_total_type(const dref_reduce *reduce)
{
    return total_type_in(reduce, reduce->body->dtype);
}

/* A place is left at 0, which is the answer if nothing beats the identity. */
dref_code dref_cuda_total_identity(const dref_reduce *reduce)
{
    return dref_code_format("{%s}",
                            weighs(reduce) ? "(f32)-INFINITE" : dref_emit_identity(reduce).text);
}

dref_code dref_cuda_total_value(const dref_reduce *reduce, dref_code total)
{
    if (weighs(reduce))
        return dref_code_format("%s.mean()", total.text);
    return dref_reducer_gives_place(reduce->reducer) ? dref_code_format("%s.place", total.text)
                                                     : total;
}

/* The current step alone, as a total in `dtype`, but without its place. */
static dref_code emit_step(dref_emitter *e, const dref_reduce *reduce, dref_dtype dtype)
{
    if (!weighs(reduce))
        return dref_emit_variable(e, dref_c_type(dtype), "%s",
                                  dref_emit_scalar(e, reduce->body).text);

    dref_code score = dref_emit_scalar(e, dref_reduce_score(reduce));
    dref_code value = dref_emit_scalar(e, dref_reduce_value(reduce));
    return dref_emit_variable(e, total_type_in(reduce, dtype).text, "{%s, 1, %s}", score.text,
                              value.text);
}

static void combine(dref_emitter *e, const dref_reduce *reduce, dref_code total, dref_code value)
{
    dref_emit_line(e, "%s = combine(by_%s(), %s, %s);", total.text,
                   dref_reducer_name(reduce->reducer), total.text, value.text);
}

static dref_code emit_ranked(dref_emitter *e, const dref_reduce *reduce, dref_code value,
                             dref_code place)
{
    return dref_emit_variable(e, dref_cuda_total_type(reduce).text, "{%s, %s}", value.text,
                              place.text);
}

/* The inner bounds are uniform. */
static dref_code emit_place(dref_emitter *e, const dref_reduce *reduce)
{
    dref_code place = dref_code_format("k%d", reduce->loops[0].index);
    for (int i = 1; i < reduce->loop_count; i++)
        place = dref_emit_variable(e, "i64", "%s * %s + k%d", place.text,
                                   dref_emit_scalar(e, reduce->loops[i].bound).text,
                                   reduce->loops[i].index);
    return place;
}

void dref_cuda_emit_accumulate(dref_emitter *e, const dref_reduce *reduce, dref_code total)
{
    const dref_expr *body = reduce->body;
    if (reduce->reducer == DREF_REDUCER_SUM && body->op == DREF_OP_MULTIPLY &&
        (body->dtype == DREF_F32 || body->dtype == DREF_F64)) {
        dref_code a = dref_emit_scalar(e, body->operands[0]);
        dref_code b = dref_emit_scalar(e, body->operands[1]);
        dref_emit_line(e, "%s = multiply_add(%s, %s, %s);", total.text, a.text, b.text, total.text);
        return;
    }

    dref_code value = emit_step(e, reduce, body->dtype);
    if (dref_reducer_gives_place(reduce->reducer))
        value = emit_ranked(e, reduce, value, emit_place(e, reduce));
    combine(e, reduce, total, value);
}

/* A pack's steps are summed apart, which makes the long chain of roundings that much shorter. */
void dref_cuda_emit_accumulate_along(dref_emitter *e, const dref_reduce *reduce, int width,
                                     dref_code total)
{
    bool apart =
        width > 1 && reduce->reducer == DREF_REDUCER_SUM && reduce->body->dtype == DREF_F32;
    dref_code into = apart ? dref_emit_variable(e, "f32", "0") : total;

    dref_cuda_lanes lanes = dref_cuda_open_lanes(e, dref_reduce_index(reduce), width, reduce->body);
    dref_cuda_emit_accumulate(e, reduce, into);
    dref_cuda_close_lanes(e, &lanes);
    if (apart)
        dref_emit_line(e, "%s += %s;", total.text, into.text);
}

/* One thread's reduction may be of any length, so it keeps a sum, product or mean of f32 in f64. */
typedef struct lone_reduction {
    const dref_reduce *reduce;
    dref_dtype dtype;
    dref_code total;
    dref_code count;
} lone_reduction;

static void emit_lone_step(dref_emitter *e, const void *context, int width)
{
    (void)width;
    const lone_reduction *r = context;
    dref_code value = emit_step(e, r->reduce, r->dtype);
    if (dref_reducer_gives_place(r->reduce->reducer))
        value = emit_ranked(e, r->reduce, value, dref_code_format("%s++", r->count.text));
    combine(e, r->reduce, r->total, value);
}

dref_code dref_cuda_emit_reduce(dref_emitter *e, const dref_expr *expr)
{
    const dref_reduce *reduce = expr->reduce;
    bool gives_place = dref_reducer_gives_place(reduce->reducer);
    bool widens =
        expr->dtype == DREF_F32 && (reduce->reducer <= DREF_REDUCER_PROD || weighs(reduce));
    lone_reduction r = {reduce, .dtype = widens ? DREF_F64 : reduce->body->dtype};

    r.total = dref_emit_variable(e, total_type_in(reduce, r.dtype).text, "%s",
                                 dref_cuda_total_identity(reduce).text);
    if (gives_place)
        r.count = dref_emit_variable(e, "i64", "0");

    dref_cuda_emit_loops(e, dref_reduce_nest(reduce), NULL, 1,
                         &(dref_cuda_body){reduce->body, .emit = emit_lone_step, .context = &r});
    return dref_emit_variable(e, dref_c_type(expr->dtype), "%s",
                              dref_cuda_total_value(reduce, r.total).text);
}
