/* NCCL, opened at run time. Any thread. */
#ifndef DREF_BACKENDS_CUDA_NCCL_LIBRARY_H
#define DREF_BACKENDS_CUDA_NCCL_LIBRARY_H

#include <nccl.h>

#include "backends/cuda/dynlib.h"

/* The library may be older than the header, so these are only what 2.19 has. */
#define DREF_NCCL_SYMBOLS(X)                                                                       \
    X(ncclGetVersion)                                                                              \
    X(ncclGetErrorString)                                                                          \
    X(ncclGetLastError)                                                                            \
    X(ncclGetUniqueId)                                                                             \
    X(ncclCommInitRankConfig)                                                                      \
    X(ncclCommGetAsyncError)                                                                       \
    X(ncclCommCount)                                                                               \
    X(ncclCommAbort)                                                                               \
    X(ncclGroupStart)                                                                              \
    X(ncclGroupEnd)                                                                                \
    X(ncclAllReduce)                                                                               \
    X(ncclReduce)                                                                                  \
    X(ncclReduceScatter)                                                                           \
    X(ncclAllGather)                                                                               \
    X(ncclBroadcast)                                                                               \
    X(ncclSend)                                                                                    \
    X(ncclRecv)

typedef struct dref_nccl_library {
    DREF_NCCL_SYMBOLS(DREF_DYNLIB_MEMBER)
    int version; /* as NCCL_VERSION gives it */
} dref_nccl_library;

/* Overrules the settings, meant for other programs, under which NCCL would hang. It changes the
 * environment, so it comes before the driver starts threads. */
void dref_nccl_overrule_settings(void);

/* NULL if NCCL is missing, too old or turned off. The table lasts as long as the process. */
const dref_nccl_library *dref_nccl_open(void);

/* True unless `result` is a success, or work that is under way. */
static inline bool dref_nccl_failed(ncclResult_t result)
{
    return result != ncclSuccess && result != ncclInProgress;
}

/* Fails with `unavailable`, and NCCL's words for `result`. */
dref_status dref_nccl_fail(const dref_nccl_library *nccl, ncclResult_t result, dref_error *err);

#endif
