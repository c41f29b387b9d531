/* Expressions, one value at a time. The operations that this names are in kernels/scalar.h.
 *
 * The host works out sizes, bounds, guards and subscripts for its proofs, and a kernel works them
 * out again. Memory is safe only if the two agree, so a value that neither reads a tensor nor
 * reduces must have the interpreter's very bits. */
#include <inttypes.h>
#include <math.h>

#include "backends/cpu/emit.h"
#include "common/type.h"
#include "task/number.h"

dref_code dref_emit_constant(dref_dtype dtype, dref_number value)
{
    const char *type = dref_c_type(dtype);
    if (!dref_dtype_computes_float(dtype) && value.integer >= 0)
        return dref_code_format("(%s)%" PRId64, type, value.integer);
    if (!dref_dtype_computes_float(dtype))
        return dref_code_format("(%s)%#" PRIx64, type, value.natural);
    if (isnan(value.real))
        return dref_code_format("(%s)__builtin_nan(\"\")", type);
    if (isinf(value.real))
        return dref_code_format("(%s)%s__builtin_inf()", type, value.real < 0 ? "-" : "");
    return dref_code_format("(%s)%a", type, value.real);
}

const char *dref_c_operator(dref_op op)
{
    static const char *const spellings[] = {
        [DREF_OP_ADD] = "+",    [DREF_OP_SUBTRACT] = "-",   [DREF_OP_MULTIPLY] = "*",
        [DREF_OP_DIVIDE] = "/", [DREF_OP_LESS] = "<",       [DREF_OP_LESS_EQUAL] = "<=",
        [DREF_OP_EQUAL] = "==", [DREF_OP_NOT_EQUAL] = "!=", [DREF_OP_AND] = "&",
        [DREF_OP_OR] = "|",
    };
    return (size_t)op < DREF_COUNT(spellings) ? spellings[op] : NULL;
}

int dref_emit_term_number(const dref_emitter *e, const dref_expr *expr)
{
    for (int i = 0; e->has_sums && i < e->stage->contraction->term_count; i++) {
        if (e->stage->contraction->terms[i].sum == expr)
            return i;
    }
    return -1;
}

/* ---- Memory ---- */

dref_element dref_emit_element(dref_emitter *e, const dref_access *access, int checked_axes)
{
    dref_element element = {0};
    dref_code offset = {"0"};
    e->uses_tensor[access->tensor] = true;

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
    element.address = dref_code_format("(t%d + %s)", access->tensor, offset.text);
    return element;
}

static dref_code emit_load(dref_emitter *e, const dref_expr *expr)
{
    dref_dtype stored = e->schedule->task->tensors[expr->load->tensor].dtype;
    dref_code address = dref_emit_element(e, expr->load, expr->load->rank).address;

    if (dref_dtype_is_half(stored))
        return dref_emit_variable(e, "f32", "dref_%s_widen(*%s)", dref_c_type(stored),
                                  address.text);
    return dref_emit_variable(e, dref_c_type(expr->dtype), "*%s", address.text);
}

void dref_emit_scalar_store(dref_emitter *e, const dref_access *target, dref_code value)
{
    dref_dtype stored = e->schedule->task->tensors[target->tensor].dtype;
    dref_code address = dref_emit_element(e, target, target->rank).address;

    if (dref_dtype_is_half(stored))
        dref_emit_line(e, "*%s = dref_%s_narrow(%s);", address.text, dref_c_type(stored),
                       value.text);
    else
        dref_emit_line(e, "*%s = %s;", address.text, value.text);
}

/* ---- Operations ---- */

static dref_code emit_select(dref_emitter *e, const dref_expr *expr)
{
    dref_code condition = dref_emit_scalar(e, expr->operands[0]);
    dref_code result = dref_emit_variable(e, dref_c_type(expr->dtype), "0");

    dref_emit_line(e, "if (%s) {", condition.text);
    dref_code taken = dref_emit_scalar(e, expr->operands[1]);
    dref_emit_line(e, "%s = %s;", result.text, taken.text);
    dref_emit_line(e, "} else {");
    taken = dref_emit_scalar(e, expr->operands[2]);
    dref_emit_line(e, "%s = %s;", result.text, taken.text);
    dref_emit_line(e, "}");
    return result;
}

