/* Host memory for tensors. Large blocks are mappings of their own, so that releasing one gives it
 * back to the system. Any thread. */
#ifndef DREF_BACKENDS_CPU_PAGES_H
#define DREF_BACKENDS_CPU_PAGES_H

#include <stddef.h>

/* `size` unset bytes, aligned to 64. NULL when memory has run out. */
void *dref_pages_alloc(size_t size);

/* `size` is what `block` was allocated with. Accepts NULL. */
void dref_pages_release(void *block, size_t size);

#endif
