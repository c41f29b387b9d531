/* A temporary folder that is the working folder of each test. */
#ifndef DREF_TESTS_SCRATCH_H
#define DREF_TESTS_SCRATCH_H

#include "tests/unit/support.h"

/* For tcase_add_checked_fixture. Leaving also requires that no memory or file is still held. */
void scratch_enter(void);
void scratch_leave(void);

void scratch_write(const char *path, const void *bytes, size_t size);

/* The number of entries in a folder. */
int scratch_count(const char *path);

#endif
