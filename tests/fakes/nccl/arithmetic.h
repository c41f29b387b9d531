/* NCCL's arithmetic: each step is rounded to the type, and min and max pass over a NaN. */
#ifndef DREF_TESTS_FAKES_NCCL_ARITHMETIC_H
#define DREF_TESTS_FAKES_NCCL_ARITHMETIC_H

#include <nccl.h>

/* In bytes, or 0 for a type that the stand-in lacks. */
size_t fake_nccl_width(ncclDataType_t type);

/* `op` is a sum, product, minimum or maximum. */
void fake_nccl_combine(void *total, const void *term, size_t count, ncclDataType_t type,
                       ncclRedOp_t op);

#endif
