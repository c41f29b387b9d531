/* The sizes of a schedule's loops in one launch. Nothing here allocates. */
#ifndef DREF_BACKENDS_EXTENT_H
#define DREF_BACKENDS_EXTENT_H

#include "backends/schedule.h"
#include "task/binding.h"

/* The steps of `nest`, at most INT64_MAX. `indices` holds the outer indices that its bounds use,
 * and may be NULL if they are uniform. */
int64_t dref_nest_steps(dref_nest nest, const dref_binding *binding, const int64_t *indices);

/* Sets the nest's own entries of `indices` to those of its step number `step`. */
void dref_nest_locate(dref_nest nest, const dref_binding *binding, int64_t step, int64_t *indices);

/* The steps of `loop` at these outer indices, or a guess if only the data knows them. */
int64_t dref_loop_guess(const dref_loop *loop, const dref_binding *binding, const int64_t *indices);

/* For each of the statement's loops, a number of steps that no launch goes beyond: the loop has no
 * more, or one of those faults. It is exact for a uniform bound. */
void dref_statement_limits(const dref_statement *statement, const dref_binding *binding,
                           int64_t *out_limits);

/* False if the launch is sure to write each element of a tensor before anything reads it. */
bool dref_tensor_needs_zeros(int tensor, const dref_binding *binding);

/* True if `access`, which is contiguous in `index`, lies a multiple of `width` elements into its
 * tensor whenever `index` is such a multiple. */
bool dref_access_is_aligned(const dref_access *access, int index, int width,
                            const dref_binding *binding);

/* A rough count of a statement's operations, for deciding whether to share it out. */
double dref_statement_work(const dref_statement *statement, const dref_binding *binding);

/* True if a kernel made from `schedule` checks every site that `binding` has left unproved. */
bool dref_schedule_serves(const dref_schedule *schedule, const dref_binding *binding);

#endif
