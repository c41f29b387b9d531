#include "backends/cpu/pages.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/memory.h"

enum {
    ALIGNMENT = 64,
    SMALLEST_MAPPING = 128 << 10,
    HUGE_PAGE = 2 << 20,
    SHELF_SIZE = 16 * HUGE_PAGE,
};

/* The byte before a small block says how far back its allocation starts. */
static void *alloc_small(size_t size)
{
    unsigned char *start = dref_malloc(size + ALIGNMENT);
    if (!start)
        return NULL;

    unsigned char gap = ALIGNMENT - (uintptr_t)start % ALIGNMENT;
    start[gap - 1] = gap;
    return start + gap;
}

static char *map(size_t size)
{
    void *block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return block == MAP_FAILED ? NULL : block;
}

static size_t in_whole_pages(size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (size + page - 1) / page * page;
}

/* Huge pages spare a streaming kernel its TLB misses. The block starts on one, and its last part
 * stays in small pages, so no more is resident than was asked for. */
static void *alloc_huge(size_t size)
{
    size = in_whole_pages(size);
    char *start = map(size + HUGE_PAGE);
    if (!start)
        return NULL;

    size_t gap = -(uintptr_t)start % HUGE_PAGE;
    if (gap > 0)
        munmap(start, gap);
    munmap(start + gap + size, HUGE_PAGE - gap);
    madvise(start + gap, size, MADV_HUGEPAGE);
    return start + gap;
}

void *dref_pages_alloc(size_t size)
{
    if (size < SMALLEST_MAPPING)
        return alloc_small(size);
    if (size < HUGE_PAGE)
        return map(size);
    return size <= SIZE_MAX / 2 ? alloc_huge(size) : NULL;
}

void *dref_shelf_alloc(dref_shelf *shelf, size_t size)
{
    if (size < SMALLEST_MAPPING || size >= HUGE_PAGE)
        return dref_pages_alloc(size);

    size = in_whole_pages(size);
    if (size > shelf->room) {
        dref_shelf_clear(shelf);
        if (!(shelf->next = alloc_huge(SHELF_SIZE)))
            return map(size);
        shelf->room = SHELF_SIZE;
    }

    char *block = shelf->next;
    shelf->next += size;
    shelf->room -= size;
    return block;
}

void dref_shelf_clear(dref_shelf *shelf)
{
    if (shelf->room > 0)
        munmap(shelf->next, shelf->room);
    *shelf = (dref_shelf){0};
}

void dref_pages_release(void *block, size_t size)
{
    unsigned char *bytes = block;
    if (!block)
        return;

    if (size < SMALLEST_MAPPING)
        dref_dealloc(bytes - bytes[-1]);
    else
        munmap(block, size);
}
