/* Routines in which a team of threads shares the reductions of each item.
 *
 * Every thread of a block reaches every barrier and shuffle, whether it has an item or not, and
 * whatever it has met. A launch in parts leaves each part's totals in scratch. A second launch of
 * the same routine then takes those as its steps, and finishes the statement. */
#include "backends/cuda/emit.h"

/* One total of the current stage. `lanes` is how many items the thread has. */
typedef struct total {
    int number;
    const dref_expr *expr;
    int lanes;
} total;

static dref_code total_at(const total *t, const char *lane)
{
    return dref_code_format("total%d[%s]", t->number, lane);
}

static void open_each_lane(dref_emitter *e, const total *t)
{
    dref_emit_line(e, "#pragma unroll");
    dref_emit_line(e, "for (int lane = 0; lane < %d; lane++) {", t->lanes);
}

/* ---- A member's own steps ---- */

/* Opens a loop of `counter` through the results of a team of rows. The last team may have too few,
 * and then repeats one. */
static void open_results(dref_emitter *e, const char *counter)
{
    const dref_loop *column = e->stage->contraction->columns.loops;
    dref_code bound = dref_emit_scalar(e, column->bound);
    dref_code first = dref_emit_variable(e, "i64", "k%d", column->index);

    dref_emit_line(e, "#pragma unroll");
    dref_emit_line(e, "for (int %s = 0; %s < %d; %s++) {", counter, counter,
                   dref_cuda_routine_of(e)->results, counter);
    dref_emit_line(e, "const bool is_spare = %s + %s >= %s;", first.text, counter, bound.text);
    dref_emit_line(e, "const i64 k%d = %s + (is_spare ? 0 : %s);", column->index, first.text,
                   counter);
    e->scope |= dref_index_bit(column->index);
}

/* The compiler sees that the results all load the same left factor, and does it once. */
static void emit_step_along(dref_emitter *e, const void *context, int width)
{
    const total *t = context;
    if (t->lanes == 1) {
        dref_cuda_emit_accumulate_along(e, t->expr->reduce, width, total_at(t, "0"));
        return;
    }

    uint32_t scope = e->scope;
    open_results(e, "result");
    dref_cuda_emit_accumulate_along(e, t->expr->reduce, width, total_at(t, "result"));
    dref_emit_line(e, "}");
    e->scope = scope;
}

static void emit_step_across(dref_emitter *e, const void *context, int width)
{
    (void)width;
    const total *t = context;
    int column = e->stage->statement->loop_count - 1;
    uint32_t scope = e->scope;

    e->scope |= dref_index_bit(column);
    dref_cuda_lanes lanes = dref_cuda_open_lanes(e, column, t->lanes, t->expr->reduce->body);
    dref_cuda_emit_accumulate(e, t->expr->reduce, total_at(t, dref_cuda_lane(t->lanes)));
    dref_cuda_close_lanes(e, &lanes);
    e->scope = scope;
}

static void emit_steps(dref_emitter *e, const total *t)
{
    const dref_cuda_routine *routine = dref_cuda_routine_of(e);
    const dref_reduce *reduce = t->expr->reduce;
    bool across = routine->form == DREF_CUDA_COLUMNS;
    dref_code shares = dref_cuda_emit_word(
        e, "u64", dref_code_format("shares%d", t->number).text,
        offsetof(dref_cuda_geometry, shares) + t->number * sizeof(int64_t), false);

    /* What uses the column differs from lane to lane, and must not move out of the loops. */
    uint32_t scope = e->scope;
    if (t->lanes > 1)
        e->scope &= ~dref_index_bit(routine->box.count - 1);

    /* The first total brings a row in from memory. Later ones find it in the cache. */
    dref_code own = total_at(t, "0");
    bool batches = !across && t->number == 0 && t->lanes == 1;
    dref_cuda_body body = {reduce->body, .emit = across ? emit_step_across : emit_step_along,
                           .context = t, .batched_total = batches ? own.text : NULL,
                           .is_wide = routine->results > 1};
    dref_cuda_emit_loops(e, dref_reduce_nest(reduce), shares.text, across ? 1 : routine->width,
                         &body);
    e->scope = scope;
}

/* ---- Parts ---- */

static bool can_have_parts(const dref_cuda_routine *routine)
{
    return routine->stage_count == 1 && routine->rest.count == 0;
}

/* A reference to what part `part` has made of the current lane's total. */
static dref_code emit_partial(dref_emitter *e, const total *t, const char *part)
{
    dref_code slot = dref_emit_variable(e, "i64", "((%s * %s + me.item) * %d + %d) * %d + lane",
                                        part, DREF_CUDA_COUNT(e, items),
                                        dref_cuda_routine_of(e)->total_count, t->number, t->lanes);
    return dref_code_format("partial<%s>(%s, %s)", dref_cuda_total_type(t->expr->reduce).text,
                            DREF_CUDA_WORD(e, "char *", partials), slot.text);
}

