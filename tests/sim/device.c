#include "tests/sim/device.h"

#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "task/binding.h"

/* Where kernels often fail, no program gets as far as a graph, so graphs have odds of their own. */
enum {
    GRAPH_FAULT_ODDS = 48
};

typedef struct device {
    dref_backend base;
    sim_worker *worker;
    long memory_count;
    int64_t longest_work;

    sim_work *unreported; /* the first work that `progress` has not passed */
    sim_work *undone;
    sim_work *last;
    uint64_t done;
    bool is_moving;
} device;

static device *device_of(dref_backend *backend)
{
    return (device *)backend;
}

static dref_status check(const dref_backend *backend, dref_error *err)
{
    return backend->poisoned ? dref_error_copy(err, &backend->poison) : DREF_OK;
}

/* ---- Memory ---- */

/* No ramp has these bytes, and no sum of one with them is a ramp. */
static void fill_with_garbage(dref_memory *memory)
{
    for (size_t i = 0; memory && i < memory->size && i < 64; i++)
        memory->bytes[i] = (char)sim_below(256);
}

static dref_status alloc(dref_backend *backend, size_t size, dref_memory **out_memory,
                         dref_error *err)
{
    DREF_TRY(check(backend, err));
    dref_memory *memory = *out_memory = sim_alloc(sizeof *memory);
    *memory =
        (dref_memory){.whole = memory, .references = 1, .size = size, .bytes = calloc(1, size)};
    fill_with_garbage(memory);
    device_of(backend)->memory_count++;
    return DREF_OK;
}

static void let_go(dref_memory *memory)
{
    if (memory && --memory->whole->references == 0)
        free(memory->whole->bytes);
}

static void release(dref_backend *backend, dref_memory *memory, size_t size)
{
    (void)size;
    device_of(backend)->memory_count--;
    let_go(memory);
}

static dref_memory *view(dref_backend *backend, dref_memory *memory, size_t offset, size_t size)
{
    if (offset % DREF_VIEW_ALIGNMENT != 0 || offset + size > memory->size)
        sim_fail("w%d took a view of %zu bytes at %zu, in memory of %zu",
                 device_of(backend)->worker->index, size, offset, memory->size);

    dref_memory *part = sim_alloc(sizeof *part);
    *part = (dref_memory){.whole = memory->whole, .size = size, .bytes = memory->bytes + offset};
    return part;
}

static void *host_address(dref_backend *backend, dref_memory *memory)
{
    (void)backend;
    return memory->bytes;
}

static dref_status read_memory(dref_backend *backend, dref_memory *source, size_t offset,
                               void *data, size_t size, dref_error *err)
{
    DREF_TRY(check(backend, err));
    memcpy(data, source->bytes + offset, size);
    return DREF_OK;
}

/* ---- The stream ---- */

static void retire(device *self)
{
    for (int i = 0; i < SIM_WORK_MEMORIES; i++)
        let_go(self->undone->memories[i]);
    self->undone = self->undone->next;
}

static void move(void *subject)
{
    device *self = subject;
    self->is_moving = false;
    if (!self->undone || !self->undone->perform(self->undone))
        return;

    self->done = self->undone->ticket;
    retire(self);
    sim_fibre_rouse(&self->worker->process);
    sim_device_stir(&self->base);
}

void sim_device_stir(dref_backend *backend)
{
    device *self = device_of(backend);
    if (self->is_moving || !self->undone)
        return;

    self->is_moving = true;
    sim_after(sim_span(DREF_MICROSECOND, self->longest_work), move, self);
}

dref_status sim_device_queue(dref_backend *backend, const sim_work *work, bool is_risk,
                             dref_error *err)
{
    DREF_TRY(check(backend, err));
    device *self = device_of(backend);
    sim_work *queued = sim_alloc(sizeof *queued);
    *queued = *work;
    queued->run = self->worker->run;
    queued->node = self->worker->node;
    if (!backend->ops->wait) {
        queued->perform(queued);
        return queued->fault ? dref_error_copy(err, queued->fault) : DREF_OK;
    }

    queued->ticket = ++backend->queued;
    backend->last_risk = is_risk ? queued->ticket : backend->last_risk;
    for (int i = 0; i < SIM_WORK_MEMORIES; i++) {
        if (queued->memories[i] && queued->memories[i]->whole->references++ == 0)
            sim_fail("w%d has queued work on memory that it had given back", self->worker->index);
    }

    if (self->last)
        self->last->next = queued;
    self->last = queued;
    self->undone = self->undone ? self->undone : queued;
    self->unreported = self->unreported ? self->unreported : queued;
    sim_device_stir(backend);
    return DREF_OK;
}

