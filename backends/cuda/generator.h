/* CUDA's generator, with a card or without. A build without the toolkit has backends/no_cuda.c in
 * its place. */
#ifndef DREF_BACKENDS_CUDA_GENERATOR_H
#define DREF_BACKENDS_CUDA_GENERATOR_H

#include "backends/generator.h"

/* For `arch`, as 90 is for sm_90. It opens no driver, and plans for a usual card of that kind, with
 * cuBLASLt. Only `build` needs NVRTC. */
dref_status dref_cuda_generator_create(int arch, dref_generator **out_generator, dref_error *err);

struct dref_cuda_device;

/* The generator of an open card, which outlives it. */
dref_status dref_cuda_generator_create_for(struct dref_cuda_device *device,
                                           dref_generator **out_generator, dref_error *err);

#endif
