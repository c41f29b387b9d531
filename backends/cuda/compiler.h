/* CUDA C to a cubin, through NVRTC and the disk cache. It needs neither a driver nor a card. */
#ifndef DREF_BACKENDS_CUDA_COMPILER_H
#define DREF_BACKENDS_CUDA_COMPILER_H

#include <nvrtc.h>
#include <stdatomic.h>

#include "backends/cache.h"
#include "backends/cuda/dynlib.h"

#define DREF_NVRTC_SYMBOLS(X)                                                                      \
    X(nvrtcVersion)                                                                                \
    X(nvrtcGetErrorString)                                                                         \
    X(nvrtcGetNumSupportedArchs)                                                                   \
    X(nvrtcGetSupportedArchs)                                                                      \
    X(nvrtcCreateProgram)                                                                          \
    X(nvrtcDestroyProgram)                                                                         \
    X(nvrtcCompileProgram)                                                                         \
    X(nvrtcGetProgramLogSize)                                                                      \
    X(nvrtcGetProgramLog)                                                                          \
    X(nvrtcGetCUBINSize)                                                                           \
    X(nvrtcGetCUBIN)

typedef struct dref_nvrtc {
    DREF_NVRTC_SYMBOLS(DREF_DYNLIB_MEMBER)
} dref_nvrtc;

/* It holds nothing that must be given back. One thread at a time. */
typedef struct dref_cuda_compiler {
    dref_nvrtc nvrtc;
    char version[16]; /* as in "13.0" */
    int major;
    uint64_t identity;  /* DREF_ANY_COMPILER without NVRTC */
    dref_error absence; /* then: what to install */
    int arch;           /* 10 * major + minor, as in sm_90 */
    dref_cache cache;
    _Atomic uint64_t *compiles; /* or NULL; counts the runs of NVRTC */
} dref_cuda_compiler;

/* Opens the newest NVRTC that builds for `arch`, and whose cubins a driver of `driver_version` can
 * load (0: any driver). Fails with `unsupported`, saying what to install; the compiler then still
 * serves, with what any NVRTC has put in the cache. */
dref_status dref_cuda_compiler_init(dref_cuda_compiler *compiler, int arch, int driver_version,
                                    dref_error *err);

/* True if the cache has any cubin for its architecture. */
bool dref_cuda_compiler_has_cubins(const dref_cuda_compiler *compiler);

/* Tries a cubin, which does not outlive the call. `compile_failed` means that it is unfit. */
typedef dref_status dref_cubin_user(void *context, dref_view cubin, dref_error *err);

/* Finds the cubin of `source` in the cache, or builds it as C++17 with exact arithmetic
 * (correctly rounded division and roots, denormals, no fused multiply-add unless it is written),
 * and gives it to `use`, if that is not NULL. Only a cubin that is fit enters the cache, and an
 * unfit one from there is built again. `compile_failed` carries the first error of the log. Blocks.
 */
dref_status dref_cuda_compile(dref_cuda_compiler *compiler, dref_view source, dref_cubin_user *use,
                              void *context, dref_error *err);

#endif
