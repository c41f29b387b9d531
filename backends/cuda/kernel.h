/* Tasks on a GPU: the four kernel entries of the backend's table, with backend.h's contracts.
 * Executor thread only. */
#ifndef DREF_BACKENDS_CUDA_KERNEL_H
#define DREF_BACKENDS_CUDA_KERNEL_H

#include "backends/backend.h"

dref_status dref_cuda_kernel_compile(dref_backend *backend, const struct dref_typed_task *task,
                                     const dref_setting *setting, dref_kernel **out_kernel,
                                     dref_phase *out_phase, dref_error *err);

/* No queued work may still use the kernel. */
void dref_cuda_kernel_destroy(dref_backend *backend, dref_kernel *kernel);

/* Must precede the launch of `binding`. The first binding whose proofs fall short of what the
 * kernel relies on compiles a second form of it, which checks every subscript. */
dref_status dref_cuda_kernel_scratch_size(dref_backend *backend, const dref_kernel *kernel,
                                          const struct dref_binding *binding, size_t *out_size,
                                          dref_error *err);

/* The launch is a risk only if `binding` has a subscript that is not proved. Allocates nothing. */
dref_status dref_cuda_kernel_launch(dref_backend *backend, dref_kernel *kernel,
                                    const struct dref_binding *binding,
                                    const dref_launch_memory *memory, dref_error *err);

#endif
