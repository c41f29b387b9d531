/* A device's memory: a stream-ordered pool of its own, or plain allocations on a card that has no
 * pools. */
#ifndef DREF_BACKENDS_CUDA_HEAP_H
#define DREF_BACKENDS_CUDA_HEAP_H

#include "backends/cuda/device.h"

/* `fini` drains the stream, and accepts what a failed `init` has left. */
dref_status dref_cuda_heap_init(dref_cuda_device *device, dref_error *err);
void dref_cuda_heap_fini(dref_cuda_device *device);

/* The entries `alloc`, `release` and `trim` of the backend's table. */
dref_status dref_cuda_alloc(dref_backend *backend, size_t size, dref_memory **out_memory,
                            dref_error *err);
void dref_cuda_release(dref_backend *backend, dref_memory *memory, size_t size);
void dref_cuda_trim(dref_backend *backend);

#endif