static void emit_gathering(dref_emitter *e, const total *t)
{
    dref_code lane = total_at(t, "lane");
    dref_emit_line(e, "#pragma unroll 1");
    dref_emit_line(e, "for (int part = me.member; part < %s; part += 1 << team_bits) {",
                   DREF_CUDA_COUNT(e, gathered));
    open_each_lane(e, t);
    dref_code partial = emit_partial(e, t, "part");
    dref_emit_line(e, "%s = combine(by_%s(), %s, %s);", lane.text,
                   dref_reducer_name(t->expr->reduce->reducer), lane.text, partial.text);
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");
}

static void emit_leaving_parts(dref_emitter *e, int lanes)
{
    const dref_cuda_routine *routine = dref_cuda_routine_of(e);
    for (int i = 0; i < routine->total_count; i++) {
        total t = {i, routine->totals[i].expr, lanes};
        open_each_lane(e, &t);
        dref_emit_line(e, "%s = %s;", emit_partial(e, &t, "me.part").text,
                       total_at(&t, "lane").text);
        dref_emit_line(e, "}");
    }
}

/* ---- Totals ---- */

static void emit_combining(dref_emitter *e, const total *t)
{
    dref_cuda_form form = dref_cuda_routine_of(e)->form;
    if (form == DREF_CUDA_CREWS) {
        dref_emit_line(e, "combine_means(total%d, me);", t->number);
        return;
    }

    dref_code lane = total_at(t, "lane");
    open_each_lane(e, t);
    dref_emit_line(e, "%s = combine_team<by_%s, %d>(%s, me.spread, me.span);", lane.text,
                   dref_reducer_name(t->expr->reduce->reducer),
                   form == DREF_CUDA_COLUMNS ? DREF_COLUMNS_THREADS : DREF_WARP, lane.text);
    dref_emit_line(e, "}");
}

static void emit_total(dref_emitter *e, const total *t, dref_code live)
{
    const dref_cuda_routine *routine = dref_cuda_routine_of(e);
    const dref_reduce *reduce = t->expr->reduce;
    dref_code lane = total_at(t, "lane");

    dref_emit_line(e, "%s total%d[%d];", dref_cuda_total_type(reduce).text, t->number, t->lanes);
    open_each_lane(e, t);
    dref_emit_line(e, "%s = %s;", lane.text, dref_cuda_total_identity(reduce).text);
    dref_emit_line(e, "}");

    if (can_have_parts(routine)) {
        dref_emit_line(e, "if (%s && %s) {", live.text, DREF_CUDA_COUNT(e, gathered));
        emit_gathering(e, t);
        dref_emit_line(e, "} else if (%s) {", live.text);
    } else {
        dref_emit_line(e, "if (%s) {", live.text);
    }
    if (routine->form == DREF_CUDA_CREWS)
        dref_cuda_emit_keys(e, dref_code_format("total%d", t->number).text, t->lanes);
    else
        emit_steps(e, t);
    dref_emit_line(e, "}");

    emit_combining(e, t);
    dref_code value = total_at(t, dref_cuda_lane(t->lanes));
    dref_emit_remember(e, t->expr, dref_cuda_total_value(reduce, value));
}

/* ---- Stages ---- */

/* True if a stage gives one value for each row, which later ones can take from a register. */
static bool is_held(dref_emitter *e, const dref_stage *stage)
{
    const dref_cuda_routine *routine = dref_cuda_routine_of(e);
    return routine->stage_count > 1 && !dref_cuda_team_loop(routine, stage) &&
           e->schedule->task->tensors[stage->statement->target.tensor].role == DREF_ROLE_LET;
}

/* True if `stage` writes or reads memory that another member may have used in an earlier one. */
static bool needs_barrier(dref_emitter *e, const dref_stage *stage)
{
    for (const dref_stage *earlier = dref_cuda_routine_of(e)->stages; earlier < stage; earlier++) {
        if (!is_held(e, earlier) ||
            dref_expr_reads(earlier->statement->value, stage->statement->target.tensor))
            return true;
    }
    return false;
}

static void emit_held_value(dref_emitter *e, dref_code live)
{
    dref_cuda_emitter *own = dref_cuda_emitter_of(e);
    const dref_statement *statement = e->stage->statement;
    dref_code held = dref_emit_variable(e, dref_c_type(statement->value->dtype), "0");

    dref_emit_line(e, "if (%s) {", live.text);
    dref_emit_line(e, "%s = %s;", held.text, dref_emit_scalar(e, statement->value).text);
    dref_emit_line(e, "if (me.member == 0) {");
    dref_cuda_element element = dref_cuda_emit_element(e, &statement->target);
    dref_cuda_emit_put(e, &element, held);
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");

    own->held[own->held_count].tensor = statement->target.tensor;
    own->held[own->held_count++].code = held;
}

