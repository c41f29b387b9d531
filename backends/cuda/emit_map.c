/* The routines in which each element is worked out by one thread. */
#include "backends/cuda/emit.h"

/* ---- Maps ---- */

/* An item is a pack of the innermost loop, or one step if the packs are not aligned. The last pack
 * of a line may be short. */
static void emit_packs(dref_emitter *e, const dref_loop *loop, int width)
{
    dref_code lanes =
        dref_emit_variable(e, "int", "%s ? %d : 1", DREF_CUDA_COUNT(e, packed), width);
    dref_code bound = dref_emit_scalar(e, loop->bound);
    dref_emit_line(e, "k%d *= %s;", loop->index, lanes.text);
    dref_code end = dref_emit_variable(e, "i64", "i64_minimum(k%d + %s, %s)", loop->index,
                                       lanes.text, bound.text);

    dref_emit_line(e, "if (%s == k%d + %d) {", end.text, loop->index, width);
    dref_cuda_emit_store(e, width);
    dref_emit_line(e, "} else {");
    dref_emit_line(e, "#pragma unroll 1");
    dref_emit_line(e, "for (; k%d < %s; k%d++) {", loop->index, end.text, loop->index);
    dref_cuda_emit_store(e, 1);
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");
}

static void emit_atomic_add(dref_emitter *e)
{
    const dref_statement *statement = e->stage->statement;
    dref_cuda_element element = dref_cuda_emit_element(e, &statement->target);
    dref_code value = dref_emit_scalar(e, statement->value);
    dref_emit_line(e, "%sadd_atomically(&%s, %s);", element.guard, element.place.text, value.text);
}

void dref_cuda_emit_map(dref_emitter *e)
{
    const dref_cuda_routine *routine = dref_cuda_routine_of(e);
    dref_cuda_open_trips(e);
    dref_emit_line(e, "const i64 item = trip * %d + threadIdx.x;", routine->threads);
    dref_emit_line(e, "if (item >= %s) return;", DREF_CUDA_COUNT(e, items));
    dref_cuda_locate_item(e, "item");
    dref_emit_line(e, "if (%s) {", dref_cuda_emit_within(e, routine->box, "true").text);

    dref_cuda_body body = dref_cuda_store_body(e);
    if (routine->form == DREF_CUDA_ATOMIC)
        emit_atomic_add(e);
    else if (routine->width > 1)
        emit_packs(e, &routine->box.loops[routine->box.count - 1], routine->width);
    else
        dref_cuda_emit_loops(e, routine->rest, NULL, 1, &body);

    dref_emit_line(e, "}");
    dref_cuda_close_trips(e, "item", true);
    dref_cuda_emit_routine(e, routine->threads);
}

/* ---- Scatters ----
 * A warp has 32 items and one owner. Its lanes each look at one step, and then all do those that
 * are the owner's, in order. So an element sees the same steps, in the same order and with the same
 * roundings, as in the interpreter. */

/* A bad subscript in a key is left for the owner to meet again, and report. */
static void emit_ownership(dref_emitter *e)
{
    const dref_cuda_routine *routine = dref_cuda_routine_of(e);
    const dref_access *target = &e->stage->statement->target;

    dref_emit_line(e, "fault_note fault = {};");
    dref_cuda_locate_step(e, routine->rest, "first + lane");
    dref_code key = dref_emit_variable(e, "u64", "0");
    for (int axis = 0; axis < target->rank; axis++) {
        if (dref_cuda_is_key(routine, target->subscripts[axis]))
            dref_emit_line(e, "%s = mix_key(%s, %s);", key.text, key.text,
                           dref_emit_scalar(e, target->subscripts[axis]).text);
    }
    dref_emit_line(e, "ours = owner_of(%s, owner_bits) == owner;", key.text);
}

