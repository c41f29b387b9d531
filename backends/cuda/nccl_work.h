/* A group's work, as calls of NCCL and copies around them. */
#ifndef DREF_BACKENDS_CUDA_NCCL_WORK_H
#define DREF_BACKENDS_CUDA_NCCL_WORK_H

#include "backends/cuda/device.h"
#include "backends/cuda/nccl_library.h"
#include "backends/group.h"

/* The entries `can_reduce` and `prepare` of the groups' table. */
bool dref_nccl_can_reduce(dref_dtype dtype, dref_reduction op);
dref_status dref_nccl_prepare(dref_backend *backend, const dref_group_work *work, size_t *out_size,
                              dref_error *err);

/* The three parts of the work, in order. NCCL moves only runs of bytes, so the first and the last
 * enqueue copies between stripes with gaps and the scratch. */
dref_status dref_nccl_pack(dref_cuda_device *device, const dref_group_work *work, dref_error *err);
ncclResult_t dref_nccl_call(const dref_nccl_library *nccl, ncclComm_t handle, CUstream stream,
                            const dref_group_work *work);
dref_status dref_nccl_unpack(dref_cuda_device *device, const dref_group_work *work,
                             dref_error *err);

#endif
