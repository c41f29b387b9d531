#include <inttypes.h>
#include <string.h>

#include "task/invocation.h"
#include "task/ir.h"
#include "task/port.h"

/* Broadcast tensors of up to this rank share a kernel, and so do all those above it. */
enum {
    USUAL_RANK = 4
};

/* ---- Promotion ---- */

/* Converting up this order is what NumPy calls a cast of the same kind. */
static int kind_of(dref_dtype dtype)
{
    if (dref_dtype_is(dtype, DREF_CLASS_FLOAT))
        return 3;
    return dref_dtype_is(dtype, DREF_CLASS_SIGNED) ? 2 : dtype != DREF_BOOL;
}

dref_dtype dref_dtype_promote(dref_dtype a, dref_dtype b)
{
    if (kind_of(a) < kind_of(b))
        return dref_dtype_promote(b, a);

    size_t a_size = dref_dtype_block_size(a);
    size_t b_size = dref_dtype_block_size(b);
    if (a == b || b == DREF_BOOL || a_size > b_size)
        return a;
    if (kind_of(a) == kind_of(b))
        return a_size < b_size ? b : DREF_F32;

    /* To hold all of `b`, the higher kind needs twice its bytes. */
    if (dref_dtype_is(a, DREF_CLASS_FLOAT))
        return b_size == 2 ? DREF_F32 : DREF_F64;
    return b_size == 1 ? DREF_I16 : b_size == 2 ? DREF_I32 : b_size == 4 ? DREF_I64 : DREF_F64;
}

/* A scalar is weak: it changes the dtype only if it is of a higher kind. */
static dref_dtype promote_with_scalar(dref_dtype dtype, dref_kind scalar)
{
    if (scalar == DREF_KIND_FLOAT && !dref_dtype_is(dtype, DREF_CLASS_FLOAT))
        return DREF_F64;
    return scalar == DREF_KIND_INT && dtype == DREF_BOOL ? DREF_I64 : dtype;
}

static const char *widened_name(dref_dtype dtype)
{
    return dref_dtype_name(dref_dtype_widened(dtype));
}

/* ---- One tensor ---- */

/* Applies `function` in the dtype `within`. */
static dref_status fill_unary(const dref_invocation *call, const char *function, dref_dtype within,
                              dref_dtype result)
{
    return dref_invocation_fill(
        call, DREF_TEMPLATE_UNARY, {"name", .text = call->name}, {"function", .text = function},
        {"widen", .text = widened_name(within)}, {"dtype", .text = dref_dtype_name(result)});
}

static dref_status map(const dref_invocation *call, const char *function, dref_dtype within,
                       dref_dtype result)
{
    dref_type output = call->args[0].type;
    output.dtype = result;
    DREF_TRY(dref_invocation_set_output(call, &output));

    dref_invocation_view(call, 0, dref_type_span(&output, 0, output.rank));
    return fill_unary(call, function, within, result);
}

static dref_status quantise(const dref_invocation *call, dref_dtype dtype)
{
    dref_type output = call->args[0].type;
    output.dtype = dtype;
    DREF_TRY(dref_invocation_set_output(call, &output));

    if (call->given[0].type.dtype == dtype) {
        call->instance->args[0].type = (dref_type){DREF_U8, 1, {(int64_t)dref_type_bytes(&output)}};
        return fill_unary(call, "", DREF_U8, DREF_U8);
    }

    int64_t blocks = dref_type_span(&output, 0, output.rank) / DREF_QUANT_BLOCK;
    dref_invocation_view(call, 0, blocks, DREF_QUANT_BLOCK);
    return dref_invocation_fill(call, DREF_TEMPLATE_QUANTISE, {"eight", .count = dtype == DREF_Q8},
                                {"four", .count = dtype == DREF_Q4});
}

dref_status dref_rule_astype(const dref_invocation *call)
{
    dref_dtype dtype = DREF_NO_DTYPE;
    DREF_TRY(dref_invocation_dtype(call, &dtype));
    if (!dtype)
        return dref_invocation_refuse(call, "the attr 'dtype' is needed");
    if (dref_dtype_is(dtype, DREF_CLASS_QUANTISED))
        return quantise(call, dtype);
    return map(call, "", call->args[0].type.dtype, dtype);
}

dref_status dref_rule_float_function(const dref_invocation *call)
{
    dref_dtype dtype = call->args[0].type.dtype;
    if (!dref_dtype_is(dtype, DREF_CLASS_FLOAT))
        dtype = dref_dtype_promote(dtype, DREF_F16);
    return map(call, call->name, dtype, dtype);
}

dref_status dref_rule_exact_function(const dref_invocation *call)
{
    return map(call, call->name, call->args[0].type.dtype, call->args[0].type.dtype);
}

dref_status dref_rule_isnan(const dref_invocation *call)
{
    return map(call, call->name, call->args[0].type.dtype, DREF_BOOL);
}

