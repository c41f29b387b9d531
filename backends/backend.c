#include "backends/backend.h"

#include <string.h>

#include "backends/cpu/cpu.h"

static bool names_gpu(const char *device)
{
    return strcmp(device, "cuda") == 0 || strncmp(device, "cuda:", strlen("cuda:")) == 0;
}

dref_status dref_backend_create(const dref_backend_config *config, dref_backend **out_backend,
                                dref_error *err)
{
    *out_backend = NULL;
    if (strcmp(config->device, "cpu") == 0)
        return dref_cpu_create(config->threads, NULL, out_backend, err);
    if (names_gpu(config->device))
        return dref_fail(err, DREF_UNSUPPORTED,
                         "device '%s' needs a CUDA backend, and this build has none; use 'cpu'",
                         config->device);
    return dref_fail(err, DREF_INVALID_ARGUMENT, "there is no device '%s'; use 'cpu'",
                     config->device);
}

void dref_backend_destroy(dref_backend *backend)
{
    if (backend)
        backend->ops->destroy(backend);
}

dref_status dref_backend_finish(dref_backend *backend, dref_error *err)
{
    return backend->ops->wait ? backend->ops->wait(backend, backend->queued, err) : DREF_OK;
}
