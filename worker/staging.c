/* The target comes first, since only it is written as elements and must be aligned. */
#include "worker/staging.h"

#include "common/memory.h"
#include "common/text.h"

static size_t size_of(const dref_item *tensor)
{
    return tensor ? dref_type_bytes(&tensor->type) : 0;
}

static dref_status reserve(dref_staging *staging, size_t size, dref_error *err)
{
    if (staging->memory && size <= staging->capacity)
        return DREF_OK;

    dref_staging_fini(staging);
    staging->memory = dref_malloc(size);
    if (!staging->memory)
        return dref_fail(err, DREF_OUT_OF_MEMORY,
                         "cannot allocate %s of host memory to stage a collective",
                         dref_size_format(size).text);

    staging->capacity = size;
    return DREF_OK;
}

dref_status dref_staging_load(dref_staging *staging, dref_backend *backend, const dref_item *input,
                              const dref_item *output, const char **out_source, char **out_target,
                              dref_error *err)
{
    DREF_TRY(reserve(staging, size_of(output) + size_of(input), err));
    char *source = staging->memory + size_of(output);
    *out_source = source;
    *out_target = staging->memory;
    if (size_of(input) == 0)
        return DREF_OK;

    DREF_TRY(dref_backend_finish(backend, err));
    return backend->ops->read(backend, input->buffer->memory, 0, source, size_of(input), err);
}

dref_status dref_staging_store(const dref_staging *staging, dref_backend *backend,
                               const dref_item *output, dref_error *err)
{
    if (size_of(output) == 0)
        return DREF_OK;
    return backend->ops->write(backend, output->buffer->memory, 0, staging->memory, size_of(output),
                               err);
}

void dref_staging_fini(dref_staging *staging)
{
    dref_dealloc(staging->memory);
    *staging = (dref_staging){0};
}
