/* The arithmetic of the task language on single values. Folding, binding and the interpreter all
 * use it, so they cannot disagree. */
#ifndef DREF_TASK_NUMBER_H
#define DREF_TASK_NUMBER_H

#include "task/ir.h"

static inline bool dref_dtype_computes_float(dref_dtype dtype)
{
    return dtype == DREF_F32 || dtype == DREF_F64;
}

/* Element `at` of an array of `dtype`, widened; and the narrowing store. */
dref_number dref_number_load(dref_dtype dtype, const void *array, int64_t at);
void dref_number_store(dref_dtype dtype, void *array, int64_t at, dref_number value);

/* What DREF_OP_CAST does to a value of the compute dtype `from`. */
dref_number dref_number_cast(dref_number value, dref_dtype from, dref_dtype storage);

/* An op from DREF_OP_NOT on. `dtype` is that of the operands; an op of one ignores `b`. */
dref_number dref_number_apply(dref_op op, dref_dtype dtype, dref_number a, dref_number b);

/* The total of a reduction of values of the compute dtype `dtype`, before its first step. */
dref_number dref_reducer_identity(dref_reducer reducer, dref_dtype dtype);

/* The values that an expression without loads and reductions depends on. */
typedef struct dref_point {
    const dref_number *parameters;
    const int64_t *indices; /* may be NULL if it uses none */
    const bool *wrapped;    /* or NULL: for each parameter, whether it came of an overflow */
    bool overflowed;        /* set when i64 arithmetic wraps */
} dref_point;

/* `expr` neither reads a tensor nor reduces. */
dref_number dref_expr_evaluate(const dref_expr *expr, dref_point *point);

#endif
