/* Makes the expressions of a typed task, folding constants. Operands already have the dtypes that
 * ir.h asks for. No result is NULL: after a failure it is a constant. */
#ifndef DREF_TASK_BUILD_H
#define DREF_TASK_BUILD_H

#include "task/source.h"

const dref_expr *dref_build_constant(dref_compilation *compilation, dref_dtype dtype,
                                     dref_number value);
const dref_expr *dref_build_integer(dref_compilation *compilation, int64_t value);
const dref_expr *dref_build_parameter(dref_compilation *compilation, dref_dtype dtype,
                                      int parameter);
const dref_expr *dref_build_index(dref_compilation *compilation, int index);

/* These copy the access and the reduction, but not the reduction's loops. */
const dref_expr *dref_build_load(dref_compilation *compilation, dref_dtype storage,
                                 const dref_access *access);
const dref_expr *dref_build_reduce(dref_compilation *compilation, const dref_reduce *reduce);

const dref_expr *dref_build_select(dref_compilation *compilation, const dref_expr *condition,
                                   const dref_expr *a, const dref_expr *b);

/* Gives `operand` itself where it already has the dtype `storage`. */
const dref_expr *dref_build_cast(dref_compilation *compilation, dref_dtype storage,
                                 const dref_expr *operand);

/* An op from DREF_OP_NOT on. `b` is NULL for one of one operand. */
const dref_expr *dref_build_op(dref_compilation *compilation, dref_op op, const dref_expr *a,
                               const dref_expr *b);

#endif
