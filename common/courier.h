/* Copies bytes to where another processor is about to read them.
 *
 * If the two share a cache, an ordinary copy is best by far. If they do not, it takes twice as long
 * as one past the caches. That can change at any moment, in a virtual machine unseen, so a courier
 * times its copies and now and then tries the other way. */
#ifndef DREF_COMMON_COURIER_H
#define DREF_COMMON_COURIER_H

#include <stddef.h>

/* A zeroed one is ready. One thread at a time uses it. */
typedef struct dref_courier {
    double costs[2]; /* ns for a byte, lately: through the caches, and past them */
    unsigned copies;
} dref_courier;

void dref_courier_copy(dref_courier *courier, void *target, const void *source, size_t size);

#endif