static dref_status wait_for(dref_backend *backend, uint64_t ticket, dref_error *err)
{
    const device *self = device_of(backend);
    while (!backend->poisoned && self->done < ticket)
        sim_fibre_pause(SIM_FOREVER);

    backend->finished = self->done;
    return check(backend, err);
}

static dref_status progress(dref_backend *backend, dref_stream_progress *out_progress,
                            dref_error *err)
{
    DREF_TRY(check(backend, err));
    device *self = device_of(backend);
    backend->finished = out_progress->done = self->done;
    out_progress->faulted = false;

    for (const sim_work *work; (work = self->unreported) != self->undone;) {
        self->unreported = work->next;
        if (work->fault) {
            *out_progress = (dref_stream_progress){work->ticket, true, *work->fault, work->node};
            break;
        }
    }
    return DREF_OK;
}

void sim_device_poison(dref_backend *backend)
{
    device *self = device_of(backend);
    dref_error_set(&backend->poison, DREF_KERNEL_FAILED, "the device's context is dead");
    backend->poisoned = true;
    while (self->undone)
        retire(self);
    sim_fibre_rouse(&self->worker->process);
}

/* ---- Work ---- */

void sim_work_spoil(sim_work *work, const dref_error *cause)
{
    fill_with_garbage(work->memories[0]);
    if (cause) {
        work->fault = sim_alloc(sizeof *work->fault);
        *work->fault = *cause;
    }
}

static bool perform_copy(sim_work *work)
{
    dref_stripe_pack(&work->stripe, work->memories[1]->bytes, 0, dref_stripe_size(&work->stripe),
                     work->memories[0]->bytes);
    return true;
}

static dref_status copy(dref_backend *backend, dref_memory *target, dref_memory *source,
                        const dref_stripe *stripe, dref_error *err)
{
    sim_work work = {.perform = perform_copy, .memories = {target, source}, .stripe = *stripe};
    return sim_device_queue(backend, &work, false, err);
}

static bool perform_write(sim_work *work)
{
    memcpy(work->memories[0]->bytes + work->stripe.offset, work->subject, work->stripe.length);
    return true;
}

static dref_status write_memory(dref_backend *backend, dref_memory *target, size_t offset,
                                const void *data, size_t size, dref_error *err)
{
    sim_work work = {.perform = perform_write,
                     .memories = {target},
                     .stripe = dref_stripe_run(offset, size),
                     .subject = memcpy(sim_alloc(size), data, size)};
    return sim_device_queue(backend, &work, false, err);
}

static dref_status compile(dref_backend *backend, const struct dref_typed_task *task,
                           const dref_setting *setting, dref_kernel **out_kernel,
                           dref_phase *out_phase, dref_error *err)
{
    (void)setting;
    *out_phase = DREF_PHASE_COMPILE;
    (void)task;
    *out_kernel = (dref_kernel *)backend;
    return check(backend, err);
}

static void destroy_kernel(dref_backend *backend, dref_kernel *kernel)
{
    (void)backend;
    (void)kernel;
}

static dref_status scratch_size(dref_backend *backend, const dref_kernel *kernel,
                                const struct dref_binding *binding, size_t *out_size,
                                dref_error *err)
{
    (void)kernel;
    (void)binding;
    *out_size = 0;
    return check(backend, err);
}

/* The two tasks that are no test add to their first input: one a tensor, and the other a scalar. */
static bool perform_kernel(sim_work *work)
{
    const sim_op *op = work->subject;
    uint32_t *sum = (void *)work->memories[0]->bytes;
    const uint32_t *first = (void *)work->memories[1]->bytes;
    const uint32_t *second = work->memories[2] ? (void *)work->memories[2]->bytes : NULL;

    if (op->verb == SIM_TEST) {
        *sum = sim_test_holds(*first, work->scalar);
        return true;
    }

    for (size_t i = 0; i < work->memories[0]->size / sizeof *sum; i++)
        sum[i] = first[i] + (second ? second[i] : (uint32_t)work->scalar);
    return true;
}

