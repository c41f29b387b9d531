#include <inttypes.h>

#include "task/invocation.h"
#include "task/ir.h"

#define DEFAULT_EPS 1e-5
#define DEFAULT_THETA 10000.0

/* The size of an axis counted from the end, the last being 1. */
static int64_t from_end(const dref_type *type, int place)
{
    return type->shape[type->rank - place];
}

/* Checks that the inputs from `first` on are vectors of `size` elements. */
static dref_status need_vectors(const dref_invocation *call, size_t first, int64_t size)
{
    for (size_t i = first; i < call->arg_count; i++) {
        const dref_type *type = &call->args[i].type;
        if (type->rank != 1 || type->shape[0] != size)
            return dref_invocation_refuse(call, "input %zu must have the shape [%" PRId64 "]", i,
                                          size);
    }
    return DREF_OK;
}

/* Has the task see the first input as a matrix, with its last axis as the columns. */
static dref_status view_rows(const dref_invocation *call)
{
    const dref_type *x = &call->args[0].type;
    DREF_TRY(dref_invocation_need_floats(call));
    if (x->rank == 0)
        return dref_invocation_refuse(call, "input 0 must have an axis");

    dref_invocation_view(call, 0, dref_type_span(x, 0, x->rank - 1), from_end(x, 1));
    return DREF_OK;
}

dref_status dref_rule_linear(const dref_invocation *call)
{
    dref_type output = call->args[0].type;
    const dref_type *w = &call->args[1].type;
    DREF_TRY(view_rows(call));
    if (w->rank != 2 || w->shape[1] != from_end(&output, 1))
        return dref_invocation_refuse(call, "the weight must have the shape [N, %" PRId64 "]",
                                      from_end(&output, 1));
    DREF_TRY(need_vectors(call, 2, w->shape[0]));

    output.shape[output.rank - 1] = w->shape[0];
    DREF_TRY(dref_invocation_set_output(call, &output));
    return dref_invocation_fill(call, DREF_TEMPLATE_LINEAR,
                                {"biased", .count = call->arg_count > 2});
}

static dref_status normalise(const dref_invocation *call, dref_template template)
{
    const dref_type *x = &call->args[0].type;
    DREF_TRY(view_rows(call));
    DREF_TRY(need_vectors(call, 1, from_end(x, 1)));
    DREF_TRY(dref_invocation_set_output(call, x));
    if (dref_invocation_is_empty(call))
        dref_invocation_view(call, 0, 0, from_end(x, 1));

    dref_literal eps = dref_literal_float(dref_invocation_float(call, "eps", DEFAULT_EPS));
    return dref_invocation_fill(call, template, {"eps", .text = eps.text},
                                {"weighted", .count = call->arg_count > 1},
                                {"biased", .count = call->arg_count > 2});
}

dref_status dref_rule_layer_norm(const dref_invocation *call)
{
    return normalise(call, DREF_TEMPLATE_LAYER_NORM);
}

dref_status dref_rule_rms_norm(const dref_invocation *call)
{
    return normalise(call, DREF_TEMPLATE_RMS_NORM);
}

dref_status dref_rule_embedding(const dref_invocation *call)
{
    const dref_type *table = &call->args[0].type;
    const dref_type *ids = &call->args[1].type;
    if (table->rank != 2 || !dref_dtype_is(ids->dtype, DREF_CLASS_INT))
        return dref_invocation_refuse(call, "the inputs must be a table [V, D], then integer ids");
    if (ids->rank == DREF_MAX_RANK)
        return dref_invocation_refuse(call, "the result would have more than %d axes",
                                      DREF_MAX_RANK);

    dref_type output = *ids;
    output.dtype = table->dtype;
    output.shape[output.rank++] = table->shape[1];
    DREF_TRY(dref_invocation_dtype(call, &output.dtype));
    if (dref_dtype_is(output.dtype, DREF_CLASS_QUANTISED)) {
        dref_invocation_set_error(call, DREF_UNSUPPORTED, "only astype can give %s",
                                  dref_dtype_name(output.dtype));
        return DREF_UNSUPPORTED;
    }
    DREF_TRY(dref_invocation_set_output(call, &output));

    dref_invocation_view(call, 1, dref_type_span(ids, 0, ids->rank));
    return dref_invocation_fill(call, DREF_TEMPLATE_EMBEDDING,
                                {"dtype", .text = dref_dtype_name(output.dtype)});
}

