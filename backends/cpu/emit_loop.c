/* Loops, and the values that move out of them. */
#include "backends/cpu/emit.h"

/* Bytes of text in a step. */
enum {
    SHORT_LOOP = 8192,
};

const char *dref_vector_type(dref_dtype dtype)
{
    switch (dtype) {
    case DREF_F32:
        return "f32x";
    case DREF_F64:
        return "f64x";
    case DREF_I64:
        return "i64x";
    default:
        return NULL;
    }
}

/* ---- Hoisting ---- */

static void hoist_from(dref_emitter *e, const dref_loop_body *body)
{
    if (!body)
        return;

    for (int axis = 0; body->target && axis < body->target->rank; axis++)
        dref_emit_hoist(e, body->target->subscripts[axis]);
    dref_emit_hoist(e, body->value);
}

/* ---- One loop ---- */

dref_range dref_emit_range(dref_emitter *e, int index, dref_code start, dref_code end,
                           const dref_loop_body *body)
{
    dref_range range = {.scope = e->scope, .hoisted_count = e->hoisted_count};
    dref_emit_line(e, "if (%s < %s) {", start.text, end.text);
    hoist_from(e, body);

    const char *type = body ? dref_vector_type(body->lanes) : NULL;
    if (!type) {
        dref_emit_line(e, "for (i64 k%d = %s; k%d < %s; k%d++) {", index, start.text, index,
                       end.text, index);
        e->scope |= dref_index_bit(index);
        return range;
    }

    dref_cpu_emitter_of(e)->use.dtypes |= 1U << body->lanes;
    range.lanes =
        (dref_lanes){index, body->lanes, type, .count = dref_emit_variable(e, "int", "0")};
    range.end = end;
    range.turns = DREF_MAX_OF(body->turns, 1);
    range.vector_loops = ++dref_cpu_emitter_of(e)->vector_loops;
    dref_cpu_emitter_of(e)->gathers_image = false;
    dref_emit_line(e, "i64 k%d = %s;", index, start.text);
    range.body_start = e->body.size;
    e->indent++;
    return range;
}

/* A loop over whole vectors, in which each turn has a copy of the step. */
static void emit_whole_vectors(dref_emitter *e, const dref_range *range, dref_view step)
{
    int index = range->lanes.index;
    const char *type = range->lanes.type;
    int turns = step.size * (size_t)range->turns < SHORT_LOOP ? range->turns : 1;

    dref_emit_line(e, "while (k%d <= %s - %d * %s_lanes) {", index, range->end.text, turns, type);
    dref_emit_line(e, "%s = %s_lanes;", range->lanes.count.text, type);
    for (int turn = 0; turn < turns; turn++) {
        dref_emit_line(e, "{");
        dref_emit_line(e, "const int turn = %d;", turn);
        dref_bytes_append(&e->body, step.data, step.size);
        dref_emit_line(e, "k%d += %s_lanes;", index, type);
        dref_emit_line(e, "}");
    }
    dref_emit_line(e, "}");
}

/* Puts a loop around the step that has been written. A short innermost one is written again for
 * whole vectors, so that most of its steps need not count their lanes. A padded image's
 * lines are too short for that: each copy would prepare its tests again. */
static void wrap_vector_loop(dref_emitter *e, const dref_range *range)
{
    dref_bytes step = {0};
    if (!e->body.failed)
        dref_bytes_append(&step, e->body.data + range->body_start,
                          e->body.size - range->body_start);
    if (step.failed || e->body.failed) {
        e->body.failed = true;
        return;
    }
    dref_bytes_truncate(&e->body, range->body_start);
    e->indent--;

    const dref_cpu_emitter *cpu = dref_cpu_emitter_of(e);
    if (range->vector_loops == cpu->vector_loops && !cpu->gathers_image && step.size < SHORT_LOOP)
        emit_whole_vectors(e, range, dref_bytes_view(&step));

    int index = range->lanes.index;
    const char *type = range->lanes.type;
    dref_emit_line(e, "for (const int turn = 0; k%d < %s; k%d += %s_lanes) {", index,
                   range->end.text, index, type);
    dref_emit_line(e, "%s = LANES_IN(%s, %s - k%d);", range->lanes.count.text, type,
                   range->end.text, index);
    dref_bytes_append(&e->body, step.data, step.size);
    dref_bytes_fini(&step);
}

void dref_emit_range_end(dref_emitter *e, const dref_range *range)
{
    if (range->lanes.type)
        wrap_vector_loop(e, range);
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");
    e->scope = range->scope;
    e->hoisted_count = range->hoisted_count;
}

