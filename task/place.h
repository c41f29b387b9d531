/* Where a let lives, and the pins by which a caller forces that. */
#ifndef DREF_TASK_PLACE_H
#define DREF_TASK_PLACE_H

#include "task/syntax.h"

/* The pin "@let:NAME" has the name of a place as its value. */
#define DREF_LET_PIN "@let:"

/* "inlined", "scratch" or "stored"; "auto" for DREF_LET_AUTO. */
const char *dref_let_place_name(dref_let_place place);

/* Counts through the names of a task's lets. NULL after the last. */
const char *dref_let_name(const dref_task *task, int number);

/* Checks a pin that starts with DREF_LET_PIN, and notes it in its let's clause. */
dref_status dref_let_pin(const dref_syntax *syntax, const dref_attr *pin, dref_error *err);

/* The place that the let `name` was pinned to, or DREF_LET_AUTO. */
dref_let_place dref_let_pinned(const dref_syntax *syntax, const char *name);

#endif