static dref_code emit_cast(dref_emitter *e, const dref_expr *expr)
{
    dref_dtype from = expr->operands[0]->dtype;
    dref_code value = dref_emit_scalar(e, expr->operands[0]);
    const char *type = dref_c_type(expr->dtype);
    const char *storage = dref_c_type(expr->storage);

    if (dref_dtype_is_half(expr->storage))
        return dref_emit_variable(e, type, "dref_%s_widen(dref_%s_narrow(%s_narrow_odd(%s)))",
                                  storage, storage,
                                  dref_c_type(from == DREF_BOOL ? DREF_I64 : from), value.text);
    if (!dref_dtype_computes_float(from) || !dref_dtype_is(expr->storage, DREF_CLASS_INT))
        return dref_emit_variable(e, type, "(%s)%s", storage, value.text);

    size_t bits = 8 * dref_dtype_block_size(expr->storage);
    if (dref_dtype_is(expr->storage, DREF_CLASS_SIGNED))
        return dref_emit_variable(e, type, "saturate(%s, INT%zu_MIN, INT%zu_MAX)", value.text, bits,
                                  bits);
    return dref_emit_variable(e, type, "saturate(%s, 0, UINT%zu_MAX)", value.text, bits);
}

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

static dref_code emit_unary(dref_emitter *e, const dref_expr *expr)
{
    const char *type = dref_c_type(expr->dtype);
    dref_code x = dref_emit_scalar(e, expr->operands[0]);

    switch (expr->op) {
    case DREF_OP_NOT:
        return dref_emit_variable(e, type, "!%s", x.text);
    case DREF_OP_ISNAN:
        return dref_emit_variable(e, type, "%s != %s", x.text, x.text);
    case DREF_OP_NEGATE:
        return dref_emit_variable(e, type, "-%s", x.text);
    default:
        return dref_emit_variable(e, type, "%s_%s(%s)", type, dref_op_name(expr->op), x.text);
    }
}

static dref_code emit_binary(dref_emitter *e, const dref_expr *expr)
{
    const char *type = dref_c_type(expr->dtype);
    const char *infix = dref_c_operator(expr->op);
    dref_code a = dref_emit_scalar(e, expr->operands[0]);
    dref_code b = dref_emit_scalar(e, expr->operands[1]);
    if (!infix)
        return dref_emit_variable(e, type, "%s_%s(%s, %s)", type, dref_op_name(expr->op), a.text,
                                  b.text);

    dref_code result = dref_emit_variable(e, type, "%s %s %s", a.text, infix, b.text);
    if (dref_dtype_computes_float(expr->dtype))
        dref_emit_line(e, "HIDE(%s);", result.text);
    return result;
}

static dref_code emit_term_or_reduce(dref_emitter *e, const dref_expr *expr)
{
    int term = dref_emit_term_number(e, expr);
    if (term < 0)
        return dref_emit_reduce(e, expr);
    return dref_emit_variable(e, dref_c_type(expr->dtype), "sum%d[k%d]", term,
                              e->stage->contraction->columns.loops[0].index);
}

dref_code dref_emit_scalar(dref_emitter *e, const dref_expr *expr)
{
    if (dref_emitter_is_full(e))
        return (dref_code){"0"};
    for (int i = 0; i < e->hoisted_count; i++) {
        if (e->hoisted[i].expr == expr)
            return e->hoisted[i].code;
    }

    switch (expr->op) {
    case DREF_OP_CONSTANT:
        return dref_emit_constant(expr->dtype, expr->constant);
    case DREF_OP_PARAMETER:
        e->uses_parameter[expr->parameter] = true;
        return dref_code_format("p%d", expr->parameter);
    case DREF_OP_INDEX:
        return dref_code_format("k%d", expr->index);
    case DREF_OP_LOAD:
        return emit_load(e, expr);
    case DREF_OP_REDUCE:
        return emit_term_or_reduce(e, expr);
    case DREF_OP_SELECT:
        return emit_select(e, expr);
    case DREF_OP_CAST:
        return emit_cast(e, expr);
    default:
        if (is_approximate(expr->op) && !expr->reads && !expr->reduces)
            return emit_host_call(e, expr);
        return expr->operand_count == 1 ? emit_unary(e, expr) : emit_binary(e, expr);
    }
}
