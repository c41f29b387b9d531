#include "backends/generator.h"

#include <string.h>

#include "backends/cpu/generator.h"
#include "backends/cuda/generator.h"
#include "common/config.h"

#define CPU_PREFIX "cpu:"
#define CUDA_PREFIX "cuda:sm_"

enum {
    LOWEST_ARCH = 10,
    HIGHEST_ARCH = 999,
};

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

dref_status dref_generator_create(const char *target, int threads, dref_generator **out_generator,
                                  dref_error *err)
{
    *out_generator = NULL;
    const char *set = after(target, CPU_PREFIX);
    if (set || strcmp(target, "cpu") == 0)
        return dref_cpu_generator_create(set, threads > 0 ? threads : dref_config_cores(),
                                         out_generator, err);

    int64_t arch;
    const char *digits = after(target, CUDA_PREFIX);
    if (digits &&
        dref_config_integer("", digits, LOWEST_ARCH, HIGHEST_ARCH, &arch, NULL) == DREF_OK)
        return dref_cuda_generator_create((int)arch, out_generator, err);

    return dref_fail(
        err, DREF_INVALID_ARGUMENT,
        "there is no target '%s'; use 'cpu', or one such as 'cpu:avx2' or 'cuda:sm_90'", target);
}

void dref_generator_destroy(dref_generator *generator)
{
    if (generator)
        generator->ops->destroy(generator);
}

const char *dref_phase_name(dref_phase phase)
{
    static const char *const names[] = {
        [DREF_PHASE_TRANSFORM] = "transform", [DREF_PHASE_LIMITS] = "limits",
        [DREF_PHASE_CODEGEN] = "codegen",     [DREF_PHASE_COMPILE] = "compile",
        [DREF_PHASE_LINK] = "link",           [DREF_PHASE_PREFLIGHT] = "preflight",
        [DREF_PHASE_LAUNCH] = "launch",       [DREF_PHASE_SYNC] = "sync",
    };
    return names[phase];
}
