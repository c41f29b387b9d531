/* Finding and describing cards. None of it makes a context. */
#ifndef DREF_BACKENDS_CUDA_CARDS_H
#define DREF_BACKENDS_CUDA_CARDS_H

#include "backends/cuda/device.h"

/* The index of the card that `name` means. Fails with `not_found`. */
dref_status dref_cuda_card_find(const dref_cuda_driver *cu, const dref_gpu_name *name,
                                int *out_index, dref_error *err);

/* Of the libraries' versions, it fills in only the driver's. */
dref_status dref_cuda_card_describe(const dref_cuda_driver *cu, int index, dref_gpu_info *out_info,
                                    dref_cuda_limits *out_limits, dref_error *err);

#endif
