/* Two caches stand between a call and its kernel. A *plan* is found by the whole request, sizes and
 * scalars included, and that is all the work of a repeated call. Behind it, a *variant* is a task
 * with its dtypes known: it owns the kernel, and serves every size and scalar.
 *
 * Queued work may still use what leaves a cache. So it is *retired*, and destroyed in the same
 * order, which puts each part before its owner, once the device has finished that work. */
#include "backends/function.h"

#include <string.h>
#include <sys/queue.h>

#include "backends/recent.h"
#include "common/memory.h"
#include "task/binding.h"
#include "task/builtin.h"

enum {
    MAX_PLANS = 2048,
    MAX_VARIANTS = 512,
    MAX_RETIRED = 1024,
};

/* The first member of whatever can be retired. */
typedef struct retiree {
    STAILQ_ENTRY(retiree) link;
    uint64_t ticket;
    void (*destroy)(void *self);
} retiree;

struct dref_library {
    dref_backend *backend;
    dref_recent plans;
    dref_recent variants;
    STAILQ_HEAD(, retiree) retired;
    size_t retired_count;

    /* Kept between calls for their memory. */
    dref_bytes plan_key;
    dref_bytes variant_key;
    dref_instance instance;
};

struct dref_function {
    retiree head;
    dref_library *library;
    dref_task *task;
    size_t references;
};

typedef struct variant {
    retiree head;
    dref_library *library;
    const dref_function *function; /* NULL for a built-in */
    dref_task *builtin_task;
    dref_typed_task *typed;
    dref_kernel *kernel; /* NULL until a call has been accepted and compiled */
} variant;

typedef struct cached_plan {
    retiree head;
    dref_plan plan;
    dref_library *library;
    const variant *variant;
    dref_binding *binding;
    dref_type builtin_output;
} cached_plan;

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "planning a call");
}

/* ---- Lifetimes ---- */

/* Destroys what the device is done with, and waits for it until no more than `kept` remain. A wait
 * that fails has found a device that will run nothing more. */
static void sweep(dref_library *library, size_t kept)
{
    dref_backend *backend = library->backend;
    for (retiree *oldest; (oldest = STAILQ_FIRST(&library->retired));) {
        if (oldest->ticket > backend->finished) {
            if (library->retired_count <= kept)
                return;
            backend->ops->wait(backend, oldest->ticket, NULL);
        }
        STAILQ_REMOVE_HEAD(&library->retired, link);
        library->retired_count--;
        oldest->destroy(oldest);
    }
}

static void retire(dref_library *library, retiree *leaving, void (*destroy)(void *self))
{
    *leaving = (retiree){.ticket = library->backend->queued, .destroy = destroy};
    STAILQ_INSERT_TAIL(&library->retired, leaving, link);
    library->retired_count++;
    sweep(library, MAX_RETIRED);
}

static void destroy_plan(void *value)
{
    cached_plan *cached = value;
    if (cached->binding)
        dref_binding_destroy(cached->binding);
    dref_dealloc(cached);
}

static void retire_plan(void *value)
{
    cached_plan *cached = value;
    retire(cached->library, &cached->head, destroy_plan);
}

static bool is_plan_of(const void *value, const void *owner)
{
    return ((const cached_plan *)value)->variant == owner;
}

static void destroy_variant(void *value)
{
    variant *self = value;
    dref_backend *backend = self->library->backend;
    if (self->kernel)
        backend->ops->destroy_kernel(backend, self->kernel);
    if (self->typed)
        dref_typed_task_destroy(self->typed);
    if (self->builtin_task)
        dref_task_destroy(self->builtin_task);
    dref_dealloc(self);
}

static void retire_variant(void *value)
{
    variant *self = value;
    dref_recent_drop_if(&self->library->plans, is_plan_of, self);
    retire(self->library, &self->head, destroy_variant);
}

static void destroy_function(void *value)
{
    dref_function *function = value;
    dref_task_destroy(function->task);
    dref_dealloc(function);
}

static bool is_variant_of(const void *value, const void *function)
{
    return ((const variant *)value)->function == function;
}

dref_status dref_library_create(dref_backend *backend, dref_library **out_library, dref_error *err)
{
    *out_library = dref_malloc(sizeof **out_library);
    if (!*out_library)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "allocating the library of functions");

    **out_library = (dref_library){
        .backend = backend,
        .plans = {.capacity = MAX_PLANS, .destroy = retire_plan},
        .variants = {.capacity = MAX_VARIANTS, .destroy = retire_variant},
    };
    STAILQ_INIT(&(*out_library)->retired);
    return DREF_OK;
}

