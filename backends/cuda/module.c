/* The driver may wait for the whole device in any of these calls, even in finding a function,
 * which is when it loads that function's code. */
#include "backends/cuda/module.h"

#include "backends/cuda/stream.h"

typedef struct loading {
    dref_cuda_device *device;
    CUmodule module;
    bool was_compiled;
} loading;

static dref_status load_cubin(void *context, dref_view cubin, dref_error *err)
{
    loading *self = context;
    dref_cuda_device *device = self->device;
    self->was_compiled = true;
    DREF_TRY(dref_cuda_wait_for_peers(device, err));
    return dref_cuda_check(device, device->cu->cuModuleLoadData(&self->module, cubin.data),
                           "loading a kernel", err);
}

dref_status dref_cuda_module_load(dref_cuda_device *device, dref_view source, CUmodule *out_module,
                                  dref_phase *out_phase, dref_error *err)
{
    loading self = {.device = device};
    dref_status status = dref_cuda_compile(&device->compiler, source, load_cubin, &self, err);
    *out_module = status == DREF_OK ? self.module : NULL;
    if (out_phase)
        *out_phase = self.was_compiled ? DREF_PHASE_LINK : DREF_PHASE_COMPILE;
    return status;
}

void dref_cuda_module_unload(dref_cuda_device *device, CUmodule module)
{
    if (module && dref_cuda_wait_for_peers(device, NULL) == DREF_OK)
        dref_cuda_check(device, device->cu->cuModuleUnload(module), "unloading a kernel", NULL);
}

dref_status dref_cuda_module_find(dref_cuda_device *device, CUmodule module, const char *name,
                                  size_t shared_size, CUfunction *out_function, dref_error *err)
{
    const dref_cuda_driver *cu = device->cu;
    if (shared_size > (size_t)device->limits.shared_per_block)
        return dref_fail(err, DREF_LIMIT_EXCEEDED,
                         "the kernel needs %zu bytes of shared memory, and this GPU has %d",
                         shared_size, device->limits.shared_per_block);

    DREF_TRY(dref_cuda_wait_for_peers(device, err));
    CUresult result = cu->cuModuleGetFunction(out_function, module, name);
    if (result == CUDA_SUCCESS && shared_size > 0)
        result = cu->cuFuncSetAttribute(
            *out_function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)shared_size);
    return dref_cuda_check(device, result, name, err);
}