dref_status dref_rule_rope(const dref_invocation *call)
{
    const dref_type *x = &call->args[0].type;
    DREF_TRY(dref_invocation_need_floats(call));
    if (x->rank < 2 || from_end(x, 1) % 2 != 0)
        return dref_invocation_refuse(call, "the input must be [..., S, D], with D even");

    int axis;
    double theta = dref_invocation_float(call, "theta", DEFAULT_THETA);
    DREF_TRY(dref_invocation_axis(call, dref_invocation_integer(call, "axis", -2), &axis));
    if (axis == x->rank - 1)
        return dref_invocation_refuse(call, "the last axis cannot be that of the positions");
    if (theta <= 0)
        return dref_invocation_refuse(call, "theta must be positive, not %g", theta);
    DREF_TRY(dref_invocation_set_output(call, x));

    bool interleaved = dref_invocation_flag(call, "interleaved");
    bool is_empty = dref_invocation_is_empty(call);
    int64_t steps = is_empty ? 0 : x->shape[axis];
    dref_invocation_view(call, 0, dref_type_span(x, 0, axis), steps,
                         dref_type_span(x, axis + 1, x->rank - 1), is_empty ? 0 : from_end(x, 1));

    dref_literal base = dref_literal_float(theta);
    return dref_invocation_fill(call, DREF_TEMPLATE_ROPE, {"theta", .text = base.text},
                                {"widen", .text = dref_dtype_name(dref_dtype_widened(x->dtype))},
                                {"moved", .count = call->arg_count > 1},
                                {"halves", .count = !interleaved},
                                {"neighbours", .count = interleaved});
}

/* ---- Attention ---- */

static bool share_leading_axes(const dref_type *a, const dref_type *b, int count)
{
    for (int axis = 0; axis < count; axis++) {
        if (a->shape[axis] != b->shape[axis])
            return false;
    }
    return true;
}

/* A tensor of rank 2 is one head. */
static int64_t heads_of(const dref_type *type)
{
    return type->rank > 2 ? from_end(type, 3) : 1;
}

static dref_status check_attention(const dref_invocation *call)
{
    const dref_type *q = &call->args[0].type;
    const dref_type *k = &call->args[1].type;
    const dref_type *v = &call->args[2].type;
    DREF_TRY(dref_invocation_need_floats(call));

    if (q->rank < 2 || k->rank != q->rank || v->rank != q->rank ||
        !share_leading_axes(q, k, q->rank - 3) || !share_leading_axes(k, v, q->rank - 1) ||
        from_end(q, 1) != from_end(k, 1))
        return dref_invocation_refuse(
            call, "the shapes must be [..., H, S, D], [..., G, T, D] and [..., G, T, E]");
    if (heads_of(k) == 0 ? heads_of(q) != 0 : heads_of(q) % heads_of(k) != 0)
        return dref_invocation_refuse(call,
                                      "%" PRId64 " heads cannot be shared out among %" PRId64
                                      " heads of keys and values",
                                      heads_of(q), heads_of(k));
    return DREF_OK;
}

/* The bound on the rows that query `i` sees. */
static const char *visible_rows(bool cached, bool causal)
{
    if (cached)
        return causal ? "pos + i + 1" : "pos + S";
    return causal ? "minimum(i + 1, T)" : "T";
}

dref_status dref_rule_attention(const dref_invocation *call)
{
    const dref_type *q = &call->args[0].type;
    const dref_type *k = &call->args[1].type;
    const dref_type *v = &call->args[2].type;
    DREF_TRY(check_attention(call));

    dref_type output = *q;
    output.shape[output.rank - 1] = from_end(v, 1);
    DREF_TRY(dref_invocation_set_output(call, &output));

    /* A cache is checked against the count of queries, even if they give nothing. */
    bool cached = call->arg_count > 3;
    bool is_empty = dref_invocation_is_empty(call);
    int64_t queries = is_empty && !cached ? 0 : from_end(q, 2);
    int64_t groups = is_empty ? 0 : dref_type_span(k, 0, k->rank - 2);
    int64_t heads = heads_of(k) ? heads_of(q) / heads_of(k) : 0;
    dref_invocation_view(call, 0, groups, heads, queries, from_end(q, 1));
    dref_invocation_view(call, 1, groups, from_end(k, 2), from_end(k, 1));
    dref_invocation_view(call, 2, groups, from_end(v, 2), from_end(v, 1));

    dref_literal scale = {"rsqrt(maximum(D, 1))"};
    if (dref_invocation_has(call, "scale"))
        scale = dref_literal_float(dref_invocation_float(call, "scale", 0));
    return dref_invocation_fill(
        call, DREF_TEMPLATE_ATTENTION, {"cached", .count = cached}, {"scale", .text = scale.text},
        {"rows", .text = visible_rows(cached, dref_invocation_flag(call, "causal"))});
}

