/* This program's own malloc, which libdref, nng, msgpack-c, jansson and the C library all use. */
#ifndef DREF_TESTS_ALLOCATIONS_HEAP_H
#define DREF_TESTS_ALLOCATIONS_HEAP_H

#include <stdbool.h>

/* Fails the `nth` allocation from now, on any thread, and with `for_good` all that follow it. */
void heap_fail(long nth, bool for_good);

/* Fails no more. */
void heap_mend(void);

bool heap_has_failed(void);
long heap_live_blocks(void);

#endif
