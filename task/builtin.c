#include "task/builtin.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "task/attr.h"
#include "task/invocation.h"

struct dref_builtin {
    const char *name;
    dref_rule *rule;
    dref_signature signature;
    const char
        *kinds; /* of the inputs: t tensor, i integer, n tensor or number; the last repeats */
    const char *attrs; /* their names, between commas; or NULL */
    const char *lists; /* those of them that may be lists of integers; or NULL */
    const char *infix;
};

#define INPUTS(least, most) .signature = {least, most, 1, {-1}}
#define IN_PLACE .signature = {2, 2, 1, {0}}

/* In the order of strcmp. */
static const dref_builtin builtins[] = {
    {"abs", dref_rule_exact_function, INPUTS(1, 1), "t"},
    {"add", dref_rule_binary, INPUTS(2, 2), "n", .infix = "+"},
    {"add_inplace", dref_rule_binary, IN_PLACE, "tn", .infix = "+"},
    {"argmax", dref_rule_place, INPUTS(1, 1), "t", "axis, keepdims"},
    {"argmin", dref_rule_place, INPUTS(1, 1), "t", "axis, keepdims"},
    {"astype", dref_rule_astype, INPUTS(1, 1), "t", "dtype"},
    {"attention", dref_rule_attention, INPUTS(3, 4), "ttti", "causal, scale"},
    {"ceil", dref_rule_exact_function, INPUTS(1, 1), "t"},
    {"concat", dref_rule_concat, INPUTS(1, DREF_MAX_ARGUMENTS), "t", "axis"},
    {"conv2d", dref_rule_conv2d, INPUTS(2, 3), "t", "stride, padding, dilation, groups",
     .lists = "stride, padding, dilation"},
    {"cos", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"div", dref_rule_binary, INPUTS(2, 2), "n", .infix = "/"},
    {"div_inplace", dref_rule_binary, IN_PLACE, "tn", .infix = "/"},
    {"embedding", dref_rule_embedding, INPUTS(2, 2), "t", "dtype"},
    {"erf", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"exp", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"floor", dref_rule_exact_function, INPUTS(1, 1), "t"},
    {"gelu", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"gelu_tanh", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"isnan", dref_rule_isnan, INPUTS(1, 1), "t"},
    {"layer_norm", dref_rule_layer_norm, INPUTS(1, 3), "t", "eps"},
    {"linear", dref_rule_linear, INPUTS(2, 3), "t"},
    {"log", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"matmul", dref_rule_matmul, INPUTS(2, 2), "t"},
    {"max", dref_rule_extreme, INPUTS(1, 1), "t", "axis, keepdims", .lists = "axis"},
    {"maximum", dref_rule_binary, INPUTS(2, 2), "n"},
    {"min", dref_rule_extreme, INPUTS(1, 1), "t", "axis, keepdims", .lists = "axis"},
    {"minimum", dref_rule_binary, INPUTS(2, 2), "n"},
    {"mul", dref_rule_binary, INPUTS(2, 2), "n", .infix = "*"},
    {"mul_inplace", dref_rule_binary, IN_PLACE, "tn", .infix = "*"},
    {"neg", dref_rule_neg, INPUTS(1, 1), "t"},
    {"pow", dref_rule_pow, INPUTS(2, 2), "n"},
    {"relu", dref_rule_exact_function, INPUTS(1, 1), "t"},
    {"rms_norm", dref_rule_rms_norm, INPUTS(1, 2), "t", "eps"},
    {"rope", dref_rule_rope, INPUTS(1, 2), "ti", "theta, axis, interleaved"},
    {"round", dref_rule_exact_function, INPUTS(1, 1), "t"},
    {"rsqrt", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"sigmoid", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"silu", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"sin", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"softmax", dref_rule_softmax, INPUTS(1, 1), "t", "axis"},
    {"sqrt", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"sub", dref_rule_binary, INPUTS(2, 2), "n", .infix = "-"},
    {"sub_inplace", dref_rule_binary, IN_PLACE, "tn", .infix = "-"},
    {"sum", dref_rule_sum, INPUTS(1, 1), "t", "axis, keepdims", .lists = "axis"},
    {"tanh", dref_rule_float_function, INPUTS(1, 1), "t"},
    {"transpose", dref_rule_transpose, INPUTS(1, 1), "t", "axes, axis0, axis1", .lists = "axes"},
};

static int compare_names(const void *name, const void *builtin)
{
    return strcmp(name, ((const dref_builtin *)builtin)->name);
}

static dref_status refuse_name(const char *name, dref_error *err)
{
    char names[sizeof err->message] = "";
    for (size_t i = 0; i < DREF_COUNT(builtins); i++) {
        size_t size = strlen(names);
        dref_text_format(names + size, sizeof names - size, "%s%s", i ? ", " : "",
                         builtins[i].name);
    }
    return dref_fail(err, DREF_NOT_FOUND, "there is no built-in '%s'; there are %s", name, names);
}

dref_status dref_builtin_find(const char *name, const dref_builtin **out_builtin, dref_error *err)
{
    *out_builtin = bsearch(name, builtins, DREF_COUNT(builtins), sizeof *builtins, compare_names);
    return *out_builtin ? DREF_OK : refuse_name(name, err);
}

