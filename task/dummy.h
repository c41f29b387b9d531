/* Arguments made up from sizes alone, so that a task can be built, tuned and timed without data.
 *
 * What the caller knows is a list of *givens*, by name:
 *
 *     M = 128            a symbol
 *     pos = 3            a scalar
 *     w = "q8"           a tensor's dtype; else f32, or i32 for an `int` one
 *     x = "f32[4, 8]"    a tensor's whole type, which gives the symbols in it
 *     num_workers = 4    likewise worker_rank; else the worker is alone
 *
 * `out_args` has room for DREF_MAX_ARGUMENTS, and gets one argument for each input. */
#ifndef DREF_TASK_DUMMY_H
#define DREF_TASK_DUMMY_H

#include "task/binding.h"

typedef struct dref_dummy_request {
    const dref_task *task;
    const dref_attr *givens;
    size_t given_count;
    bool picks_sizes; /* a symbol that is not given is chosen, and is no error */
} dref_dummy_request;

/* What to bind the arguments with. */
int32_t dref_dummy_worker_rank(const dref_dummy_request *request);
int32_t dref_dummy_num_workers(const dref_dummy_request *request);

/* Arguments that bind. Scalars that are not given are 1, or else what makes the assertions hold. If
 * no such values are found, it fails as the binding does. */
dref_status dref_dummy_args(const dref_dummy_request *request, dref_task_arg *out_args,
                            dref_error *err);

/* Fills host memory for the tensor that is input `position`, with the same bytes every time.
 * Floats lie in [-1, 1), or in [0.5, 1.5) where a root, a logarithm or a divisor is made of them.
 * They stay in [0, 1) if they are cast to integers.
 * Integers that become subscripts or bounds spread over values that keep those in range. */
void dref_dummy_fill(const dref_binding *binding, int position, void *data);

#endif
