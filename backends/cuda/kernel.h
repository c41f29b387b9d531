/* Tasks on a GPU: the four kernel entries of the backend's table, with backend.h's contracts.
 * Executor thread only. */
#ifndef DREF_BACKENDS_CUDA_KERNEL_H
#define DREF_BACKENDS_CUDA_KERNEL_H

#include "backends/cuda/device.h"
#include "backends/graph.h"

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

/* What a call in a graph has in place of scratch for its arguments, and of a risk of its own. */
typedef struct dref_cuda_berth {
    dref_bytes *words;         /* empty; gets the arguments that its kernels read from memory */
    CUdeviceptr words_address; /* where they will read them */
    int64_t launch_count;      /* of those in the graph that can fault; grows by the call's */
} dref_cuda_berth;

/* Surveys or captures a launch of a graph, whichever the device is doing. */
dref_status dref_cuda_kernel_launch_in(dref_cuda_device *device, const dref_graph_node *node,
                                       dref_cuda_berth *berth, dref_error *err);

#endif
