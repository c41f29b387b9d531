/* Conditions that differ from lane to lane, and the selects that they steer. */
#include "backends/cpu/emit.h"

/* ---- Masks ---- */

/* True for `a < b` or `a <= b` where one side counts up through the lanes and the other stays. */
static bool compares_index(const dref_expr *expr, int index)
{
    if ((expr->op != DREF_OP_LESS && expr->op != DREF_OP_LESS_EQUAL) ||
        expr->operands[0]->dtype != DREF_I64)
        return false;

    int moving = dref_expr_uses(expr->operands[1], index);
    return !dref_expr_uses(expr->operands[!moving], index) &&
           dref_expr_counts_up(expr->operands[moving], index);
}

static dref_code emit_index_comparison(dref_emitter *e, const dref_expr *expr,
                                       const dref_lanes *lanes)
{
    /* `limit < index` is the opposite of `index <= limit`. */
    bool mirrored = dref_expr_uses(expr->operands[1], lanes->index);
    bool or_equal = (expr->op == DREF_OP_LESS_EQUAL) != mirrored;
    dref_code first = dref_emit_scalar(e, expr->operands[mirrored]);
    dref_code limit = dref_emit_scalar(e, expr->operands[!mirrored]);
    return dref_emit_variable(e, dref_mask_type(lanes).text, "%s%s_before(%s, %s, %d)",
                              mirrored ? "~" : "", lanes->type, first.text, limit.text, or_equal);
}

dref_code dref_emit_mask(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    dref_code type = dref_mask_type(lanes);
    if (!dref_expr_uses(expr, lanes->index))
        return dref_emit_variable(e, type.text, "(%s){0} - (int)%s", type.text,
                                  dref_emit_scalar(e, expr).text);
    if (expr->op == DREF_OP_NOT)
        return dref_emit_variable(e, type.text, "~%s",
                                  dref_emit_mask(e, expr->operands[0], lanes).text);
    if (compares_index(expr, lanes->index))
        return emit_index_comparison(e, expr, lanes);

    bool is_logic = expr->op == DREF_OP_AND || expr->op == DREF_OP_OR;
    bool is_test = expr->op == DREF_OP_ISNAN || dref_c_operator(expr->op);
    if (!is_logic && (!is_test || expr->operands[0]->dtype != lanes->dtype))
        return dref_emit_lane_by_lane(e, expr, lanes);

    dref_code a = (is_logic ? dref_emit_mask : dref_emit_vector)(e, expr->operands[0], lanes);
    if (expr->op == DREF_OP_ISNAN)
        return dref_emit_variable(e, type.text, "%s != %s", a.text, a.text);

    dref_code b = (is_logic ? dref_emit_mask : dref_emit_vector)(e, expr->operands[1], lanes);
    return dref_emit_variable(e, type.text, "%s %s %s", a.text, dref_c_operator(expr->op), b.text);
}

/* ---- Selects ---- */

static dref_code emit_branch(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    dref_code condition = dref_emit_scalar(e, expr->operands[0]);
    dref_code result = dref_emit_variable(e, lanes->type, "{0}");

    dref_emit_line(e, "if (%s) {", condition.text);
    dref_code taken = dref_emit_vector(e, expr->operands[1], lanes);
    dref_emit_line(e, "%s = %s;", result.text, taken.text);
    dref_emit_line(e, "} else {");
    taken = dref_emit_vector(e, expr->operands[2], lanes);
    dref_emit_line(e, "%s = %s;", result.text, taken.text);
    dref_emit_line(e, "}");
    return result;
}

/* A side that no lane takes is skipped, so what does not vary in it can be checked as usual. */
static dref_code emit_side(dref_emitter *e, const dref_expr *side, dref_code taken,
                           const dref_lanes *lanes)
{
    if (!side->reads && !side->reduces)
        return dref_emit_vector(e, side, lanes);

    dref_lanes within = *lanes;
    dref_code outer = lanes->active.text[0]
                          ? lanes->active
                          : dref_code_format("%s_below(%s)", lanes->type, lanes->count.text);
    within.active =
        dref_emit_variable(e, dref_mask_type(lanes).text, "%s & %s", taken.text, outer.text);

    dref_code result = dref_emit_variable(e, lanes->type, "{0}");
    dref_emit_line(e, "if (%s_any(%s)) {", lanes->type, within.active.text);
    dref_code value = dref_emit_vector(e, side, &within);
    dref_emit_line(e, "%s = %s;", result.text, value.text);
    dref_emit_line(e, "}");
    return result;
}

