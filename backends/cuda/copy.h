/* Filling and copying within a device's memory. All of it is enqueued, and a size may be 0. */
#ifndef DREF_BACKENDS_CUDA_COPY_H
#define DREF_BACKENDS_CUDA_COPY_H

#include "backends/cuda/device.h"

dref_status dref_cuda_zero(dref_cuda_device *device, CUdeviceptr target, size_t size,
                           dref_error *err);

/* Copy a stripe of `whole` to its packed form, and back. The two do not overlap. Addresses need no
 * alignment. */
dref_status dref_cuda_pack(dref_cuda_device *device, const dref_stripe *stripe, CUdeviceptr whole,
                           CUdeviceptr packed, dref_error *err);
dref_status dref_cuda_unpack(dref_cuda_device *device, const dref_stripe *stripe, CUdeviceptr whole,
                             CUdeviceptr packed, dref_error *err);

static inline bool dref_cuda_stripe_has_gaps(const dref_stripe *stripe)
{
    return stripe->count > 1 && stripe->stride != stripe->length;
}

/* A stripe with gaps takes a kernel, which is built at its first use. This builds it now, for a
 * caller that could not bear the delay or the failure later. */
dref_status dref_cuda_copier_prepare(dref_cuda_device *device, dref_error *err);
void dref_cuda_copier_fini(dref_cuda_device *device);
dref_view dref_cuda_copier_source(void);

#endif
