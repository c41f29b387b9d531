/* The inverse maps of a whole task: where each element of an input lands in the outputs. */
#ifndef DREF_TASK_LANDING_H
#define DREF_TASK_LANDING_H

#include "task/inverse.h"

typedef enum dref_landing_kind {
    DREF_LANDS_NOWHERE,   /* the tensor does not depend on the input */
    DREF_LANDS_ONCE,      /* each element of the input goes into one element of it, at most */
    DREF_LANDS_OTHERWISE, /* in several, or in a way that is not derived */
} dref_landing_kind;

typedef struct dref_landing {
    dref_landing_kind kind;
    dref_tensor_element element; /* if it lands once: index k is the input element's subscript k */
} dref_landing;

/* Follows the tensor `input` through a task that has not been fused. Gives one landing for each of
 * its tensors, or NULL after a failure. */
const dref_landing *dref_landings_find(dref_compilation *compilation, const dref_typed_task *typed,
                                       int input);

#endif
