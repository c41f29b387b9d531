/* Running one call on a backend, in guarded memory, and comparing it with the interpreter. */
#ifndef DREF_TESTS_BACKENDS_RIG_H
#define DREF_TESTS_BACKENDS_RIG_H

#include "backends/cpu/cpu.h"
#include "backends/function.h"
#include "task/binding.h"
#include "tests/unit/support.h"

enum {
    RIG_MAX_TENSORS = DREF_MAX_ARGUMENTS,
    RIG_TARGETS = 4,
    RIG_LARGE_CARD_SIZE = 132, /* multiprocessors, as in an H100 */
};

/* As dref_test_suite_create, with DREF_CACHE_DIR set to a new folder while the suite runs. */
Suite *rig_suite_create(const char *name, TCase **out_case);

/* A new folder, removed with the suite's. The text holds until the next call. */
const char *rig_make_folder(void);

/* Memory that ends at a page that faults when touched, and follows bytes that are checked when it
 * is released. Sanitizers cannot see into generated code, but these can. */
void *guarded_alloc(size_t size);
void guarded_release(void *memory, size_t size);

/* ---- Calls ---- */

typedef struct call {
    const char *what; /* a task's text, or a built-in's name */
    const dref_attr *attrs;
    size_t attr_count;
    size_t arg_count;
    dref_task_arg args[RIG_MAX_TENSORS];
    void *data[RIG_MAX_TENSORS];
} call;

typedef enum fill {
    /* Floats are eighths from -2 to 2, so that sums of products are exact in any order. Integers
     * are 0 to 4. */
    FILL_TAME,
    /* Any bits, with many NaNs, infinities, zeros and ties. */
    FILL_WILD,
    /* No data at all, for a call that is never run. */
    FILL_NONE,
} fill;

/* The arguments are written as in "f32[3, 4]; i32[5]; 7; 0.5". */
void call_init(call *c, const char *what, fill kind, const char *format, ...) DREF_PRINTF(4);
void call_fini(call *c);

/* A call as a backend is given it. */
typedef struct bound_call {
    dref_task *task;
    dref_typed_task *typed;
    dref_binding *binding;
} bound_call;

bound_call call_bind(const call *c);
void bound_call_fini(bound_call *bound);

typedef struct result {
    size_t count;
    dref_type types[RIG_MAX_TENSORS];
    void *data[RIG_MAX_TENSORS];
} result;

void result_fini(result *r);

/* ---- Backends ---- */

typedef struct rig {
    dref_backend *backend;
    dref_library *library;
    dref_function *function; /* of the last text that was run */
    char *text;              /* or NULL, if it had attrs */
} rig;

/* `target` counts as dref_cpu_target_at does; -1 is the host's widest. */
rig rig_open(int target, int threads);
rig rig_open_interpreter(void);
void rig_close(rig *r);

/* DREF_TEST_DEVICE chooses the device of the suites that run on any: the CPU, or the first CUDA
 * card, be it real or a stand-in. On a card there are two targets. An odd one has the usual library
 * and as many multiprocessors as a large card. Any other has two, and only its own kernels. */
bool rig_is_on_card(void);
int rig_targets(void);
rig rig_open_chosen(int target, int threads);

dref_status rig_plan(rig *r, const call *c, const dref_plan **out_plan, dref_error *err);

/* Fresh outputs and scratch start as NaNs. The call's own data is left alone. A late fault is
 * returned as any other failure is. */
dref_status rig_run(rig *r, const call *c, result *out_result, dref_error *err);

/* Asserts that the call ends as it does in the interpreter, and returns how. Each float must be
 * within `tolerance` times (1 + the expected size), or both must be NaN; all else must be equal. It
 * must not have fallen back to the plain schedule. */
dref_status rig_compare(rig *r, const call *c, double tolerance);

/* The comparison of rig_compare, for results of `c` that are at hand. */
void rig_assert_same(const rig *r, const call *c, const result *got, const result *expected,
                     double tolerance);

/* As rig_compare, for a call of tame values that must succeed. */
void rig_check(rig *r, const char *what, double tolerance, const char *format, ...) DREF_PRINTF(4);

#endif
