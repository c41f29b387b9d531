/* A reduction runs in one of three ways: with vectors along its own innermost loop, with one
 * reduction in each lane of an outer loop, or on single values. The first two work in chunks, and
 * a total of f32 values that is a single value is kept in f64, so that long sums stay accurate. */
#include "backends/cpu/emit.h"

enum {
    CHUNK_ALONG = 4096, /* steps */
    CHUNK_IN_LANES = 256,
    /* Accumulators that take turns, so that no step waits for the one before it. */
    ACCUMULATORS = 4,
};

/* Combines `value` into `total`. Both are of `type`, a scalar's or a vector's. */
static void combine(dref_emitter *e, const dref_reduce *reduce, const char *type, dref_code total,
                    dref_code value)
{
    static const char operators[] = {
        [DREF_REDUCER_SUM] = '+',
        [DREF_REDUCER_PROD] = '*',
        [DREF_REDUCER_ANY] = '|',
        [DREF_REDUCER_ALL] = '&',
    };

    if (operators[reduce->reducer])
        dref_emit_line(e, "%s %c= %s;", total.text, operators[reduce->reducer], value.text);
    else
        dref_emit_line(e, "%s = %s_%s(%s, %s);", total.text, type,
                       reduce->reducer == DREF_REDUCER_MAX ? "maximum" : "minimum", total.text,
                       value.text);
}

/* ---- The innermost loop, in each of its forms ---- */

typedef struct reduction {
    const dref_reduce *reduce;
    const dref_lanes *lanes; /* of an outer loop, or NULL */
    dref_code total;
    dref_code place; /* for argmax and argmin: the winner's, and the next step's */
    dref_code count;
    dref_code top; /* for softmax_mean: the highest score, and the weights' sum relative to it */
    dref_code weights;
} reduction;

typedef void inner_loop(dref_emitter *e, const reduction *r, dref_code bound);

static void loop_on_scalars(dref_emitter *e, const reduction *r, dref_code bound)
{
    const dref_reduce *reduce = r->reduce;
    dref_range range = dref_emit_range(e, dref_reduce_index(reduce), (dref_code){"0"}, bound,
                                       &(dref_loop_body){.value = reduce->body});
    dref_code value = dref_emit_scalar(e, reduce->body);
    dref_cpu_emitter_of(e)->use.has_single_lanes = true;

    if (dref_reducer_gives_place(reduce->reducer)) {
        const char *best = r->total.text;
        dref_emit_line(e, "if (!LIKELY(%s %s %s) && %s == %s) {", value.text,
                       reduce->reducer == DREF_REDUCER_ARGMAX ? "<=" : ">=", best, best, best);
        dref_emit_line(e, "%s = %s;", best, value.text);
        dref_emit_line(e, "%s = %s;", r->place.text, r->count.text);
        dref_emit_line(e, "}");
        dref_emit_line(e, "%s++;", r->count.text);
    } else {
        combine(e, reduce, dref_c_type(reduce->body->dtype), r->total, value);
    }
    dref_emit_range_end(e, &range);
}

/* Opens a loop over chunks, and gives the current one's ends. */
static void open_chunks(dref_emitter *e, dref_code bound, int size, dref_code *out_start,
                        dref_code *out_end)
{
    *out_start = dref_emit_variable(e, "i64", "0");
    dref_emit_line(e, "for (; %s < %s; %s += %d) {", out_start->text, bound.text, out_start->text,
                   size);
    *out_end =
        dref_emit_variable(e, "i64", "i64_minimum(%s + %d, %s)", out_start->text, size, bound.text);
}

static void loop_along(dref_emitter *e, const reduction *r, dref_code bound)
{
    const dref_reduce *reduce = r->reduce;
    dref_dtype dtype = reduce->body->dtype;
    const char *type = dref_vector_type(dtype);

    dref_code start, end;
    open_chunks(e, bound, CHUNK_ALONG, &start, &end);
    dref_code nothing =
        dref_emit_variable(e, type, "%s_splat(%s)", type, dref_emit_identity(reduce).text);
    dref_code parts = dref_code_format("parts%d", dref_reduce_index(reduce));
    dref_emit_line(e, "%s %s[] = {[0 ... %d] = %s};", type, parts.text, ACCUMULATORS - 1,
                   nothing.text);

    dref_loop_body step = {.value = reduce->body, .lanes = dtype, .turns = ACCUMULATORS};
    dref_range range = dref_emit_range(e, dref_reduce_index(reduce), start, end, &step);
    dref_code body = dref_emit_vector(e, reduce->body, &range.lanes);
    dref_code value = dref_emit_variable(e, type, "%s_padded(%s, %s, %s)", type, body.text,
                                         range.lanes.count.text, nothing.text);
    combine(e, reduce, type, dref_code_format("%s[turn]", parts.text), value);
    dref_emit_range_end(e, &range);

    dref_code all = dref_emit_variable(e, type, "%s[0]", parts.text);
    for (int i = 1; i < ACCUMULATORS; i++)
        combine(e, reduce, type, all, dref_code_format("%s[%d]", parts.text, i));
    combine(e, reduce, dref_c_type(dtype), r->total,
            dref_emit_variable(e, dref_c_type(dtype), "%s_fold_%s(%s)", type,
                               dref_reducer_name(reduce->reducer), all.text));
    dref_emit_line(e, "}");
}

