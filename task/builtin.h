/* The built-in operators: task templates, filled in for each rank, axis and dtype. */
#ifndef DREF_TASK_BUILTIN_H
#define DREF_TASK_BUILTIN_H

#include "task/task.h"

typedef struct dref_builtin dref_builtin;

/* Finds a built-in, or fails with `not_found`. Cheap enough to do for every call. */
dref_status dref_builtin_find(const char *name, const dref_builtin **out_builtin, dref_error *err);

const dref_signature *dref_builtin_signature(const dref_builtin *builtin);

#endif
