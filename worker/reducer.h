/* The arithmetic of reductions, on the host. */
#ifndef DREF_WORKER_REDUCER_H
#define DREF_WORKER_REDUCER_H

#include "common/type.h"

typedef struct dref_reducer {
    dref_dtype dtype;
    dref_reduction op;
    size_t result_size; /* over all runs; a large one is kept out of the caches */
} dref_reducer;

/* Fails if the reduction is not defined for the dtype. */
dref_status dref_reducer_check(const dref_reducer *reducer, dref_error *err);

/* Combines `size` bytes of each of two or more sources, element by element and from first to
 * last. Sources may be unaligned, and none overlaps `target`. `echo` gets the result too, unless it
 * is NULL; it may be one of the sources. */
void dref_reducer_run(const dref_reducer *reducer, const char *const *sources, int count,
                      size_t size, char *target, char *echo);

#endif