static void loop_in_lanes(dref_emitter *e, const reduction *r, dref_code bound)
{
    const dref_reduce *reduce = r->reduce;
    const char *type = r->lanes->type;

    dref_code start, end;
    open_chunks(e, bound, CHUNK_IN_LANES, &start, &end);
    dref_code part =
        dref_emit_variable(e, type, "%s_splat(%s)", type, dref_emit_identity(reduce).text);

    dref_range range = dref_emit_range(e, dref_reduce_index(reduce), start, end,
                                       &(dref_loop_body){.value = reduce->body});
    combine(e, reduce, type, part, dref_emit_vector(e, reduce->body, r->lanes));
    dref_emit_range_end(e, &range);

    combine(e, reduce, type, r->total, part);
    dref_emit_line(e, "}");
}

/* The score is one value, even if each lane has a mean of its own. */
static void loop_weighing(dref_emitter *e, const reduction *r, dref_code bound)
{
    const dref_reduce *reduce = r->reduce;
    dref_range range = dref_emit_range(e, dref_reduce_index(reduce), (dref_code){"0"}, bound,
                                       &(dref_loop_body){.value = reduce->body});
    dref_cpu_emitter_of(e)->use.has_single_lanes = true;
    dref_code score = dref_emit_scalar(e, dref_reduce_score(reduce));
    dref_code value = r->lanes ? dref_emit_vector(e, dref_reduce_value(reduce), r->lanes)
                               : dref_emit_scalar(e, dref_reduce_value(reduce));

    dref_emit_line(e, "WEIGH(%s, %s, %s, %s, %s, %s);",
                   dref_c_type(r->lanes ? r->lanes->dtype : DREF_F64), r->top.text, r->weights.text,
                   r->total.text, score.text, value.text);
    dref_emit_range_end(e, &range);
}

/* ---- Whole reductions ---- */

static void emit_loops_from(dref_emitter *e, const reduction *r, const dref_loop *loop,
                            inner_loop *inner)
{
    dref_code bound = dref_emit_scalar(e, loop->bound);
    if (loop->index == dref_reduce_index(r->reduce)) {
        inner(e, r, bound);
        return;
    }

    dref_range range = dref_emit_range(e, loop->index, (dref_code){"0"}, bound, NULL);
    emit_loops_from(e, r, loop + 1, inner);
    dref_emit_range_end(e, &range);
}

static void emit_loops(dref_emitter *e, const reduction *r, inner_loop *inner)
{
    dref_emit_unless_empty(e, (dref_nest){r->reduce->loop_count - 1, r->reduce->loops + 1});
    emit_loops_from(e, r, r->reduce->loops, inner);
    dref_emit_line(e, "}");
}

static dref_code emit_softmax_mean(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    reduction r = {.reduce = expr->reduce, .lanes = lanes};
    r.total = dref_emit_variable(e, lanes ? lanes->type : "f64", "{0}");
    r.top = dref_emit_variable(e, "f64", "-INFINITE");
    r.weights = dref_emit_variable(e, "f64", "0");
    emit_loops(e, &r, loop_weighing);

    const char *type = dref_c_type(expr->dtype);
    return dref_emit_variable(e, lanes ? lanes->type : type, "%s / (%s)f64_maximum(%s, 1)",
                              r.total.text, lanes ? type : "f64", r.weights.text);
}

static bool has_vector_form(const dref_reduce *reduce)
{
    return !dref_reducer_gives_place(reduce->reducer) && dref_vector_type(reduce->body->dtype);
}

dref_code dref_emit_reduce(dref_emitter *e, const dref_expr *expr)
{
    const dref_reduce *reduce = expr->reduce;
    if (reduce->reducer == DREF_REDUCER_SOFTMAX_MEAN)
        return emit_softmax_mean(e, expr, NULL);

    dref_dtype dtype = reduce->body->dtype;
    bool widens = dtype == DREF_F32 && reduce->reducer <= DREF_REDUCER_PROD;

    bool gives_place = dref_reducer_gives_place(reduce->reducer);
    reduction r = {.reduce = reduce};
    r.total = dref_emit_variable(e, dref_c_type(widens ? DREF_F64 : dtype), "%s",
                                 dref_emit_identity(reduce).text);
    if (gives_place) {
        r.place = dref_emit_variable(e, "i64", "0");
        r.count = dref_emit_variable(e, "i64", "0");
    }

    bool along = has_vector_form(reduce) &&
                 dref_expr_contiguous_loads(reduce->body, dref_reduce_index(reduce)) > 0;
    emit_loops(e, &r, along ? loop_along : loop_on_scalars);
    return dref_emit_variable(e, dref_c_type(expr->dtype), "%s",
                              gives_place ? r.place.text : r.total.text);
}

bool dref_reduce_suits_lanes(const dref_expr *expr, const dref_lanes *lanes)
{
    const dref_reduce *reduce = expr->reduce;
    for (int i = 0; i < reduce->loop_count; i++) {
        if (dref_expr_uses(reduce->loops[i].bound, lanes->index))
            return false;
    }
    if (reduce->reducer == DREF_REDUCER_SOFTMAX_MEAN)
        return !dref_expr_uses(dref_reduce_score(reduce), lanes->index);
    return has_vector_form(reduce) &&
           dref_expr_contiguous_loads(reduce->body, lanes->index) >
               dref_expr_contiguous_loads(reduce->body, dref_reduce_index(reduce));
}

dref_code dref_emit_reduce_in_lanes(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    if (expr->reduce->reducer == DREF_REDUCER_SOFTMAX_MEAN)
        return emit_softmax_mean(e, expr, lanes);

    reduction r = {.reduce = expr->reduce, .lanes = lanes};
    r.total = dref_emit_variable(e, lanes->type, "%s_splat(%s)", lanes->type,
                                 dref_emit_identity(expr->reduce).text);
    emit_loops(e, &r, loop_in_lanes);
    return r.total;
}
