#include "backends/tune/device_driver.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/memory.h"
#include "common/type.h"
#include "task/binding.h"

static dref_device_driver *self_of(dref_driver *driver)
{
    return (dref_device_driver *)driver;
}

/* ---- Code ---- */

static dref_device_identity identity(dref_driver *driver)
{
    return dref_backend_identity(self_of(driver)->backend);
}

static dref_status capabilities(dref_driver *driver, dref_search_space *out_space, dref_error *err)
{
    dref_generator *generator = self_of(driver)->backend->generator;
    return generator->ops->search_space(generator, driver->binding, out_space, err);
}

static dref_status limits(dref_driver *driver, const dref_setting *setting, dref_phase *out_phase,
                          dref_error *err)
{
    dref_generator *generator = self_of(driver)->backend->generator;
    return generator ? generator->ops->admit(generator, driver->binding, setting, out_phase, err)
                     : DREF_OK;
}

/* A backend keeps its code in the disk cache and looks there first, so this relinks too. */
static dref_status compile(dref_driver *driver, const dref_setting *setting,
                           dref_kernel **out_kernel, dref_phase *out_phase, dref_error *err)
{
    dref_backend *backend = self_of(driver)->backend;
    return backend->ops->compile(backend, driver->binding->typed, setting, out_kernel, out_phase,
                                 err);
}

static void release(dref_driver *driver, dref_kernel *kernel)
{
    dref_backend *backend = self_of(driver)->backend;
    backend->ops->destroy_kernel(backend, kernel);
}

/* ---- The fork ---- */

static size_t size_of(const dref_driver *driver, int tensor)
{
    return dref_type_bytes(&driver->binding->types[tensor]);
}

static dref_status reserve(dref_device_driver *self, int slot, size_t size, dref_error *err)
{
    if (self->slots[slot].memory && self->slots[slot].size >= size)
        return DREF_OK;

    dref_memory *memory;
    dref_status status = self->fork.put(self->fork.context, slot, size, &memory, err);
    self->slots[slot].memory = status == DREF_OK ? memory : NULL;
    self->slots[slot].size = status == DREF_OK ? size : 0;
    return status;
}

static dref_memory *memory_of(const dref_device_driver *self, int tensor)
{
    dref_memory *own = self->slots[tensor].memory;
    return own ? own : self->live[self->base.binding->typed->tensors[tensor].position];
}

static dref_status preflight(dref_driver *driver, dref_kernel *kernel, dref_error *err)
{
    dref_device_driver *self = self_of(driver);
    const dref_typed_task *task = driver->binding->typed;
    const dref_signature *signature = dref_task_signature(task->task);

    for (int i = 0; i < task->first_output; i++)
        self->inputs[task->tensors[i].position] = memory_of(self, i);
    for (size_t i = 0; i < signature->output_count; i++) {
        int tensor = task->first_output + (int)i;
        DREF_TRY(reserve(self, tensor, size_of(driver, tensor), err));
        self->outputs[i] = self->slots[tensor].memory;
        if (signature->shares[i] >= 0)
            self->inputs[signature->shares[i]] = self->outputs[i];
    }

    size_t scratch;
    DREF_TRY(
        self->backend->ops->scratch_size(self->backend, kernel, driver->binding, &scratch, err));
    return scratch > 0 ? reserve(self, DREF_SCRATCH_SLOT, scratch, err) : DREF_OK;
}

static dref_status roll_back(dref_driver *driver, dref_error *err)
{
    dref_device_driver *self = self_of(driver);
    dref_backend *backend = self->backend;
    const dref_typed_task *task = driver->binding->typed;
    const dref_signature *signature = dref_task_signature(task->task);

    for (size_t i = 0; i < signature->output_count; i++) {
        int tensor = task->first_output + (int)i;
        dref_stripe whole = dref_stripe_run(0, size_of(driver, tensor));
        if (signature->shares[i] >= 0 && self->slots[tensor].memory)
            DREF_TRY(backend->ops->copy(backend, self->slots[tensor].memory,
                                        self->live[signature->shares[i]], &whole, err));
    }

    /* What another candidate has left there could hide that this one never writes it. */
    dref_memory *scratch = self->slots[DREF_SCRATCH_SLOT].memory;
    return scratch ? backend->ops->zero(backend, scratch, self->slots[DREF_SCRATCH_SLOT].size, err)
                   : DREF_OK;
}

static dref_status copy_in(dref_driver *driver, int tensor, size_t offset, dref_view data,
                           dref_error *err)
{
    dref_device_driver *self = self_of(driver);
    DREF_TRY(reserve(self, tensor, size_of(driver, tensor), err));
    return self->backend->ops->write(self->backend, self->slots[tensor].memory, offset, data.data,
                                     data.size, err);
}

static dref_status copy_out(dref_driver *driver, int tensor, dref_bytes *room,
                            const void **out_data, dref_error *err)
{
    dref_backend *backend = self_of(driver)->backend;
    dref_memory *memory = memory_of(self_of(driver), tensor);
    if (backend->ops->host_address) {
        *out_data = backend->ops->host_address(backend, memory);
        return DREF_OK;
    }

    dref_bytes_truncate(room, 0);
    *out_data = dref_bytes_extend(room, size_of(driver, tensor));
    if (!*out_data)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "copying a tensor to the host, to check it");
    return backend->ops->read(backend, memory, 0, room->data, room->size, err);
}

/* Where the host is the device, this counts against the worker's limit, as all else that is large.
 */
