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

/* The same, but it gives up with `timeout` once it has worked out `steps` values. */
dref_status dref_interpret_within(const dref_binding *binding, void *const *inputs,
                                  void *const *outputs, void *scratch, int64_t steps,
                                  dref_error *err);

/* For a launch too large to run: works out elements of the outputs that it draws at random, and
 * what they need of the lets, for about `steps` values. `known` has a zeroed byte for each element
 * of each output, and those of the elements drawn are set. It draws none from a task where an
 * element may be written twice. Unlike the others, it allocates. */
dref_status dref_interpret_sample(const dref_binding *binding, void *const *inputs,
                                  void *const *outputs, void *scratch, int64_t steps,
                                  uint8_t *const *known, dref_error *err);

#endif
