/* Primary contexts, and which is each thread's. */
#include "tests/fakes/cuda/memory.h"

static FAKE_THREAD_LOCAL fake_device *current;

fake_device *fake_current(void)
{
    return current;
}

int fake_current_device(void)
{
    return current ? current->ordinal : -1;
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
    current = find_context(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out_context)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    *out_context = current ? current->context : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *out_device)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    if (!current)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!current->retained)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    *out_device = current->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    FAKE_TRY(fake_capture_break_all(current));
    CUresult result = fake_wait_for_device(current);
    fake_pools_release(current);
    return result;
}
