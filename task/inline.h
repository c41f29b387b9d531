/* Copies a let's value into a statement that reads it. */
#ifndef DREF_TASK_INLINE_H
#define DREF_TASK_INLINE_H

#include "task/inverse.h"

/* The element of a let that each step of a statement works out, having taken that let in. */
typedef struct dref_producer {
    bool exists;
    dref_tensor_element element;
} dref_producer;

typedef struct dref_inlining {
    const dref_statement *definition;
    const dref_producer *definition_source;
    const dref_statement *reader;
    bool loads_are_equal; /* and outside any reduction, so that they can share one copy */

    /* Of the last copy that was made. */
    const dref_expr *copy;
    dref_producer source; /* the definition's, if it has one; else the let's own element */
    bool needs_condition; /* some copy may lie beyond a row's bound */
} dref_inlining;

/* Gives the reader with a copy in place of each load. It is right wherever those loads are in
 * range. False if it would nest too deep. */
bool dref_inline(dref_compilation *compilation, dref_inlining *inlining,
                 dref_statement *out_statement);

#endif
