/* The tasks that a text holds. */
#ifndef DREF_TASK_CATALOGUE_H
#define DREF_TASK_CATALOGUE_H

#include "common/bytes.h"

/* Appends their names, each ended by a NUL. It checks only the syntax. */
dref_status dref_catalogue_tasks(const char *text, dref_bytes *names, size_t *out_count,
                                 dref_error *err);

#endif
