/* What identifies a GPU, and the libraries that drive it. All of it is zero for a CPU. */
#ifndef DREF_COMMON_GPU_H
#define DREF_COMMON_GPU_H

#include "common/status.h"

#define DREF_GPU_DRIVER_FILE "libcuda.so.1"
#define DREF_GPU_UUID_PREFIX "GPU-"
#define DREF_GPU_UUID_FORM "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"

enum {
    DREF_MAX_GPUS = 256 /* on one host */
};

enum {
    DREF_INVITATION_SIZE = 128 /* the bytes by which GPUs find each other, to form a group */
};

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

    bool has_graphs; /* they are not turned off */
} dref_gpu_info;

static inline bool dref_is_gpu(const dref_gpu_info *info)
{
    return info->uuid[0] != '\0';
}

/* A new JSON object, in which a missing version is null. NULL if memory has run out. */
struct json_t *dref_gpu_json(const dref_gpu_info *info);

/* What tensors may fill by default, of a card with `memory`. The rest is for the context, for code,
 * and for the buffers of cuBLASLt and NCCL. */
uint64_t dref_gpu_tensor_memory(uint64_t memory);

/* A card as a user names it. */
typedef struct dref_gpu_name {
    int index;
    char uuid[48]; /* as in dref_gpu_info; if it is empty, `index` counts */
} dref_gpu_name;

/* Whether `device` is "cuda", or starts with "cuda:". */
bool dref_names_gpu(const char *device);

/* Reads such a device: "cuda", which is index 0, "cuda:N" or "cuda:UUID". */
dref_status dref_gpu_name_parse(const char *device, dref_gpu_name *out_name, dref_error *err);

#endif