void dref_library_destroy(dref_library *library)
{
    if (!library)
        return;

    dref_recent_fini(&library->plans);
    dref_recent_fini(&library->variants);
    sweep(library, 0);
    dref_bytes_fini(&library->plan_key);
    dref_bytes_fini(&library->variant_key);
    dref_instance_fini(&library->instance);
    dref_dealloc(library);
}

dref_status dref_function_create(dref_library *library, const char *text, const char *name,
                                 const dref_attr *attrs, size_t attr_count,
                                 dref_function **out_function, dref_error *err)
{
    *out_function = NULL;
    dref_function *function = dref_malloc(sizeof *function);
    if (!function)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "allocating a function");

    *function = (dref_function){.library = library, .references = 1};
    dref_status status = dref_task_create(text, name, attrs, attr_count, &function->task, err);
    if (status != DREF_OK) {
        dref_dealloc(function);
        return status;
    }
    *out_function = function;
    return DREF_OK;
}

dref_function *dref_function_retain(dref_function *function)
{
    function->references++;
    return function;
}

void dref_function_release(dref_function *function)
{
    if (!function || --function->references > 0)
        return;

    dref_recent_drop_if(&function->library->variants, is_variant_of, function);
    retire(function->library, &function->head, destroy_function);
}

const char *dref_function_name(const dref_function *function)
{
    return dref_task_name(function->task);
}

/* ---- Keys ---- */

static void put_word(dref_bytes *key, uint64_t word)
{
    /* Most of a repeated call's time would otherwise go in calls to append. */
    if (key->capacity - key->size > sizeof word) {
        memcpy(key->data + key->size, &word, sizeof word);
        key->size += sizeof word;
    } else {
        dref_bytes_append(key, &word, sizeof word);
    }
}

static void put_text(dref_bytes *key, const char *text)
{
    dref_bytes_append(key, text, strlen(text) + 1);
}

static void put_scalar(dref_bytes *key, const dref_scalar *scalar)
{
    put_word(key, scalar->kind);
    if (scalar->kind == DREF_KIND_STRING)
        put_text(key, scalar->string);
    else if (scalar->kind == DREF_KIND_BOOL)
        put_word(key, scalar->boolean);
    else if (scalar->kind == DREF_KIND_INT || scalar->kind == DREF_KIND_FLOAT)
        put_word(key, (uint64_t)scalar->integer);
}

static void put_type(dref_bytes *key, const dref_type *type)
{
    /* The rank lies above where a scalar has its kind, and is never zero there. */
    put_word(key, (uint64_t)(type->rank + 1) << 32 | type->dtype);
    for (int axis = 0; axis < type->rank; axis++)
        put_word(key, (uint64_t)type->shape[axis]);
}

static void write_plan_key(dref_bytes *key, const dref_plan_request *request)
{
    dref_bytes_truncate(key, 0);
    put_word(key, (uintptr_t)request->function);
    put_word(key, (uint64_t)request->worker_rank << 32 | (uint32_t)request->num_workers);
    put_word(key, request->arg_count);

    for (size_t i = 0; i < request->arg_count; i++) {
        if (request->args[i].scalar.kind == DREF_KIND_TENSOR)
            put_type(key, &request->args[i].type);
        else
            put_scalar(key, &request->args[i].scalar);
    }
    if (request->function)
        return;

    put_text(key, request->builtin);
    for (size_t i = 0; i < request->attr_count; i++) {
        put_text(key, request->attrs[i].name);
        put_scalar(key, &request->attrs[i].value);
    }
}

/* ---- Planning ---- */

/* A request as its task sees it. */
typedef struct task_call {
    const dref_function *function;
    const char *builtin_text;
    const dref_task_arg *args;
    size_t arg_count;
} task_call;

static dref_status resolve(dref_library *library, const dref_plan_request *request,
                           task_call *out_call, dref_error *err)
{
    *out_call = (task_call){request->function, NULL, request->args, request->arg_count};
    if (request->function)
        return DREF_OK;

    const dref_builtin *builtin;
    DREF_TRY(dref_builtin_find(request->builtin, &builtin, err));
    DREF_TRY(dref_builtin_instantiate(builtin, request->attrs, request->attr_count, request->args,
                                      request->arg_count, &library->instance, err));
    out_call->builtin_text = library->instance.text.data;
    out_call->args = library->instance.args;
    return DREF_OK;
}

