#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "task/invocation.h"

/* Resolves a list of axes of the first input, none of which may come twice. */
static dref_status resolve_axes(const dref_invocation *call, const dref_attr_list *list,
                                int *out_axes)
{
    for (int i = 0; i < list->count; i++) {
        DREF_TRY(dref_invocation_axis(call, list->items[i], &out_axes[i]));
        for (int earlier = 0; earlier < i; earlier++) {
            if (out_axes[earlier] == out_axes[i])
                return dref_invocation_refuse(call, "axis %d is given twice", out_axes[i]);
        }
    }
    return DREF_OK;
}

/* ---- Reductions ---- */

static dref_status choose_reduced(const dref_invocation *call, bool out_reduced[DREF_MAX_RANK])
{
    bool is_given = dref_invocation_has(call, "axis");
    for (int axis = 0; axis < DREF_MAX_RANK; axis++)
        out_reduced[axis] = !is_given;
    if (!is_given)
        return DREF_OK;

    int axes[DREF_MAX_RANK];
    dref_attr_list list = dref_invocation_list(call, "axis", 0);
    DREF_TRY(resolve_axes(call, &list, axes));
    for (int i = 0; i < list.count; i++)
        out_reduced[axes[i]] = true;
    return DREF_OK;
}

/* Merges the axes into runs that are kept and reduced in turn, the first being kept. Returns how
 * many there are. If no axis is reduced, a run of size 1 is, and all axes follow it. */
static int merge_runs(const dref_type *x, const bool *reduced, int64_t out_sizes[DREF_MAX_RANK + 1])
{
    for (int i = 0; i <= DREF_MAX_RANK; i++)
        out_sizes[i] = 1;

    int run = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        run += reduced[axis] != (run % 2 == 1);
        out_sizes[run] *= x->shape[axis];
    }
    if (run > 0)
        return run + 1;

    out_sizes[2] = out_sizes[0];
    out_sizes[0] = 1;
    return 3;
}

static dref_status reduce(const dref_invocation *call, dref_dtype dtype, bool has_identity)
{
    const dref_type *x = &call->args[0].type;
    bool reduced[DREF_MAX_RANK];
    DREF_TRY(choose_reduced(call, reduced));

    bool keeps_axes = dref_invocation_flag(call, "keepdims");
    dref_type output = {.dtype = dtype};
    for (int axis = 0; axis < x->rank; axis++) {
        if (reduced[axis] && !has_identity && x->shape[axis] == 0)
            return dref_invocation_refuse(call, "there are no elements to choose from");
        if (!reduced[axis] || keeps_axes)
            output.shape[output.rank++] = reduced[axis] ? 1 : x->shape[axis];
    }
    DREF_TRY(dref_invocation_set_output(call, &output));

    /* Only a first run of no axes can make one too many, and it is left out. */
    int64_t sizes[DREF_MAX_RANK + 1];
    int runs = merge_runs(x, reduced, sizes);
    int skipped = runs > DREF_MAX_RANK;
    dref_invocation_set_view(call, 0, sizes + skipped, (size_t)(runs - skipped));
    return dref_invocation_fill(call, DREF_TEMPLATE_REDUCE, {"name", .text = call->name},
                                {"dtype", .text = dref_dtype_name(dtype)},
                                {"outer", .count = !skipped}, {"gaps", .count = runs / 2 - 1},
                                {"inner", .count = runs % 2});
}

dref_status dref_rule_sum(const dref_invocation *call)
{
    dref_dtype dtype = call->args[0].type.dtype;
    if (!dref_dtype_is(dtype, DREF_CLASS_FLOAT))
        dtype = dref_dtype_is(dtype, DREF_CLASS_UNSIGNED) ? DREF_U64 : DREF_I64;
    return reduce(call, dtype, true);
}

dref_status dref_rule_extreme(const dref_invocation *call)
{
    return reduce(call, call->args[0].type.dtype, false);
}

dref_status dref_rule_place(const dref_invocation *call)
{
    return reduce(call, DREF_I64, false);
}

dref_status dref_rule_softmax(const dref_invocation *call)
{
    const dref_type *x = &call->args[0].type;
    int axis;
    DREF_TRY(dref_invocation_need_floats(call));
    DREF_TRY(dref_invocation_axis(call, dref_invocation_integer(call, "axis", -1), &axis));
    DREF_TRY(dref_invocation_set_output(call, x));

    int64_t rows = dref_invocation_is_empty(call) ? 0 : dref_type_span(x, 0, axis);
    int64_t shape[] = {rows, dref_type_span(x, axis, axis + 1),
                       dref_type_span(x, axis + 1, x->rank)};
    bool has_inner = axis + 1 < x->rank;
    dref_invocation_set_view(call, 0, shape, has_inner ? 3 : 2);
    return dref_invocation_fill(call, DREF_TEMPLATE_SOFTMAX, {"inner", .count = has_inner});
}

