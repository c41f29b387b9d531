/* Many small allocations that end together. A zeroed arena is empty and ready. */
#ifndef DREF_COMMON_ARENA_H
#define DREF_COMMON_ARENA_H

#include <stddef.h>

typedef struct dref_arena {
    struct dref_arena_block *newest;
} dref_arena;

/* Zeroed room for `count` items, aligned for any type. NULL when memory has run out. */
void *dref_arena_alloc(dref_arena *arena, size_t count, size_t size);

/* A NUL-terminated copy of `length` bytes. NULL when memory has run out. */
char *dref_arena_text(dref_arena *arena, const char *text, size_t length);

/* Ends all allocations, but keeps one block so that a steady load allocates nothing. */
void dref_arena_reset(dref_arena *arena);

void dref_arena_fini(dref_arena *arena);

#endif
