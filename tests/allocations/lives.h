/* What a client does, in a few lives. Each checks its values, and cleans up however it ends. */
#ifndef DREF_TESTS_ALLOCATIONS_LIVES_H
#define DREF_TESTS_ALLOCATIONS_LIVES_H

#include <stdbool.h>

/* Starts nng, whose start does not survive a failed allocation. */
void prepare_to_live(void);

/* Lives the life of this name, on two workers, with its files in the current folder. False if it
 * was cut short by a failed allocation. Anything else that goes wrong ends the process. */
bool live(const char *name);

#endif