static dref_code emit_blend(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    dref_code mask = dref_emit_mask(e, expr->operands[0], lanes);
    dref_code a = emit_side(e, expr->operands[1], mask, lanes);
    dref_code b = emit_side(e, expr->operands[2], dref_code_format("~%s", mask.text), lanes);
    return dref_emit_variable(e, lanes->type, "%s_select(%s, %s, %s)", lanes->type, mask.text,
                              a.text, b.text);
}

/* ---- Guarded loads ----
 * At a padded edge, most vectors lie wholly within the limits. One test then stands for the masks
 * and all checks, and the compiler moves much of it out of the loop. */

/* True for a condition that only sets limits to the index. */
static bool sets_limits(const dref_expr *condition, int index)
{
    if (!dref_expr_uses(condition, index) || compares_index(condition, index))
        return !condition->reads && !condition->reduces;
    return condition->op == DREF_OP_AND && sets_limits(condition->operands[0], index) &&
           sets_limits(condition->operands[1], index);
}

static dref_dtype stored_dtype(const dref_emitter *e, const dref_access *load)
{
    return e->schedule->task->tensors[load->tensor].dtype;
}

static bool is_guarded_load(const dref_emitter *e, const dref_expr *select, const dref_lanes *lanes)
{
    const dref_expr *taken = select->operands[1];
    if (taken->op != DREF_OP_LOAD || !sets_limits(select->operands[0], lanes->index))
        return false;

    for (int axis = 0; axis < taken->load->rank; axis++) {
        if (taken->load->subscripts[axis]->reads || taken->load->subscripts[axis]->reduces)
            return false;
    }
    return dref_access_is_contiguous(taken->load, lanes->index) &&
           dref_loads_as(stored_dtype(e, taken->load), lanes);
}

/* What must hold in every lane, by whether it changes from one vector to the next. */
typedef struct lane_test {
    dref_code steady;
    dref_code moving;
} lane_test;

static void test_limits(dref_emitter *e, const dref_expr *condition, const lane_test *test,
                        const dref_lanes *lanes)
{
    if (!dref_expr_uses(condition, lanes->index)) {
        dref_emit_line(e, "%s &= %s;", test->steady.text, dref_emit_scalar(e, condition).text);
    } else if (condition->op == DREF_OP_AND) {
        test_limits(e, condition->operands[0], test, lanes);
        test_limits(e, condition->operands[1], test, lanes);
    } else {
        dref_code a = dref_emit_scalar(e, condition->operands[0]);
        dref_code b = dref_emit_scalar(e, condition->operands[1]);
        bool is_lower = dref_expr_uses(condition->operands[1], lanes->index);
        dref_emit_line(e, "%s = %s && ALL_%s(%s, %s, %s, %s);", test->moving.text,
                       test->moving.text, is_lower ? "ABOVE" : "BELOW", a.text,
                       dref_c_operator(condition->op), b.text, lanes->count.text);
    }
}

static dref_code emit_guarded_load(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    const dref_access *load = expr->operands[1]->load;
    lane_test test;
    test.steady = dref_emit_variable(e, "bool", "true");
    test.moving = dref_emit_variable(e, "bool", "true");
    for (int axis = 0; axis < load->rank - 1; axis++)
        dref_emit_line(e, "%s &= (u64)%s < (u64)s%d_%d;", test.steady.text,
                       dref_emit_scalar(e, load->subscripts[axis]).text, load->tensor, axis);
    test_limits(e, expr->operands[0], &test, lanes);

    dref_element element = dref_emit_element(e, load, 0);
    dref_code result = dref_emit_variable(e, lanes->type, "{0}");
    dref_emit_line(e, "if (LIKELY(%s && %s && %s >= 0 && %s <= %s - %s)) {", test.steady.text,
                   test.moving.text, element.last.text, element.last.text, element.last_size.text,
                   lanes->count.text);
    dref_code value = dref_emit_fetch(e, stored_dtype(e, load), &element, lanes);
    dref_emit_line(e, "%s = %s;", result.text, value.text);

    /* A convolution slides down its image, and will soon want the rows below. */
    if (e->stage->contraction) {
        dref_cpu_emitter_of(e)->gathers_image = true;
        dref_emit_line(e, "__builtin_prefetch((const char *)%s + 512, 0, 2);",
                       element.address.text);
    }
    dref_emit_line(e, "} else {");
    value = emit_blend(e, expr, lanes);
    dref_emit_line(e, "%s = %s;", result.text, value.text);
    dref_emit_line(e, "}");
    return result;
}

dref_code dref_emit_vector_select(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes)
{
    if (!dref_expr_uses(expr->operands[0], lanes->index))
        return emit_branch(e, expr, lanes);
    return (is_guarded_load(e, expr, lanes) ? emit_guarded_load : emit_blend)(e, expr, lanes);
}
