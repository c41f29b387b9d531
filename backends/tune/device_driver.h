/* The tuner's driver for any backend. */
#ifndef DREF_BACKENDS_TUNE_DEVICE_DRIVER_H
#define DREF_BACKENDS_TUNE_DEVICE_DRIVER_H

#include "backends/tune/driver.h"

/* Where a fork's memory comes from. On a worker, it is a fork of the handle table. */
typedef struct dref_fork {
    /* Puts new memory in place of what `slot` had, which is gone after a failure too. */
    dref_status (*put)(void *context, int slot, size_t size, dref_memory **out_memory,
                       dref_error *err);
    void (*drop)(void *context); /* all slots */
    void *context;
} dref_fork;

enum {
    DREF_SCRATCH_SLOT = 2 * DREF_MAX_ARGUMENTS, /* those below are the tensors' */
    DREF_FIRST_LENT_SLOT,
    DREF_FORK_SLOTS = DREF_FIRST_LENT_SLOT + DREF_MAX_ARGUMENTS,
};

typedef struct dref_device_driver {
    dref_driver base;
    dref_backend *backend;
    dref_memory *const *live; /* the call's inputs, which are never written */
    dref_fork fork;

    struct {
        dref_memory *memory;
        size_t size;
    } slots[DREF_FORK_SLOTS];
    void *lent[DREF_MAX_ARGUMENTS]; /* where the host's memory is not the device's */

    /* As launches take them, since the latest preflight. */
    dref_memory *inputs[DREF_MAX_ARGUMENTS];
    dref_memory *outputs[DREF_MAX_ARGUMENTS];
} dref_device_driver;

/* The device must be idle, and all its faults reported: the driver takes later ones for its own.
 * Once the fork is dropped, it holds nothing. */
void dref_device_driver_init(dref_device_driver *driver, dref_backend *backend,
                             const struct dref_binding *binding, dref_memory *const *inputs,
                             dref_fork fork);

#endif
