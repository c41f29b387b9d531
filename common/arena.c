#include "common/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <string.h>

#include "common/memory.h"
#include "common/status.h"

enum {
    BLOCK_SIZE = 16 << 10
};

typedef struct dref_arena_block {
    struct dref_arena_block *older;
    size_t used;
    size_t capacity;
    alignas(max_align_t) char bytes[];
} block;

void *dref_arena_alloc(dref_arena *arena, size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total) || total > SIZE_MAX / 2)
        return NULL;
    total = (total + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);

    block *newest = arena->newest;
    if (!newest || newest->capacity - newest->used < total) {
        size_t capacity = DREF_MAX_OF(total, (size_t)BLOCK_SIZE);
        newest = dref_malloc(sizeof *newest + capacity);
        if (!newest)
            return NULL;
        *newest = (block){.older = arena->newest, .capacity = capacity};
        arena->newest = newest;
    }

    void *memory = newest->bytes + newest->used;
    newest->used += total;
    return memset(memory, 0, total);
}

char *dref_arena_text(dref_arena *arena, const char *text, size_t length)
{
    char *copy = dref_arena_alloc(arena, length + 1, 1);
    if (copy && length > 0)
        memcpy(copy, text, length);
    return copy;
}

void dref_arena_reset(dref_arena *arena)
{
    while (arena->newest && arena->newest->older) {
        block *older = arena->newest->older;
        dref_dealloc(arena->newest);
        arena->newest = older;
    }
    if (arena->newest)
        arena->newest->used = 0;
}

void dref_arena_fini(dref_arena *arena)
{
    dref_arena_reset(arena);
    dref_dealloc(arena->newest);
    arena->newest = NULL;
}
