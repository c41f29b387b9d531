#include "backends/cuda/heap.h"

#include "backends/cuda/stream.h"
#include "common/text.h"

dref_status dref_cuda_heap_init(dref_cuda_device *device, dref_error *err)
{
    if (!device->limits.has_pools)
        return DREF_OK;

    const CUmemPoolProps properties = {
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
        .handleTypes = CU_MEM_HANDLE_TYPE_NONE,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->index},
    };
    CUmemoryPool pool;
    DREF_TRY(dref_cuda_check(device, device->cu->cuMemPoolCreate(&pool, &properties),
                             "making a memory pool", err));
    device->pool = pool;

    /* Otherwise any library's synchronisation would empty the pool. `trim` decides that. */
    cuuint64_t kept = UINT64_MAX;
    return dref_cuda_check(
        device, device->cu->cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept),
        "setting up a memory pool", err);
}

static dref_status drain(dref_cuda_device *device, dref_error *err)
{
    DREF_TRY(dref_cuda_wait(&device->base, device->base.queued, err));
    return dref_cuda_select(device, err);
}

/* The pool counts memory as free only once the host has synchronised with its release. Nothing but
 * releases is left on the stream by then, so that call cannot hang. */
static dref_status empty_pool(dref_cuda_device *device, dref_error *err)
{
    DREF_TRY(drain(device, err));
    CUresult result = device->cu->cuStreamSynchronize(device->stream);
    if (result == CUDA_SUCCESS)
        result = device->cu->cuMemPoolTrimTo(device->pool, 0);
    return dref_cuda_check(device, result, "giving memory back", err);
}

void dref_cuda_heap_fini(dref_cuda_device *device)
{
    if (device->pool && empty_pool(device, NULL) == DREF_OK)
        device->cu->cuMemPoolDestroy(device->pool);
}

void dref_cuda_trim(dref_backend *backend)
{
    dref_cuda_device *device = dref_cuda_device_of(backend);
    if (device->pool)
        empty_pool(device, NULL);
}

static dref_status take(dref_cuda_device *device, size_t size, CUdeviceptr *out_address,
                        dref_error *err)
{
    const dref_cuda_driver *cu = device->cu;
    DREF_TRY(device->pool ? dref_cuda_enqueue(device, err) : dref_cuda_wait_for_peers(device, err));
    CUresult result =
        device->pool ? cu->cuMemAllocFromPoolAsync(out_address, size, device->pool, device->stream)
                     : cu->cuMemAlloc(out_address, size);
    return dref_cuda_check(device, result, "allocating on the GPU", err);
}

static dref_status refuse(dref_cuda_device *device, dref_error *err)
{
    size_t available = 0;
    size_t total = 0;
    DREF_TRY(dref_cuda_select(device, err));
    if (device->cu->cuMemGetInfo(&available, &total) != CUDA_SUCCESS)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "the GPU is out of memory");
    return dref_fail(err, DREF_OUT_OF_MEMORY, "the GPU has %s free, of %s",
                     dref_size_format(available).text, dref_size_format(total).text);
}

dref_status dref_cuda_alloc(dref_backend *backend, size_t size, dref_memory **out_memory,
                            dref_error *err)
{
    dref_cuda_device *device = dref_cuda_device_of(backend);
    *out_memory = NULL;
    if (size > backend->gpu.memory)
        return refuse(device, err);

    CUdeviceptr address = 0;
    dref_status status = take(device, size, &address, err);

    /* What is released but still queued, or lies in pieces, may be enough once it is whole. */
    if (status == DREF_OUT_OF_MEMORY && device->pool) {
        DREF_TRY(empty_pool(device, err));
        status = take(device, size, &address, err);
    }
    if (status != DREF_OK)
        return status == DREF_OUT_OF_MEMORY ? refuse(device, err) : status;

    *out_memory = dref_cuda_memory(address);
    return DREF_OK;
}

void dref_cuda_release(dref_backend *backend, dref_memory *memory, size_t size)
{
    (void)size;
    dref_cuda_device *device = dref_cuda_device_of(backend);
    if (!memory ||
        (device->pool ? dref_cuda_enqueue(device, NULL) : drain(device, NULL)) != DREF_OK)
        return;

    CUdeviceptr address = dref_cuda_address(memory);
    CUresult result = device->pool ? device->cu->cuMemFreeAsync(address, device->stream)
                                   : device->cu->cuMemFree(address);
    dref_cuda_check(device, result, "releasing memory", NULL);
}
