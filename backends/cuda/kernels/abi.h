/* The numbers that the worker and its kernels must agree on. Both include this file. */
#ifndef DREF_BACKENDS_CUDA_KERNELS_ABI_H
#define DREF_BACKENDS_CUDA_KERNELS_ABI_H

enum {
    DREF_WARP_BITS = 5,
    DREF_WARP = 1 << DREF_WARP_BITS,

    /* The most threads in a block, of each form of routine that no knob sets them for. */
    DREF_SCATTER_THREADS = 256,
    DREF_SQUARE_THREADS = 128,
    DREF_ROWS_THREADS = 1024,
    DREF_COLUMNS_THREADS = 512,

    DREF_SQUARE_SIDE = 32,

    DREF_TILE_LANES = 4, /* neighbouring columns of a tile that one thread has */
    DREF_MMA_DEPTH = 16, /* the steps of one tensor-core instruction */
    DREF_MMA_PADDING = 8,

    /* The bytes of scratch for one unfinished total: the three numbers of a softmax_mean. */
    DREF_PARTIAL_SIZE = 24,

    /* The workers on one reduction are numbered, and each of its loops takes some bits of that
     * number, from the innermost loop and the lowest bit up. A word holds how many, in fields. */
    DREF_SHARE_FIELD_BITS = 5,
    DREF_SHARED_LOOPS = 12,
};

/* For a number n below 2^63, n / value is (the high word of n * magic, plus n) >> shift. */
typedef struct dref_divisor {
    long long value;
    unsigned long long magic;
    long long shift;
} dref_divisor;

#endif
