/* A claim stands in for a missing value: a root failure, which all that it spoiled share, and a
 * depth. A zeroed claim is none. Executor thread only. */
#ifndef DREF_WORKER_CLAIM_H
#define DREF_WORKER_CLAIM_H

#include "common/status.h"

typedef struct dref_cause {
    size_t references;
    dref_error error;
} dref_cause;

typedef struct dref_claim {
    dref_cause *cause;
    uint32_t depth;
} dref_claim;

/* A claim at the error's depth. Never fails: without memory, its cause is that lack. */
dref_claim dref_claim_make(const dref_error *error);

/* Another reference, `deeper` commands further from the root. */
dref_claim dref_claim_share(const dref_claim *claim, uint32_t deeper);

/* Leaves no claim. */
void dref_claim_fini(dref_claim *claim);

/* Keeps in `claim` whichever of the two precedes, and ends `other`. Either may be none. */
void dref_claim_merge(dref_claim *claim, dref_claim other);

/* Writes the claim as an error, and returns its code. */
dref_status dref_claim_report(const dref_claim *claim, dref_error *err);

/* A failure that was found after later commands had been queued. A zeroed one is none. */
typedef struct dref_late_fault {
    uint64_t since; /* the first command that it may have spoiled */
    dref_claim claim;
} dref_late_fault;

/* Keeps in `fault` whichever of the two began first, and ends `other`. Either may be none. */
void dref_late_fault_merge(dref_late_fault *fault, dref_late_fault other);

#endif
