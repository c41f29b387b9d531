/* CUDA C, compiled and loaded on a device. Each of these selects the device, and may block. */
#ifndef DREF_BACKENDS_CUDA_MODULE_H
#define DREF_BACKENDS_CUDA_MODULE_H

#include "backends/cuda/device.h"

/* On failure `out_phase`, unless it is NULL, says whether compiling or loading went wrong. */
dref_status dref_cuda_module_load(dref_cuda_device *device, dref_view source, CUmodule *out_module,
                                  dref_phase *out_phase, dref_error *err);

/* No queued work may still use it. Accepts NULL. */
void dref_cuda_module_unload(dref_cuda_device *device, CUmodule module);

/* Finds an `extern "C" __global__` function, and lets it be launched with up to `shared_size` bytes
 * of dynamic shared memory. It lasts as long as its module. */
dref_status dref_cuda_module_find(dref_cuda_device *device, CUmodule module, const char *name,
                                  size_t shared_size, CUfunction *out_function, dref_error *err);

#endif
