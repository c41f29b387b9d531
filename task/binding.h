/* A typed task with the sizes and scalars of one launch: symbols solved, assertions decided and
 * subscripts proved in range where they can be. */
#ifndef DREF_TASK_BINDING_H
#define DREF_TASK_BINDING_H

#include "task/ir.h"

enum {
    DREF_SCRATCH_ALIGNMENT = 64
};

typedef struct dref_binding {
    /* The task that was bound; or its `written`, where this launch lacks a proof that it needs. */
    const dref_typed_task *typed;
    dref_number *parameters; /* one for each of the task's */
    bool *wrapped;           /* likewise: it is a let whose arithmetic overflowed */
    dref_type *types;        /* one for each tensor, all accepted by dref_type_size */

    /* One for each site: true if it was not proved, and must be checked wherever it is used. */
    bool *checked;
    /* True if only sites that are `from_data` are checked. Which those are never depends on a
     * launch, so a fast kernel can check just them and serve every such binding. */
    bool proved;

    /* A layout of the lets that are not inlined, in one block of memory. */
    size_t *scratch_offsets; /* one for each tensor; only those of lets are set */
    size_t scratch_size;
} dref_binding;

/* Binds `args` to `typed`, which must outlive the result. Allocates once. Fails with
 * `invalid_argument` if the arguments do not fit the signature, `assertion`, `out_of_range` if an
 * unguarded subscript is certain to leave its axis, or `out_of_memory`. */
dref_status dref_binding_create(const dref_typed_task *typed, const dref_task_arg *args,
                                size_t arg_count, int32_t worker_rank, int32_t num_workers,
                                dref_binding **out_binding, dref_error *err);
void dref_binding_destroy(dref_binding *binding);

/* Binds other arguments to the same `typed`, in place. After a failure the binding is good only for
 * another try. */
dref_status dref_binding_renew(dref_binding *binding, const dref_typed_task *typed,
                               const dref_task_arg *args, size_t arg_count, int32_t worker_rank,
                               int32_t num_workers, dref_error *err);

/* Whether a launch can meet a subscript that is out of range. */
bool dref_binding_may_fault(const dref_binding *binding);

/* Fails with `assertion`, and a line and column, if an assertion is false whatever the arguments.
 */
dref_status dref_constant_assertions_decide(const dref_typed_task *typed, dref_error *err);

/* The value of the parameter for a scalar that was declared as `storage`. */
dref_number dref_scalar_number(const dref_scalar *scalar, dref_dtype storage);

/* The value of an expression that is uniform. */
dref_number dref_binding_evaluate(const dref_binding *binding, const dref_expr *expr);

/* Fails with `out_of_range`, saying that the subscript at `site` came to `value`. */
dref_status dref_binding_fault(const dref_binding *binding, int site, int64_t value,
                               dref_error *err);

#endif
