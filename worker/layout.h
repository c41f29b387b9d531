/* Lays blocks out in one arena, so that those alive at the same time do not overlap. */
#ifndef DREF_WORKER_LAYOUT_H
#define DREF_WORKER_LAYOUT_H

#include "common/status.h"

typedef struct dref_extent {
    size_t size;
    size_t born; /* the first step that uses it, and the last */
    size_t dies;
    struct dref_extent *next; /* in order of birth */

    size_t offset;             /* the result: a multiple of DREF_VIEW_ALIGNMENT */
    struct dref_extent *above; /* the layout's own */
} dref_extent;

/* Sets the offsets, and returns the arena's size. The blocks must fit in memory together. */
size_t dref_layout_arena(dref_extent *first);

#endif
