/* The built-in operators: task templates, filled in for each rank, axis and dtype. */
#ifndef DREF_TASK_BUILTIN_H
#define DREF_TASK_BUILTIN_H

#include "common/bytes.h"
#include "task/task.h"

typedef struct dref_builtin dref_builtin;

/* Finds a built-in, or fails with `not_found`. Cheap enough to do for every call. */
dref_status dref_builtin_find(const char *name, const dref_builtin **out_builtin, dref_error *err);

const dref_signature *dref_builtin_signature(const dref_builtin *builtin);

/* One call of a built-in, as a call of an ordinary task. A zeroed instance is ready, and one that
 * is used again keeps its memory.
 *
 * The task sees each tensor with its axes merged or padded, which moves no byte: `linear` is always
 * [M, K] by [N, K]. So one text, and one kernel, serves all sizes and most ranks. */
typedef struct dref_instance {
    dref_bytes text; /* one task with the attrs filled in; equal texts are equal tasks */
    dref_task_arg args[DREF_MAX_ARGUMENTS]; /* the call's, one for one, as the task takes them */
    dref_type output; /* as the caller sees it; the task's one output has the same bytes */
} dref_instance;

/* Checks the attrs and arguments of a call, and fills in `instance`. Parses nothing. Errors name
 * the built-in and the caller's own shapes. */
dref_status dref_builtin_instantiate(const dref_builtin *builtin, const dref_attr *attrs,
                                     size_t attr_count, const dref_task_arg *args, size_t arg_count,
                                     dref_instance *instance, dref_error *err);
void dref_instance_fini(dref_instance *instance);

#endif
