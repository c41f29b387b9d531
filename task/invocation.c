#include "task/invocation.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "task/attr.h"
#include "task/port.h"

void dref_invocation_set_error(const dref_invocation *call, dref_status code, const char *format,
                               ...)
{
    char words[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);

    char inputs[500] = "";
    for (size_t i = 0; i < call->arg_count; i++) {
        size_t size = strlen(inputs);
        dref_text_format(inputs + size, sizeof inputs - size, "%s%s", i ? ", " : "",
                         dref_task_arg_format(&call->given[i]).text);
    }
    dref_error_set(call->err, code, "%s(%s): %s", call->name, inputs, words);
}

/* ---- Attrs ---- */

static const dref_attr *find_attr(const dref_invocation *call, const char *name)
{
    for (size_t i = 0; i < call->attr_count; i++) {
        if (strcmp(call->attrs[i].name, name) == 0)
            return &call->attrs[i];
    }
    return NULL;
}

static dref_scalar attr_or(const dref_invocation *call, const char *name, dref_scalar value)
{
    const dref_attr *attr = find_attr(call, name);
    if (attr)
        dref_attr_read(call->name, attr, value.kind, &value, NULL);
    return value;
}

bool dref_invocation_has(const dref_invocation *call, const char *name)
{
    return find_attr(call, name) != NULL;
}

int64_t dref_invocation_integer(const dref_invocation *call, const char *name, int64_t fallback)
{
    return attr_or(call, name, (dref_scalar){DREF_KIND_INT, .integer = fallback}).integer;
}

double dref_invocation_float(const dref_invocation *call, const char *name, double fallback)
{
    return attr_or(call, name, (dref_scalar){DREF_KIND_FLOAT, .real = fallback}).real;
}

bool dref_invocation_flag(const dref_invocation *call, const char *name)
{
    return attr_or(call, name, (dref_scalar){DREF_KIND_BOOL, .boolean = false}).boolean;
}

const char *dref_invocation_string(const dref_invocation *call, const char *name)
{
    return attr_or(call, name, (dref_scalar){DREF_KIND_STRING, .string = NULL}).string;
}

dref_attr_list dref_invocation_list(const dref_invocation *call, const char *name, int64_t fallback)
{
    dref_attr_list list = {1, {fallback}};
    const dref_attr *attr = find_attr(call, name);
    if (attr)
        dref_attr_read_list(call->name, attr, &list, NULL);
    return list;
}

dref_status dref_invocation_dtype(const dref_invocation *call, dref_dtype *dtype)
{
    const char *name = dref_invocation_string(call, "dtype");
    return name ? dref_dtype_parse(name, dtype, call->err) : DREF_OK;
}

/* ---- Shapes ---- */

dref_status dref_invocation_axis(const dref_invocation *call, int64_t axis, int *out_axis)
{
    int rank = DREF_MAX_OF(call->args[0].type.rank, 1);
    if (axis < -rank || axis >= rank)
        return dref_invocation_refuse(call, "there is no axis %" PRId64, axis);

    *out_axis = (int)(axis < 0 ? axis + rank : axis);
    return DREF_OK;
}

dref_status dref_invocation_need_floats(const dref_invocation *call)
{
    for (size_t i = 0; i < call->arg_count; i++) {
        const dref_task_arg *arg = &call->args[i];
        if (arg->scalar.kind == DREF_KIND_TENSOR &&
            !dref_dtype_is(arg->type.dtype, DREF_CLASS_FLOAT))
            return dref_invocation_refuse(call, "input %zu must hold floats, not %s", i,
                                          dref_dtype_name(arg->type.dtype));
    }
    return DREF_OK;
}

int64_t dref_type_span(const dref_type *type, int first, int end)
{
    int64_t span = 1;
    for (int axis = DREF_MAX_OF(first, 0); axis < end && axis < type->rank; axis++)
        span *= type->shape[axis];
    return span;
}

/* ---- The instance ---- */

dref_status dref_invocation_set_output(const dref_invocation *call, const dref_type *type)
{
    size_t size;
    dref_status status = dref_type_size(type, &size, call->err);
    if (status != DREF_OK)
        dref_error_prefix(call->err, "the result of %s", call->name);
    call->instance->output = *type;
    return status;
}

bool dref_invocation_is_empty(const dref_invocation *call)
{
    return dref_type_elements(&call->instance->output) == 0;
}

void dref_invocation_set_view(const dref_invocation *call, size_t index, const int64_t *shape,
                              size_t rank)
{
    dref_type *view = &call->instance->args[index].type;
    *view = (dref_type){.dtype = view->dtype, .rank = (int32_t)rank};
    memcpy(view->shape, shape, rank * sizeof *shape);
}

dref_status dref_invocation_set_text(const dref_invocation *call, dref_template template,
                                     const dref_hole *holes, size_t hole_count)
{
    dref_bytes *text = &call->instance->text;
    dref_bytes_truncate(text, 0);
    dref_template_fill(template, holes, hole_count, text);
    return text->failed ? dref_fail(call->err, DREF_OUT_OF_MEMORY, "writing out %s", call->name)
                        : DREF_OK;
}
