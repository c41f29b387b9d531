/* Host memory in which a collective holds the tensors of a device that the host cannot address.
 * It is kept for the next one. A zeroed staging is empty. */
#ifndef DREF_WORKER_STAGING_H
#define DREF_WORKER_STAGING_H

#include "worker/item.h"

typedef struct dref_staging {
    char *memory;
    size_t capacity;
} dref_staging;

/* Waits for the device, copies `input` to the host, and makes room there for `output`. Either may
 * be NULL. What it gives lasts until the next call. */
dref_status dref_staging_load(dref_staging *staging, dref_backend *backend, const dref_item *input,
                              const dref_item *output, const char **out_source, char **out_target,
                              dref_error *err);

/* Queues the copy of the target to `output`, which is the one that `load` was given. */
dref_status dref_staging_store(const dref_staging *staging, dref_backend *backend,
                               const dref_item *output, dref_error *err);

/* Leaves it empty. */
void dref_staging_fini(dref_staging *staging);

#endif
