/* What a card has, and whether a program fits in it. */
#ifndef DREF_BACKENDS_CUDA_CAPACITY_H
#define DREF_BACKENDS_CUDA_CAPACITY_H

#include "common/status.h"

typedef struct dref_cuda_limits {
    int arch; /* 10 * major + minor, as in sm_90 */
    int multiprocessors;
    int threads_per_multiprocessor;
    int shared_per_block; /* bytes, for a function that asks for all that it can have */
    bool has_pools;
} dref_cuda_limits;

/* Those of the best-known card of an architecture, for planning without one. */
dref_cuda_limits dref_cuda_limits_of_arch(int arch);

struct dref_cuda_program;

/* Fails with `limit_exceeded` if a routine needs more threads, shared memory or registers than a
 * block can have, or instructions that the card lacks. */
dref_status dref_cuda_limits_check(const dref_cuda_limits *limits,
                                   const struct dref_cuda_program *program, dref_error *err);

#endif
