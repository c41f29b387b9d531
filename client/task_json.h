/* A task's description as JSON. */
#ifndef DREF_CLIENT_TASK_JSON_H
#define DREF_CLIENT_TASK_JSON_H

#include <dref.h>

#include "common/bytes.h"

/* Appends all of `info` but its `json`. If memory runs out, `text` has failed. */
void dref_task_info_write_json(const dref_task_info *info, dref_bytes *text);

#endif
