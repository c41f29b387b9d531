/* Groups of GPUs, by NCCL. */
#ifndef DREF_BACKENDS_CUDA_NCCL_H
#define DREF_BACKENDS_CUDA_NCCL_H

#include "backends/cuda/device.h"

/* Gives the device `base.groups`, unless NCCL is missing, too old or turned off. */
dref_status dref_cuda_nccl_init(dref_cuda_device *device, dref_error *err);

/* Destroys the groups that are left. Accepts a device without NCCL, and a poisoned one. */
void dref_cuda_nccl_fini(dref_cuda_device *device);

/* As in "2.28.9", or empty if `init` would give no groups. It makes no context. */
void dref_cuda_nccl_version(char *text, size_t size);

#endif
