/* Whether inlining a let makes a task faster. It knows no sizes, so it errs towards memory. */
#ifndef DREF_TASK_WORTH_H
#define DREF_TASK_WORTH_H

#include "task/readers.h"

/* True unless these readers would repeat the let's work, and that work costs more than a load. */
bool dref_let_is_worth_inlining(const dref_typed_task *typed, int number,
                                const dref_readers *readers);

/* True if the outermost reductions of `value` are few, and move through memory in the same way, so
 * that one schedule suits them all. */
bool dref_reductions_are_alike(const dref_expr *value);

#endif
