/* Expressions, one value at a time.
 *
 * The host works out sizes, bounds, guards and subscripts for its proofs, and a kernel works them
 * out again. Memory is safe only if the two agree, so a value that neither reads a tensor nor
 * reduces must have the interpreter's very bits. */
#include "backends/cpu/emit.h"
#include "common/type.h"
#include "task/number.h"

int dref_emit_term_number(dref_emitter *e, const dref_expr *expr)
{
    const dref_cpu_emitter *cpu = dref_cpu_emitter_of(e);
    for (int i = 0; cpu->has_sums && i < cpu->contraction->term_count; i++) {
        if (cpu->contraction->terms[i].sum == expr)
            return i;
    }
    return -1;
}

/* ---- Memory ---- */

dref_element dref_emit_element(dref_emitter *e, const dref_access *access, int checked_axes)
{
    dref_element element = {0};
    dref_code offset = {"0"};
    dref_cpu_emitter_of(e)->uses_tensor[access->tensor] = true;

    for (int axis = 0; axis < access->rank; axis++) {
        int site = access->first_site + axis;
        element.last = dref_emit_scalar(e, access->subscripts[axis]);
        element.last_size = dref_code_format("s%d_%d", access->tensor, axis);
        if (axis < checked_axes && e->schedule->checked[site])
            dref_emit_line(e, "CHECK(%s, %s, %d)", element.last.text, element.last_size.text, site);

        offset = axis == 0 ? element.last
                           : dref_emit_variable(e, "i64", "%s * %s + %s", offset.text,
                                                element.last_size.text, element.last.text);
    }

    bool in_blocks =
        dref_dtype_is(e->schedule->task->tensors[access->tensor].dtype, DREF_CLASS_QUANTISED);
    element.tensor = dref_code_format("t%d", access->tensor);
    element.offset = offset;
    element.address = dref_code_format("(%s + %s%s)", element.tensor.text, offset.text,
                                       in_blocks ? " / BLOCK" : "");
    return element;
}

static dref_code emit_load(dref_emitter *e, const dref_expr *expr)
{
    dref_dtype stored = e->schedule->task->tensors[expr->load->tensor].dtype;
    dref_element element = dref_emit_element(e, expr->load, expr->load->rank);
    if (dref_dtype_is(stored, DREF_CLASS_QUANTISED))
        return dref_emit_variable(e, "f32", "%s_element(%s, %s)", dref_c_type(stored),
                                  element.tensor.text, element.offset.text);

    dref_code value = dref_code_widen(stored, dref_code_format("*%s", element.address.text));
    return dref_emit_variable(e, dref_c_type(expr->dtype), "%s", value.text);
}

void dref_emit_scalar_store(dref_emitter *e, const dref_access *target, dref_code value)
{
    dref_dtype stored = e->schedule->task->tensors[target->tensor].dtype;
    dref_code address = dref_emit_element(e, target, target->rank).address;
    dref_emit_line(e, "*%s = %s;", address.text, dref_code_narrow(stored, value).text);
}

/* ---- Operations ---- */

/* True for the functions whose last bits depend on who works them out. */
static bool is_approximate(dref_op op)
{
    return (op >= DREF_OP_EXP && op <= DREF_OP_ERF) ||
           (op >= DREF_OP_SIGMOID && op <= DREF_OP_GELU_TANH) || op == DREF_OP_POW;
}

static dref_code emit_host_call(dref_emitter *e, const dref_expr *expr)
{
    dref_code a = dref_emit_scalar(e, expr->operands[0]);
    dref_code b = expr->operand_count == 2 ? dref_emit_scalar(e, expr->operands[1]) : a;
    return dref_emit_variable(e, dref_c_type(expr->dtype), "frame->apply(%d, %s, %s)", expr->op,
                              a.text, b.text);
}

static dref_code emit_term_or_reduce(dref_emitter *e, const dref_expr *expr)
{
    int term = dref_emit_term_number(e, expr);
    if (term < 0)
        return dref_emit_reduce(e, expr);

    /* A mean that is the same in all columns may be hoisted out of their loop. */
    int column = dref_cpu_emitter_of(e)->contraction->columns.loops[0].index;
    dref_code at =
        dref_expr_uses(expr, column) ? dref_code_format("k%d", column) : (dref_code){"w.first"};
    return dref_emit_variable(e, dref_c_type(expr->dtype), "sum%d[%s]", term, at.text);
}

dref_code dref_cpu_translate(dref_emitter *e, const dref_expr *expr)
{
    if (expr->op == DREF_OP_PARAMETER) {
        dref_cpu_emitter_of(e)->uses_parameter[expr->parameter] = true;
        return dref_code_format("p%d", expr->parameter);
    }
    if (expr->op == DREF_OP_LOAD)
        return emit_load(e, expr);
    if (expr->op == DREF_OP_REDUCE)
        return emit_term_or_reduce(e, expr);
    if (is_approximate(expr->op) && !expr->reads && !expr->reduces)
        return emit_host_call(e, expr);

    dref_code result = dref_emit_operation(e, expr);
    if (dref_c_operator(expr->op) && dref_dtype_computes_float(expr->dtype))
        dref_emit_line(e, "HIDE(%s);", result.text);
    return result;
}
