/* Steering the stand-ins of tests/fakes from a Check case. Each setting lasts until the case ends.
 */
#ifndef DREF_TESTS_CUDA_FAKES_H
#define DREF_TESTS_CUDA_FAKES_H

#include <stdbool.h>

/* False on a real GPU, after printing that the case is skipped since it needs to `need`. */
bool dref_test_on_fakes(const char *need);

/* Sets DREF_FAKE_FAIL, whose calls are counted from now. NULL fails nothing. */
void dref_test_fake_fail(const char *rules);

/* While held, no kernel starts. */
void dref_test_fake_hold(bool held);

/* Starts the trace afresh; counts its lines that start with the whole words `start`. */
void dref_test_fake_trace(void);
int dref_test_fake_count(const char *start);

#endif
