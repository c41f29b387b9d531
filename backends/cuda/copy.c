/* The driver's own strided copy will not do. Within one device it may refuse any pitch that it did
 * not choose itself, it has a limit on pitch, and it is slow on short runs. */
#include "backends/cuda/copy.h"

#include "backends/cuda/module.h"
#include "backends/cuda/stream.h"

static const char stripe_source[] = {
#include "backends/cuda/kernels/stripe.cuh.inc"
};

enum {
    WIDEST_UNIT = 16,
    THREADS = 256,
    BLOCKS_PER_MULTIPROCESSOR = 32,
};

/* Where the runs of one side lie. */
typedef struct layout {
    CUdeviceptr start;
    uint64_t stride;
} layout;

dref_status dref_cuda_zero(dref_cuda_device *device, CUdeviceptr target, size_t size,
                           dref_error *err)
{
    if (size == 0 || dref_cuda_outline(device, (uint64_t[]){target, size}, 2 * sizeof(uint64_t)))
        return DREF_OK;

    DREF_TRY(dref_cuda_enqueue(device, err));
    return dref_cuda_check(device, device->cu->cuMemsetD8Async(target, 0, size, device->stream),
                           "clearing memory", err);
}

dref_view dref_cuda_copier_source(void)
{
    return (dref_view){stripe_source, sizeof stripe_source};
}

dref_status dref_cuda_copier_prepare(dref_cuda_device *device, dref_error *err)
{
    if (device->copier)
        return DREF_OK;

    if (!device->copier_module)
        DREF_TRY(dref_cuda_module_load(device, dref_cuda_copier_source(), &device->copier_module,
                                       NULL, err));
    CUfunction function;
    DREF_TRY(dref_cuda_module_find(device, device->copier_module, "dref_copy_stripe", 0, &function,
                                   err));
    device->copier = function;
    return DREF_OK;
}

void dref_cuda_copier_fini(dref_cuda_device *device)
{
    dref_cuda_module_unload(device, device->copier_module);
}

static dref_status launch_copier(dref_cuda_device *device, layout target, layout source,
                                 uint64_t length, uint64_t count, dref_error *err)
{
    DREF_TRY(dref_cuda_copier_prepare(device, err));

    uint64_t bits =
        target.start | target.stride | source.start | source.stride | length | WIDEST_UNIT;
    uint64_t unit = bits & -bits;
    uint64_t wanted = (length / unit * count + THREADS - 1) / THREADS;
    uint64_t enough = (uint64_t)device->limits.multiprocessors * BLOCKS_PER_MULTIPROCESSOR;

    const dref_cuda_grid grid = {.blocks = {(unsigned)DREF_MIN_OF(wanted, enough), 1, 1},
                                 .threads = {THREADS, 1, 1}};
    void *parameters[] = {&target.start, &target.stride, &source.start, &source.stride,
                          &length,       &count,         &unit};
    return dref_cuda_launch(device, device->copier, &grid, parameters, err);
}

static dref_status copy_runs(dref_cuda_device *device, const dref_stripe *stripe, layout target,
                             layout source, dref_error *err)
{
    size_t size = dref_stripe_size(stripe);
    if (size == 0)
        return DREF_OK;
    if (dref_cuda_stripe_has_gaps(stripe))
        return launch_copier(device, target, source, stripe->length, stripe->count, err);

    DREF_TRY(dref_cuda_enqueue(device, err));
    return dref_cuda_check(
        device, device->cu->cuMemcpyDtoDAsync(target.start, source.start, size, device->stream),
        "copying within the GPU", err);
}

dref_status dref_cuda_pack(dref_cuda_device *device, const dref_stripe *stripe, CUdeviceptr whole,
                           CUdeviceptr packed, dref_error *err)
{
    return copy_runs(device, stripe, (layout){packed, stripe->length},
                     (layout){whole + stripe->offset, stripe->stride}, err);
}

dref_status dref_cuda_unpack(dref_cuda_device *device, const dref_stripe *stripe, CUdeviceptr whole,
                             CUdeviceptr packed, dref_error *err)
{
    return copy_runs(device, stripe, (layout){whole + stripe->offset, stripe->stride},
                     (layout){packed, stripe->length}, err);
}