dref_status dref_rule_neg(const dref_invocation *call)
{
    dref_dtype dtype = call->args[0].type.dtype;
    if (dtype == DREF_BOOL)
        return dref_invocation_refuse(call, "bools cannot be negated");
    return map(call, "-", dtype, dtype);
}

/* ---- Broadcasting ---- */

/* The size of an axis, with the type's axes aligned to the last of `rank`. */
static int64_t aligned_size(const dref_type *type, int rank, int axis)
{
    int own = axis - (rank - type->rank);
    return own < 0 ? 1 : type->shape[own];
}

/* Sets the rank and shape of `output`. */
static dref_status broadcast(const dref_invocation *call, const dref_type *a, const dref_type *b,
                             dref_type *output)
{
    output->rank = DREF_MAX_OF(a->rank, b->rank);

    for (int axis = 0; axis < output->rank; axis++) {
        int64_t a_size = aligned_size(a, output->rank, axis);
        int64_t b_size = aligned_size(b, output->rank, axis);
        if (a_size != b_size && a_size != 1 && b_size != 1)
            return dref_invocation_refuse(
                call, "the sizes %" PRId64 " and %" PRId64 " cannot be broadcast together", a_size,
                b_size);
        output->shape[axis] = a_size == 1 ? b_size : a_size;
    }
    return DREF_OK;
}

/* Merges neighbouring axes that are broadcast alike, and pads both shapes to `rank` axes. */
static void merge_axes(const dref_type *a, const dref_type *b, int rank, int64_t *out_a,
                       int64_t *out_b)
{
    for (int axis = 0; axis < rank; axis++)
        out_a[axis] = out_b[axis] = 1;

    int merged = rank - 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        int64_t a_size = aligned_size(a, rank, axis);
        int64_t b_size = aligned_size(b, rank, axis);
        bool is_unused = out_a[merged] == 1 && out_b[merged] == 1;
        bool is_alike =
            (a_size == 1) == (out_a[merged] == 1) && (b_size == 1) == (out_b[merged] == 1);

        if (!is_unused && !is_alike && (a_size != 1 || b_size != 1))
            merged--;
        out_a[merged] *= a_size;
        out_b[merged] *= b_size;
    }
}

/* ---- Two operands ---- */

static bool is_tensor(const dref_task_arg *arg)
{
    return arg->scalar.kind == DREF_KIND_TENSOR;
}

static bool is_operator(const dref_invocation *call, const char *infix)
{
    return call->infix && strcmp(call->infix, infix) == 0;
}

/* The dtype that the operator works in. */
static dref_status binary_dtype(const dref_invocation *call, dref_dtype *out_dtype)
{
    const dref_task_arg *tensor = &call->args[!is_tensor(&call->args[0])];
    const dref_task_arg *other = &call->args[is_tensor(&call->args[0])];
    if (!is_tensor(tensor))
        return dref_invocation_refuse(call, "one input must be a tensor");

    dref_dtype dtype = is_tensor(other)
                           ? dref_dtype_promote(tensor->type.dtype, other->type.dtype)
                           : promote_with_scalar(tensor->type.dtype, other->scalar.kind);
    if (is_operator(call, "/") && !dref_dtype_is(dtype, DREF_CLASS_FLOAT))
        dtype = DREF_F64;

    if (is_operator(call, "-") && dtype == DREF_BOOL)
        return dref_invocation_refuse(call, "bools cannot be subtracted");
    if (other->scalar.kind == DREF_KIND_INT && !dref_dtype_holds(dtype, other->scalar.integer))
        return dref_invocation_refuse(call, "the scalar does not fit in %s",
                                      dref_dtype_name(dtype));
    if (call->in_place && kind_of(dtype) > kind_of(tensor->type.dtype))
        return dref_invocation_refuse(call, "a result of %s cannot be stored in %s",
                                      dref_dtype_name(dtype), dref_dtype_name(tensor->type.dtype));
    *out_dtype = dtype;
    return DREF_OK;
}

static dref_status view_two_tensors(const dref_invocation *call, dref_type *output, int *out_rank)
{
    const dref_type *a = &call->args[0].type;
    const dref_type *b = &call->args[1].type;
    DREF_TRY(broadcast(call, a, b, output));
    if (call->in_place && !dref_type_equal(a, output))
        return dref_invocation_refuse(call, "the result, %s, does not fit in the first input",
                                      dref_type_format(output).text);

    int rank = output->rank <= USUAL_RANK ? USUAL_RANK : DREF_MAX_RANK;
    int64_t shapes[2][DREF_MAX_RANK];
    merge_axes(a, b, rank, shapes[0], shapes[1]);
    dref_invocation_set_view(call, 0, shapes[0], (size_t)rank);
    dref_invocation_set_view(call, 1, shapes[1], (size_t)rank);
    *out_rank = rank;
    return DREF_OK;
}