static dref_status lend(dref_driver *driver, int tensor, void **out_data, dref_error *err)
{
    dref_device_driver *self = self_of(driver);
    dref_backend *backend = self->backend;
    int output = tensor - driver->binding->typed->first_output;
    if (!backend->ops->host_address) {
        *out_data = self->lent[output] = dref_malloc(size_of(driver, tensor));
        return *out_data ? DREF_OK
                         : dref_fail(err, DREF_OUT_OF_MEMORY, "no host memory to check candidates");
    }

    int slot = DREF_FIRST_LENT_SLOT + output;
    DREF_TRY(reserve(self, slot, size_of(driver, tensor), err));
    *out_data = backend->ops->host_address(backend, self->slots[slot].memory);
    return DREF_OK;
}

static uint64_t memory_in_use(dref_driver *driver)
{
    uint64_t total = 0;
    for (int slot = 0; slot < DREF_FORK_SLOTS; slot++)
        total += self_of(driver)->slots[slot].size;
    return total;
}

/* ---- Running ---- */

static dref_status run(dref_driver *driver, dref_kernel *kernel, dref_error *err)
{
    dref_device_driver *self = self_of(driver);
    dref_launch_memory memory = {self->inputs, self->outputs,
                                 self->slots[DREF_SCRATCH_SLOT].memory};
    return self->backend->ops->launch(self->backend, kernel, driver->binding, &memory, err);
}

/* It takes every late fault from the device, so that none is left to be blamed on a command. */
static dref_status sync_device(dref_driver *driver, dref_error *err)
{
    dref_backend *backend = self_of(driver)->backend;
    DREF_TRY(dref_backend_finish(backend, err));

    dref_status first = DREF_OK;
    dref_stream_progress progress;
    while (backend->ops->progress) {
        DREF_TRY(backend->ops->progress(backend, &progress, err));
        if (!progress.faulted)
            break;
        if (first == DREF_OK)
            first = dref_error_copy(err, &progress.fault);
    }
    return first;
}

static void drop_fork(dref_driver *driver)
{
    dref_device_driver *self = self_of(driver);
    sync_device(driver, NULL);
    self->fork.drop(self->fork.context);
    for (size_t i = 0; i < DREF_COUNT(self->lent); i++)
        dref_dealloc(self->lent[i]);
    dref_device_driver_init(self, self->backend, driver->binding, self->live, self->fork);
}

static int64_t now_ns(dref_driver *driver)
{
    (void)driver;
    return dref_clock_ns();
}

/* ---- Failures ---- */

/* Builds the least of tasks, with a constant that keeps any cache from having it. */
static dref_status probe_toolchain(dref_backend *backend)
{
    char text[128];
    snprintf(text, sizeof text,
             "task probe(x: i64[N]) -> (y: i64[N]) { y[i] = x[i] + %" PRId64 " }", dref_clock_ns());
    const dref_task_arg argument = {{DREF_I64, 1, {1}}, {.kind = DREF_KIND_TENSOR}};

    dref_task *task;
    dref_typed_task *typed;
    DREF_TRY(dref_task_create(text, NULL, NULL, 0, &task, NULL));
    dref_status status = dref_typed_task_create(task, &argument, 1, &typed, NULL);
    if (status == DREF_OK) {
        dref_kernel *kernel;
        dref_phase phase;
        status = backend->ops->compile(backend, typed, &(dref_setting){0}, &kernel, &phase, NULL);
        if (status == DREF_OK)
            backend->ops->destroy_kernel(backend, kernel);
        dref_typed_task_destroy(typed);
    }
    dref_task_destroy(task);
    return status;
}

static void classify(dref_driver *driver, dref_failure *failure)
{
    dref_backend *backend = self_of(driver)->backend;
    sync_device(driver, NULL);

    bool was_building = failure->phase == DREF_PHASE_COMPILE || failure->phase == DREF_PHASE_LINK;
    failure->may_have_written = failure->phase >= DREF_PHASE_LAUNCH;
    failure->culprit = DREF_CULPRIT_CANDIDATE;
    if (was_building && failure->cause.code != DREF_OUT_OF_MEMORY && !backend->poisoned &&
        probe_toolchain(backend) != DREF_OK)
        failure->culprit = DREF_CULPRIT_TOOLCHAIN;
    if (backend->poisoned)
        failure->culprit = DREF_CULPRIT_DEVICE;
}

/* A backend poisons itself as soon as it finds its context dead, which is how `classify` knows. */
static dref_status poison(dref_driver *driver, const dref_error *cause, dref_error *err)
{
    (void)cause;
    return dref_error_copy(err, &self_of(driver)->backend->poison);
}

static const dref_driver_ops ops = {
    .identity = identity,
    .capabilities = capabilities,
    .limits = limits,
    .compile = compile,
    .relink = compile,
    .release = release,
    .preflight = preflight,
    .run = run,
    .sync = sync_device,
    .classify = classify,
    .roll_back = roll_back,
    .drop_fork = drop_fork,
    .poison = poison,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .lend = lend,
    .memory_in_use = memory_in_use,
    .now_ns = now_ns,
};

void dref_device_driver_init(dref_device_driver *driver, dref_backend *backend,
                             const dref_binding *binding, dref_memory *const *inputs,
                             dref_fork fork)
{
    *driver = (dref_device_driver){
        .base = {&ops, binding}, .backend = backend, .live = inputs, .fork = fork};
}
