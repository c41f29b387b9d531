/* All that a search needs of a device, for one call. The CPU and CUDA share device_driver.c, and
 * the tests have a driver of their own, with faults and a clock at their command.
 *
 * Candidates work on a *fork*: they read the call's inputs where they lie, and write only memory of
 * the fork's own. Tensors are numbered as in the binding's task. */
#ifndef DREF_BACKENDS_TUNE_DRIVER_H
#define DREF_BACKENDS_TUNE_DRIVER_H

#include "backends/tune/winner.h"

enum {
    DREF_MAX_UNSYNCED_RUNS = DREF_MAX_RISKS / 2
};

typedef enum dref_culprit {
    DREF_CULPRIT_CANDIDATE,
    DREF_CULPRIT_TOOLCHAIN, /* nothing else would compile either */
    DREF_CULPRIT_DEVICE,    /* its context is dead */
} dref_culprit;

typedef struct dref_failure {
    dref_phase phase;
    dref_error cause;

    /* `classify` sets these. */
    dref_culprit culprit;
    bool may_have_written;
} dref_failure;

typedef struct dref_driver dref_driver;

/* Makes a kernel, or says how far it came. */
typedef dref_status dref_driver_build(dref_driver *driver, const dref_setting *setting,
                                      dref_kernel **out_kernel, dref_phase *out_phase,
                                      dref_error *err);

typedef struct dref_driver_ops {
    dref_device_identity (*identity)(dref_driver *driver);
    dref_status (*capabilities)(dref_driver *driver, dref_search_space *out_space, dref_error *err);

    /* Refuses, without compiling, a setting that does not apply or is beyond the hardware. */
    dref_status (*limits)(dref_driver *driver, const dref_setting *setting, dref_phase *out_phase,
                          dref_error *err);

    /* `relink` is for a setting that has been compiled before, and whose code was kept. */
    dref_driver_build *compile;
    dref_driver_build *relink;
    void (*release)(dref_driver *driver, dref_kernel *kernel);

    /* Has the fork hold the memory that `kernel` needs. It comes before each series of runs. */
    dref_status (*preflight)(dref_driver *driver, dref_kernel *kernel, dref_error *err);

    /* `run` may only queue a launch. `sync` waits for all work, and reports its first fault. */
    dref_status (*run)(dref_driver *driver, dref_kernel *kernel, dref_error *err);
    dref_status (*sync)(dref_driver *driver, dref_error *err);

    /* Follows every failure, and leaves no work queued. */
    void (*classify)(dref_driver *driver, dref_failure *failure);

    /* Undoes what runs have done: each output that shares an input gets the input's value again. */
    dref_status (*roll_back)(dref_driver *driver, dref_error *err);

    /* Gives all of the fork's memory back. The next use begins a new one. */
    void (*drop_fork)(dref_driver *driver);

    /* Takes the device out of service, unless it already is, and fails with the first cause. */
    dref_status (*poison)(dref_driver *driver, const dref_error *cause, dref_error *err);

    /* Gives part of a tensor another value in the fork. It is not an input that an output shares.
     */
    dref_status (*copy_in)(dref_driver *driver, int tensor, size_t offset, dref_view data,
                           dref_error *err);

    /* Shows the host a tensor that no queued work writes, in `room` unless it can see it anyway. */
    dref_status (*copy_out)(dref_driver *driver, int tensor, dref_bytes *room,
                            const void **out_data, dref_error *err);

    /* Host memory for a copy of an output, once for each fork, with which it goes. */
    dref_status (*lend)(dref_driver *driver, int tensor, void **out_data, dref_error *err);

    uint64_t (*memory_in_use)(dref_driver *driver); /* by the fork */
    int64_t (*now_ns)(dref_driver *driver);
} dref_driver_ops;

/* The head of every driver's own structure. */
struct dref_driver {
    const dref_driver_ops *ops;
    const struct dref_binding *binding;
};

#endif
