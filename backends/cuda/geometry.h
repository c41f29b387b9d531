/* The shape of one launch of a routine: how many threads share which loops. It follows from the
 * binding and the card's size alone. Nothing here allocates, or needs a device. */
#ifndef DREF_BACKENDS_CUDA_GEOMETRY_H
#define DREF_BACKENDS_CUDA_GEOMETRY_H

#include "backends/cuda/kernels/abi.h"
#include "backends/cuda/program.h"
#include "task/binding.h"

/* A routine is passed those of the words that it uses. */
typedef struct dref_cuda_geometry {
    const dref_cuda_routine *routine;
    unsigned blocks; /* 0 if there is nothing to do */
    unsigned threads;

    int64_t trips; /* what the blocks count through, a grid at a time */
    int64_t items;
    int64_t extents[DREF_MAX_LOOP_DEPTH]; /* of the box's loops, in packs or squares where it has
                                             them */
    int64_t packed;                       /* 1 if every pack is aligned; else none is used */

    /* Of teams, as in kernels/team.cuh. */
    int64_t spread_bits;
    int64_t team_bits;
    int64_t part_bits; /* above 0, the launch leaves partial totals for a second one */
    int64_t skew;      /* of rows: item n's starts n times this many elements past a pack's edge */
    int64_t shares[DREF_CUDA_MAX_TOTALS];
    int64_t gathered; /* the partial totals of each item that are ready in scratch, if any */

    /* Of a scatter. */
    int64_t steps;
    int64_t owner_bits;

    /* Of tiles. */
    int64_t rows;
    int64_t columns; /* at most */
    int64_t row_tiles;
    int64_t column_tiles;

    /* The launcher's: the device's addresses, and which launch of the task this is. */
    uint64_t fault;
    uint64_t partials;
    uint64_t spilled;
    int64_t launch;
} dref_cuda_geometry;

/* Chooses the routine of `pass` too. */
void dref_cuda_geometry_init(dref_cuda_geometry *geometry, const dref_cuda_pass *pass,
                             const dref_binding *binding, int multiprocessors);

/* The same for a routine of the caller's choice. */
void dref_cuda_geometry_of(dref_cuda_geometry *geometry, const dref_cuda_routine *routine,
                           const dref_binding *binding, int multiprocessors);

/* The bytes of scratch that a launch needs for partial totals. */
size_t dref_cuda_partials_size(const dref_cuda_geometry *geometry);

/* Turns the geometry of a launch in parts into that of the one which gathers them. */
void dref_cuda_geometry_gather(dref_cuda_geometry *geometry, int multiprocessors);

/* For a `value` below 1 it is that of 1. */
dref_divisor dref_divisor_of(int64_t value);

#endif
