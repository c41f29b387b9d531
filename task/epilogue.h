/* A statement that has taken in a let with a reduction is that reduction's *epilogue*. It runs
 * through the let's elements in their order, and stores through the inverse map. */
#ifndef DREF_TASK_EPILOGUE_H
#define DREF_TASK_EPILOGUE_H

#include "task/inverse.h"

/* True if `statement`, each step of which works out the element `source`, can take that order. */
bool dref_epilogue_can_reorder(const dref_typed_task *typed, const dref_statement *statement,
                               const dref_tensor_element *source);

/* Gives it that order, if it can take it. */
void dref_epilogue_reorder(dref_compilation *compilation, const dref_typed_task *typed,
                           dref_statement *statement, const dref_tensor_element *source);

#endif
