/* Whether a task that nobody has read is safe to interpret. */
#ifndef DREF_TESTS_TASK_STEPS_H
#define DREF_TESTS_TASK_STEPS_H

#include "task/binding.h"

/* True if the launch has few elements and takes few steps, given inputs that hold small numbers. */
bool dref_test_is_small(const dref_binding *binding);

#endif
