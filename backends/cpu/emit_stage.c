/* The functions of a statement, as kernels/abi.h declares them. */
#include "backends/cpu/emit.h"

/* ---- Stores ---- */

void dref_store_init(dref_store *store, const dref_statement *statement)
{
    const dref_expr *value = statement->value;
    const dref_access *target = &statement->target;
    store->body =
        (dref_loop_body){.value = dref_statement_stored(statement, &store->room), .target = target};

    if (statement->loop_count > 0 && dref_vector_type(value->dtype) &&
        dref_access_is_contiguous(target, statement->loop_count - 1))
        store->body.lanes = value->dtype;
}

void dref_emit_store(dref_emitter *e, const dref_loop_body *body, const dref_lanes *lanes)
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
        dref_emit_store(e, body, lanes);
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
    dref_store store;
    dref_store_init(&store, statement);

    if (e->stage->joined)
        dref_emit_line(e, "const i64 rows_ahead = frame->rows_ahead;");
    if (dref_stage_can_bypass(e->schedule, e->stage))
        dref_emit_line(e, "const u64 bypass = BYPASS_MASK(frame->bypasses);");

    int shared_out = e->stage->parallel.count;
    dref_emit_unless_empty(
        e, (dref_nest){statement->loop_count - shared_out, statement->loops + shared_out});
    if (e->stage->transposes && store.body.lanes)
        emit_squares(e, &store.body);
    else
        emit_lines(e, &store.body);
    dref_emit_line(e, "}");
    dref_emit_function(e, dref_code_format("stage%d_map", stage).text, "i64 first, i64 last");
}

void dref_emit_stage(dref_emitter *e, int number)
{
    e->stage = &e->schedule->stages[number];
    if (e->stage->contraction)
        dref_emit_contraction(e, number);
    else if (e->stage->attention)
        dref_emit_attention(e, number);
    else
        emit_map(e, number);
}
