/* Expressions, a vector at a time. The operations that this names are in kernels/vector.h,
 * maths.h, memory.h, narrow.h and quantised.h.
 *
 * Lanes past the loop's bound, and lanes that do not take a side of a select, hold garbage. That
 * is harmless because no vector operation traps, and they reach memory only through a load that
 * is known to lie within its tensor. */
#include "backends/cpu/emit.h"
#include "common/type.h"

enum {
    SHORTEST_BLOCK = 8
};

/* A vector, or a mask if `expr` is a bool, from the scalar form of `expr` in each lane. */
static dref_code fill_lanes(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    bool is_mask = expr->dtype == DREF_BOOL;
    dref_code type = is_mask ? dref_mask_type(lanes) : dref_code_format("%s", lanes->type);
    dref_code each = dref_emit_variable(e, dref_code_format("LANES_OF(%s)", type.text).text, "{0}");

    uint32_t scope = dref_emit_each_lane(e, lanes);
    dref_code value = dref_emit_scalar(e, expr);
    dref_emit_line(e, "%s.lanes[lane] = %s%s;", each.text, is_mask ? "-" : "", value.text);
    dref_emit_each_lane_end(e, scope);
    return dref_emit_variable(e, type.text, "%s.whole", each.text);
}

/* The same, for what has no vector form at all. */
dref_code dref_emit_lane_by_lane(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    dref_cpu_emitter_of(e)->use.has_single_lanes |= !expr->reduces;
    return fill_lanes(e, expr, lanes);
}

/* ---- Memory ---- */

bool dref_loads_as(dref_dtype stored, const dref_lanes *lanes)
{
    if (dref_dtype_is_half(stored) || dref_dtype_is(stored, DREF_CLASS_QUANTISED))
        return lanes->dtype == DREF_F32;
    if (lanes->dtype == DREF_I64)
        return dref_dtype_is(stored, DREF_CLASS_INT);
    return stored != DREF_BOOL &&
           dref_dtype_block_size(stored) <= dref_dtype_block_size(lanes->dtype);
}

/* The first lane to leave an axis at its far end has the axis's size as its subscript. */
static void check_lanes(dref_emitter *e, const dref_access *access, const dref_element *element,
                        const dref_lanes *lanes)
{
    int site = access->first_site + access->rank - 1;
    if (e->schedule->checked[site])
        dref_emit_line(e, "CHECK(i64_minimum(%s + %s - 1, %s), %s, %d)", element->last.text,
                       lanes->count.text, element->last_size.text, element->last_size.text, site);
}

dref_code dref_emit_fetch(dref_emitter *e, dref_dtype stored, const dref_element *element,
                          const dref_lanes *lanes)
{
    if (dref_dtype_is(stored, DREF_CLASS_QUANTISED))
        return dref_emit_variable(e, lanes->type, "LOAD_BLOCKS(%s, %s, %s, %s)",
                                  dref_c_type(stored), element->tensor.text, element->offset.text,
                                  lanes->count.text);
    return dref_emit_variable(e, lanes->type, "LOAD%s(%s, %s, %s, %s)",
                              dref_dtype_is_half(stored) ? "_HALVES" : "", lanes->type,
                              dref_c_type(stored), element->address.text, lanes->count.text);
}

/* The first of some joined maps would wait for its rows, while memory lay idle under the others. So
 * the second asks for the rows of the next turn. */
static void fetch_ahead(dref_emitter *e, const dref_access *load, const dref_element *element)
{
    const dref_tensor *tensor = &e->schedule->task->tensors[load->tensor];
    const dref_expr *row = load->subscripts[0];
    bool *fetched = &dref_cpu_emitter_of(e)->fetched[load->tensor];
    if (!e->stage->joined || e->stage[-1].joined || *fetched || tensor->role != DREF_ROLE_INPUT ||
        dref_dtype_is(tensor->dtype, DREF_CLASS_QUANTISED) || load->rank < 2 ||
        row->op != DREF_OP_INDEX || row->index != 0)
        return;

    dref_code ahead = dref_emit_variable(e, "i64", "rows_ahead");
    for (int axis = 1; axis < load->rank; axis++)
        dref_emit_line(e, "%s *= s%d_%d;", ahead.text, load->tensor, axis);
    dref_emit_line(e, "FETCH_IN_TURN(%s + %s, turn);", element->address.text, ahead.text);
    *fetched = true;
}

/* Opens a block for when all lanes can be loaded at once. Idle lanes may leave their axis, as at a
 * padded edge, if they stay within the tensor. */
