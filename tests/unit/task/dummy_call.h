/* A task with dummy arguments, run by the interpreter. */
#ifndef DREF_TESTS_TASK_DUMMY_CALL_H
#define DREF_TESTS_TASK_DUMMY_CALL_H

#include "tests/unit/task/harness.h"

typedef struct dummy_call {
    dref_task *task;
    dref_typed_task *typed;
    dref_binding *binding;
    dref_task_arg args[DREF_MAX_ARGUMENTS];
    void *inputs[DREF_MAX_ARGUMENTS];
    void *outputs[DREF_MAX_ARGUMENTS];
} dummy_call;

/* `attrs` and `givens` are as in "M=3; w=q8", or NULL. Call `fini` after a failure too. */
dref_status dummy_call_init(dummy_call *call, const char *text, const char *attrs,
                            const char *givens, dref_error *err);
void dummy_call_fini(dummy_call *call);

dref_status dummy_call_run(dummy_call *call, dref_error *err);

/* True if two calls that have run gave the same bytes. */
bool dummy_calls_agree(const dummy_call *a, const dummy_call *b);

#endif
