/* Plain, large matrix products, handed to cuBLASLt.
 *
 * The library is optional, and may decline any product: the stage's own kernel then serves. Its
 * workspace is kept here, so a launch needs no scratch for it. Executor thread only. */
#ifndef DREF_BACKENDS_CUDA_BLAS_H
#define DREF_BACKENDS_CUDA_BLAS_H

#include <cuda.h>

#include "backends/schedule.h"
#include "task/binding.h"

struct dref_cuda_device;

typedef struct dref_cuda_blas dref_cuda_blas;

/* Opens cuBLASLt for `device`, which outlives the result, and notes its version in the device's
 * `gpu`. Succeeds with NULL if the library is missing, or DREF_NO_CUBLAS=1. */
dref_status dref_cuda_blas_create(struct dref_cuda_device *device, dref_cuda_blas **out_blas,
                                  dref_error *err);

/* The stream must be idle, or dead. Accepts NULL. */
void dref_cuda_blas_destroy(dref_cuda_blas *blas);

/* Offers one stage of a launch, with the device selected. `tensors` has the address of each of the
 * task's tensors. If `*out_taken` is set, the whole statement has been queued on the device's
 * stream, epilogue included, and cannot fault; if not, nothing has been. A NULL `blas` takes
 * nothing. A repeated offer allocates nothing. */
dref_status dref_cuda_blas_offer(dref_cuda_blas *blas, const dref_stage *stage,
                                 const dref_binding *binding, const CUdeviceptr *tensors,
                                 bool *out_taken, dref_error *err);

#endif