uint32_t dref_emit_each_lane(dref_emitter *e, const dref_lanes *lanes)
{
    dref_code first = dref_emit_variable(e, "i64", "k%d", lanes->index);
    dref_emit_line(e, "ROLLED for (int lane = 0; lane < %s; lane++) {", lanes->count.text);
    if (lanes->active.text[0])
        dref_emit_line(e, "if (!%s[lane]) continue;", lanes->active.text);
    dref_emit_line(e, "const i64 k%d = %s + lane;", lanes->index, first.text);

    uint32_t scope = e->scope;
    e->scope |= dref_index_bit(lanes->index);
    return scope;
}

void dref_emit_each_lane_end(dref_emitter *e, uint32_t scope)
{
    dref_emit_line(e, "}");
    e->scope = scope;
}

/* ---- Part of a nest ----
 * The first step is located by division. From there the innermost loop runs in stretches, and the
 * outer indices turn over as the digits of a counter do. */

static void locate_first_step(dref_emitter *e, dref_walk *walk, dref_code first)
{
    const dref_loop *loops = walk->nest.loops;
    int inner = walk->nest.count - 1;

    for (int i = 0; i <= inner; i++)
        walk->sizes[i] = dref_emit_scalar(e, loops[i].bound);
    for (int i = 0; i < inner; i++)
        dref_emit_line(e, "i64 k%d = 0;", loops[i].index);
    walk->start = dref_emit_variable(e, "i64", "0");

    dref_emit_line(e, "if (%s > 0) {", first.text);
    dref_emit_line(e, "%s = %s %% %s;", walk->start.text, first.text, walk->sizes[inner].text);
    dref_code rest = dref_emit_variable(e, "i64", "%s / %s", first.text, walk->sizes[inner].text);
    for (int i = inner - 1; i > 0; i--) {
        dref_emit_line(e, "k%d = %s %% %s;", loops[i].index, rest.text, walk->sizes[i].text);
        dref_emit_line(e, "%s /= %s;", rest.text, walk->sizes[i].text);
    }
    dref_emit_line(e, "k%d = %s;", loops[0].index, rest.text);
    dref_emit_line(e, "}");
}

void dref_emit_walk(dref_emitter *e, dref_nest nest, dref_code first, dref_code last,
                    const dref_loop_body *body, dref_walk *out_walk)
{
    dref_walk *walk = out_walk;
    *walk = (dref_walk){
        .nest = nest, .step = first, .scope = e->scope, .hoisted_count = e->hoisted_count};
    if (nest.count == 0)
        return;

    int inner = nest.count - 1;
    int index = nest.loops[inner].index;
    if (nest.count == 1) {
        walk->range = dref_emit_range(e, index, first, last, body);
        walk->step = dref_code_format("k%d", index);
        return;
    }

    hoist_from(e, body);
    locate_first_step(e, walk, first);
    for (int i = 0; i < inner; i++)
        e->scope |= dref_index_bit(nest.loops[i].index);

    walk->at = dref_emit_variable(e, "i64", "%s", first.text);
    dref_emit_line(e, "while (%s < %s) {", walk->at.text, last.text);
    walk->end =
        dref_emit_variable(e, "i64", "i64_minimum(%s, %s + (%s - %s))", walk->sizes[inner].text,
                           walk->start.text, last.text, walk->at.text);
    walk->range = dref_emit_range(e, index, walk->start, walk->end, body);
    walk->step = dref_code_format("(%s - %s + k%d)", walk->at.text, walk->start.text, index);
}

void dref_emit_walk_end(dref_emitter *e, const dref_walk *walk)
{
    if (walk->nest.count > 0)
        dref_emit_range_end(e, &walk->range);

    if (walk->nest.count > 1) {
        dref_emit_line(e, "%s += %s - %s;", walk->at.text, walk->end.text, walk->start.text);
        dref_emit_line(e, "%s = 0;", walk->start.text);
        for (int i = walk->nest.count - 2; i > 0; i--) {
            int index = walk->nest.loops[i].index;
            dref_emit_line(e, "if (++k%d < %s) continue;", index, walk->sizes[i].text);
            dref_emit_line(e, "k%d = 0;", index);
        }
        dref_emit_line(e, "k%d++;", walk->nest.loops[0].index);
        dref_emit_line(e, "}");
    }
    e->scope = walk->scope;
    e->hoisted_count = walk->hoisted_count;
}