dref_status dref_rule_binary(const dref_invocation *call)
{
    dref_dtype dtype;
    DREF_TRY(binary_dtype(call, &dtype));

    bool tensor_first = is_tensor(&call->args[0]);
    dref_type output = call->args[!tensor_first].type;
    if (!call->in_place)
        output.dtype = dtype;

    dref_template template = DREF_TEMPLATE_BINARY_SCALAR;
    int rank = 1;
    if (tensor_first && is_tensor(&call->args[1])) {
        template = call->in_place ? DREF_TEMPLATE_BINARY_INPLACE : DREF_TEMPLATE_BINARY;
        DREF_TRY(view_two_tensors(call, &output, &rank));
    } else {
        dref_invocation_view(call, !tensor_first, dref_type_span(&output, 0, output.rank));
    }
    DREF_TRY(dref_invocation_set_output(call, &output));

    return dref_invocation_fill(
        call, template, {"name", .text = call->name},
        {"function", .text = call->infix ? "" : call->name},
        {"infix", .text = call->infix ? call->infix : ","}, {"widen", .text = widened_name(dtype)},
        {"scalar", .text = dref_dtype_name(dtype)},
        {"dtype", .text = dref_dtype_name(output.dtype)}, {"outer", .count = rank - 1},
        {"tensor_first", .count = tensor_first}, {"scalar_first", .count = !tensor_first},
        {"in_place", .count = call->in_place});
}

/* Tasks raise to a power in floats, which would give large integer results wrong digits. */
dref_status dref_rule_pow(const dref_invocation *call)
{
    for (size_t i = 0; i < call->arg_count; i++) {
        const dref_task_arg *arg = &call->args[i];
        if (is_tensor(arg) ? dref_dtype_is(arg->type.dtype, DREF_CLASS_FLOAT)
                           : arg->scalar.kind == DREF_KIND_FLOAT)
            return dref_rule_binary(call);
    }
    return dref_invocation_refuse(
        call, "one input must be a float; convert a tensor with astype, or write 2 as 2.0");
}

/* ---- Matrix products ---- */

static dref_type batch_of(const dref_type *type)
{
    dref_type batch = *type;
    batch.rank = DREF_MAX_OF(type->rank - 2, 0);
    return batch;
}

dref_status dref_rule_matmul(const dref_invocation *call)
{
    const dref_type *a = &call->args[0].type;
    const dref_type *b = &call->args[1].type;
    if (a->rank == 0 || b->rank == 0)
        return dref_invocation_refuse(call, "an input of rank 0 has no rows or columns");

    int64_t rows = a->rank > 1 ? a->shape[a->rank - 2] : 1;
    int64_t depth = a->shape[a->rank - 1];
    int64_t b_depth = b->shape[DREF_MAX_OF(b->rank - 2, 0)];
    int64_t columns = b->rank > 1 ? b->shape[b->rank - 1] : 1;
    if (depth != b_depth)
        return dref_invocation_refuse(call, "the inner sizes, %" PRId64 " and %" PRId64 ", differ",
                                      depth, b_depth);

    dref_type batches[] = {batch_of(a), batch_of(b)};
    dref_type output = {.dtype = dref_dtype_promote(a->dtype, b->dtype)};
    DREF_TRY(broadcast(call, &batches[0], &batches[1], &output));
    if (a->rank > 1)
        output.shape[output.rank++] = rows;
    if (b->rank > 1)
        output.shape[output.rank++] = columns;
    DREF_TRY(dref_invocation_set_output(call, &output));

    int batch = 0;
    int64_t shapes[2][DREF_MAX_RANK];
    if (b->rank > 2) {
        batch = (DREF_MAX_OF(a->rank, b->rank) <= USUAL_RANK ? USUAL_RANK : DREF_MAX_RANK) - 2;
        merge_axes(&batches[0], &batches[1], batch, shapes[0], shapes[1]);
    }
    shapes[0][batch] = batch ? rows : dref_type_span(a, 0, a->rank - 1);
    shapes[0][batch + 1] = shapes[1][batch] = depth;
    shapes[1][batch + 1] = columns;
    dref_invocation_set_view(call, 0, shapes[0], (size_t)batch + 2);
    dref_invocation_set_view(call, 1, shapes[1], (size_t)batch + 2);
    if (b->rank == 1)
        dref_invocation_view(call, 1, 1, depth);

    dref_template template = b->rank == 1 ? DREF_TEMPLATE_MATMUL_VECTOR : DREF_TEMPLATE_MATMUL;
    return dref_invocation_fill(call, template, {"batch", .count = batch},
                                {"widen", .text = widened_name(output.dtype)},
                                {"dtype", .text = dref_dtype_name(output.dtype)});
}
