#include "backends/cpu/kernel.h"

#include <string.h>

#include "backends/cpu/generate.h"
#include "backends/cpu/run_attention.h"
#include "backends/cpu/run_contraction.h"
#include "backends/cpu/run_map.h"
#include "backends/extent.h"
#include "common/log.h"
#include "common/memory.h"
#include "task/interpreter.h"

struct dref_cpu_kernel {
    dref_cpu_recipe recipe;
    dref_cpu_module module; /* zeroed if the task is interpreted */
    void *tensors[];        /* those of the current launch */
};

static dref_status build(dref_cpu_kernel *kernel, const dref_typed_task *task,
                         dref_toolchain *toolchain, const dref_setting *setting,
                         dref_phase *out_phase, dref_error *err)
{
    DREF_TRY(
        dref_cpu_recipe_init(&kernel->recipe, task, &toolchain->target, setting, out_phase, err));

    /* Whoever chose another schedule has a better way out than the interpreter. */
    bool may_interpret = dref_setting_equal(setting, &(dref_setting){0});

    *out_phase = DREF_PHASE_CODEGEN;
    dref_bytes source = {0};
    dref_status status = dref_cpu_generate(&kernel->recipe, &source, NULL, err);
    if (status == DREF_OK) {
        status = dref_cpu_module_init(&kernel->module, toolchain, dref_bytes_view(&source),
                                      DREF_CPU_ENTRY, out_phase, err);
        if (status == DREF_NOT_FOUND && !toolchain->compiler.path[0] && may_interpret)
            status = DREF_OK;
    } else if (status == DREF_LIMIT_EXCEEDED && may_interpret) {
        dref_log(DREF_LOG_WARNING, "task %s is too large to compile, and will be interpreted",
                 task->name);
        status = DREF_OK;
    }
    dref_bytes_fini(&source);
    return status;
}

dref_status dref_cpu_kernel_create(const dref_typed_task *task, dref_toolchain *toolchain,
                                   const dref_setting *setting, dref_cpu_kernel **out_kernel,
                                   dref_phase *out_phase, dref_error *err)
{
    *out_phase = DREF_PHASE_TRANSFORM;
    *out_kernel = NULL;
    dref_cpu_kernel *kernel =
        dref_calloc(1, sizeof *kernel + (size_t)task->tensor_count * sizeof(void *));
    if (!kernel)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "allocating a kernel");

    dref_status status =
        toolchain ? build(kernel, task, toolchain, setting, out_phase, err) : DREF_OK;
    if (status != DREF_OK) {
        dref_error_prefix(err, "compiling %s", task->name);
        dref_cpu_kernel_destroy(kernel);
        return status;
    }
    *out_kernel = kernel;
    return DREF_OK;
}

void dref_cpu_kernel_destroy(dref_cpu_kernel *kernel)
{
    if (!kernel)
        return;

    dref_cpu_module_fini(&kernel->module);
    dref_cpu_recipe_fini(&kernel->recipe);
    dref_dealloc(kernel);
}

static void place_tensors(dref_cpu_kernel *kernel, const dref_binding *binding,
                          const dref_launch_memory *memory)
{
    const dref_typed_task *task = binding->typed;
    for (int i = 0; i < task->tensor_count; i++) {
        const dref_tensor *tensor = &task->tensors[i];
        if (tensor->role == DREF_ROLE_INPUT)
            kernel->tensors[i] = memory->inputs[tensor->position];
        else if (tensor->role == DREF_ROLE_OUTPUT)
            kernel->tensors[i] = memory->outputs[tensor->position];
        else if (memory->scratch)
            kernel->tensors[i] = (char *)memory->scratch + binding->scratch_offsets[i];

        size_t cleared =
            dref_tensor_needs_zeros(i, binding) ? dref_type_bytes(&binding->types[i]) : 0;
        if (cleared > 0)
            memset(kernel->tensors[i], 0, cleared);
    }
}

dref_status dref_cpu_kernel_run(dref_cpu_kernel *kernel, dref_machine *machine,
                                const dref_binding *binding, const dref_launch_memory *memory,
                                dref_error *err)
{
    const dref_stage_code *code = kernel->module.entry;
    if (!code || !dref_schedule_serves(&kernel->recipe.schedule, binding))
        return dref_interpret(binding, (void *const *)memory->inputs,
                              (void *const *)memory->outputs, memory->scratch, err);

    place_tensors(kernel, binding, memory);
    const dref_cpu_launch launch = {&kernel->recipe, binding, machine->thread_count, machine,
                                    kernel->tensors};
    for (int first = 0, count; first < binding->typed->statement_count; first += count) {
        const dref_stage *stage = &kernel->recipe.schedule.stages[first];
        count = dref_cpu_recipe_joined(&kernel->recipe, first);
        if (stage->contraction)
            DREF_TRY(dref_cpu_run_contraction(&launch, stage->contraction, &code[first], err));
        else if (stage->attention)
            DREF_TRY(dref_cpu_run_attention(&launch, stage->attention, &code[first], err));
        else
            DREF_TRY(dref_cpu_run_maps(&launch, stage, &code[first], count, err));
    }
    return DREF_OK;
}
