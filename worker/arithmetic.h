/* Arithmetic on numbers that registers hold, such as a program's parameters. The host does it, and
 * the result is a number too. */
#ifndef DREF_WORKER_ARITHMETIC_H
#define DREF_WORKER_ARITHMETIC_H

#include "worker/step.h"

/* Whether the step, a CALL whose inputs are set, is such arithmetic. */
bool dref_is_arithmetic(const dref_step *step);

/* Two integers give an integer, unless they are divided. One that overflows is `out_of_range`. */
dref_status dref_arithmetic_run(const dref_step *step, dref_item *out_result, dref_error *err);

#endif
