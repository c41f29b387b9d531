/* How far apart two right schedules may leave a float, which differ in the order of their sums.
 *
 * Rounding errors go by the size of a sum's terms, which its result may not show. So an element may
 * differ by a share of its own size plus the size that is usual around it. */
#ifndef DREF_BACKENDS_TUNE_YARDSTICK_H
#define DREF_BACKENDS_TUNE_YARDSTICK_H

#include "task/binding.h"

typedef struct dref_line {
    size_t first; /* element */
    double mean_size;
} dref_line;

typedef struct dref_yardstick {
    const dref_type *type;
    const void *model;
    double share;
    double mean_size;
    dref_line lines[DREF_MAX_RANK]; /* the latest that was measured along each axis */
} dref_yardstick;

/* For a float output. `model` is a value of it that shows which sizes are usual, and must stay. */
dref_yardstick dref_yardstick_of(const dref_binding *binding, int tensor, const void *model);

/* True if element `at` may be `got`. What is not finite must be the same. */
bool dref_yardstick_allows(dref_yardstick *yardstick, size_t at, double got, double expected);

#endif
