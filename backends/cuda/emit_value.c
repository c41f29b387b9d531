/* Loads and stores, alone and in packs. */
#include "backends/cuda/emit.h"
#include "common/type.h"

/* ---- Elements ---- */

static bool is_quantised(dref_dtype stored)
{
    return dref_dtype_is(stored, DREF_CLASS_QUANTISED);
}

static dref_code emit_subscript(dref_emitter *e, const dref_access *access, int axis,
                                dref_cuda_element *element)
{
    const dref_expr *size = e->schedule->task->tensors[access->tensor].sizes[axis];
    int site = access->first_site + axis;
    dref_code subscript = dref_emit_scalar(e, access->subscripts[axis]);
    if (e->schedule->checked[site]) {
        dref_emit_line(e, "check_subscript(fault, %s, %s, %d);", subscript.text,
                       dref_emit_scalar(e, size).text, site);
        element->guard = "if (!fault.raised) ";
        dref_cuda_emitter_of(e)->checks = true;
    }
    return subscript;
}

dref_cuda_element dref_cuda_emit_element(dref_emitter *e, const dref_access *access)
{
    const dref_tensor *tensor = &e->schedule->task->tensors[access->tensor];
    dref_cuda_element element = {.stored = tensor->dtype, .guard = ""};
    int flattened = access->rank - is_quantised(tensor->dtype);
    dref_code offset = {"0"};

    for (int axis = 0; axis < flattened; axis++) {
        dref_code subscript = emit_subscript(e, access, axis, &element);
        offset = axis == 0 ? subscript
                           : dref_emit_variable(e, "i64", "(u64)%s * %s + %s", offset.text,
                                                dref_emit_scalar(e, tensor->sizes[axis]).text,
                                                subscript.text);
    }

    dref_code start = dref_cuda_emit_tensor(e, access->tensor);
    if (flattened == access->rank) {
        element.place = dref_code_format("%s[%s]", start.text, offset.text);
        return element;
    }

    /* Variables keep the text short, whatever the constants. */
    dref_code length =
        dref_emit_variable(e, "i64", "%s", dref_emit_scalar(e, tensor->sizes[flattened]).text);
    dref_code at =
        dref_emit_variable(e, "i64", "%s", emit_subscript(e, access, flattened, &element).text);
    element.place =
        dref_code_format("%s, %s, %s, %s", start.text, offset.text, length.text, at.text);
    return element;
}

void dref_cuda_emit_put(dref_emitter *e, const dref_cuda_element *element, dref_code value)
{
    dref_emit_line(e, "%s%s = %s;", element->guard, element->place.text,
                   dref_code_narrow(element->stored, value).text);
}

static dref_code run_from(const dref_cuda_element *first, int width)
{
    return dref_code_format("read_run<%d>(%s)", width, first->place.text);
}

static dref_code emit_load(dref_emitter *e, const dref_expr *expr)
{
    const dref_cuda_emitter *own = dref_cuda_emitter_of(e);
    for (int i = 0; i < own->held_count; i++) {
        if (own->held[i].tensor == expr->load->tensor)
            return own->held[i].code;
    }

    dref_cuda_element element = dref_cuda_emit_element(e, expr->load);
    dref_code value = is_quantised(element.stored)
                          ? dref_code_format("%s.get(0)", run_from(&element, 1).text)
                          : dref_code_widen(element.stored, element.place);
    return dref_emit_variable(e, dref_c_type(expr->dtype), "%s%s",
                              element.guard[0] ? "fault.raised ? 0 : " : "", value.text);
}

/* ---- Expressions ---- */

static bool can_overflow(const dref_expr *expr)
{
    return expr->dtype == DREF_I64 && (expr->op == DREF_OP_NEGATE ||
                                       (expr->op >= DREF_OP_ADD && expr->op <= DREF_OP_MULTIPLY));
}

static dref_code emit_wrapping(dref_emitter *e, const dref_expr *expr)
{
    dref_code a = dref_emit_scalar(e, expr->operands[0]);
    if (expr->operand_count == 1)
        return dref_emit_variable(e, "i64", "i64_negate(%s)", a.text);

    dref_code b = dref_emit_scalar(e, expr->operands[1]);
    return dref_emit_variable(e, "i64", "i64_%s(%s, %s)", dref_op_name(expr->op), a.text, b.text);
}

dref_code dref_cuda_translate(dref_emitter *e, const dref_expr *expr)
{
    if (expr->op != DREF_OP_CONSTANT && dref_expr_is_uniform(expr))
        return dref_cuda_emit_uniform(e, expr);
    if (expr->op == DREF_OP_LOAD)
        return emit_load(e, expr);
    if (expr->op == DREF_OP_REDUCE)
        return dref_cuda_emit_reduce(e, expr);
    return can_overflow(expr) ? emit_wrapping(e, expr) : dref_emit_operation(e, expr);
}

/* ---- Lanes ----
 * Before they open, whatever they all read is fetched: once if it is the same for each, and else in
 * a pack. That goes on into the sides of a uniform select, such as the one that broadcasts. */

static dref_code pack_type(dref_emitter *e, const dref_access *access, int width)
{
    dref_dtype stored = e->schedule->task->tensors[access->tensor].dtype;
    return dref_code_format("%s<%s, %d>", is_quantised(stored) ? "level_run" : "pack",
                            dref_c_stored_type(stored), width);
}

static void note_pack(dref_emitter *e, dref_cuda_packed_access pack, const dref_access *access)
{
    pack.access = access;
    dref_bytes_append(&dref_cuda_emitter_of(e)->routine->packs, &pack, sizeof pack);
}