static void emit_results(dref_emitter *e, int lanes)
{
    if (dref_cuda_routine_of(e)->results == 1) {
        dref_cuda_emit_store(e, lanes);
        return;
    }

    open_results(e, "lane");
    dref_emit_line(e, "if (is_spare) continue;");
    dref_cuda_emit_store(e, 1);
    dref_emit_line(e, "}");
}

static void emit_stored_value(dref_emitter *e, dref_code live, int lanes)
{
    const dref_cuda_routine *routine = dref_cuda_routine_of(e);
    dref_emit_line(e, "if (%s && me.member == 0) {", live.text);
    if (can_have_parts(routine)) {
        dref_emit_line(e, "if (part_bits > 0) {");
        emit_leaving_parts(e, lanes);
        dref_emit_line(e, "} else %s{", routine->form == DREF_CUDA_CREWS ? "if (!pads) " : "");
    }
    emit_results(e, lanes);
    if (can_have_parts(routine))
        dref_emit_line(e, "}");
    dref_emit_line(e, "}");
}

static void emit_stored_row(dref_emitter *e, const dref_loop *loop, dref_code live)
{
    dref_cuda_body body = dref_cuda_store_body(e);
    dref_emit_line(e, "if (%s) {", live.text);
    dref_cuda_emit_loops(e, (dref_nest){1, loop}, "team_bits", dref_cuda_routine_of(e)->width,
                         &body);
    dref_emit_line(e, "}");
}

static void emit_stage(dref_emitter *e, dref_code live, int lanes)
{
    const dref_cuda_routine *routine = dref_cuda_routine_of(e);
    const dref_loop *loop = dref_cuda_team_loop(routine, e->stage);
    int hoisted_count = e->hoisted_count;

    if (needs_barrier(e, e->stage))
        dref_emit_line(e, "__syncthreads();");

    /* Nothing was proved about the totals of a row that has no steps. */
    if (loop)
        live = dref_emit_variable(e, "bool", "%s && %s > 0", live.text,
                                  dref_emit_scalar(e, loop->bound).text);

    for (int i = 0; i < routine->total_count; i++) {
        if (routine->totals[i].stage == e->stage)
            emit_total(e, &(total){i, routine->totals[i].expr, lanes}, live);
    }

    if (loop)
        emit_stored_row(e, loop, live);
    else if (is_held(e, e->stage))
        emit_held_value(e, live);
    else
        emit_stored_value(e, live, lanes);
    e->hoisted_count = hoisted_count;
}

/* Makes the last index of an item that of its first result. A thread that only pads a crew helps
 * with the scores, and repeats the row's first means. */
static void emit_first_result(dref_emitter *e, int lanes)
{
    const dref_cuda_routine *routine = dref_cuda_routine_of(e);
    int column = routine->box.count - 1;
    if (lanes > 1)
        dref_emit_line(e, "k%d *= %d;", column, lanes);

    if (routine->form == DREF_CUDA_CREWS) {
        dref_code bound = dref_emit_scalar(e, e->stage->attention->columns.loops->bound);
        dref_emit_line(e, "const bool pads = k%d >= %s;", column, bound.text);
        dref_emit_line(e, "if (pads) k%d = 0;", column);
    }
}

void dref_cuda_emit_teams(dref_emitter *e)
{
    const dref_cuda_routine *routine = dref_cuda_routine_of(e);
    bool across = dref_cuda_runs_across(routine);

    dref_emit_line(e, "const int spread_bits = %s;",
                   across ? DREF_CUDA_COUNT(e, spread_bits) : "0");
    dref_emit_line(e, "const int team_bits = %s;", DREF_CUDA_COUNT(e, team_bits));
    dref_emit_line(e, "const int part_bits = %s;",
                   can_have_parts(routine) ? DREF_CUDA_COUNT(e, part_bits) : "0");
    dref_cuda_open_trips(e);
    dref_emit_line(e, "const seat me = take_seat(trip, spread_bits, team_bits, part_bits);");
    dref_cuda_locate_item(e, "me.item");
    dref_code live = dref_cuda_emit_within(
        e, routine->box, dref_code_format("me.item < %s", DREF_CUDA_COUNT(e, items)).text);

    bool has_packs = across && routine->width > 1;
    if (has_packs) {
        dref_emit_line(e, "if (%s) {", DREF_CUDA_COUNT(e, packed));
        emit_first_result(e, routine->width);
        emit_stage(e, live, routine->width);
        dref_emit_line(e, "} else {");
    }
    emit_first_result(e, routine->results);
    for (int i = 0; i < routine->stage_count; i++) {
        e->stage = &routine->stages[i];
        emit_stage(e, live, routine->results);
    }
    if (has_packs)
        dref_emit_line(e, "}");

    dref_cuda_close_trips(e, "(u64)me.item << (team_bits + part_bits) | me.worker", false);
    dref_cuda_emit_routine(e, routine->most_threads);
}
