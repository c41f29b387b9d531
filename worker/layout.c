/* Each block goes into the lowest gap that holds it. A program's temporaries are mostly of a few
 * sizes and short-lived, so that wastes little, and reuses the memory that is likeliest cached. */
#include "worker/layout.h"

#include "backends/backend.h"

static size_t end_of(const dref_extent *block)
{
    return block->offset + ((block->size + DREF_VIEW_ALIGNMENT - 1) & -(size_t)DREF_VIEW_ALIGNMENT);
}

/* `link` starts the blocks that may be alive, by rising offset. The dead are dropped in passing. */
static void place(dref_extent **link, dref_extent *block)
{
    block->offset = 0;
    for (dref_extent *other; (other = *link);) {
        if (other->dies < block->born) {
            *link = other->above;
        } else if (end_of(block) <= other->offset) {
            break;
        } else {
            block->offset = end_of(other);
            link = &other->above;
        }
    }

    block->above = *link;
    *link = block;
}

size_t dref_layout_arena(dref_extent *first)
{
    dref_extent *lowest = NULL;
    size_t size = 0;
    for (dref_extent *block = first; block; block = block->next) {
        place(&lowest, block);
        size = DREF_MAX_OF(size, end_of(block));
    }
    return size;
}
