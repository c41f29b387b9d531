/* Reading what a caller knows of a task's dummy arguments. */
#ifndef DREF_TASK_GIVENS_H
#define DREF_TASK_GIVENS_H

#include "task/dummy.h"

/* NULL if `name` is not given. */
const dref_scalar *dref_given_find(const dref_dummy_request *request, const char *name);

/* True if `given` is a tensor's whole type. It may be NULL. */
bool dref_given_spells_type(const dref_scalar *given);

/* Checks the givens, gives `args` their dtypes and ranks, and types the task for them without
 * fusing it. The caller destroys `out_typed`, after a failure too. */
dref_status dref_givens_read(const dref_dummy_request *request, dref_task_arg *args,
                             dref_typed_task **out_typed, dref_error *err);

#endif
