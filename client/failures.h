/* The failures that a session has heard of and its user has not, for sync to report.
 *
 * They are kept in the client because only it knows what reached the user: the answer to a wait
 * that timed out was never seen. A zeroed list is empty and ready. */
#ifndef DREF_CLIENT_FAILURES_H
#define DREF_CLIENT_FAILURES_H

#include "common/map.h"

typedef struct dref_failures {
    dref_map unseen;    /* errors, by root */
    dref_map counted;   /* the roots of further unseen ones */
    bool uncounted;     /* and there were more still */
    bool lacked_memory; /* for one of those */
    dref_map seen[2];   /* recent roots, and those before them: a slower rank may yet report one */
} dref_failures;

void dref_failures_add(dref_failures *failures, const dref_error *failure);
void dref_failures_see(dref_failures *failures, uint64_t root);

/* Reports the earliest unseen failure, which is then seen; or returns DREF_OK. */
dref_status dref_failures_take(dref_failures *failures, dref_error *err);

void dref_failures_fini(dref_failures *failures);

#endif
