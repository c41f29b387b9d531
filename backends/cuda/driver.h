/* The CUDA driver, opened at run time, and the cards that it shows. Any thread. */
#ifndef DREF_BACKENDS_CUDA_DRIVER_H
#define DREF_BACKENDS_CUDA_DRIVER_H

#include <cuda.h>

#include "backends/cuda/dynlib.h"
#include "common/gpu.h"

/* A driver for CUDA 12.0 has all of these, under the names and with the signatures that the headers
 * of both 12 and 13 give them. */
#define DREF_CUDA_DRIVER_SYMBOLS(X)                                                                \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorName)                                                                              \
    X(cuGetErrorString)                                                                            \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetUuid)                                                                             \
    X(cuDeviceGetPCIBusId)                                                                         \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxSetCurrent)                                                                             \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamSynchronize)                                                                         \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventRecord)                                                                               \
    X(cuEventQuery)                                                                                \
    X(cuMemGetInfo)                                                                                \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemPoolCreate)                                                                             \
    X(cuMemPoolDestroy)                                                                            \
    X(cuMemPoolSetAttribute)                                                                       \
    X(cuMemPoolTrimTo)                                                                             \
    X(cuMemAllocFromPoolAsync)                                                                     \
    X(cuMemFreeAsync)                                                                              \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemFreeHost)                                                                               \
    X(cuMemsetD8Async)                                                                             \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemcpyDtoDAsync)                                                                           \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)                                                                              \
    X(cuModuleGetFunction)                                                                         \
    X(cuFuncSetAttribute)                                                                          \
    X(cuLaunchKernel)                                                                              \
    X(cuStreamBeginCapture)                                                                        \
    X(cuStreamEndCapture)                                                                          \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphInstantiate)                                                                          \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphExecDestroy)

typedef struct dref_cuda_driver {
    DREF_CUDA_DRIVER_SYMBOLS(DREF_DYNLIB_MEMBER)
    int version;      /* 1000 * major + 10 * minor */
    int device_count; /* at least 1 */
} dref_cuda_driver;

/* The process's one driver, initialised at the first call. It makes no context. Fails with
 * `unsupported`, saying what is missing, if there is no usable driver or no card. */
dref_status dref_cuda_driver_open(const dref_cuda_driver **out_driver, dref_error *err);

/* Gives DREF_OK for CUDA_SUCCESS, and otherwise fails with "`doing`: the driver's words". */
dref_status dref_cuda_driver_check(const dref_cuda_driver *cu, CUresult result, const char *doing,
                                   dref_error *err);

/* Whether the process can do no more with a context that has given `result`. */
bool dref_cuda_is_fatal(CUresult result);

/* Fails with `not_found` unless `index`, which is not negative, is a card's. */
dref_status dref_cuda_driver_check_index(const dref_cuda_driver *cu, int index, dref_error *err);

/* Makes the primary context of card `index` the calling thread's. The context is made at the first
 * call for that card, and lasts as long as the process. */
CUresult dref_cuda_driver_select(const dref_cuda_driver *cu, int index);

#endif
