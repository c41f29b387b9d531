/* Proves subscripts in range, for the parameters of one binding. */
#ifndef DREF_TASK_PROVER_H
#define DREF_TASK_PROVER_H

#include "task/binding.h"

/* Sets the parameters that are extents of lets. All others must be set. */
void dref_prove_extents(dref_binding *binding);

/* Sets `checked` and `proved`, from the parameters and types. Fails with `out_of_range` only if it
 * finds a step at which an unguarded subscript leaves its axis. */
dref_status dref_prove_subscripts(dref_binding *binding, dref_error *err);

#endif
