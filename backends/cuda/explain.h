/* The launches of a program, in words. */
#ifndef DREF_BACKENDS_CUDA_EXPLAIN_H
#define DREF_BACKENDS_CUDA_EXPLAIN_H

#include "backends/cuda/route.h"

/* Appends a dref_kernel_note for each. The program's source has been generated. */
void dref_cuda_explain(const dref_cuda_program *program, dref_cuda_occasion occasion,
                       dref_bytes *notes);

#endif
