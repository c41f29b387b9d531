/* Plain device memory, pinned memory, and views of them for the other stand-ins. */
#include <stdio.h>

#include "common/config.h"
#include "tests/fakes/cuda/memory.h"

void *fake_view(const void *pointer, size_t size)
{
    fake_device *device = fake_running();
    if (!device)
        fake_misuse("fake_view was called outside an operation");

    fake_lock();
    const fake_region *region = fake_region_find((uintptr_t)pointer, size);
    char *view = NULL;
    if (region && region->mapped && (region->pinned || region->device == device)) {
        view = fake_region_view(region, (uintptr_t)pointer);
    } else {
        fprintf(stderr, "fake CUDA: a library's kernel used %zu illegal bytes at %p\n", size,
                pointer);
        fake_kill(device, CUDA_ERROR_ILLEGAL_ADDRESS);
    }
    fake_unlock();
    return view;
}

int fake_memory_device(const void *pointer)
{
    fake_lock();
    const fake_region *region = fake_region_find((uintptr_t)pointer, 1);
    int ordinal = region && !region->pinned && !region->freed ? region->device->ordinal : -1;
    fake_unlock();
    return ordinal;
}

CUresult cuMemGetInfo(size_t *out_free, size_t *out_total)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    *out_total = fake_current()->memory_size;
    *out_free = *out_total - fake_current()->memory_used;
    return CUDA_SUCCESS;
}

static CUresult allocate(size_t size, bool pinned, CUdeviceptr *out_address)
{
    fake_device *device = fake_current();
    if (size == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (fake_wait_for_other_processes(device))
        return device->error;
    if (pinned ? size > dref_config_memory() : !fake_memory_take(device, size))
        return CUDA_ERROR_OUT_OF_MEMORY;

    fake_region *region = fake_region_create(device, size, pinned);
    fake_region_map(region);
    *out_address = fake_region_address(region);
    return CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr address, bool pinned)
{
    fake_region *region = fake_region_find(address, 1);
    if (!region || region->freed || region->pinned != pinned ||
        address != fake_region_address(region))
        return address ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;

    region->freed = true;
    if (region->pool) {
        fake_pool_free(region);
        return CUDA_SUCCESS;
    }

    fake_device *device = region->device;
    if (fake_wait_for_device(device))
        return device->error;
    device->memory_used -= pinned ? 0 : region->size;
    fake_region_destroy(region);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out_address, size_t size)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    return allocate(size, false, out_address);
}

CUresult cuMemFree(CUdeviceptr address)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    return release(address, false);
}

CUresult cuMemHostAlloc(void **out_memory, size_t size, unsigned flags)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    if (flags & ~(unsigned)(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP |
                            CU_MEMHOSTALLOC_WRITECOMBINED))
        return CUDA_ERROR_INVALID_VALUE;

    CUdeviceptr address = 0;
    CUresult result = allocate(size, true, &address);
    *out_memory = fake_pointer(address);
    return result;
}

CUresult cuMemFreeHost(void *memory)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    return release((uintptr_t)memory, true);
}
