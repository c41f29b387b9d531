/* Tasks and built-ins, made callable on a backend. Executor thread only.
 *
 * A call has two steps. Planning checks the arguments, binds sizes, decides assertions, proves
 * indices and compiles; it writes nothing. Launching runs the plan on memory that the caller has
 * allocated. Plans and kernels are cached, within bounds, so a repeated call allocates nothing and
 * proves nothing twice. */
#ifndef DREF_BACKENDS_FUNCTION_H
#define DREF_BACKENDS_FUNCTION_H

#include "backends/backend.h"
#include "backends/choice.h"
#include "task/task.h"

/* All of a worker's functions and their caches. It outlives them, and its destruction waits for
 * the work that they have queued. */
typedef struct dref_library dref_library;
typedef struct dref_function dref_function;

dref_status dref_library_create(dref_backend *backend, dref_library **out_library, dref_error *err);
void dref_library_destroy(dref_library *library);

/* Has plans ask for tuning where the cache has no winner for them. */
void dref_library_tune_first_use(dref_library *library);

/* For the tuner. */
struct dref_ledger *dref_library_ledger(dref_library *library);

/* A function from task text, as dref_task_create reads it, with one reference. */
dref_status dref_function_create(dref_library *library, const char *text, const char *name,
                                 const dref_attr *attrs, size_t attr_count,
                                 dref_function **out_function, dref_error *err);
dref_function *dref_function_retain(dref_function *function);
void dref_function_release(dref_function *function);
const char *dref_function_name(const dref_function *function);

typedef struct dref_plan_request {
    dref_function *function; /* or NULL, for `builtin` with `attrs` */
    const char *builtin;
    const dref_attr *attrs;
    size_t attr_count;
    const dref_task_arg *args;
    size_t arg_count;
    int32_t worker_rank;
    int32_t num_workers;
} dref_plan_request;

typedef struct dref_plan {
    size_t output_count;
    const dref_type *outputs; /* accepted by dref_type_size */
    const int8_t *shares;     /* as in dref_signature */
    size_t scratch_size;
    bool may_fault;    /* some subscript is checked as it is used */
    bool wants_tuning; /* the caller should tune this call, and plan it again */

    /* For a graph, which launches it in the plan's stead. */
    dref_kernel *kernel;
    const struct dref_binding *binding;
} dref_plan;

/* The plan holds until the next call of this function, or the release of its function. */
dref_status dref_library_plan(dref_library *library, const dref_plan_request *request,
                              const dref_plan **out_plan, dref_error *err);

/* A plan of the caller's own, which keeps its function and kernel alive. `destroy` accepts NULL. */
dref_status dref_plan_create(dref_library *library, const dref_plan_request *request,
                             dref_plan **out_plan, dref_error *err);
void dref_plan_destroy(dref_plan *plan);

/* Plans such a call again, with other values for its scalars. As a rule that allocates nothing, but
 * the plan may move. After a failure it is good only for another try. */
dref_status dref_plan_revise(dref_plan **plan, const dref_plan_request *request, dref_error *err);

/* It changes when plans that were made before would now get other schedules. */
uint64_t dref_library_generation(dref_library *library);

/* Planning as far as it compiles nothing: the call's binding, which the caller destroys before it
 * next uses the library, and the schedule that the call would get. Of the backend this needs only
 * `generator` and `threads`, so a library may stand on one that is otherwise zeroed. */
dref_status dref_library_bind(dref_library *library, const dref_plan_request *request,
                              struct dref_binding **out_binding, dref_choice *out_choice,
                              dref_error *err);

/* Queues the plan's kernel. Fresh outputs and scratch may hold garbage; empty tensors have memory
 * too. A failure may have written any part of the outputs. */
dref_status dref_plan_launch(const dref_plan *plan, const dref_launch_memory *memory,
                             dref_error *err);

/* A graph that launches the plan has just been replayed. */
void dref_plan_note_replay(const dref_plan *plan);

#endif