void dref_cuda_emit_scatter(dref_emitter *e)
{
    dref_code items = dref_code_format("%s", DREF_CUDA_COUNT(e, items));
    dref_code steps = dref_code_format("%s", DREF_CUDA_COUNT(e, steps));

    dref_cuda_open_trips(e);
    dref_emit_line(e, "const int owner_bits = %s;", DREF_CUDA_COUNT(e, owner_bits));
    dref_emit_line(e, "const int lane = threadIdx.x %% DREF_WARP;");
    dref_emit_line(
        e, "const i64 warp = (trip * DREF_SCATTER_THREADS + threadIdx.x) >> DREF_WARP_BITS;");
    dref_emit_line(e, "const i64 owner = warp & ((1 << owner_bits) - 1);");
    dref_emit_line(e, "const i64 item = (warp >> owner_bits) * DREF_WARP + lane;");
    dref_emit_line(e, "if (item - lane >= %s) return;", items.text);
    dref_cuda_locate_item(e, "item");

    dref_emit_line(e, "u64 step = 0;");
    dref_emit_line(e, "for (i64 first = 0; first < %s; first += DREF_WARP) {", steps.text);
    dref_emit_line(e, "bool ours = false;");
    dref_emit_line(e, "if (first + lane < %s) {", steps.text);
    emit_ownership(e);
    dref_emit_line(e, "}");

    dref_emit_line(e, "u32 found = __ballot_sync(~0U, ours);");
    dref_emit_line(e, "for (; found && item < %s && !fault.raised; found &= found - 1) {",
                   items.text);
    dref_emit_line(e, "step = first + __ffs(found) - 1;");
    dref_cuda_locate_step(e, dref_cuda_routine_of(e)->rest, "step");
    dref_cuda_emit_store(e, 1);
    dref_emit_line(e, "}");
    if (dref_cuda_emitter_of(e)->checks)
        dref_emit_line(e, "if (__ballot_sync(~0U, fault.raised)) break;");
    dref_emit_line(e, "}");

    dref_cuda_close_trips(e, dref_code_format("step * %s + item", items.text).text, false);
    dref_cuda_emit_routine(e, DREF_SCATTER_THREADS);
}

/* ---- Squares ----
 * A block works out a square with its warps along one loop, and stores it with them along the
 * other. */

enum {
    SQUARE_WARPS = DREF_SQUARE_THREADS / DREF_WARP,
    SQUARE_LINES = DREF_SQUARE_SIDE / SQUARE_WARPS, /* of each warp */
};

static void open_lines(dref_emitter *e)
{
    dref_emit_line(e, "#pragma unroll");
    dref_emit_line(e, "for (int n = 0; n < %d; n++) {", SQUARE_LINES);
    dref_emit_line(e, "const int line = threadIdx.x / DREF_WARP + n * %d;", SQUARE_WARPS);
}

/* Opens a block for the thread's element of the current line, if it has one. */
static void open_element(dref_emitter *e, const dref_loop *of_lane, const dref_loop *of_line)
{
    dref_emit_line(e, "const i64 k%d = corner%d + lane;", of_lane->index, of_lane->index);
    dref_emit_line(e, "const i64 k%d = corner%d + line;", of_line->index, of_line->index);
    dref_code lanes = dref_emit_scalar(e, of_lane->bound);
    dref_emit_line(e, "if (k%d < %s && k%d < %s) {", of_lane->index, lanes.text, of_line->index,
                   dref_emit_scalar(e, of_line->bound).text);
}

void dref_cuda_emit_squares(dref_emitter *e)
{
    dref_nest box = dref_cuda_routine_of(e)->box;
    const dref_loop *down = &box.loops[box.count - 2];
    const dref_loop *across = &box.loops[box.count - 1];
    dref_stored_value room;
    const dref_expr *value = dref_statement_stored(e->stage->statement, &room);
    const char *type = dref_c_type(value->dtype);

    dref_emit_line(e, "__shared__ %s square[DREF_SQUARE_SIDE][DREF_SQUARE_SIDE + 1];", type);
    dref_emit_line(e, "const int lane = threadIdx.x %% DREF_WARP;");
    dref_cuda_open_trips(e);
    dref_cuda_locate_item(e, "trip");
    for (const dref_loop *loop = down; loop <= across; loop++)
        dref_emit_line(e, "const i64 corner%d = k%d * DREF_SQUARE_SIDE;", loop->index, loop->index);

    dref_emit_line(e, "%s values[%d] = {};", type, SQUARE_LINES);
    open_lines(e);
    open_element(e, down, across);
    dref_emit_line(e, "values[n] = %s;", dref_emit_scalar(e, value).text);
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");

    dref_emit_line(e, "__syncthreads();");
    open_lines(e);
    dref_emit_line(e, "square[line][lane] = values[n];");
    dref_emit_line(e, "}");
    dref_emit_line(e, "__syncthreads();");

    open_lines(e);
    open_element(e, across, down);
    dref_cuda_element element = dref_cuda_emit_element(e, &e->stage->statement->target);
    dref_cuda_emit_put(e, &element, (dref_code){"square[lane][line]"});
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");

    dref_cuda_close_trips(e, "trip * DREF_SQUARE_THREADS + threadIdx.x", false);
    dref_cuda_emit_routine(e, DREF_SQUARE_THREADS);
}
