/* Parts of a task, as text in the task language. */
#ifndef DREF_TASK_SPELL_H
#define DREF_TASK_SPELL_H

#include "common/bytes.h"
#include "task/ir.h"

/* Appends the tokens of `span` on one line, without comments. */
void dref_spell_span(const char *source, dref_span span, dref_bytes *text);

/* Appends `expr`, which neither reads a tensor nor reduces. Index k is `index_prefix` and k. */
void dref_spell_expr(const dref_typed_task *typed, const dref_expr *expr, const char *index_prefix,
                     dref_bytes *text);

#endif
