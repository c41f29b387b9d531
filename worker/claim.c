#include "worker/claim.h"

#include "common/memory.h"

/* Its first reference is never given up. */
static dref_cause lack_of_memory = {
    .references = 1,
    .error = {.code = DREF_OUT_OF_MEMORY,
              .message = "a command failed, and the worker had no memory to record why"},
};

dref_claim dref_claim_make(const dref_error *error)
{
    dref_cause *cause = dref_malloc(sizeof *cause);
    if (cause) {
        *cause = (dref_cause){.error = *error};
    } else {
        cause = &lack_of_memory;
        cause->error.root = error->root;
        cause->error.worker = error->worker;
    }

    cause->references++;
    return (dref_claim){cause, error->depth};
}

dref_claim dref_claim_share(const dref_claim *claim, uint32_t deeper)
{
    if (claim->cause)
        claim->cause->references++;
    return (dref_claim){claim->cause, DREF_MIN_OF(claim->depth, UINT32_MAX - deeper) + deeper};
}

void dref_claim_fini(dref_claim *claim)
{
    if (claim->cause && --claim->cause->references == 0)
        dref_dealloc(claim->cause);
    *claim = (dref_claim){0};
}

/* As dref_error_precedes, but a shared cause does not hold the claim's depth. */
static bool precedes(const dref_claim *a, const dref_claim *b)
{
    const dref_error *first = &a->cause->error;
    const dref_error *second = &b->cause->error;
    if (first->root == second->root && first->worker == second->worker)
        return a->depth < b->depth;
    return dref_error_precedes(first, second);
}

void dref_claim_merge(dref_claim *claim, dref_claim other)
{
    if (other.cause && (!claim->cause || precedes(&other, claim))) {
        dref_claim_fini(claim);
        *claim = other;
    } else {
        dref_claim_fini(&other);
    }
}

dref_status dref_claim_report(const dref_claim *claim, dref_error *err)
{
    dref_status code = dref_error_copy(err, &claim->cause->error);
    if (err)
        err->depth = claim->depth;
    return code;
}

void dref_late_fault_merge(dref_late_fault *fault, dref_late_fault other)
{
    if (other.since == fault->since) {
        dref_claim_merge(&fault->claim, other.claim);
    } else if (other.since && (!fault->since || other.since < fault->since)) {
        dref_claim_fini(&fault->claim);
        *fault = other;
    } else {
        dref_claim_fini(&other.claim);
    }
}