static void open_if_loadable(dref_emitter *e, const dref_access *load, const dref_element *element,
                             const dref_lanes *lanes)
{
    const char *last = element->last.text;
    const char *size = element->last_size.text;
    const char *offset = element->offset.text;
    dref_code room = dref_emit_variable(e, "i64", "1");
    for (int axis = 0; axis < load->rank; axis++)
        dref_emit_line(e, "%s *= s%d_%d;", room.text, load->tensor, axis);
    dref_emit_line(e, "%s -= %s;", room.text, lanes->count.text);

    dref_emit_line(e, "if (LIKELY(%s >= 0 && %s <= %s - %s) ||", last, last, size,
                   lanes->count.text);
    dref_emit_line(e, "    (%s >= 0 && %s <= %s && %s_within(%s, %s, %s))) {", offset, offset,
                   room.text, lanes->type, lanes->active.text, last, size);
}

/* The subscript `k // 32` of a load such as a block's scale, if no other uses the index. */
static const dref_expr *find_block_number(const dref_access *load, int index)
{
    const dref_expr *found = NULL;
    for (int axis = 0; axis < load->rank; axis++) {
        const dref_expr *subscript = load->subscripts[axis];
        if (!dref_expr_uses(subscript, index))
            continue;
        if (found || subscript->op != DREF_OP_FLOOR_DIVIDE ||
            !dref_expr_counts_up(subscript->operands[0], index) ||
            subscript->operands[1]->op != DREF_OP_CONSTANT ||
            subscript->operands[1]->constant.integer < SHORTEST_BLOCK)
            return NULL;
        found = subscript;
    }
    return found;
}

/* Lanes that lie in one block share one load. */
static dref_code emit_block_load(dref_emitter *e, const dref_expr *expr, const dref_expr *block,
                                 const dref_lanes *lanes)
{
    dref_code result = dref_emit_variable(e, lanes->type, "{0}");
    dref_code first = dref_emit_scalar(e, block->operands[0]);
    dref_code length = dref_emit_scalar(e, block->operands[1]);

    dref_emit_line(e, "if (LIKELY(i64_modulo(%s, %s) <= %s - %s)) {", first.text, length.text,
                   length.text, lanes->count.text);
    dref_code value = dref_emit_scalar(e, expr);
    dref_emit_line(e, "%s = %s_splat(%s);", result.text, lanes->type, value.text);
    dref_emit_line(e, "} else {");
    value = fill_lanes(e, expr, lanes);
    dref_emit_line(e, "%s = %s;", result.text, value.text);
    dref_emit_line(e, "}");
    return result;
}

/* `expr` is `load`, or a cast of it to the lanes' dtype. */
static dref_code emit_load(dref_emitter *e, const dref_expr *expr, const dref_access *load,
                           const dref_lanes *lanes)
{
    dref_dtype stored = e->schedule->task->tensors[load->tensor].dtype;
    const dref_expr *block = find_block_number(load, lanes->index);
    if (block && !lanes->active.text[0])
        return emit_block_load(e, expr, block, lanes);
    if (!dref_access_is_contiguous(load, lanes->index) || !dref_loads_as(stored, lanes))
        return dref_emit_lane_by_lane(e, expr, lanes);

    if (!lanes->active.text[0]) {
        dref_element element = dref_emit_element(e, load, load->rank);
        check_lanes(e, load, &element, lanes);
        fetch_ahead(e, load, &element);
        return dref_emit_fetch(e, stored, &element, lanes);
    }

    /* The select may be there to keep idle lanes from leaving the axis. */
    dref_element element = dref_emit_element(e, load, load->rank - 1);
    dref_code result = dref_emit_variable(e, lanes->type, "{0}");
    open_if_loadable(e, load, &element, lanes);
    dref_code value = dref_emit_fetch(e, stored, &element, lanes);
    dref_emit_line(e, "%s = %s;", result.text, value.text);
    dref_emit_line(e, "} else {");
    value = fill_lanes(e, expr, lanes);
    dref_emit_line(e, "%s = %s;", result.text, value.text);
    dref_emit_line(e, "}");
    return result;
}

void dref_emit_vector_store(dref_emitter *e, const dref_access *target, dref_code value,
                            const dref_lanes *lanes)
{
    dref_dtype stored = e->schedule->task->tensors[target->tensor].dtype;
    dref_element element = dref_emit_element(e, target, target->rank);
    check_lanes(e, target, &element, lanes);
    if (dref_stage_can_bypass(e->schedule, e->stage)) {
        dref_emit_line(e, "STORE_PAST_CACHES(%s, %s, %s, %s, %s, bypass);", lanes->type,
                       dref_c_type(stored), element.address.text, value.text, lanes->count.text);
        return;
    }
    dref_emit_line(e, "STORE%s(%s, %s, %s, %s, %s);", dref_dtype_is_half(stored) ? "_HALVES" : "",
                   lanes->type, dref_c_type(stored), element.address.text, value.text,
                   lanes->count.text);
}

