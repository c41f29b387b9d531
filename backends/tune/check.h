/* Whether a candidate's outputs are the task's.
 *
 * The interpreter would take minutes over a large call. So it vouches only for the first candidate:
 * for all of its outputs if that is cheap, and else for elements drawn at random. Every element of
 * each later candidate is then compared with the first's. */
#ifndef DREF_BACKENDS_TUNE_CHECK_H
#define DREF_BACKENDS_TUNE_CHECK_H

#include "backends/tune/driver.h"
#include "backends/tune/yardstick.h"

/* Which float inputs get made-up values in the fork. One that an output shares never does. */
typedef enum dref_make_up {
    DREF_MAKE_UP_CONSTANTS, /* all elements are the same, so most wrong candidates would look right
                             */
    DREF_MAKE_UP_NONE,
    DREF_MAKE_UP_ALL,
} dref_make_up;

typedef struct dref_checker {
    dref_driver *driver;
    bool has_reference; /* `expected` is a candidate's, and no longer the interpreter's */
    bool has_made_up;   /* the value of an input */
    dref_bytes room;

    /* For each output: */
    void *expected[DREF_MAX_ARGUMENTS]; /* the fork's */
    uint8_t *known[DREF_MAX_ARGUMENTS]; /* which elements the interpreter has given; NULL for all */
    dref_yardstick yardsticks[DREF_MAX_ARGUMENTS]; /* of floats, once there is a reference */
} dref_checker;

/* Runs the interpreter, and fails as that does. Call `fini` after a failure too. */
dref_status dref_checker_init(dref_checker *checker, dref_driver *driver, dref_make_up make_up,
                              dref_error *err);
void dref_checker_fini(dref_checker *checker);

/* Before a checked run: fills the fresh outputs with what is wrong in every element. */
dref_status dref_checker_soil(dref_checker *checker, dref_error *err);

/* After it. A wrong output is `mismatch`, and the message names its first wrong element. So are
 * outputs that hold nothing but NaNs, which could show no error. */
dref_status dref_checker_judge(dref_checker *checker, dref_error *err);

#endif