/* ---- Transposing ---- */

/* Axis i of the output is axis `order[i]` of the input. */
static dref_status choose_order(const dref_invocation *call, int rank, int *order)
{
    bool is_listed = dref_invocation_has(call, "axes");
    bool swaps = dref_invocation_has(call, "axis0");
    if (swaps != dref_invocation_has(call, "axis1") || (swaps && is_listed))
        return dref_invocation_refuse(call, "give either 'axes', or both 'axis0' and 'axis1'");

    if (is_listed) {
        dref_attr_list axes = dref_invocation_list(call, "axes", 0);
        if (axes.count != rank)
            return dref_invocation_refuse(
                call, "'axes' must name each of the %d axes once, but names %d", rank, axes.count);
        return resolve_axes(call, &axes, order);
    }

    for (int i = 0; i < rank; i++)
        order[i] = swaps ? i : rank - 1 - i;
    if (!swaps)
        return DREF_OK;

    int first;
    int second;
    DREF_TRY(dref_invocation_axis(call, dref_invocation_integer(call, "axis0", 0), &first));
    DREF_TRY(dref_invocation_axis(call, dref_invocation_integer(call, "axis1", 0), &second));
    order[first] = second;
    order[second] = first;
    return DREF_OK;
}

typedef struct name_list {
    char text[DREF_MAX_RANK * sizeof "N0, "];
} name_list;

static name_list names_in_order(char letter, const int *order, int rank)
{
    name_list list = {""};
    for (int i = 0; i < rank; i++) {
        size_t size = strlen(list.text);
        snprintf(list.text + size, sizeof list.text - size, "%c%d, ", letter, order[i]);
    }
    return list;
}

dref_status dref_rule_transpose(const dref_invocation *call)
{
    const dref_type *x = &call->args[0].type;
    int order[DREF_MAX_RANK] = {0};
    DREF_TRY(choose_order(call, x->rank, order));

    dref_type output = *x;
    for (int i = 0; i < x->rank; i++)
        output.shape[i] = x->shape[order[i]];
    DREF_TRY(dref_invocation_set_output(call, &output));

    name_list sizes = names_in_order('N', order, x->rank);
    name_list indices = names_in_order('i', order, x->rank);
    return dref_invocation_fill(call, DREF_TEMPLATE_TRANSPOSE, {"axes", .count = x->rank},
                                {"sizes", .text = sizes.text}, {"indices", .text = indices.text});
}

/* ---- Joining ---- */

static bool agree_off_axis(const dref_type *a, const dref_type *b, int axis)
{
    for (int i = 0; i < a->rank; i++) {
        if (i != axis && a->shape[i] != b->shape[i])
            return false;
    }
    return a->rank == b->rank;
}

/* A float comes first, as in NumPy: f16 holds both i8 and u8, but not the i16 that they make. */
static dref_dtype common_dtype(const dref_invocation *call)
{
    dref_dtype dtype = DREF_BOOL;
    for (size_t i = 0; i < call->arg_count; i++) {
        if (dref_dtype_is(call->args[i].type.dtype, DREF_CLASS_FLOAT))
            dtype = call->args[i].type.dtype;
    }
    for (size_t i = 0; i < call->arg_count; i++)
        dtype = dref_dtype_promote(dtype, call->args[i].type.dtype);
    return dtype;
}

dref_status dref_rule_concat(const dref_invocation *call)
{
    dref_type output = call->args[0].type;
    if (output.rank == 0)
        return dref_invocation_refuse(call, "tensors of rank 0 cannot be joined");

    int axis;
    DREF_TRY(dref_invocation_axis(call, dref_invocation_integer(call, "axis", 0), &axis));
    output.dtype = common_dtype(call);
    output.shape[axis] = 0;

    for (size_t i = 0; i < call->arg_count; i++) {
        const dref_type *part = &call->args[i].type;
        if (!agree_off_axis(&output, part, axis))
            return dref_invocation_refuse(
                call, "input %zu, %s, may differ from input 0 only along axis %d", i,
                dref_type_format(part).text, axis);

        /* Checked at each step, so that the sum cannot overflow. */
        output.shape[axis] += part->shape[axis];
        DREF_TRY(dref_invocation_set_output(call, &output));
        dref_invocation_view(call, i, dref_type_span(part, 0, axis),
                             dref_type_span(part, axis, part->rank));
    }
    return dref_invocation_fill(call, DREF_TEMPLATE_CONCAT,
                                {"inputs", .count = (int)call->arg_count},
                                {"dtype", .text = dref_dtype_name(output.dtype)});
}