/* ---- Operations ---- */

static dref_code emit_cast(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    const dref_expr *operand = expr->operands[0];
    const char *type = lanes->type;
    const char *storage = dref_c_type(expr->storage);

    if (operand->dtype == DREF_BOOL)
        return dref_emit_variable(e, type, "%s_select(%s, %s_splat(1), %s_splat(0))", type,
                                  dref_emit_mask(e, operand, lanes).text, type, type);
    if (operand->dtype == DREF_F32 && dref_dtype_is_half(expr->storage))
        return dref_emit_variable(e, type, "%sx_widen(%sx_narrow(%s))", storage, storage,
                                  dref_emit_vector(e, operand, lanes).text);
    if (operand->dtype == DREF_I64 && lanes->dtype == DREF_I64)
        return dref_emit_variable(e, type, "WRAP(%s, %s)", storage,
                                  dref_emit_vector(e, operand, lanes).text);
    if (operand->op == DREF_OP_LOAD && expr->storage == lanes->dtype)
        return emit_load(e, expr, operand->load, lanes);
    return dref_emit_lane_by_lane(e, expr, lanes);
}

static bool has_vector_form(dref_op op, dref_dtype dtype)
{
    switch (op) {
    case DREF_OP_SIN:
    case DREF_OP_COS:
    case DREF_OP_POW:
    case DREF_OP_FLOOR_DIVIDE:
    case DREF_OP_MODULO:
        return false;
    case DREF_OP_EXP:
    case DREF_OP_LOG:
    case DREF_OP_TANH:
    case DREF_OP_ERF:
    case DREF_OP_SIGMOID:
    case DREF_OP_SILU:
    case DREF_OP_GELU:
    case DREF_OP_GELU_TANH:
        return dtype == DREF_F32;
    default:
        return true;
    }
}

static dref_code emit_arithmetic(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    if (!has_vector_form(expr->op, expr->dtype))
        return dref_emit_lane_by_lane(e, expr, lanes);

    const char *type = lanes->type;
    const char *name = dref_op_name(expr->op);
    dref_code a = dref_emit_vector(e, expr->operands[0], lanes);
    if (expr->op == DREF_OP_NEGATE)
        return dref_emit_variable(e, type, "-%s", a.text);
    if (expr->operand_count == 1)
        return dref_emit_variable(e, type, "%s_%s(%s)", type, name, a.text);

    const char *infix = dref_c_operator(expr->op);
    dref_code b = dref_emit_vector(e, expr->operands[1], lanes);
    if (!infix)
        return dref_emit_variable(e, type, "%s_%s(%s, %s)", type, name, a.text, b.text);
    if (lanes->dtype == DREF_I64)
        return dref_emit_variable(e, type, "%s %s %s", a.text, infix, b.text);
    return dref_emit_variable(e, type, "%s_hidden(%s %s %s)", type, a.text, infix, b.text);
}

static dref_code emit_term_or_reduce(dref_emitter *e, const dref_expr *expr,
                                     const dref_lanes *lanes)
{
    int term = dref_emit_term_number(e, expr);
    if (term >= 0) {
        dref_element sums = {.address = dref_code_format("sum%d + k%d", term, lanes->index)};
        return dref_emit_fetch(e, expr->dtype, &sums, lanes);
    }
    return dref_reduce_suits_lanes(expr, lanes) ? dref_emit_reduce_in_lanes(e, expr, lanes)
                                                : dref_emit_lane_by_lane(e, expr, lanes);
}

dref_code dref_emit_vector(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    const char *type = lanes->type;
    if (!dref_expr_uses(expr, lanes->index) || dref_emitter_is_full(e))
        return dref_emit_variable(e, type, "%s_splat(%s)", type, dref_emit_scalar(e, expr).text);

    switch (expr->op) {
    case DREF_OP_INDEX:
        return dref_emit_variable(e, type, "%s_counting(k%d)", type, lanes->index);
    case DREF_OP_LOAD:
        return emit_load(e, expr, expr->load, lanes);
    case DREF_OP_REDUCE:
        return emit_term_or_reduce(e, expr, lanes);
    case DREF_OP_SELECT:
        return dref_emit_vector_select(e, expr, lanes);
    case DREF_OP_CAST:
        return emit_cast(e, expr, lanes);
    default:
        return emit_arithmetic(e, expr, lanes);
    }
}
