/* Where kernels report a bad subscript. The worker and the kernels both include this file.
 *
 * A record starts as zeros, in device memory. Of the threads that fault, the earliest wins,
 * whichever comes first in time: each raises every word to its own precedence, with 16 bits of its
 * report below that. So all words end as one thread's, without a lock. */
#ifndef DREF_BACKENDS_CUDA_KERNELS_FAULT_H
#define DREF_BACKENDS_CUDA_KERNELS_FAULT_H

enum {
    DREF_FAULT_PIECE_BITS = 16,
    DREF_FAULT_VALUE_PIECES = 4,
    DREF_FAULT_SITE_PIECES = 2,

    /* A precedence is the complement of a launch's number, and below that of an order within it. */
    DREF_FAULT_ORDER_BITS = 38,
    DREF_FAULT_MAX_LAUNCHES = 1 << (64 - DREF_FAULT_ORDER_BITS - DREF_FAULT_PIECE_BITS),
};

/* The lowest bits come first. */
typedef struct dref_cuda_fault {
    unsigned long long value[DREF_FAULT_VALUE_PIECES];
    unsigned long long site[DREF_FAULT_SITE_PIECES];
} dref_cuda_fault;

#ifndef __CUDA_ARCH__
static inline unsigned long long dref_fault_join(const unsigned long long *words, int count)
{
    unsigned long long whole = 0;
    for (int i = count - 1; i >= 0; i--)
        whole = whole << DREF_FAULT_PIECE_BITS | (unsigned short)words[i];
    return whole;
}

static inline int dref_cuda_fault_is_set(const dref_cuda_fault *fault)
{
    return fault->site[0] != 0;
}

static inline int dref_cuda_fault_launch(const dref_cuda_fault *fault)
{
    return (int)(~fault->site[0] >> (DREF_FAULT_ORDER_BITS + DREF_FAULT_PIECE_BITS));
}

/* These two are as dref_binding_fault takes them. */
static inline int dref_cuda_fault_site(const dref_cuda_fault *fault)
{
    return (int)dref_fault_join(fault->site, DREF_FAULT_SITE_PIECES);
}

static inline long long dref_cuda_fault_value(const dref_cuda_fault *fault)
{
    return (long long)dref_fault_join(fault->value, DREF_FAULT_VALUE_PIECES);
}
#endif

#endif
