/* Stream-ordered memory. It is counted when the call is made, and exists only from when its stream
 * comes to the allocation until a stream comes to the free. */
#include "common/config.h"
#include "tests/fakes/cuda/memory.h"

struct fake_pool {
    LIST_ENTRY(fake_pool) link;
    fake_device *device;
    size_t reserved; /* taken from the device */
    size_t used;
    size_t leaving; /* freed by work that has not run: good for the pool, not for the device */
    size_t threshold;
};

static LIST_HEAD(, fake_pool) pools;
static CUmemoryPool default_pools[FAKE_MAX_DEVICES];

static void trim(fake_pool *pool, size_t keep)
{
    if (keep < pool->used + pool->leaving)
        keep = pool->used + pool->leaving;
    if (keep < pool->reserved) {
        pool->device->memory_used -= pool->reserved - keep;
        pool->reserved = keep;
    }
}

void fake_pools_release(fake_device *device)
{
    fake_pool *pool;
    LIST_FOREACH (pool, &pools, link) {
        if (pool->device == device)
            trim(pool, pool->threshold);
    }
}

static bool take(fake_device *device, size_t size, const fake_pool *taker)
{
    fake_pool *pool;
    LIST_FOREACH (pool, &pools, link) {
        if (pool->device == device && pool != taker &&
            size > device->memory_size - device->memory_used)
            trim(pool, 0);
    }

    if (size > device->memory_size - device->memory_used)
        return false;
    device->memory_used += size;
    return true;
}

bool fake_memory_take(fake_device *device, size_t size)
{
    return take(device, size, NULL);
}

static CUmemoryPool create_pool(fake_device *device)
{
    fake_pool *pool = fake_allocate(sizeof *pool);
    pool->device = device;
    LIST_INSERT_HEAD(&pools, pool, link);
    return fake_handle_create(FAKE_POOL, NULL, pool, NULL);
}

static CUmemoryPool default_pool(fake_device *device)
{
    if (!default_pools[device->ordinal])
        default_pools[device->ordinal] = create_pool(device);
    return default_pools[device->ordinal];
}

static bool pools_are_supported(void)
{
    return !dref_config_flag("DREF_FAKE_NO_POOLS");
}

CUresult cuMemPoolCreate(CUmemoryPool *out_pool, const CUmemPoolProps *properties)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    fake_device *device = fake_device_at(properties->location.id);
    if (!pools_are_supported())
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!device || properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    *out_pool = create_pool(device);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    fake_pool *pool = fake_handle_open(FAKE_POOL, handle);
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;

    pool->threshold = 0;
    trim(pool, 0);
    fake_handle_close(handle);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    fake_pool *pool = fake_handle_open(FAKE_POOL, handle);
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        fake_misuse("the stand-in lacks pool attribute %d", (int)attribute);
    pool->threshold = *(const cuuint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_INIT);
    fake_pool *pool = fake_handle_open(FAKE_POOL, handle);
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    trim(pool, keep);
    return CUDA_SUCCESS;
}

static void queue_change(fake_stream *stream, const fake_region *region, bool (*run)(void *state))
{
    fake_queue_chore(
        stream, &(fake_operation){.run = run, .state = fake_pointer(fake_region_address(region))});
}

static bool run_allocation(void *address)
{
    fake_lock();
    fake_region_map(fake_region_find((uintptr_t)address, 1));
    fake_unlock();
    return true;
}

static void destroy(fake_region *region)
{
    if (!region->mapped)
        fake_misuse("%#llx was freed without being ordered after its allocation",
                    fake_region_address(region));
    fake_region_destroy(region);
}

static bool run_free(void *address)
{
    fake_lock();
    fake_region *region = fake_region_find((uintptr_t)address, 1);
    region->pool->leaving -= region->size;
    destroy(region);
    fake_unlock();
    return true;
}

void fake_pool_free(fake_region *region)
{
    region->pool->used -= region->size;
    destroy(region);
}

static CUresult allocate(fake_pool *pool, size_t size, fake_stream *stream,
                         CUdeviceptr *out_address)
{
    *out_address = 0;
    if (size == 0)
        return CUDA_SUCCESS;

    size_t idle = pool->reserved - pool->used;
    if (size > idle) {
        if (!take(pool->device, size - idle, pool))
            return CUDA_ERROR_OUT_OF_MEMORY;
        pool->reserved += size - idle;
    }
    pool->used += size;

    fake_region *region = fake_region_create(pool->device, size, false);
    region->pool = pool;
    *out_address = fake_region_address(region);
    queue_change(stream, region, run_allocation);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *out_address, size_t size, CUstream stream)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    if (!pools_are_supported())
        return CUDA_ERROR_NOT_SUPPORTED;

    fake_stream *target = fake_stream_open(stream);
    fake_pool *pool = fake_handle_open(FAKE_POOL, default_pool(target->device));
    return allocate(pool, size, target, out_address);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out_address, size_t size, CUmemoryPool handle,
                                 CUstream stream)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    fake_pool *pool = fake_handle_open(FAKE_POOL, handle);
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    return allocate(pool, size, fake_stream_open(stream), out_address);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    fake_region *region = fake_region_find(address, 1);
    if (!region || !region->pool || region->freed || address != fake_region_address(region))
        return CUDA_ERROR_INVALID_VALUE;

    region->freed = true;
    region->pool->used -= region->size;
    region->pool->leaving += region->size;
    queue_change(fake_stream_open(stream), region, run_free);
    return CUDA_SUCCESS;
}
