#include "backends/cpu/cpu.h"

#include <string.h>
#include <unistd.h>

#include "backends/cpu/pages.h"
#include "common/config.h"
#include "common/memory.h"
#include "common/text.h"
#include "task/interpreter.h"

static void destroy(dref_backend *backend)
{
    dref_dealloc(backend);
}

/* ---- Memory ---- */

static dref_status alloc(dref_backend *backend, size_t size, dref_memory **out_memory,
                         dref_error *err)
{
    (void)backend;
    *out_memory = dref_pages_alloc(size);
    if (!*out_memory)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "the system refused %s",
                         dref_size_format(size).text);
    return DREF_OK;
}

static void release(dref_backend *backend, dref_memory *memory, size_t size)
{
    (void)backend;
    dref_pages_release(memory, size);
}

static void *host_address(dref_backend *backend, dref_memory *memory)
{
    (void)backend;
    return memory;
}

static dref_status zero(dref_backend *backend, dref_memory *target, size_t size, dref_error *err)
{
    (void)backend;
    (void)err;
    memset(target, 0, size);
    return DREF_OK;
}

static dref_status copy(dref_backend *backend, dref_memory *target, dref_memory *source,
                        const dref_stripe *stripe, dref_error *err)
{
    (void)backend;
    (void)err;
    dref_stripe_pack(stripe, source, 0, dref_stripe_size(stripe), target);
    return DREF_OK;
}

static dref_status write_memory(dref_backend *backend, dref_memory *target, size_t offset,
                                const void *data, size_t size, dref_error *err)
{
    (void)backend;
    (void)err;
    if (size > 0)
        memcpy((char *)target + offset, data, size);
    return DREF_OK;
}

static dref_status read_memory(dref_backend *backend, dref_memory *source, size_t offset,
                               void *data, size_t size, dref_error *err)
{
    (void)backend;
    (void)err;
    if (size > 0)
        memcpy(data, (const char *)source + offset, size);
    return DREF_OK;
}

/* ---- Kernels ---- */

static dref_status compile(dref_backend *backend, const dref_typed_task *task,
                           dref_kernel **out_kernel, dref_error *err)
{
    (void)backend;
    (void)err;
    *out_kernel = (dref_kernel *)task;
    return DREF_OK;
}

static void destroy_kernel(dref_backend *backend, dref_kernel *kernel)
{
    (void)backend;
    (void)kernel;
}

static dref_status scratch_size(dref_backend *backend, const dref_kernel *kernel,
                                const dref_binding *binding, size_t *out_size, dref_error *err)
{
    (void)backend;
    (void)kernel;
    (void)err;
    *out_size = binding->scratch_size;
    return DREF_OK;
}

static dref_status launch(dref_backend *backend, dref_kernel *kernel, const dref_binding *binding,
                          const dref_launch_memory *memory, dref_error *err)
{
    (void)backend;
    (void)kernel;
    return dref_interpret(binding, (void *const *)memory->inputs, (void *const *)memory->outputs,
                          memory->scratch, err);
}

/* ---- The backend ---- */

static const dref_backend_ops ops = {
    .destroy = destroy,
    .alloc = alloc,
    .release = release,
    .host_address = host_address,
    .zero = zero,
    .copy = copy,
    .write = write_memory,
    .read = read_memory,
    .compile = compile,
    .destroy_kernel = destroy_kernel,
    .scratch_size = scratch_size,
    .launch = launch,
};

dref_status dref_cpu_create(int threads, const dref_cpu_target *target, dref_backend **out_backend,
                            dref_error *err)
{
    (void)target;
    *out_backend = dref_malloc(sizeof **out_backend);
    if (!*out_backend)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "allocating the CPU backend");

    **out_backend = (dref_backend){
        .ops = &ops,
        .device = "cpu",
        .description = "interpreter",
        .threads = threads > 0 ? threads : dref_config_cores(),
        .memory_size = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
    };
    return DREF_OK;
}
