#include "backends/cuda/device.h"

#include <sched.h>

dref_status dref_cuda_select(dref_cuda_device *device, dref_error *err)
{
    if (device->base.poisoned)
        return dref_error_copy(err, &device->base.poison);
    return dref_cuda_check(device, dref_cuda_driver_select(device->cu, device->index),
                           "selecting the GPU", err);
}

dref_status dref_cuda_check(dref_cuda_device *device, CUresult result, const char *doing,
                            dref_error *err)
{
    if (result == CUDA_SUCCESS)
        return DREF_OK;
    if (!dref_cuda_is_fatal(result))
        return dref_cuda_driver_check(device->cu, result, doing, err);

    dref_error cause;
    dref_cuda_driver_check(device->cu, result, doing, &cause);
    return dref_cuda_poison(device, &cause, err);
}

dref_status dref_cuda_poison(dref_cuda_device *device, const dref_error *cause, dref_error *err)
{
    dref_backend *base = &device->base;
    if (!atomic_flag_test_and_set(&device->poisoning)) {
        base->poison = *cause;
        base->poisoned = true;
    }

    /* Another thread may be in the middle of writing its cause. */
    while (!base->poisoned)
        sched_yield();
    return dref_error_copy(err, &base->poison);
}
