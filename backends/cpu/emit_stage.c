/* The functions of a statement, as kernels/abi.h declares them. */
#include "backends/cpu/emit.h"
#include "common/type.h"

/* ---- Stores ---- */

/* A statement's store, with `+=` spelled out. It points into itself. */
typedef struct store {
    dref_stored_value room;
    dref_loop_body body;
} store;

static void store_init(store *s, const dref_statement *statement)
{
    const dref_expr *value = statement->value;
    const dref_access *target = &statement->target;
    s->body =
        (dref_loop_body){.value = dref_statement_stored(statement, &s->room), .target = target};

    if (statement->loop_count > 0 && dref_vector_type(value->dtype) &&
        dref_access_is_contiguous(target, statement->loop_count - 1))
        s->body.lanes = value->dtype;
}

static void emit_store(dref_emitter *e, const dref_loop_body *body, const dref_lanes *lanes)
{
    if (!body->lanes) {
        dref_emit_scalar_store(e, body->target, dref_emit_scalar(e, body->value));
        return;
    }

    dref_code value = dref_emit_vector(e, body->value, lanes);
    if (dref_access_is_contiguous(body->target, lanes->index)) {
        dref_emit_vector_store(e, body->target, value, lanes);
        return;
    }

    dref_cpu_emitter_of(e)->use.has_single_lanes = true;
    uint32_t scope = dref_emit_each_lane(e, lanes);
    dref_emit_scalar_store(e, body->target, dref_code_format("%s[lane]", value.text));
    dref_emit_each_lane_end(e, scope);
}

/* ---- Maps ---- */

/* The statement's loops from `number` on, each run whole, around the store. */
static void emit_serial_loops(dref_emitter *e, int number, const dref_loop_body *body,
                              const dref_lanes *lanes)
{
    const dref_statement *statement = e->stage->statement;
    if (number == statement->loop_count) {
        emit_store(e, body, lanes);
        return;
    }

    dref_code bound = dref_emit_scalar(e, statement->loops[number].bound);
    dref_range range = dref_emit_range(e, number, (dref_code){"0"}, bound,
                                       number == statement->loop_count - 1 ? body : NULL);
    emit_serial_loops(e, number + 1, body, &range.lanes);
    dref_emit_range_end(e, &range);
}

static void emit_lines(dref_emitter *e, const dref_loop_body *body)
{
    dref_nest parallel = e->stage->parallel;
    dref_walk walk;
    dref_emit_walk(e, parallel, (dref_code){"first"}, (dref_code){"last"},
                   parallel.count == e->stage->statement->loop_count ? body : NULL, &walk);
    emit_serial_loops(e, parallel.count, body, &walk.range.lanes);
    dref_emit_walk_end(e, &walk);
}

/* A square is worked out in vectors along the last parallel loop, turned in registers, and stored
 * in vectors along the innermost loop. */
static void emit_squares(dref_emitter *e, const dref_loop_body *body)
{
    const dref_loop *inner = &e->stage->statement->loops[e->stage->parallel.count];
    const char *type = dref_vector_type(body->lanes);
    dref_code length = dref_emit_scalar(e, inner->bound);
    dref_emit_line(e, "%s square[%s_lanes] = {0};", type, type);

    dref_walk down;
    dref_emit_walk(e, e->stage->parallel, (dref_code){"first"}, (dref_code){"last"}, body, &down);
    dref_range across = dref_emit_range(e, inner->index, (dref_code){"0"}, length, body);

    uint32_t scope = dref_emit_each_lane(e, &across.lanes);
    dref_code column = dref_emit_vector(e, body->value, &down.range.lanes);
    dref_emit_line(e, "square[lane] = %s;", column.text);
    dref_emit_each_lane_end(e, scope);

    dref_emit_line(e, "%s_transpose(square);", type);
    scope = dref_emit_each_lane(e, &down.range.lanes);
    dref_emit_vector_store(e, body->target, (dref_code){"square[lane]"}, &across.lanes);
    dref_emit_each_lane_end(e, scope);

    dref_emit_range_end(e, &across);
    dref_emit_walk_end(e, &down);
}

static void emit_map(dref_emitter *e, int stage)
{
    const dref_statement *statement = e->stage->statement;
    store s;
    store_init(&s, statement);

    int shared_out = e->stage->parallel.count;
    dref_emit_unless_empty(
        e, (dref_nest){statement->loop_count - shared_out, statement->loops + shared_out});
    if (e->stage->transposes && s.body.lanes)
        emit_squares(e, &s.body);
    else
        emit_lines(e, &s.body);
    dref_emit_line(e, "}");
    dref_emit_function(e, dref_code_format("stage%d_map", stage).text, "i64 first, i64 last");
}

/* ---- Windows on a contraction's matrices ---- */

static void declare_window(dref_emitter *e)
{
    dref_nest batch = e->stage->contraction->batch;
    dref_emit_line(e, "const dref_window w = *window;");
    for (int i = 0; i < batch.count; i++) {
        int index = batch.loops[i].index;
        dref_emit_line(e, "const i64 k%d = w.indices[%d];", index, index);
        e->scope |= dref_index_bit(index);
    }
}

static void end_window_function(dref_emitter *e, dref_code name)
{
    dref_emit_function(e, name.text, "dref_window *window");
}

/* Opens a walk over the window's lines, in which `line` can be indexed by a step of the other
 * nest. */
