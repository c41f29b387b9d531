/* The functions that work on a window of a contraction's matrices, as kernels/abi.h declares them.
 */
#include "backends/cpu/emit.h"
#include "backends/cpu/product.h"
#include "common/type.h"

static const dref_contraction *contraction_of(dref_emitter *e)
{
    return dref_cpu_emitter_of(e)->contraction;
}

static void declare_window(dref_emitter *e)
{
    dref_nest batch = contraction_of(e)->batch;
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

static void declare_line(dref_emitter *e, const dref_walk *walk)
{
    const char *type = dref_c_type(contraction_of(e)->dtype);
    dref_emit_line(e, "%s *const line = (%s *)w.panel.data + (%s - w.first_line) * %s;", type, type,
                   walk->step.text, "w.panel.stride - w.first");
}

/* Opens a walk over the window's lines, in which `line` can be indexed by a step of the other
 * nest. */
static void open_lines(dref_emitter *e, dref_nest lines, dref_walk *out_walk)
{
    dref_code last = dref_emit_variable(e, "i64", "w.first_line + w.panel.lines");
    dref_emit_walk(e, lines, (dref_code){"w.first_line"}, last, NULL, out_walk);
    declare_line(e, out_walk);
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

/* True if the loops of `nest` are the last subscripts of `load`, and cover their axes. */
static bool covers_last_axes(const dref_schedule *schedule, const dref_access *load, dref_nest nest)
{
    const dref_tensor *tensor = &schedule->task->tensors[load->tensor];
    int first = load->rank - nest.count;
    for (int axis = 0; axis < load->rank && first >= 0; axis++) {
        const dref_expr *subscript = load->subscripts[axis];
        if (axis < first && !(subscript->indices & dref_nest_indices(nest)))
            continue;
        if (axis < first || subscript->op != DREF_OP_INDEX ||
            subscript->index != nest.loops[axis - first].index ||
            !dref_expr_equal(nest.loops[axis - first].bound, tensor->sizes[axis]) ||
            schedule->checked[load->first_site + axis])
            return false;
    }
    return first >= 0;
}

/* True if the innermost loop of `nest` can count all of its steps, with the others left at 0. */
static bool runs_flat(const dref_schedule *schedule, const dref_expr *expr, dref_nest nest)
{
    if (!(expr->indices & dref_nest_indices(nest)))
        return true;
    if (expr->op == DREF_OP_LOAD)
        return covers_last_axes(schedule, expr->load, nest);

    bool is_flat = expr->operand_count > 0 && expr->op != DREF_OP_SELECT;
    for (int i = 0; i < expr->operand_count; i++)
        is_flat = is_flat && runs_flat(schedule, expr->operands[i], nest);
    return is_flat;
}

static void emit_fill_line(dref_emitter *e, dref_nest along, bool ragged, const dref_expr *factor)
{
    dref_code end = emit_line_end(e, along, ragged);
    if (runs_flat(e->schedule, factor, along)) {
        for (; along.count > 1; along = (dref_nest){along.count - 1, along.loops + 1})
            dref_emit_line(e, "const i64 k%d = 0;", along.loops[0].index);
    }

    dref_walk walk;
    dref_emit_walk(e, along, (dref_code){"w.first"}, end,
                   &(dref_loop_body){.value = factor, .lanes = factor->dtype}, &walk);

    const dref_lanes *lanes = &walk.range.lanes;
    dref_code value = dref_emit_vector(e, factor, lanes);
    dref_emit_line(e, "STORE(%s, %s, line + %s, %s, %s);", lanes->type, dref_c_type(factor->dtype),
                   walk.step.text, value.text, lanes->count.text);
    dref_emit_walk_end(e, &walk);
}

/* ---- Operands ---- */

/* A load in `factor` that runs along `step`, and whose place can be worked out for any row. */
static const dref_access *find_stream(const dref_expr *factor, int step)
{
    if (factor->op == DREF_OP_LOAD) {
        bool is_stream = dref_access_is_contiguous(factor->load, step);
        for (int axis = 0; axis < factor->load->rank; axis++)
            is_stream &=
                !factor->load->subscripts[axis]->reads && !factor->load->subscripts[axis]->reduces;
        return is_stream ? factor->load : NULL;
    }

    const dref_access *found = NULL;
    for (int i = 0; i < factor->operand_count && !found; i++)
        found = find_stream(factor->operands[i], step);
    return found;
}

/* On the window's last row, guesses that the next rows follow in their innermost loop. */
static void emit_ahead(dref_emitter *e, const dref_dot *term, const dref_walk *rows)
{
    int step = term->depth.loops[0].index;
    const dref_access *load = find_stream(term->left, step);
    if (!load || term->depth.count > 1 || rows->nest.count == 0 ||
        dref_dtype_is(e->schedule->task->tensors[load->tensor].dtype, DREF_CLASS_QUANTISED))
        return;

    int row = rows->nest.loops[rows->nest.count - 1].index;
    dref_code next = dref_emit_variable(e, "i64", "k%d + 1", row);
    dref_emit_line(e, "if (%s == w.first_line + w.panel.lines - 1) {", rows->step.text);
    dref_emit_line(e, "i64 k%d = %s, k%d = w.first;", row, next.text, step);
    dref_code first = dref_emit_element(e, load, 0).address;
    first = dref_emit_variable(e, "char *", "(char *)%s", first.text);
    dref_emit_line(e, "k%d++;", row);
    dref_code second = dref_emit_element(e, load, 0).address;
    dref_emit_line(e,
                   "window->ahead = (dref_panel){%s, (char *)%s - %s, w.panel.lines, "
                   "w.panel.length * sizeof *t%d};",
                   first.text, second.text, first.text, load->tensor);
    dref_emit_line(e, "}");
}

static void emit_left(dref_emitter *e, const dref_dot *term)
{
    const dref_contraction *contraction = contraction_of(e);
    dref_walk rows;
    open_lines(e, contraction->rows, &rows);

    /* Nothing was proved about the loads of a row that has no columns. */
    dref_code columns = dref_emit_scalar(e, contraction->columns.loops[0].bound);
    dref_emit_line(e, "if (%s > 0) {", columns.text);
    emit_fill_line(e, term->depth, contraction->ragged == DREF_RAGGED_DEPTH, term->left);
    dref_emit_line(e, "}");
    emit_ahead(e, term, &rows);
    dref_emit_walk_end(e, &rows);
}

/* Fills the current line of whole tiles, with zeros past the window's last column. */
static void emit_fill_tiles(dref_emitter *e, const dref_expr *factor)
{
    dref_nest columns = contraction_of(e)->columns;
    const char *type = dref_vector_type(factor->dtype);
    dref_code end = emit_line_end(e, columns, false);
    dref_range range = dref_emit_range(e, columns.loops[0].index, (dref_code){"w.first"}, end,
                                       &(dref_loop_body){.value = factor, .lanes = factor->dtype});

    dref_code value = dref_emit_vector(e, factor, &range.lanes);
    dref_emit_line(e, "*%s_in_tiles(&w, line, k%d) = %s_padded(%s, %s, (%s){0});", type,
                   range.lanes.index, type, value.text, range.lanes.count.text, type);
    dref_emit_range_end(e, &range);
    dref_emit_line(e, "%s_pad_tile(&w, line);", type);
}

static void emit_right(dref_emitter *e, const dref_dot *term)
{
    dref_nest columns = contraction_of(e)->columns;
    dref_nest lines = term->along_depth ? columns : term->depth;
    dref_nest along = term->along_depth ? term->depth : columns;

    if (!term->in_place) {
        dref_walk walk;
        open_lines(e, lines, &walk);
        if (term->along_depth)
            emit_fill_line(e, along, false, term->right);
        else
            emit_fill_tiles(e, term->right);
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

static void emit_term(dref_emitter *e, const dref_dot *term, int stage, int number)
{
    if (term->left) {
        declare_window(e);
        emit_left(e, term);
        end_window_function(e, dref_code_format("stage%d_left%d", stage, number));
    }
    declare_window(e);
    emit_right(e, term);
    end_window_function(e, dref_code_format("stage%d_right%d", stage, number));
}

/* ---- Sums ---- */

static void declare_sums(dref_emitter *e)
{
    const dref_contraction *contraction = contraction_of(e);
    for (int i = 0; i < contraction->term_count; i++)
        dref_emit_line(e, "const %s *const sum%d = line + %d * w.term_stride;",
                       dref_c_type(contraction->dtype), i, i);
    dref_cpu_emitter_of(e)->has_sums = true;
}

static void open_sums(dref_emitter *e, dref_walk *out_rows)
{
    open_lines(e, contraction_of(e)->rows, out_rows);
    declare_sums(e);
}

static void finish_in_lines(dref_emitter *e, const dref_loop_body *body)
{
    const dref_contraction *contraction = contraction_of(e);
    dref_walk rows;
    open_sums(e, &rows);

    dref_code end =
        emit_line_end(e, contraction->columns, contraction->ragged == DREF_RAGGED_COLUMNS);
    dref_range range =
        dref_emit_range(e, contraction->columns.loops[0].index, (dref_code){"w.first"}, end, body);
    dref_emit_store(e, body, &range.lanes);
    dref_emit_range_end(e, &range);
    dref_emit_walk_end(e, &rows);
}

/* A square is worked out in vectors along the columns, turned in registers, and stored in vectors
 * along the rows. */
static void finish_in_squares(dref_emitter *e, const dref_loop_body *body)
{
    const dref_contraction *contraction = contraction_of(e);
    const char *type = dref_vector_type(body->lanes);
    dref_code last = dref_emit_variable(e, "i64", "w.first_line + w.panel.lines");
    dref_code end = emit_line_end(e, contraction->columns, false);
    dref_emit_line(e, "%s square[%s_lanes] = {0};", type, type);

    dref_walk down;
    dref_range across =
        dref_emit_range(e, contraction->columns.loops[0].index, (dref_code){"w.first"}, end, body);
    dref_emit_walk(e, contraction->rows, (dref_code){"w.first_line"}, last, body, &down);

    uint32_t scope = dref_emit_each_lane(e, &down.range.lanes);
    declare_line(e, &down);
    declare_sums(e);
    dref_code row = dref_emit_vector(e, body->value, &across.lanes);
    dref_emit_line(e, "square[lane] = %s;", row.text);
    dref_emit_each_lane_end(e, scope);

    dref_emit_line(e, "%s_transpose(square);", type);
    scope = dref_emit_each_lane(e, &across.lanes);
    dref_emit_vector_store(e, body->target, (dref_code){"square[lane]"}, &down.range.lanes);
    dref_emit_each_lane_end(e, scope);

    dref_emit_walk_end(e, &down);
    dref_emit_range_end(e, &across);
}

static void emit_finish(dref_emitter *e, int stage)
{
    const dref_contraction *contraction = contraction_of(e);
    dref_store store;
    dref_store_init(&store, e->stage->statement);

    /* No two steps write one element, so even a store that jumps can be worked out in vectors. */
    if (store.body.value->dtype == contraction->dtype)
        store.body.lanes = contraction->dtype;

    declare_window(e);
    if (contraction->transposes && store.body.lanes) {
        dref_emit_line(e, "if (w.panel.lines > %d) {", DREF_MATVEC_MAX_ROWS);
        finish_in_squares(e, &store.body);
        dref_emit_line(e, "return;");
        dref_emit_line(e, "}");
    }
    finish_in_lines(e, &store.body);
    end_window_function(e, dref_code_format("stage%d_finish", stage));
}

static void emit_score(dref_emitter *e, const dref_attention *attention, int stage)
{
    /* The weights of f64 scores come from the C library. */
    dref_cpu_emitter_of(e)->use.has_single_lanes |= attention->dtype == DREF_F64;

    dref_walk rows;
    declare_window(e);
    open_sums(e, &rows);
    emit_fill_line(e, attention->keys, attention->ragged, attention->score);
    dref_emit_walk_end(e, &rows);
    end_window_function(e, dref_code_format("stage%d_score", stage));
}

void dref_emit_contraction(dref_emitter *e, int stage)
{
    const dref_contraction *contraction = e->stage->contraction;
    dref_cpu_emitter_of(e)->contraction = contraction;
    for (int i = 0; i < contraction->term_count; i++)
        emit_term(e, &contraction->terms[i], stage, i);
    emit_finish(e, stage);
}

void dref_emit_attention(dref_emitter *e, int stage)
{
    const dref_attention *attention = e->stage->attention;
    dref_attention_products products = dref_attention_products_of(attention);
    dref_cpu_emitter_of(e)->contraction = &products.scoring;
    emit_term(e, &attention->scores, stage, 0);
    emit_score(e, attention, stage);

    dref_cpu_emitter_of(e)->contraction = &products.averaging;
    emit_term(e, &attention->mean, stage, 1);
    emit_finish(e, stage);
    dref_cpu_emitter_of(e)->contraction = NULL;
}
