#include "backends/cuda/cards.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"

static CUresult read_uuid(const dref_cuda_driver *cu, CUdevice card, dref_gpu_info *info)
{
    CUuuid uuid = {0};
    CUresult result = cu->cuDeviceGetUuid(&uuid, card);

    char *next = stpcpy(info->uuid, DREF_GPU_UUID_PREFIX);
    const char *byte = uuid.bytes;
    for (const char *form = DREF_GPU_UUID_FORM; *form; form += 2) {
        if (*form == '-')
            *next++ = *form++;
        next += snprintf(next, 3, "%02x", (unsigned char)*byte++);
    }
    return result;
}

static CUresult read_limits(const dref_cuda_driver *cu, CUdevice card, dref_cuda_limits *limits)
{
    int major = 0;
    int minor = 0;
    int pools = 0;
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } wanted[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, &pools},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &limits->multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, &limits->threads_per_multiprocessor},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &limits->shared_per_block},
    };

    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < DREF_COUNT(wanted) && result == CUDA_SUCCESS; i++)
        result = cu->cuDeviceGetAttribute(wanted[i].value, wanted[i].attribute, card);
    limits->arch = 10 * major + minor;
    limits->has_pools = pools != 0;
    return result;
}

dref_status dref_cuda_card_describe(const dref_cuda_driver *cu, int index, dref_gpu_info *out_info,
                                    dref_cuda_limits *out_limits, dref_error *err)
{
    *out_info = (dref_gpu_info){0};
    *out_limits = (dref_cuda_limits){0};

    CUdevice card;
    size_t memory = 0;
    CUresult result = cu->cuDeviceGet(&card, index);
    if (result == CUDA_SUCCESS)
        result = read_uuid(cu, card, out_info);
    if (result == CUDA_SUCCESS)
        result = cu->cuDeviceGetName(out_info->name, sizeof out_info->name - 1, card);
    if (result == CUDA_SUCCESS)
        result = cu->cuDeviceGetPCIBusId(out_info->pci_id, sizeof out_info->pci_id - 1, card);
    if (result == CUDA_SUCCESS)
        result = cu->cuDeviceTotalMem(&memory, card);
    if (result == CUDA_SUCCESS)
        result = read_limits(cu, card, out_limits);

    out_info->memory = memory;
    dref_text_repair(out_info->name);
    dref_text_format(out_info->arch, sizeof out_info->arch, "sm_%d", out_limits->arch);
    dref_text_format(out_info->driver, sizeof out_info->driver, "%d.%d",
                     dref_cuda_major(cu->version), dref_cuda_minor(cu->version));
    return dref_cuda_driver_check(cu, result, "describing a GPU", err);
}

dref_status dref_cuda_card_find(const dref_cuda_driver *cu, const dref_gpu_name *name,
                                int *out_index, dref_error *err)
{
    *out_index = name->index;
    if (!name->uuid[0])
        return dref_cuda_driver_check_index(cu, name->index, err);

    for (*out_index = 0; *out_index < cu->device_count; ++*out_index) {
        dref_gpu_info info;
        dref_cuda_limits limits;
        DREF_TRY(dref_cuda_card_describe(cu, *out_index, &info, &limits, err));
        if (strcmp(info.uuid, name->uuid) == 0)
            return DREF_OK;
    }
    return dref_fail(err, DREF_NOT_FOUND,
                     "no visible GPU has that UUID; 'dref-worker --list-devices' shows them");
}
