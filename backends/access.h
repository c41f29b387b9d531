/* How a task's expressions move through memory as its indices step. Sets of indices are bits, as
 * in dref_expr. */
#ifndef DREF_BACKENDS_ACCESS_H
#define DREF_BACKENDS_ACCESS_H

#include "task/ir.h"

static inline uint32_t dref_index_bit(int index)
{
    return UINT32_C(1) << index;
}

static inline bool dref_expr_uses(const dref_expr *expr, int index)
{
    return (expr->indices & dref_index_bit(index)) != 0;
}

/* True if the i64 `expr` changes by a fixed amount with each step of each of `indices`. */
bool dref_expr_is_affine(const dref_expr *expr, uint32_t indices);

/* True if the i64 `expr` is `index` plus something that does not use it. */
bool dref_expr_counts_up(const dref_expr *expr, int index);

/* True if each step of `index` moves `access` to the next element in memory. */
bool dref_access_is_contiguous(const dref_access *access, int index);

/* The loads in `expr` that are contiguous in `index`. */
int dref_expr_contiguous_loads(const dref_expr *expr, int index);

/* Those outside any reduction that are contiguous in `along`, and jump with `across`. */
int dref_expr_crossing_loads(const dref_expr *expr, int along, int across);

/* Marks the sites that a kernel checks as it runs: those that a binding might fail to prove though
 * they are in range. A launch in which any other site is unproved is all but sure to fault. */
void dref_sites_mark_doubtful(const dref_typed_task *task, bool *out_doubtful);

#endif
