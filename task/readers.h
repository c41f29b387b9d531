/* How the statements after a let read it: all that decides whether to inline it. */
#ifndef DREF_TASK_READERS_H
#define DREF_TASK_READERS_H

#include "task/inverse.h"

typedef struct dref_readers {
    int load_count;
    int last;         /* the last statement with a load; the let's own if there is none */
    bool from_data;   /* a subscript of some load depends on what a tensor holds, or reduces */
    bool overwritten; /* a tensor that the let reads is written before the last load is made */

    /* One statement makes all the loads, of one element, and no two of its steps read the same. */
    bool once;
    /* Also, it reads outside any reduction, and not only under a condition. */
    bool direct;
    /* Also, it reads every element. */
    bool whole;
    /* The one load is the score of a softmax_mean, and only the columns repeat it. */
    bool is_score;
    /* The bound of the innermost loop around the first load; NULL if there is no loop. */
    const dref_expr *inner_bound;

    /* Each load is in a reduction, and a loop of its statement leaves the element as it is. */
    bool all_reused;
    /* Some load in a reduction may read one element at several steps. */
    bool repeated_in_reduction;
    /* Some load outside any moves with its statement's last loop, and not with some other. */
    bool broadcast;
} dref_readers;

/* Surveys the readers of the let that statement `number` writes. */
dref_readers dref_readers_survey(const dref_typed_task *typed, int number);

/* The element that `access` names, of the let that `definition` writes. */
dref_tensor_element dref_let_element(const dref_statement *definition, const dref_access *access);

/* True if the statement's bounds are certain not to be negative, nor to have overflowed. */
bool dref_statement_has_exact_bounds(const dref_typed_task *typed, const dref_statement *statement);

#endif
