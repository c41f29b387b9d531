/* Runs tasks and built-ins through the interpreter, with arguments and results written as text.
 *
 * Arguments are separated by semicolons: "f32[2] 1.5 -1; i32[2, 3]; 7; 0.5; true". A tensor without
 * values counts up from 0. Outputs are written the same way. A failure is written as its stage, its
 * code and its message: "bind: assertion: ...". */
#ifndef DREF_TESTS_TASK_HARNESS_H
#define DREF_TESTS_TASK_HARNESS_H

#include "task/binding.h"
#include "tests/unit/support.h"

typedef struct dref_test_outcome {
    dref_status status;
    bool proved; /* as in the binding */
    char text[2048];
} dref_test_outcome;

/* `attrs` is NULL, or as in "axis=1; dtype=f32". The launch is on rank 1 of 3 workers. */
dref_test_outcome dref_test_run_task(const char *text, const char *attrs, const char *args);
dref_test_outcome dref_test_run_builtin(const char *name, const char *attrs, const char *args);

/* Reads the types and scalars of `text`, and returns how many there are. */
size_t dref_test_parse_args(const char *text, dref_task_arg *out_args);

typedef struct dref_test_attrs {
    char text[2048];
    dref_attr items[DREF_MAX_ARGUMENTS];
    size_t count;
} dref_test_attrs;

void dref_test_parse_attrs(const char *text, dref_test_attrs *out_attrs);

/* Interprets `binding` on inputs that count up from 0. */
dref_status dref_test_interpret(const dref_binding *binding, dref_error *err);

/* A row of a table of tests. In `expected`, "..." stands for any text. */
typedef struct dref_test_row {
    const char *subject; /* task text, or a built-in's name */
    const char *args;
    const char *expected;
    const char *attrs;
} dref_test_row;

void dref_test_expect(const dref_test_row *row, const dref_test_outcome *outcome);

#endif
