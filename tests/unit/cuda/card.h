/* An open GPU and its memory, for the tests of the device layer. Failures end the case. */
#ifndef DREF_TESTS_CUDA_CARD_H
#define DREF_TESTS_CUDA_CARD_H

#include "backends/cuda/device.h"
#include "backends/group.h"
#include "tests/unit/backends/rig.h"
#include "tests/unit/cuda/fakes.h"

dref_status card_try_open(const char *name, dref_backend **out_backend, dref_error *err);
dref_backend *card_open(const char *name);

/* Also requires that no host memory is still held. */
void card_close(dref_backend *backend);

dref_memory *card_alloc(dref_backend *backend, size_t size);

/* New memory, and a queued write to it. */
dref_memory *card_put(dref_backend *backend, const void *data, size_t size);

/* Waits for all work, and requires these bytes at `offset`. */
void card_expect(dref_backend *backend, dref_memory *memory, size_t offset, const void *expected,
                 size_t size);

/* Queues a kernel that does nothing of note, so that dref_test_fake_hold can stop the stream. */
void card_launch(dref_backend *backend);

/* Forms a group of this card alone. One that fails is left to the backend. */
dref_status card_form_group(dref_backend *backend, dref_group_alarm alarm, dref_group **out_group,
                            dref_error *err);

/* Seeded bytes, which the caller frees with free. */
char *card_random_bytes(size_t size, uint64_t *state);

#endif