static bool perform_fault(sim_work *work)
{
    dref_error cause;
    dref_error_set(&cause, DREF_OUT_OF_RANGE, "an index was outside its tensor");
    sim_work_spoil(work, &cause);
    return true;
}

int sim_binding_scalar(const dref_binding *binding)
{
    for (int i = 0; i < binding->typed->parameter_count; i++) {
        if (binding->typed->parameters[i].origin == DREF_ORIGIN_SCALAR)
            return (int)binding->parameters[i].integer;
    }
    return 0;
}

dref_status sim_device_launch(dref_backend *backend, const dref_launch_memory *memory, int scalar,
                              dref_error *err)
{
    const sim_worker *worker = device_of(backend)->worker;
    bool faults = sim_one_in(worker->capture ? GRAPH_FAULT_ODDS : sim_world.kernel_odds);
    if (faults) {
        sim_trace("FAULT: the kernel of #%d will fail on w%d", worker->op->number, worker->index);
        sim_tallies[backend->ops->wait ? SIM_LATE_FAULT : SIM_KERNEL_FAULT]++;
        sim_tallies[SIM_REPLAY_FAULT] += worker->replay != NULL;
        sim_tallies[SIM_GRAPH_FAULT] += worker->capture != NULL;
        worker->run->faulted = true;
    }

    sim_work work = {
        .perform = faults ? perform_fault : perform_kernel,
        .memories = {memory->outputs[0], memory->inputs[0], memory->inputs[1]},
        .subject = worker->op,
        .scalar = scalar,
    };
    return sim_device_queue(backend, &work, faults || sim_one_in(2), err);
}

static dref_status launch(dref_backend *backend, dref_kernel *kernel,
                          const struct dref_binding *binding, const dref_launch_memory *memory,
                          dref_error *err)
{
    (void)kernel;
    sim_worker *worker = device_of(backend)->worker;
    sim_slices_catch_up(worker);
    if (worker->replay)
        sim_worker_pass_time(worker);
    return sim_device_launch(backend, memory, sim_binding_scalar(binding), err);
}

/* ---- Lifetime ---- */

static void destroy(dref_backend *backend)
{
    const device *self = device_of(backend);
    if (self->memory_count != 0)
        sim_fail("leak: w%d has left %ld buffers allocated", self->worker->index,
                 self->memory_count);
}

#define COMMON_OPS                                                                                 \
    .destroy = destroy, .alloc = alloc, .release = release, .view = view, .copy = copy,            \
    .write = write_memory, .read = read_memory, .compile = compile,                                \
    .destroy_kernel = destroy_kernel, .scratch_size = scratch_size, .launch = launch

static const dref_backend_ops cpu_ops = {COMMON_OPS, .host_address = host_address};
static const dref_backend_ops gpu_ops = {COMMON_OPS, .wait = wait_for, .progress = progress};

dref_backend *sim_device_create(sim_worker *worker)
{
    device *self = sim_alloc(sizeof *self);
    self->worker = worker;
    self->longest_work = sim_span(10 * DREF_MICROSECOND, 10 * DREF_MILLISECOND);

    sim_device_kind kind = sim_world.devices[worker->index];
    dref_backend *backend = &self->base;
    backend->ops = kind == SIM_CPU ? &cpu_ops : &gpu_ops;
    dref_text_format(backend->device, sizeof backend->device, "simulated");
    if (kind != SIM_CPU) {
        dref_text_format(backend->gpu.uuid, sizeof backend->gpu.uuid, "GPU-%d", worker->index);
        dref_text_format(backend->gpu.pci_id, sizeof backend->gpu.pci_id, "%d", worker->index);
    }
    backend->gpu.has_graphs = sim_world.has_graphs[worker->index];
    backend->graphs = backend->gpu.has_graphs ? &sim_graph_ops : NULL;
    if (kind == SIM_GROUP_GPU) {
        dref_text_format(backend->gpu.nccl, sizeof backend->gpu.nccl, "simulated");
        backend->groups = &sim_group_ops;
    }
    return backend;
}
