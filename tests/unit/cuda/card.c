#include "tests/unit/cuda/card.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cuda/copy.h"

dref_status card_try_open(const char *name, dref_backend **out_backend, dref_error *err)
{
    return dref_backend_create(&(dref_backend_config){.device = name}, out_backend, err);
}

dref_backend *card_open(const char *name)
{
    dref_error err;
    dref_backend *backend;
    ASSERT_OK(card_try_open(name, &backend, &err));
    return backend;
}

void card_close(dref_backend *backend)
{
    dref_backend_destroy(backend);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}

dref_memory *card_alloc(dref_backend *backend, size_t size)
{
    dref_error err;
    dref_memory *memory;
    ASSERT_OK(backend->ops->alloc(backend, size, &memory, &err));
    return memory;
}

dref_memory *card_put(dref_backend *backend, const void *data, size_t size)
{
    dref_error err;
    dref_memory *memory = card_alloc(backend, size);
    ASSERT_OK(backend->ops->write(backend, memory, 0, data, size, &err));
    return memory;
}

void card_expect(dref_backend *backend, dref_memory *memory, size_t offset, const void *expected,
                 size_t size)
{
    dref_error err;
    char *got = guarded_alloc(size);
    ASSERT_OK(dref_backend_finish(backend, &err));
    ASSERT_OK(backend->ops->read(backend, memory, offset, got, size, &err));
    ck_assert_msg(memcmp(got, expected, size) == 0, "%zu bytes at %zu differ", size, offset);
    guarded_release(got, size);
}

void card_launch(dref_backend *backend)
{
    enum {
        SIZE = 8
    };
    static const dref_stripe every_other = {.length = 1, .stride = 2, .count = 2};

    dref_error err;
    dref_memory *memory = card_alloc(backend, SIZE);
    CUdeviceptr start = dref_cuda_address(memory);
    ASSERT_OK(
        dref_cuda_pack(dref_cuda_device_of(backend), &every_other, start, start + SIZE / 2, &err));
    backend->ops->release(backend, memory, SIZE);
}

static dref_status await_stage(const dref_backend *backend, dref_group *group, dref_error *err)
{
    for (bool done = false; !done;)
        DREF_TRY(backend->groups->poll(group, &done, err));
    return DREF_OK;
}

dref_status card_form_group(dref_backend *backend, dref_group_alarm alarm, dref_group **out_group,
                            dref_error *err)
{
    dref_invitation invitation;
    dref_group_config config = {&invitation, .count = 1, .alarm = alarm};
    DREF_TRY(dref_backend_finish(backend, err));
    DREF_TRY(backend->groups->invite(backend, &invitation, err));
    DREF_TRY(backend->groups->create(backend, &config, out_group, err));
    DREF_TRY(await_stage(backend, *out_group, err));
    DREF_TRY(backend->groups->prove(*out_group, err));
    return await_stage(backend, *out_group, err);
}

char *card_random_bytes(size_t size, uint64_t *state)
{
    char *bytes = malloc(size + sizeof *state);
    ck_assert_ptr_nonnull(bytes);
    for (size_t i = 0; i < size; i += sizeof *state) {
        uint64_t word = dref_test_random(state);
        memcpy(bytes + i, &word, sizeof word);
    }
    return bytes;
}
