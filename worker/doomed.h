/* Sessions whose clients have died, and from where on their commands can no longer matter. The I/O
 * thread adds one ahead of its queued commands, so that the executor can skip them. */
#ifndef DREF_WORKER_DOOMED_H
#define DREF_WORKER_DOOMED_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/map.h"

typedef struct dref_doomed {
    atomic_bool any; /* so that the usual case takes no lock */
    pthread_mutex_t lock;
    dref_map sessions;
} dref_doomed;

void dref_doomed_init(dref_doomed *doomed);
void dref_doomed_fini(dref_doomed *doomed);

/* Without memory this does nothing, and the commands simply run. */
void dref_doomed_add(dref_doomed *doomed, uint64_t session, uint64_t after_sequence);
void dref_doomed_remove(dref_doomed *doomed, uint64_t session);

bool dref_doomed_covers(dref_doomed *doomed, uint64_t session, uint64_t sequence);

#endif
