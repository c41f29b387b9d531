/* The CUDA C generator. It needs no device. */
#ifndef DREF_BACKENDS_CUDA_GENERATE_H
#define DREF_BACKENDS_CUDA_GENERATE_H

#include "backends/cuda/geometry.h"

#define DREF_CUDA_ROUTINE_NAME "routine%d"

enum {
    DREF_CUDA_MAX_PARAMETER_SIZE = 4096 /* bytes, on every card and driver */
};

/* Appends the source of all routines, and fills in their arguments and packs. Tasks of one
 * structure have one source, whatever their names. Once for each program. */
dref_status dref_cuda_generate(dref_cuda_program *program, dref_bytes *source, dref_error *err);

/* Arguments lie one after another, in the order of their list. */
static inline size_t dref_cuda_argument_size(const dref_cuda_argument *argument)
{
    return argument->divides ? sizeof(dref_divisor) : sizeof(uint64_t);
}

#endif
