/* A tuner's driver that does what a test tells it to. Its kernels are the interpreter, its clock
 * moves only by their costs, and it asserts that the search keeps to the contracts of driver.h. */
#ifndef DREF_TESTS_BACKENDS_SCRIPTED_DRIVER_H
#define DREF_TESTS_BACKENDS_SCRIPTED_DRIVER_H

#include "backends/tune/tune.h"
#include "tests/unit/backends/rig.h"

enum {
    SCRIPTED_MAX_MISHAPS = 8,
    SCRIPTED_COMPILE_NS = 100 * DREF_MILLISECOND,
};

/* Its knobs. `a` takes 1, 2 or 4; `b` 1, 2 or 3; `idle` 1, and is not in the search space. */
enum {
    KNOB_A = 1,
    KNOB_B,
    KNOB_IDLE,
};

typedef enum flaw {
    FLAW_NONE,
    FLAW_ONE_ELEMENT, /* the last element is off by `error` */
    FLAW_MISPLACED,   /* the last element has the first one's value */
    FLAW_UNWRITTEN,   /* it writes nothing */
} flaw;

/* What befalls one setting: a flaw, or else a failure. */
typedef struct mishap {
    const char *setting; /* NULL ends the list */
    dref_phase phase;
    dref_status cause;
    dref_culprit culprit;
    int spared; /* times that it passes the phase first */
    flaw flaw;
    float error;
} mishap;

typedef struct scripted_driver scripted_driver;

struct scripted_driver {
    dref_driver base;

    /* The script, which a test may change after `init`. */
    dref_generator generator;
    int threads;
    const char *seeds[DREF_MAX_SEEDS];
    mishap mishaps[SCRIPTED_MAX_MISHAPS];
    int64_t (*cost_ns)(scripted_driver *self, const dref_setting *setting);

    /* What has happened. */
    int64_t clock_ns;
    int compiles;
    int relinks;
    int runs;
    int live_kernels;
    int forks;
    dref_error poison; /* its code is DREF_OK in a healthy device */

    call call;
    bound_call bound;
    void *fork[RIG_MAX_TENSORS];
    void *lent;
    const dref_kernel *ready; /* of the latest preflight */
    const dref_kernel *unsynced;
    dref_culprit culprit;
};

/* The task has one tensor input, one f32 output, and no let. */
void scripted_driver_init(scripted_driver *self, const char *task, const char *arguments);

/* Asserts that no kernel or fork is left. */
void scripted_driver_fini(scripted_driver *self);

#endif
