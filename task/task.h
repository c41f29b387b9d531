/* The task language as other layers see it: text in, a checked task out. */
#ifndef DREF_TASK_TASK_H
#define DREF_TASK_TASK_H

#include "common/status.h"

/* What a caller must know to send a call without asking a worker. */
typedef struct dref_signature {
    size_t min_inputs;
    size_t max_inputs;
    size_t output_count;
    int8_t shares[DREF_MAX_ARGUMENTS]; /* for each output, the input that it overwrites, or -1 */
} dref_signature;

/* A parsed and checked task with its attrs set. Immutable. */
typedef struct dref_task dref_task;

/* Reads task `name` from `text`; `name` may be NULL if the text holds only one. Bad text is
 * `invalid_argument` with line and column; a false assertion on constants is `assertion`. Pins
 * (attr.h) may be among the attrs. Nothing is borrowed. */
dref_status dref_task_create(const char *text, const char *name, const dref_attr *attrs,
                             size_t attr_count, dref_task **out_task, dref_error *err);
void dref_task_destroy(dref_task *task);

const char *dref_task_name(const dref_task *task);
const dref_signature *dref_task_signature(const dref_task *task);

/* The name of input `index`, and whether it is a scalar and not a tensor. */
const char *dref_task_input_name(const dref_task *task, size_t index);
bool dref_task_input_is_scalar(const dref_task *task, size_t index);

/* An argument of a call, without its data. */
typedef struct dref_task_arg {
    dref_type type;     /* if a tensor */
    dref_scalar scalar; /* its kind is DREF_KIND_TENSOR for a tensor */
} dref_task_arg;

#endif
