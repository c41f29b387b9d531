#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "backends/cpu/emit.h"

enum {
    INDENT_WIDTH = 4
};

dref_code dref_code_format(const char *format, ...)
{
    dref_code code;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(code.text, sizeof code.text, format, arguments);
    va_end(arguments);

    assert(length < (int)sizeof code.text);
    (void)length;
    return code;
}

void dref_emit_line(dref_emitter *e, const char *format, ...)
{
    e->indent -= format[0] == '}';
    dref_bytes_printf(&e->body, "%*s", (e->indent + 1) * INDENT_WIDTH, "");

    va_list arguments;
    va_start(arguments, format);
    dref_bytes_vprintf(&e->body, format, arguments);
    va_end(arguments);

    dref_bytes_printf(&e->body, "\n");
    e->indent += format[strlen(format) - 1] == '{';
}

dref_code dref_emit_variable(dref_emitter *e, const char *type, const char *format, ...)
{
    dref_code name = dref_code_format("v%d", e->variable_count++);
    dref_bytes_printf(&e->body, "%*s%s %s = ", (e->indent + 1) * INDENT_WIDTH, "", type, name.text);

    va_list arguments;
    va_start(arguments, format);
    dref_bytes_vprintf(&e->body, format, arguments);
    va_end(arguments);

    dref_bytes_printf(&e->body, ";\n");
    return name;
}

bool dref_emitter_is_full(const dref_emitter *e)
{
    return e->body.failed || e->functions.failed ||
           e->functions.size + e->body.size > DREF_MAX_SOURCE;
}

/* ---- Functions ----
 * What a function needs of its frame is copied into constants at its top, where the compiler can
 * see that no store changes them. */

static void declare_tensors(dref_emitter *e)
{
    const dref_typed_task *task = e->schedule->task;
    for (int i = 0; i < task->tensor_count; i++) {
        const dref_tensor *tensor = &task->tensors[i];
        if (!e->uses_tensor[i])
            continue;

        dref_emit_line(e, "%s *const t%d = frame->tensors[%d];",
                       dref_c_type(tensor->dtype == DREF_BOOL ? DREF_U8 : tensor->dtype), i, i);
        for (int axis = 0; axis < tensor->rank; axis++) {
            dref_code size = dref_emit_scalar(e, tensor->sizes[axis]);
            dref_emit_line(e, "const i64 s%d_%d = %s;", i, axis, size.text);
        }
        e->uses_tensor[i] = false;
    }
}

static void declare_parameters(dref_emitter *e)
{
    const dref_typed_task *task = e->schedule->task;
    for (int i = 0; i < task->parameter_count; i++) {
        dref_dtype dtype = task->parameters[i].dtype;
        if (e->uses_parameter[i])
            dref_bytes_printf(&e->functions,
                              "    const %s p%d = ((const number *)frame->parameters)[%d].%s;\n",
                              dref_c_type(dtype), i, i,
                              dtype == DREF_F32 || dtype == DREF_F64 ? "real" : "integer");
        e->uses_parameter[i] = false;
    }
}

void dref_emit_function(dref_emitter *e, const char *name, const char *parameters)
{
    /* The declarations come first, but are known last. */
    size_t statements = e->body.size;
    e->hoisted_count = 0;
    declare_tensors(e);

    dref_bytes_printf(&e->functions, "\nstatic void %s(dref_frame *frame, %s)\n{\n", name,
                      parameters);
    declare_parameters(e);
    if (e->body.data) {
        dref_bytes_append(&e->functions, e->body.data + statements, e->body.size - statements);
        dref_bytes_append(&e->functions, e->body.data, statements);
    }
    dref_bytes_printf(&e->functions, "}\n");

    e->functions.failed |= e->body.failed;
    dref_bytes_truncate(&e->body, 0);
    e->variable_count = 0;
    e->scope = 0;
    e->has_sums = false;
}
