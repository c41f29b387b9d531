/* Primary contexts, and each thread's stack of them. */
#include "tests/fakes/cuda/memory.h"

enum {
    MAX_DEPTH = 8
};

static FAKE_THREAD_LOCAL fake_device *stack[MAX_DEPTH];
static FAKE_THREAD_LOCAL int depth;

fake_device *fake_current(void)
{
    return depth ? stack[depth - 1] : NULL;
}

int fake_current_device(void)
{
    return depth ? fake_current()->ordinal : -1;
}

static fake_device *find_context(CUcontext context)
{
    fake_device *device;
    for (int i = 0; (device = fake_device_at(i)) && device->context != context;)
        i++;
    return device;
}

static void retain(fake_device *device)
{
    if (device->retained++ == 0) {
        fake_trace("context", device->ordinal, "");
        device->null_stream = fake_stream_create(device, false);
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out_context, CUdevice ordinal)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    fake_device *device = fake_device_at(ordinal);
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;

    /* A sticky error outlasts its context. */
    if (device->error && !device->retained)
        return device->error;

    retain(device);
    *out_context = device->context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    fake_device *device = fake_device_at(ordinal);
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    if (!device->retained)
        return CUDA_ERROR_INVALID_CONTEXT;

    if (device->retained == 1)
        fake_wait_for_device(device);
    if (--device->retained == 0) {
        fake_handles_close_all(device);
        fake_regions_destroy_all(device);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *out_flags, int *out_active)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    const fake_device *device = fake_device_at(ordinal);
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    *out_flags = device->flags;
    *out_active = device->retained > 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    fake_device *device = fake_device_at(ordinal);
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    if (flags & ~(unsigned)CU_CTX_FLAGS_MASK)
        return CUDA_ERROR_INVALID_VALUE;
    device->flags = flags;
    return CUDA_SUCCESS;
}

static CUresult push(CUcontext context)
{
    fake_device *device = find_context(context);
    if (!device)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (depth == MAX_DEPTH)
        fake_misuse("%d contexts were pushed and never popped", MAX_DEPTH);
    stack[depth++] = device;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    if (context && !find_context(context))
        return CUDA_ERROR_INVALID_CONTEXT;

    int stray;
    if (fake_is_injected("selection", fake_current_device(), &stray) && fake_device_at(stray)) {
        retain(fake_device_at(stray));
        context = fake_device_at(stray)->context;
    }
    depth -= depth > 0;
    return context ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    return push(context);
}

CUresult cuCtxPopCurrent(CUcontext *out_context)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (out_context)
        *out_context = fake_current()->context;
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out_context)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    *out_context = depth ? fake_current()->context : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *out_device)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!fake_current()->retained)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    *out_device = fake_current()->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    CUresult result = fake_wait_for_device(fake_current());
    fake_pools_release(fake_current());
    return result;
}
