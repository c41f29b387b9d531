/* The interpreter, which defines what a task computes. */
#ifndef DREF_TASK_INTERPRETER_H
#define DREF_TASK_INTERPRETER_H

#include "task/binding.h"

/* Runs one launch on host memory, on the calling thread, and allocates nothing. `inputs` and
 * `outputs` are in the call's order; the entries of scalars and of shared inputs are not used.
 * `scratch` has the binding's `scratch_size`. Fresh outputs and scratch may hold garbage.
 *
 * Every subscript is checked, proved or not. The only failure is `out_of_range`, which may leave
 * the outputs partly written. */
dref_status dref_interpret(const dref_binding *binding, void *const *inputs, void *const *outputs,
                           void *scratch, dref_error *err);

#endif
