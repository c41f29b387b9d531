/* The threads that share a kernel's work. Between jobs they spin briefly, then sleep. */
#ifndef DREF_BACKENDS_CPU_POOL_H
#define DREF_BACKENDS_CPU_POOL_H

#include "common/status.h"

typedef struct dref_thread_pool dref_thread_pool;

/* Does one part of a job. `thread` is below the pool's count, and no two calls at once share it. */
typedef void dref_pool_work(void *context, int64_t part, int thread);

/* `threads` counts the caller's own, so a pool of 1 starts none. */
dref_status dref_thread_pool_create(int threads, dref_thread_pool **out_pool, dref_error *err);
void dref_thread_pool_destroy(dref_thread_pool *pool);

/* Does parts 0 to `parts` - 1, in any order, and returns when all are done. The caller works too,
 * as thread 0. One caller at a time. */
void dref_thread_pool_run(dref_thread_pool *pool, dref_pool_work *work, void *context,
                          int64_t parts);

#endif
