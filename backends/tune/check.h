/* Whether a candidate's outputs are the task's.
 *
 * The interpreter would take minutes over a large call. So it vouches only for the first candidate:
 * for all of its outputs if that is cheap, and else for elements drawn at random. Every element of
 * each later candidate is then compared with the first's. */
#ifndef DREF_BACKENDS_TUNE_CHECK_H
#define DREF_BACKENDS_TUNE_CHECK_H

#include "backends/tune/driver.h"

typedef struct dref_checker {
    dref_driver *driver;
    bool has_reference; /* `expected` is a candidate's, and no longer the interpreter's */
    dref_bytes room;

    /* For each output: */
    void *expected[DREF_MAX_ARGUMENTS];
    uint8_t *known[DREF_MAX_ARGUMENTS]; /* which elements the interpreter has given; NULL for all */
    double scale[DREF_MAX_ARGUMENTS];   /* the size of a usual element */
} dref_checker;

/* Runs the interpreter, and fails as that does. A float input that is all zeros would make any
 * candidate look right, so the fork gets made-up values for it. Call `fini` after a failure too. */
dref_status dref_checker_init(dref_checker *checker, dref_driver *driver, dref_error *err);
void dref_checker_fini(dref_checker *checker);

/* Before a checked run: fills the fresh outputs with what is wrong in every element. */
dref_status dref_checker_soil(dref_checker *checker, dref_error *err);

/* After it. A wrong output is `mismatch`, and the message names its first wrong element. */
dref_status dref_checker_judge(dref_checker *checker, dref_error *err);

#endif
