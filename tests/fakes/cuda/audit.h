/* Checks each access of a kernel that was built under DREF_FAKE_AUDIT, for exact bounds and races.
 * One grid at a time. Threads are numbered within their block. */
#ifndef DREF_TESTS_FAKES_CUDA_AUDIT_H
#define DREF_TESTS_FAKES_CUDA_AUDIT_H

#include "tests/fakes/cuda/kernel.h"

#pragma GCC visibility push(hidden)

/* Each finding has words. A stray access faults; a race is misuse. */
typedef struct fake_finding {
    const char *words;
    CUresult error;
} fake_finding;

void fake_audit_begin(const fake_grid *grid);
void fake_audit_end(void);

/* What orders accesses. */
void fake_audit_start_block(void);
void fake_audit_pass_barrier(void);
void fake_audit_sync_warp(unsigned warp);

/* Called before the access is made. These two give NULL if all is well. */
const fake_finding *fake_audit_access(unsigned thread, const char *address, size_t size,
                                      fake_access kind);

/* Judges the latest write, now that it has been made. Call it at the end of each block. */
const fake_finding *fake_audit_settle(void);

#pragma GCC visibility pop

#endif
