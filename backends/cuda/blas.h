/* Plain, large matrix products, handed to cuBLASLt.
 *
 * The library is optional, and may decline any product: the stage's own kernel then serves. Its
 * workspace is kept here, so a launch needs no scratch for it. Executor thread only. */
#ifndef DREF_BACKENDS_CUDA_BLAS_H
#define DREF_BACKENDS_CUDA_BLAS_H

#include "backends/cuda/device.h"
#include "backends/schedule.h"
#include "task/binding.h"

typedef struct dref_cuda_blas dref_cuda_blas;

/* Sets `device->blas`, or leaves it NULL if the library is missing or DREF_NO_CUBLAS=1. The device
 * itself is not used until the first product. */
dref_status dref_cuda_blas_init(dref_cuda_device *device, dref_error *err);

/* The stream is drained, or the device is poisoned. */
void dref_cuda_blas_fini(dref_cuda_device *device);

/* The version of the library that `init` would use, or "". It makes no context. */
void dref_cuda_blas_version(const dref_cuda_driver *cu, char out_version[16]);

/* Offers one stage of a launch. `tensors` has the address of each of the task's tensors, and `rank`
 * is as in a dref_blas_recipe. If
 * `*out_taken` is set, the whole statement has been queued on the device's stream, epilogue
 * included, and cannot fault; if not, nothing has been. A NULL `blas` takes nothing. A repeated
 * offer allocates nothing. */
dref_status dref_cuda_blas_offer(dref_cuda_blas *blas, const dref_stage *stage,
                                 const dref_binding *binding, const CUdeviceptr *tensors, int rank,
                                 bool *out_taken, dref_error *err);

/* Offers each term of a stage that does more with them than the library can. If `*out_taken` is
 * set, their sums will be at `sums`, as a dense [term][batch][rows][columns] of the contraction's
 * dtype. If not, that memory may hold anything. */
dref_status dref_cuda_blas_offer_sums(dref_cuda_blas *blas, const dref_stage *stage,
                                      const dref_binding *binding, const CUdeviceptr *tensors,
                                      CUdeviceptr sums, int rank, bool *out_taken, dref_error *err);

#endif
