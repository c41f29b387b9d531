#include "backends/cuda/driver.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define ENTRY(name) DREF_DYNLIB_ENTRY(dref_cuda_driver, name)

static const dref_dynlib_symbol symbols[] = {DREF_CUDA_DRIVER_SYMBOLS(ENTRY){0}};

static struct {
    pthread_once_t once;
    dref_cuda_driver driver;
    dref_error failure; /* its code is DREF_OK if the driver is usable */
    _Atomic(CUcontext) contexts[DREF_MAX_GPUS];
} process = {.once = PTHREAD_ONCE_INIT};

/* ---- Results ---- */

bool dref_cuda_is_fatal(CUresult result)
{
    switch (result) {
        /* cuda.h says of each of these that the process, or the context, must be made anew. */
#if CUDA_VERSION >= 12080
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
#endif
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    /* After these, tensors are damaged or gone, and nothing says which. */
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_DEINITIALIZED:
        return true;
    default:
        return false;
    }
}

static dref_status status_of(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return DREF_OUT_OF_MEMORY;
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
        return DREF_LIMIT_EXCEEDED;
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_SOURCE:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND:
    case CUDA_ERROR_NOT_FOUND:
        return DREF_COMPILE_FAILED;
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_STUB_LIBRARY:
        return DREF_UNSUPPORTED;
    case CUDA_ERROR_NOT_PERMITTED:
        return DREF_PERMISSION_DENIED;
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_DEVICE_NOT_LICENSED:
    case CUDA_ERROR_SYSTEM_NOT_READY:
    case CUDA_ERROR_MPS_CONNECTION_FAILED:
    case CUDA_ERROR_MPS_SERVER_NOT_READY:
    case CUDA_ERROR_MPS_MAX_CLIENTS_REACHED:
    case CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED:
        return DREF_UNAVAILABLE;
    default:
        return DREF_KERNEL_FAILED;
    }
}

dref_status dref_cuda_driver_check(const dref_cuda_driver *cu, CUresult result, const char *doing,
                                   dref_error *err)
{
    if (result == CUDA_SUCCESS)
        return DREF_OK;

    const char *name = NULL;
    const char *words = NULL;
    cu->cuGetErrorName(result, &name);
    cu->cuGetErrorString(result, &words);
    if (!name || !words)
        return dref_fail(err, status_of(result), "%s: CUDA error %d", doing, (int)result);
    return dref_fail(err, status_of(result), "%s: %s (%s)", doing, words, name);
}

/* ---- Opening ---- */

static dref_status no_card(dref_error *err)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible)
        return dref_fail(err, DREF_UNSUPPORTED,
                         "the CUDA driver shows no GPU, with CUDA_VISIBLE_DEVICES='%s'; "
                         "correct or unset it",
                         visible);
    return dref_fail(err, DREF_UNSUPPORTED,
                     "the CUDA driver shows no GPU; see whether nvidia-smi lists one, and whether "
                     "this user may open /dev/nvidia*");
}

static dref_status start(dref_cuda_driver *cu, dref_error *err)
{
    CUresult result = cu->cuInit(0);
    if (result == CUDA_SUCCESS)
        result = cu->cuDriverGetVersion(&cu->version);
    if (result == CUDA_SUCCESS)
        result = cu->cuDeviceGetCount(&cu->device_count);

    if (result == CUDA_ERROR_NO_DEVICE || (result == CUDA_SUCCESS && cu->device_count == 0))
        return no_card(err);
    if (result == CUDA_ERROR_STUB_LIBRARY)
        return dref_fail(err, DREF_UNSUPPORTED,
                         DREF_GPU_DRIVER_FILE
                         " is the CUDA toolkit's stub; install NVIDIA's driver, and "
                         "keep the folder 'stubs' off LD_LIBRARY_PATH");

    cu->device_count = DREF_MIN_OF(cu->device_count, DREF_MAX_GPUS);
    return dref_cuda_driver_check(cu, result, "the CUDA driver does not start", err);
}

static dref_status load(dref_cuda_driver *cu, dref_error *err)
{
    dref_status status = dref_dynlib_open(DREF_GPU_DRIVER_FILE, symbols, cu, err);
    if (status == DREF_NOT_FOUND)
        return dref_fail(err, DREF_UNSUPPORTED,
                         "there is no CUDA driver: " DREF_GPU_DRIVER_FILE
                         " was not found; install NVIDIA's "
                         "driver, or pass the GPUs into this container");
    DREF_TRY(status);
    DREF_TRY(start(cu, err));

    if (dref_cuda_major(cu->version) < DREF_CUDA_OLDEST_MAJOR)
        return dref_fail(
            err, DREF_UNSUPPORTED, "the driver is for CUDA %d.%d; install one for CUDA %d or later",
            dref_cuda_major(cu->version), dref_cuda_minor(cu->version), DREF_CUDA_OLDEST_MAJOR);
    return DREF_OK;
}

static void load_once(void)
{
    dref_error failure;
    if (load(&process.driver, &failure) == DREF_OK)
        return;

    process.failure = failure;
    if (failure.code == DREF_KERNEL_FAILED)
        process.failure.code = DREF_UNAVAILABLE;
}

dref_status dref_cuda_driver_open(const dref_cuda_driver **out_driver, dref_error *err)
{
    pthread_once(&process.once, load_once);
    *out_driver = &process.driver;
    return process.failure.code == DREF_OK ? DREF_OK : dref_error_copy(err, &process.failure);
}

/* ---- Selecting ---- */

dref_status dref_cuda_driver_check_index(const dref_cuda_driver *cu, int index, dref_error *err)
{
    if (index < cu->device_count)
        return DREF_OK;

    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return dref_fail(err, DREF_NOT_FOUND, "there is no GPU %d: the last is %d%s%s", index,
                     cu->device_count - 1, visible ? ", with CUDA_VISIBLE_DEVICES=" : "",
                     visible ? visible : "");
}

CUresult dref_cuda_driver_select(const dref_cuda_driver *cu, int index)
{
    CUcontext context = atomic_load(&process.contexts[index]);
    if (!context) {
        /* Threads that race here retain one and the same context. */
        CUdevice card;
        CUresult result = cu->cuDeviceGet(&card, index);
        if (result == CUDA_SUCCESS)
            result = cu->cuDevicePrimaryCtxRetain(&context, card);
        if (result != CUDA_SUCCESS)
            return result;
        atomic_store(&process.contexts[index], context);
    }
    return cu->cuCtxSetCurrent(context);
}
