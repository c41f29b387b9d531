/* Where each let of a task lives, once its statements have become kernels. */
#ifndef DREF_BACKENDS_PLACES_H
#define DREF_BACKENDS_PLACES_H

#include "backends/generator.h"
#include "task/place.h"

/* True if statement `number` must share a kernel with the one before it, since a let that is pinned
 * to scratch is alive between them. */
bool dref_scratch_reaches(const dref_typed_task *task, int number);

/* Fails with `unsupported` if that is so, for a generator that starts a kernel there. */
dref_status dref_scratch_allow_cut(const dref_typed_task *task, int number, dref_error *err);

/* The place of the let `tensor`, given a generator's notes on `task`. Never DREF_LET_AUTO. */
dref_let_place dref_let_place_in(const dref_typed_task *task, int tensor,
                                 const dref_kernel_note *notes, size_t note_count);

#endif
