/* The parts that work out a launch's geometry. */
#ifndef DREF_BACKENDS_CUDA_SIZER_H
#define DREF_BACKENDS_CUDA_SIZER_H

#include "backends/access.h"
#include "backends/cuda/geometry.h"
#include "backends/extent.h"

enum {
    DREF_CUDA_BUSY_THREADS = 1024 /* on each multiprocessor, to keep memory busy */
};

/* Counts saturate here. A launch of so many steps can only end in a fault. */
#define DREF_MAX_COUNT (INT64_C(1) << 50)

static inline int64_t dref_count_times(int64_t a, int64_t b)
{
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? DREF_MAX_COUNT
                                                  : DREF_MIN_OF(product, DREF_MAX_COUNT);
}

static inline int64_t dref_count_pieces(int64_t count, int64_t size)
{
    return count / size + (count % size != 0);
}

/* The least n for which 2^n is not below `count`. */
static inline int dref_count_bits(int64_t count)
{
    return count <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)count - 1);
}

typedef struct dref_cuda_sizer {
    dref_cuda_geometry *geometry;
    const dref_cuda_routine *routine;
    const dref_binding *binding;
    int multiprocessors;
    int64_t steps[DREF_MAX_LOOP_DEPTH]; /* of the first statement's loops, at most */
} dref_cuda_sizer;

static inline int dref_cuda_lanes_of(const dref_cuda_sizer *s)
{
    return s->geometry->packed ? s->routine->width : 1;
}

/* The loops of the box that are among `indices` go by `size` steps at a time. */
void dref_cuda_count_items(const dref_cuda_sizer *s, uint32_t indices, int64_t size);

void dref_cuda_set_grid(dref_cuda_geometry *geometry, int64_t trips, int threads,
                        int multiprocessors);

/* False if its guards keep this launch from making it. */
bool dref_cuda_pack_is_made(const dref_cuda_packed_access *pack, const dref_binding *binding);

void dref_cuda_size_teams(const dref_cuda_sizer *s); /* geometry_team.c */

#endif
