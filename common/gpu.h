/* What identifies a GPU, and the libraries that drive it. All of it is zero for a CPU. */
#ifndef DREF_COMMON_GPU_H
#define DREF_COMMON_GPU_H

#include <stdbool.h>
#include <stdint.h>

typedef struct dref_gpu_info {
    char name[128];
    char uuid[48];   /* as in "GPU-01234567-89ab-cdef-0123-456789abcdef" */
    char pci_id[24]; /* as in "0000:3b:00.0" */
    char arch[16];   /* as in "sm_90" */
    uint64_t memory;

    /* Versions, as in "13.0"; empty for a library that is missing or turned off. */
    char driver[16];
    char nvrtc[16];
    char cublaslt[16];
    char nccl[16];
} dref_gpu_info;

static inline bool dref_is_gpu(const dref_gpu_info *info)
{
    return info->uuid[0] != '\0';
}

#endif
