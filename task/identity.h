/* What makes two typed tasks the same to a generator. */
#ifndef DREF_TASK_IDENTITY_H
#define DREF_TASK_IDENTITY_H

#include "common/bytes.h"
#include "task/ir.h"

/* Appends the structure of `typed` to `key`: its tensors' roles, dtypes and sizes, its parameters
 * and its statements. Names, layout of the text and assertions are left out. Equal bytes mean equal
 * structure, on any host. */
void dref_typed_task_identify(const dref_typed_task *typed, dref_bytes *key);

#endif
