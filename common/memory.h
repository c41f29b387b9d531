/* Host memory. All of dref allocates through these, so that tests can fail each call in turn.
 * They return NULL only when memory has run out; a size of zero is fine. */
#ifndef DREF_COMMON_MEMORY_H
#define DREF_COMMON_MEMORY_H

#include <stddef.h>

void *dref_malloc(size_t size);
void *dref_calloc(size_t count, size_t size);
void *dref_realloc(void *memory, size_t size);
char *dref_strdup(const char *text);
void dref_dealloc(void *memory);

#endif
