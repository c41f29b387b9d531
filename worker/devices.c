#include "worker/devices.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>

#include "backends/cuda/cuda.h"
#include "common/config.h"
#include "common/text.h"

static const char *or_none(const char *version)
{
    return version[0] ? version : "none";
}

static void print_gpu(int index)
{
    dref_gpu_info gpu;
    dref_error problem;
    bool usable = dref_cuda_describe(index, &gpu, &problem) == DREF_OK;

    printf("cuda:%-3d %s, %s, %s\n", index, gpu.name, gpu.arch,
           dref_size_format_short(gpu.memory).text);
    printf("         %s, PCI %s\n", gpu.uuid, gpu.pci_id);
    printf("         driver %s, NVRTC %s, cuBLASLt %s, NCCL %s\n", gpu.driver, or_none(gpu.nvrtc),
           or_none(gpu.cublaslt), or_none(gpu.nccl));
    if (!usable)
        printf("         cannot be used: %s\n", problem.message);
}

static void print_text(int gpu_count, const char *no_gpu)
{
    int cores = dref_config_cores();
    printf("cpu      %d core%s, %s\n", cores, dref_text_plural((size_t)cores),
           dref_size_format_short(dref_config_memory()).text);
    for (int index = 0; index < gpu_count; index++)
        print_gpu(index);
    if (no_gpu)
        printf("no GPU   %s\n", no_gpu);
}

/* NULL if memory has run out. */
static json_t *describe_gpu(int index)
{
    dref_gpu_info gpu;
    dref_error problem;
    bool usable = dref_cuda_describe(index, &gpu, &problem) == DREF_OK;
    return json_pack("{so so ss*}", "device", json_sprintf("cuda:%d", index), "gpu",
                     dref_gpu_json(&gpu), "problem", usable ? NULL : problem.message);
}

static dref_status print_json(int gpu_count, const char *no_gpu, dref_error *err)
{
    json_t *listing =
        json_pack("{s[{ss si sI}] ss*}", "devices", "device", "cpu", "cores", dref_config_cores(),
                  "memory", (json_int_t)dref_config_memory(), "no_gpu", no_gpu);

    bool whole = listing != NULL;
    for (int index = 0; index < gpu_count && whole; index++)
        whole =
            json_array_append_new(json_object_get(listing, "devices"), describe_gpu(index)) == 0;
    if (whole) {
        json_dumpf(listing, stdout, JSON_INDENT(2));
        putchar('\n');
    }

    json_decref(listing);
    return whole ? DREF_OK : dref_fail(err, DREF_OUT_OF_MEMORY, "listing the devices");
}

dref_status dref_devices_print(bool json, dref_error *err)
{
    int gpu_count = 0;
    dref_error why;
    const char *no_gpu = dref_cuda_count(&gpu_count, &why) == DREF_OK ? NULL : why.message;

    if (json)
        DREF_TRY(print_json(gpu_count, no_gpu, err));
    else
        print_text(gpu_count, no_gpu);

    if (fflush(stdout) != 0 || ferror(stdout))
        return dref_fail_errno(err, errno, "writing the list of devices");
    return DREF_OK;
}
