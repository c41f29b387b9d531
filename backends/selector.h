/* How one kind of device is selected for a thread: what stands behind dref_backend.h. */
#ifndef DREF_BACKENDS_SELECTOR_H
#define DREF_BACKENDS_SELECTOR_H

#include "common/status.h"

/* Each entry is optional. */
typedef struct dref_selector {
    dref_status (*select)(int index, dref_error *err); /* `index` is not negative */
    dref_status (*get_index)(int *out_index, dref_error *err);

    /* The thread's selection exactly as it is, even if it is none, or another library's. */
    dref_status (*save)(void **out_saved, dref_error *err);
    dref_status (*restore)(void *saved, dref_error *err);
} dref_selector;

extern const dref_selector dref_cuda_selector;

#endif
