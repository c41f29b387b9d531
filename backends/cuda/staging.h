/* Moving data between the host and a device, through pinned memory. */
#ifndef DREF_BACKENDS_CUDA_STAGING_H
#define DREF_BACKENDS_CUDA_STAGING_H

#include "backends/cuda/device.h"

/* `fini` comes after the stream has drained, and accepts what a failed `init` has left. */
dref_status dref_cuda_staging_init(dref_cuda_device *device, dref_error *err);
void dref_cuda_staging_fini(dref_cuda_device *device);

/* The entries `write` and `read` of the backend's table. */
dref_status dref_cuda_write(dref_backend *backend, dref_memory *target, size_t offset,
                            const void *data, size_t size, dref_error *err);
dref_status dref_cuda_read(dref_backend *backend, dref_memory *source, size_t offset, void *data,
                           size_t size, dref_error *err);

#endif