static void open_lines(dref_emitter *e, dref_nest lines, dref_walk *out_walk)
{
    const char *type = dref_c_type(e->stage->contraction->dtype);
    dref_code last = dref_emit_variable(e, "i64", "w.first_line + w.panel.lines");
    dref_emit_walk(e, lines, (dref_code){"w.first_line"}, last, NULL, out_walk);
    dref_emit_line(e, "%s *const line = (%s *)w.panel.data + (%s - w.first_line) * %s;", type, type,
                   out_walk->step.text, "w.panel.stride - w.first");
}

/* Where the current line ends: with the window, or sooner if `along` is ragged. */
static dref_code emit_line_end(dref_emitter *e, dref_nest along, bool ragged)
{
    dref_code end = dref_emit_variable(e, "i64", "w.first + w.panel.length");
    if (!ragged || along.count > 1)
        return end;

    dref_code bound = dref_emit_scalar(e, along.loops[0].bound);
    return dref_emit_variable(e, "i64", "i64_minimum(%s, %s)", end.text, bound.text);
}

static void emit_fill_line(dref_emitter *e, dref_nest along, bool ragged, const dref_expr *factor)
{
    dref_walk walk;
    dref_emit_walk(e, along, (dref_code){"w.first"}, emit_line_end(e, along, ragged),
                   &(dref_loop_body){.value = factor, .lanes = factor->dtype}, &walk);

    const dref_lanes *lanes = &walk.range.lanes;
    dref_code value = dref_emit_vector(e, factor, lanes);
    dref_emit_line(e, "STORE(%s, %s, line + %s, %s, %s);", lanes->type, dref_c_type(factor->dtype),
                   walk.step.text, value.text, lanes->count.text);
    dref_emit_walk_end(e, &walk);
}

static void emit_left(dref_emitter *e, const dref_dot *term)
{
    const dref_contraction *contraction = e->stage->contraction;
    dref_walk rows;
    open_lines(e, contraction->rows, &rows);

    /* Nothing was proved about the loads of a row that has no columns. */
    dref_code columns = dref_emit_scalar(e, contraction->columns.loops[0].bound);
    dref_emit_line(e, "if (%s > 0) {", columns.text);
    emit_fill_line(e, term->depth, contraction->ragged == DREF_RAGGED_DEPTH, term->left);
    dref_emit_line(e, "}");
    dref_emit_walk_end(e, &rows);
}

static void emit_right(dref_emitter *e, const dref_dot *term)
{
    dref_nest columns = e->stage->contraction->columns;
    dref_nest lines = term->along_depth ? columns : term->depth;
    dref_nest along = term->along_depth ? term->depth : columns;

    if (!term->in_place) {
        dref_walk walk;
        open_lines(e, lines, &walk);
        emit_fill_line(e, along, false, term->right);
        dref_emit_walk_end(e, &walk);
        return;
    }

    const dref_access *load = term->right->load;
    dref_emit_line(e, "i64 k%d = w.first_line, k%d = w.first;", lines.loops[0].index,
                   along.loops[0].index);
    dref_code first = dref_emit_element(e, load, load->rank).address;
    first = dref_emit_variable(e, "__auto_type", "%s", first.text);
    dref_emit_line(e, "k%d++;", lines.loops[0].index);
    dref_code second = dref_emit_element(e, load, 0).address;
    dref_emit_line(e, "window->panel.data = %s;", first.text);
    dref_emit_line(e, "window->panel.stride = %s - %s;", second.text, first.text);
    if (dref_dtype_is(dref_term_panel_dtype(e->schedule, term), DREF_CLASS_QUANTISED))
        dref_emit_line(e, "window->panel.skipped = w.first %% BLOCK;");
}

static void emit_finish(dref_emitter *e)
{
    const dref_contraction *contraction = e->stage->contraction;
    store s;
    store_init(&s, e->stage->statement);

    /* No two steps write one element, so even a store that jumps can be worked out in vectors. */
    if (s.body.value->dtype == contraction->dtype)
        s.body.lanes = contraction->dtype;

    dref_walk rows;
    open_lines(e, contraction->rows, &rows);
    for (int i = 0; i < contraction->term_count; i++)
        dref_emit_line(e, "const %s *const sum%d = line + %d * w.term_stride;",
                       dref_c_type(contraction->dtype), i, i);
    dref_cpu_emitter_of(e)->has_sums = true;

    dref_code end =
        emit_line_end(e, contraction->columns, contraction->ragged == DREF_RAGGED_COLUMNS);
    dref_range range = dref_emit_range(e, contraction->columns.loops[0].index,
                                       (dref_code){"w.first"}, end, &s.body);
    emit_store(e, &s.body, &range.lanes);
    dref_emit_range_end(e, &range);
    dref_emit_walk_end(e, &rows);
}

void dref_emit_stage(dref_emitter *e, int number)
{
    e->stage = &e->schedule->stages[number];
    const dref_contraction *contraction = e->stage->contraction;
    if (!contraction) {
        emit_map(e, number);
        return;
    }

    for (int i = 0; i < contraction->term_count; i++) {
        declare_window(e);
        emit_left(e, &contraction->terms[i]);
        end_window_function(e, dref_code_format("stage%d_left%d", number, i));

        declare_window(e);
        emit_right(e, &contraction->terms[i]);
        end_window_function(e, dref_code_format("stage%d_right%d", number, i));
    }

    declare_window(e);
    emit_finish(e);
    end_window_function(e, dref_code_format("stage%d_finish", number));
}