static dref_status type_variant(variant *self, const task_call *call, dref_error *err)
{
    if (!call->function)
        DREF_TRY(dref_task_create(call->builtin_text, NULL, NULL, 0, &self->builtin_task, err));

    const dref_task *task = call->function ? call->function->task : self->builtin_task;
    return dref_typed_task_create(task, call->args, call->arg_count, &self->typed, err);
}

static void write_variant_key(dref_bytes *key, const task_call *call)
{
    dref_bytes_truncate(key, 0);
    put_word(key, (uintptr_t)call->function);
    put_text(key, call->function ? "" : call->builtin_text);
    for (size_t i = 0; i < call->arg_count; i++) {
        const dref_task_arg *arg = &call->args[i];
        put_word(key, arg->scalar.kind == DREF_KIND_TENSOR ? arg->type.dtype : DREF_NO_DTYPE);
    }
}

static dref_status find_variant(dref_library *library, const task_call *call, variant **out_variant,
                                dref_error *err)
{
    write_variant_key(&library->variant_key, call);
    if (library->variant_key.failed)
        return no_memory(err);

    dref_view key = dref_bytes_view(&library->variant_key);
    *out_variant = dref_recent_find(&library->variants, key);
    if (*out_variant)
        return DREF_OK;

    variant *made = dref_malloc(sizeof *made);
    if (!made)
        return no_memory(err);

    *made = (variant){.library = library, .function = call->function};
    dref_status status = type_variant(made, call, err);
    if (status != DREF_OK) {
        destroy_variant(made);
        return status;
    }
    *out_variant = made;
    return dref_recent_add(&library->variants, key, made) ? DREF_OK : no_memory(err);
}

static dref_status fill_plan(dref_library *library, const dref_plan_request *request,
                             cached_plan *cached, dref_error *err)
{
    dref_backend *backend = library->backend;
    task_call call;
    variant *found;
    DREF_TRY(resolve(library, request, &call, err));
    DREF_TRY(find_variant(library, &call, &found, err));
    DREF_TRY(dref_binding_create(found->typed, call.args, call.arg_count, request->worker_rank,
                                 request->num_workers, &cached->binding, err));
    dref_phase phase;
    if (!found->kernel)
        DREF_TRY(backend->ops->compile(backend, found->typed, &(dref_setting){0}, &found->kernel,
                                       &phase, err));

    const dref_signature *signature = dref_task_signature(found->typed->task);
    cached->library = library;
    cached->variant = found;
    cached->builtin_output = library->instance.output;
    cached->plan = (dref_plan){
        .output_count = signature->output_count,
        .outputs = call.function ? &cached->binding->types[found->typed->first_output]
                                 : &cached->builtin_output,
        .shares = signature->shares,
    };
    return backend->ops->scratch_size(backend, found->kernel, cached->binding,
                                      &cached->plan.scratch_size, err);
}

dref_status dref_library_plan(dref_library *library, const dref_plan_request *request,
                              const dref_plan **out_plan, dref_error *err)
{
    write_plan_key(&library->plan_key, request);
    if (library->plan_key.failed)
        return no_memory(err);

    dref_view key = dref_bytes_view(&library->plan_key);
    cached_plan *cached = dref_recent_find(&library->plans, key);
    *out_plan = cached ? &cached->plan : NULL;
    if (cached)
        return DREF_OK;

    cached = dref_calloc(1, sizeof *cached);
    if (!cached)
        return no_memory(err);

    dref_status status = fill_plan(library, request, cached, err);
    if (status != DREF_OK) {
        destroy_plan(cached);
        return status;
    }
    if (!dref_recent_add(&library->plans, key, cached))
        return no_memory(err);

    *out_plan = &cached->plan;
    return DREF_OK;
}

dref_status dref_plan_launch(const dref_plan *plan, const dref_launch_memory *memory,
                             dref_error *err)
{
    const cached_plan *cached =
        (const cached_plan *)((const char *)plan - offsetof(cached_plan, plan));
    dref_backend *backend = cached->library->backend;
    return backend->ops->launch(backend, cached->variant->kernel, cached->binding, memory, err);
}
