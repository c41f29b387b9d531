/* Follows a search by its PROGRESS, so that one which never answers still ends with a table. */
#ifndef DREF_CLIENT_FOLLOWER_H
#define DREF_CLIENT_FOLLOWER_H

#include "client/findings.h"

/* One that has only its `progress` is ready. News that finds no memory is dropped. */
typedef struct dref_follower {
    dref_progress progress;
    json_t *searches; /* or NULL: one for each worker that has tried a candidate, by rank */
} dref_follower;

void dref_follower_fini(dref_follower *follower);

/* Notes one PROGRESS, and passes it on. */
void dref_follower_hear(dref_follower *follower, dref_view json);

/* What was heard, as findings of a session's search or of a tool's. NULL if that is nothing. */
dref_findings *dref_follower_sum_up(const dref_follower *follower, bool is_tool);

#endif
