/* What a function needs of its frame is copied into constants at its top, where the compiler can
 * see that no store changes them. */
#include "backends/cpu/emit.h"

static void declare_tensors(dref_emitter *e)
{
    const dref_typed_task *task = e->schedule->task;
    for (int i = 0; i < task->tensor_count; i++) {
        const dref_tensor *tensor = &task->tensors[i];
        if (!dref_cpu_emitter_of(e)->uses_tensor[i])
            continue;

        dref_emit_line(e, "%s *const t%d = frame->tensors[%d];", dref_c_stored_type(tensor->dtype),
                       i, i);
        for (int axis = 0; axis < tensor->rank; axis++) {
            dref_code size = dref_emit_scalar(e, tensor->sizes[axis]);
            dref_emit_line(e, "const i64 s%d_%d = %s;", i, axis, size.text);
        }
        dref_cpu_emitter_of(e)->uses_tensor[i] = false;
        dref_cpu_emitter_of(e)->fetched[i] = false;
    }
}

static void declare_parameters(dref_emitter *e)
{
    const dref_typed_task *task = e->schedule->task;
    for (int i = 0; i < task->parameter_count; i++) {
        dref_dtype dtype = task->parameters[i].dtype;
        if (dref_cpu_emitter_of(e)->uses_parameter[i])
            dref_bytes_printf(&e->functions,
                              "    const %s p%d = ((const number *)frame->parameters)[%d].%s;\n",
                              dref_c_type(dtype), i, i,
                              dtype == DREF_F32 || dtype == DREF_F64 ? "real" : "integer");
        dref_cpu_emitter_of(e)->uses_parameter[i] = false;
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
    dref_cpu_emitter_of(e)->has_sums = false;
}