static void open_guards(dref_emitter *e, const dref_cuda_packed_access *context)
{
    for (int i = 0; i < context->guard_count; i++)
        dref_emit_line(e, "if (%s%s) {", context->sides[i] ? "" : "!",
                       dref_emit_scalar(e, context->guards[i]).text);
}

static void close_guards(dref_emitter *e, const dref_cuda_packed_access *context)
{
    for (int i = 0; i < context->guard_count; i++)
        dref_emit_line(e, "}");
}

static dref_code fetch_once(dref_emitter *e, const dref_expr *expr,
                            const dref_cuda_packed_access *context)
{
    dref_code result = dref_emit_variable(e, dref_c_type(expr->dtype), "0");
    open_guards(e, context);
    dref_emit_line(e, "%s = %s;", result.text, dref_emit_scalar(e, expr).text);
    close_guards(e, context);
    return result;
}

static dref_code fetch_pack(dref_emitter *e, const dref_expr *expr,
                            const dref_cuda_packed_access *context, int width)
{
    dref_code type = pack_type(e, expr->load, width);
    dref_code result = dref_emit_variable(e, type.text, "{}");
    note_pack(e, *context, expr->load);

    open_guards(e, context);
    dref_cuda_element first = dref_cuda_emit_element(e, expr->load);
    dref_code whole = is_quantised(first.stored)
                          ? run_from(&first, width)
                          : dref_code_format("*(const %s *)&%s", type.text, first.place.text);
    dref_emit_line(e, "%s%s = %s;", first.guard, result.text, whole.text);
    close_guards(e, context);

    dref_code lane = dref_code_widen(first.stored, dref_code_format("%s.get(lane)", result.text));
    return dref_code_format("(%s)%s", dref_c_type(expr->dtype), lane.text);
}

static void fetch(dref_emitter *e, const dref_expr *expr, dref_cuda_packed_access context,
                  int width)
{
    if (!expr->reads || e->hoisted_count == DREF_MAX_HOISTED)
        return;

    if (!dref_expr_uses(expr, context.index) && !expr->reduces && expr->op != DREF_OP_PAIR) {
        dref_emit_remember(e, expr, fetch_once(e, expr, &context));
    } else if (expr->op == DREF_OP_LOAD) {
        if (!expr->reduces && dref_schedule_can_pack(e->schedule, expr->load, context.index))
            dref_emit_remember(e, expr, fetch_pack(e, expr, &context, width));
    } else if (expr->op != DREF_OP_SELECT) {
        for (int i = 0; i < expr->operand_count; i++)
            fetch(e, expr->operands[i], context, width);
    } else if (dref_expr_is_uniform(expr->operands[0]) &&
               context.guard_count < DREF_CUDA_MAX_GUARDS) {
        context.guards[context.guard_count++] = expr->operands[0];
        for (int side = 1; side <= 2; side++) {
            context.sides[context.guard_count - 1] = side == 1;
            fetch(e, expr->operands[side], context, width);
        }
    } else {
        fetch(e, expr->operands[0], context, width);
    }
}

dref_cuda_lanes dref_cuda_open_lanes(dref_emitter *e, int index, int width, const dref_expr *value)
{
    dref_cuda_lanes lanes = {width, e->hoisted_count};
    if (width == 1)
        return lanes;

    fetch(e, value, (dref_cuda_packed_access){.index = index}, width);
    dref_code first = dref_emit_variable(e, "i64", "k%d", index);
    dref_emit_line(e, "#pragma unroll");
    dref_emit_line(e, "for (int lane = 0; lane < %d; lane++) {", width);
    dref_emit_line(e, "const i64 k%d = %s + lane;", index, first.text);
    return lanes;
}

void dref_cuda_close_lanes(dref_emitter *e, const dref_cuda_lanes *lanes)
{
    if (lanes->width > 1)
        dref_emit_line(e, "}");
    e->hoisted_count = lanes->hoisted_count;
}

/* ---- Stores ---- */

static void store_pack(dref_emitter *e, const dref_expr *value, int index, int width)
{
    const dref_access *target = &e->stage->statement->target;
    dref_code type = pack_type(e, target, width);
    dref_cuda_element first = dref_cuda_emit_element(e, target);
    dref_code result = dref_emit_variable(e, type.text, "{}");
    note_pack(e, (dref_cuda_packed_access){.index = index}, target);

    dref_cuda_lanes lanes = dref_cuda_open_lanes(e, index, width, value);
    dref_emit_line(e, "%s.set(lane, %s);", result.text,
                   dref_code_narrow(first.stored, dref_emit_scalar(e, value)).text);
    dref_cuda_close_lanes(e, &lanes);

    dref_code place = dref_code_format("(%s *)&%s", type.text, first.place.text);
    if (dref_cuda_routine_of(e)->form == DREF_CUDA_ROWS)
        dref_emit_line(e, "%sstore_whole(%s, %s);", first.guard, place.text, result.text);
    else
        dref_emit_line(e, "%s*%s = %s;", first.guard, place.text, result.text);
}

void dref_cuda_emit_store(dref_emitter *e, int width)
{
    const dref_statement *statement = e->stage->statement;
    int index = statement->loop_count - 1;
    dref_stored_value room;
    const dref_expr *value = dref_statement_stored(statement, &room);

    if (width > 1 && dref_schedule_can_pack(e->schedule, &statement->target, index)) {
        store_pack(e, value, index, width);
        return;
    }

    dref_cuda_lanes lanes = dref_cuda_open_lanes(e, index, width, value);
    dref_cuda_element element = dref_cuda_emit_element(e, &statement->target);
    dref_cuda_emit_put(e, &element, dref_emit_scalar(e, value));
    dref_cuda_close_lanes(e, &lanes);
}