const dref_signature *dref_builtin_signature(const dref_builtin *builtin)
{
    return &builtin->signature;
}

static bool is_listed(const char *name, const char *list)
{
    for (size_t length; list && *list; list += length + strspn(list + length, ", ")) {
        length = strcspn(list, ",");
        if (strncmp(list, name, length) == 0 && name[length] == '\0')
            return true;
    }
    return false;
}

/* An attr that is no list has the same kind in every built-in that takes it. */
static dref_kind attr_kind(const char *name)
{
    if (is_listed(name, "eps, scale, theta"))
        return DREF_KIND_FLOAT;
    if (is_listed(name, "causal, interleaved, keepdims"))
        return DREF_KIND_BOOL;
    return strcmp(name, "dtype") == 0 ? DREF_KIND_STRING : DREF_KIND_INT;
}

static dref_status check_attrs(const dref_builtin *builtin, const dref_invocation *call)
{
    DREF_TRY(dref_attrs_differ(call->name, call->attrs, call->attr_count, call->err));

    for (size_t i = 0; i < call->attr_count; i++) {
        const dref_attr *attr = &call->attrs[i];
        if (dref_attr_is_pin(attr))
            continue;
        if (!is_listed(attr->name, builtin->attrs))
            return dref_fail(call->err, DREF_INVALID_ARGUMENT, "%s has no attr '%s'; it has %s",
                             call->name, attr->name, builtin->attrs ? builtin->attrs : "none");

        if (is_listed(attr->name, builtin->lists)) {
            dref_attr_list list;
            DREF_TRY(dref_attr_read_list(call->name, attr, &list, call->err));
            continue;
        }

        dref_scalar value;
        DREF_TRY(dref_attr_read(call->name, attr, attr_kind(attr->name), &value, call->err));
        if (value.kind == DREF_KIND_FLOAT && !isfinite(value.real))
            return dref_invocation_refuse(call, "attr '%s' must be finite, not %g", attr->name,
                                          value.real);
    }
    return DREF_OK;
}

static dref_status check_input(const dref_invocation *call, size_t index, char wanted)
{
    const dref_task_arg *arg = &call->args[index];
    dref_kind kind = arg->scalar.kind;
    bool is_number = kind == DREF_KIND_INT || kind == DREF_KIND_FLOAT || kind == DREF_KIND_BOOL;

    if (wanted == 'i' && kind != DREF_KIND_INT)
        return dref_invocation_refuse(call, "input %zu must be an integer scalar", index);
    if (wanted == 'i' || (wanted == 'n' && is_number))
        return DREF_OK;
    if (kind != DREF_KIND_TENSOR)
        return dref_invocation_refuse(call, "input %zu must be a tensor%s", index,
                                      wanted == 'n' ? " or a number" : "");

    size_t size;
    DREF_TRY(dref_type_size(&arg->type, &size, call->err));
    if (!call->in_place || index > 0 || !dref_dtype_is(arg->type.dtype, DREF_CLASS_QUANTISED))
        return DREF_OK;
    dref_invocation_set_error(call, DREF_UNSUPPORTED, "%s cannot be changed in place",
                              dref_dtype_name(arg->type.dtype));
    return DREF_UNSUPPORTED;
}

static dref_status check_inputs(const dref_builtin *builtin, const dref_invocation *call)
{
    size_t least = builtin->signature.min_inputs;
    size_t most = builtin->signature.max_inputs;

    if (call->arg_count != least && least == most)
        return dref_fail(call->err, DREF_INVALID_ARGUMENT, "%s takes %zu input%s, not %zu",
                         call->name, least, least == 1 ? "" : "s", call->arg_count);
    if (call->arg_count < least || call->arg_count > most)
        return dref_fail(call->err, DREF_INVALID_ARGUMENT, "%s takes %zu to %zu inputs, not %zu",
                         call->name, least, most, call->arg_count);

    const char *kind = builtin->kinds;
    for (size_t i = 0; i < call->arg_count; i++, kind += kind[1] != '\0')
        DREF_TRY(check_input(call, i, *kind));
    return DREF_OK;
}

dref_status dref_builtin_instantiate(const dref_builtin *builtin, const dref_attr *attrs,
                                     size_t attr_count, const dref_task_arg *args, size_t arg_count,
                                     dref_instance *instance, dref_error *err)
{
    dref_invocation call = {
        .name = builtin->name,
        .infix = builtin->infix,
        .in_place = builtin->signature.shares[0] >= 0,
        .attrs = attrs,
        .attr_count = attr_count,
        .given = args,
        .args = args,
        .arg_count = arg_count,
        .instance = instance,
        .err = err,
    };
    DREF_TRY(check_inputs(builtin, &call));
    DREF_TRY(check_attrs(builtin, &call));

    memcpy(instance->args, args, arg_count * sizeof *args);

    dref_task_arg as_read[DREF_MAX_ARGUMENTS];
    for (size_t i = 0; i < arg_count; i++) {
        as_read[i] = args[i];
        if (dref_dtype_is(args[i].type.dtype, DREF_CLASS_QUANTISED))
            as_read[i].type.dtype = DREF_F32;
    }
    call.args = as_read;
    return builtin->rule(&call);
}

void dref_instance_fini(dref_instance *instance)
{
    dref_bytes_fini(&instance->text);
}
