/* Fusion: a rewrite of a typed task that does without the memory of some lets. */
#ifndef DREF_TASK_FUSE_H
#define DREF_TASK_FUSE_H

#include "task/ir.h"

/* Inlines the lets that are pinned so, and those that gain by it. A pin that cannot be obeyed is
 * `unsupported`. After a failure, `typed` can only be destroyed. */
dref_status dref_typed_task_fuse(dref_typed_task *typed, dref_error *err);

#endif
