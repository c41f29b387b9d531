/* Inverse maps: from an element of a tensor back to the one step of some loops that reads it. They
 * are derived where the subscripts permute, split and merge axes. */
#ifndef DREF_TASK_INVERSE_H
#define DREF_TASK_INVERSE_H

#include "task/source.h"

/* An element of a tensor with these sizes. */
typedef struct dref_tensor_element {
    int rank;
    const dref_expr *subscripts[DREF_MAX_RANK];
    const dref_expr *sizes[DREF_MAX_RANK];
} dref_tensor_element;

/* Some axes and some loops that count through the same numbers. Both lists are innermost first. */
typedef struct dref_axis_group {
    int axis_count;
    int axes[DREF_MAX_RANK];
    int loop_count;
    int loops[DREF_MAX_LOOP_DEPTH];
} dref_axis_group;

/* An axis or a loop that is in no group has size 1. */
typedef struct dref_inverse {
    int group_count;
    dref_axis_group groups[DREF_MAX_RANK];
    bool covers; /* in each group, the product of the bounds is that of the sizes */
} dref_inverse;

/* `bounds` has one entry for each of the `depth` loops around `element`. False if two steps may
 * read one element, or if the subscripts are of another kind. */
bool dref_inverse_derive(const dref_tensor_element *element, const dref_expr *const *bounds,
                         int depth, dref_inverse *out_inverse);

/* Sets the entries of `indices` that belong to the group's loops: they give the step that reads
 * the element at `coordinates`. */
void dref_axis_group_invert(dref_compilation *compilation, const dref_axis_group *group,
                            const dref_tensor_element *coordinates, const dref_expr *const *bounds,
                            const dref_expr **indices);

#endif
