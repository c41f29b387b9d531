/* Host memory for tensors. Large blocks are mappings of their own, so that releasing one gives it
 * back to the system. Any thread. */
#ifndef DREF_BACKENDS_CPU_PAGES_H
#define DREF_BACKENDS_CPU_PAGES_H

#include <stddef.h>

/* `size` unset bytes, aligned to 64. NULL when memory has run out. */
void *dref_pages_alloc(size_t size);

/* Address space in huge pages, from which blocks smaller than one are cut in turn. A block owns its
 * part, and is released like any other. It starts zeroed. One thread at a time. */
typedef struct dref_shelf {
    char *next;
    size_t room;
} dref_shelf;

/* As dref_pages_alloc, but a block of middling size shares its huge pages with others. */
void *dref_shelf_alloc(dref_shelf *shelf, size_t size);

/* Gives back what no block has taken. */
void dref_shelf_clear(dref_shelf *shelf);

/* `size` is what `block` was allocated with. Accepts NULL. */
void dref_pages_release(void *block, size_t size);

#endif