/* ---- Convolution ---- */

/* Along one axis of the image. */
typedef struct window {
    int64_t stride;
    int64_t padding;
    int64_t dilation;
} window;

/* Reads item `place` of an attr that is a pair, or one value for both. `least` is the default. */
static dref_status read_count(const dref_invocation *call, const char *name, int place,
                              int64_t least, int64_t *out_value)
{
    dref_attr_list list = dref_invocation_list(call, name, least);
    if (list.count != 1 && list.count != 2)
        return dref_invocation_refuse(call, "attr '%s' must be an int or a pair, but has %d values",
                                      name, list.count);

    *out_value = list.items[list.count == 2 ? place : 0];
    if (*out_value < least || *out_value > INT32_MAX)
        return dref_invocation_refuse(call,
                                      "attr '%s' must be from %" PRId64 " to %d, not %" PRId64,
                                      name, least, INT32_MAX, *out_value);
    return DREF_OK;
}

static dref_status read_window(const dref_invocation *call, int place, window *out_window)
{
    DREF_TRY(read_count(call, "stride", place, 1, &out_window->stride));
    DREF_TRY(read_count(call, "padding", place, 0, &out_window->padding));
    return read_count(call, "dilation", place, 1, &out_window->dilation);
}

static dref_status count_windows(const dref_invocation *call, const window *w, int axis,
                                 int64_t *out_count)
{
    int64_t padded = call->args[0].type.shape[axis] + 2 * w->padding;
    int64_t taps = call->args[1].type.shape[axis];
    int64_t reach;
    if (taps == 0 || __builtin_mul_overflow(w->dilation, taps - 1, &reach) || reach >= padded)
        return dref_invocation_refuse(
            call, "along axis %d the kernel is empty, or larger than the padded input's %" PRId64,
            axis, padded);

    *out_count = (padded - reach - 1) / w->stride + 1;
    return DREF_OK;
}

static dref_status check_channels(const dref_invocation *call, int64_t groups)
{
    const dref_type *x = &call->args[0].type;
    const dref_type *w = &call->args[1].type;
    DREF_TRY(dref_invocation_need_floats(call));

    if (x->rank != 4 || w->rank != 4 || x->shape[1] % groups != 0 || w->shape[0] % groups != 0 ||
        x->shape[1] / groups != w->shape[1])
        return dref_invocation_refuse(call,
                                      "the shapes must be [N, C, H, W] and [O, C / groups, R, S], "
                                      "with C and O multiples of groups = %" PRId64,
                                      groups);
    return need_vectors(call, 2, w->shape[0]);
}

dref_status dref_rule_conv2d(const dref_invocation *call)
{
    window down;
    window across;
    int64_t groups;
    DREF_TRY(read_window(call, 0, &down));
    DREF_TRY(read_window(call, 1, &across));
    DREF_TRY(read_count(call, "groups", 0, 1, &groups));
    DREF_TRY(check_channels(call, groups));

    const int64_t *image = call->args[0].type.shape;
    const int64_t *kernel = call->args[1].type.shape;
    dref_type output = {call->args[0].type.dtype, 4, {image[0], kernel[0]}};
    DREF_TRY(count_windows(call, &down, 2, &output.shape[2]));
    DREF_TRY(count_windows(call, &across, 3, &output.shape[3]));
    DREF_TRY(dref_invocation_set_output(call, &output));

    dref_invocation_view(call, 0, image[0], groups, kernel[1], image[2], image[3]);
    dref_invocation_view(call, 1, groups, kernel[0] / groups, kernel[1], kernel[2], kernel[3]);

    return dref_invocation_fill(call, DREF_TEMPLATE_CONV2D,
                                {"biased", .count = call->arg_count > 2},
                                {"stride_h", .text = dref_literal_integer(down.stride).text},
                                {"stride_w", .text = dref_literal_integer(across.stride).text},
                                {"pad_h", .text = dref_literal_integer(down.padding).text},
                                {"pad_w", .text = dref_literal_integer(across.padding).text},
                                {"dilation_h", .text = dref_literal_integer(down.dilation).text},
                                {"dilation_w", .text = dref_literal_integer(across.dilation).text});
}
