/* A task, compiled for this host or left to the interpreter. */
#ifndef DREF_BACKENDS_CPU_KERNEL_H
#define DREF_BACKENDS_CPU_KERNEL_H

#include "backends/backend.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/module.h"

typedef struct dref_cpu_kernel dref_cpu_kernel;

/* `task` and `toolchain` must outlive the kernel. Without a toolchain it is interpreted. Blocks. */
dref_status dref_cpu_kernel_create(const dref_typed_task *task, dref_toolchain *toolchain,
                                   const dref_setting *setting, dref_cpu_kernel **out_kernel,
                                   dref_phase *out_phase, dref_error *err);
void dref_cpu_kernel_destroy(dref_cpu_kernel *kernel);

/* Allocates nothing. */
dref_status dref_cpu_kernel_run(dref_cpu_kernel *kernel, dref_machine *machine,
                                const dref_binding *binding, const dref_launch_memory *memory,
                                dref_error *err);

#endif
