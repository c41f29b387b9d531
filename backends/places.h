/* Where each let of a task lives, once its statements have become kernels. */
#ifndef DREF_BACKENDS_PLACES_H
#define DREF_BACKENDS_PLACES_H

#include "backends/generator.h"
#include "task/place.h"

/* The place of the let `tensor`, given a generator's notes on `task`. Never DREF_LET_AUTO. */
dref_let_place dref_let_place_in(const dref_typed_task *task, int tensor,
                                 const dref_kernel_note *notes, size_t note_count);

#endif
