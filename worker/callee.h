/* What a CALL or a TUNE asks for. */
#ifndef DREF_WORKER_CALLEE_H
#define DREF_WORKER_CALLEE_H

#include "worker/step.h"

/* Large, so only the parts in use are ever set. It borrows from the step. */
typedef struct dref_callee {
    dref_plan_request request;
    size_t first; /* the input that is argument 0 */
    dref_task_arg args[DREF_MAX_ARGUMENTS];
    dref_memory *inputs[DREF_MAX_ARGUMENTS]; /* NULL for a scalar */
} dref_callee;

/* The step's inputs must be set. */
dref_status dref_callee_init(dref_callee *callee, const dref_step *step, dref_error *err);

#endif
