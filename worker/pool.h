/* Counted buffers of device memory, recycled by size class, under a limit. Executor thread only. */
#ifndef DREF_WORKER_POOL_H
#define DREF_WORKER_POOL_H

#include "backends/backend.h"
#include "worker/account.h"

typedef struct dref_pool dref_pool;

typedef struct dref_buffer {
    dref_memory *memory;
    uint64_t serial; /* stands for `memory`; unlike its address, it is never given again */
    size_t size;
    size_t references;
    dref_pool *pool;
    dref_charge charge;
    struct dref_buffer *next_idle;
} dref_buffer;

/* `limit` bounds the sizes of the buffers in use, added up. */
dref_status dref_pool_create(dref_backend *backend, uint64_t limit, dref_pool **out_pool,
                             dref_error *err);

/* All buffers must have been released. Accepts NULL. */
void dref_pool_destroy(dref_pool *pool);

/* Has the buffers that are allocated from now on charged to `account`, which may be NULL. */
void dref_pool_bill(dref_pool *pool, dref_account *account);

/* A buffer with one reference and unspecified contents. `size` may be zero. */
dref_status dref_pool_alloc(dref_pool *pool, size_t size, dref_buffer **out_buffer,
                            dref_error *err);

/* If the buffer with this serial has lately become idle, the next request of `size` gets it. */
void dref_pool_prefer(dref_pool *pool, size_t size, uint64_t serial);

/* Gives idle buffers back to the system. On a GPU it waits for all queued work. */
void dref_pool_trim(dref_pool *pool);
bool dref_pool_can_trim(const dref_pool *pool);

uint64_t dref_pool_used_bytes(const dref_pool *pool);
uint64_t dref_pool_idle_bytes(const dref_pool *pool);

static inline dref_buffer *dref_buffer_retain(dref_buffer *buffer)
{
    buffer->references++;
    return buffer;
}

/* Accepts NULL. */
void dref_buffer_release(dref_buffer *buffer);

#endif
