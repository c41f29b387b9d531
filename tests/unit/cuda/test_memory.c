/* A GPU's memory: allocating it, and moving bytes to, from and within it. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/copy.h"
#include "backends/cuda/stream.h"
#include "tests/unit/cuda/card.h"

#define MIB ((size_t)1 << 20)

/* Runs a case with the driver's pools, and then as on a card without them. */
static dref_backend *open_variant(int without_pools)
{
    if (without_pools && !dref_test_on_fakes("lack memory pools"))
        return NULL;

    setenv("DREF_FAKE_NO_POOLS", without_pools ? "1" : "0", 1);
    dref_backend *backend = card_open("cuda");
    if (without_pools)
        ck_assert_ptr_null(dref_cuda_device_of(backend)->pool);
    return backend;
}

static size_t free_bytes(dref_backend *backend)
{
    size_t available;
    size_t total;
    ck_assert_int_eq(dref_cuda_device_of(backend)->cu->cuMemGetInfo(&available, &total), 0);
    return available;
}

/* The sizes lie around those of the pinned buffers, and go round both pairs more than once. */
START_TEST(bytes_come_back_as_they_were_written)
{
    static const size_t sizes[] = {1, 63, MIB / 2, MIB / 2 + 1, 4 * MIB, 4 * MIB - 1, 17 * MIB + 5};
    dref_error err;
    uint64_t state = dref_test_seed();
    dref_backend *backend = open_variant(_i);
    if (!backend)
        return;

    for (size_t i = 0; i < DREF_COUNT(sizes); i++) {
        size_t offset = i * 3;
        uint64_t replay = state;
        char *data = card_random_bytes(sizes[i], &state);
        dref_memory *memory = card_alloc(backend, offset + sizes[i]);
        ck_assert_uint_eq(dref_cuda_address(memory) % 256, 0);
        ASSERT_OK(backend->ops->write(backend, memory, offset, data, sizes[i], &err));
        memset(data, 0, sizes[i]);
        free(data);

        data = card_random_bytes(sizes[i], &replay);
        card_expect(backend, memory, offset, data, sizes[i]);
        ASSERT_OK(backend->ops->zero(backend, memory, offset + sizes[i] - 1, &err));
        memset(data, 0, sizes[i] - 1);
        card_expect(backend, memory, offset, data, sizes[i]);
        backend->ops->release(backend, memory, offset + sizes[i]);
        free(data);
    }
    card_close(backend);
}
END_TEST

START_TEST(moving_nothing_queues_nothing)
{
    dref_error err;
    dref_backend *backend = card_open("cuda");
    dref_memory *memory = card_alloc(backend, 64);
    uint64_t before = backend->queued;

    ASSERT_OK(backend->ops->write(backend, memory, 64, NULL, 0, &err));
    ASSERT_OK(backend->ops->read(backend, memory, 64, NULL, 0, &err));
    ASSERT_OK(backend->ops->zero(backend, memory, 0, &err));
    ASSERT_OK(backend->ops->copy(backend, memory, memory, &(dref_stripe){0, 0, 8, 3}, &err));
    ASSERT_OK(backend->ops->copy(backend, memory, memory, &(dref_stripe){0, 4, 8, 0}, &err));
    ck_assert_uint_eq(backend->queued, before);
    backend->ops->release(backend, memory, 64);
    card_close(backend);
}
END_TEST

static void check_stripe(dref_backend *backend, const dref_stripe *stripe, uint64_t *state)
{
    dref_error err;
    size_t size = dref_stripe_size(stripe);
    size_t extent = stripe->offset + (stripe->count - 1) * stripe->stride + stripe->length;
    char *whole = card_random_bytes(extent, state);
    char *packed = card_random_bytes(size, state);
    dref_memory *wide = card_put(backend, whole, extent);
    dref_memory *narrow = card_put(backend, packed, size);
    dref_memory *fresh = card_alloc(backend, size);

    ASSERT_OK(backend->ops->copy(backend, fresh, wide, stripe, &err));
    ASSERT_OK(dref_cuda_unpack(dref_cuda_device_of(backend), stripe, dref_cuda_address(wide),
                               dref_cuda_address(narrow), &err));

    char *expected = card_random_bytes(size, state);
    dref_stripe_pack(stripe, whole, 0, size, expected);
    card_expect(backend, fresh, 0, expected, size);
    dref_stripe_unpack(stripe, whole, 0, size, packed);
    card_expect(backend, wide, 0, whole, extent);

    backend->ops->release(backend, fresh, size);
    backend->ops->release(backend, narrow, size);
    backend->ops->release(backend, wide, extent);
    free(expected);
    free(packed);
    free(whole);
}

START_TEST(stripes_are_packed_and_unpacked_as_on_the_host)
{
    uint64_t state = dref_test_seed();
    dref_backend *backend = card_open("cuda");

    for (int round = 0; round < dref_test_scale(60, 600); round++) {
        size_t unit = (size_t)1 << round % 6;
        dref_stripe stripe = {.offset = unit * (dref_test_random(&state) % 4),
                              .length = unit * (1 + dref_test_random(&state) % 9),
                              .count = 1 + dref_test_random(&state) % 100};
        stripe.stride = stripe.length + unit * (dref_test_random(&state) % 4);
        check_stripe(backend, &stripe, &state);
    }

    /* More runs than the largest grid has threads. */
    size_t many = (size_t)dref_cuda_device_of(backend)->limits.multiprocessors * 10000;
    check_stripe(backend, &(dref_stripe){1, 1, 3, many}, &state);
    card_close(backend);
}
END_TEST

START_TEST(a_stride_may_pass_four_gibibytes)
{
    const dref_stripe stripe = {.offset = 3, .length = 2, .stride = 4097 * MIB, .count = 2};
    const size_t size = stripe.stride + 8;
    dref_error err;
    setenv("DREF_FAKE_MEMORY", "6G", 1);
    dref_backend *backend = card_open("cuda");

    if (!dref_test_scale(0, 1) || backend->memory_size < size) {
        puts("Skipped a stride past 4 GiB: it needs DREF_TEST_FULL=1, and that much memory.");
    } else {
        dref_memory *whole = card_alloc(backend, size);
        dref_memory *packed = card_alloc(backend, 4);
        ASSERT_OK(backend->ops->write(backend, whole, 0, "...ab", 5, &err));
        ASSERT_OK(backend->ops->write(backend, whole, stripe.stride, "...cd", 5, &err));
        ASSERT_OK(backend->ops->copy(backend, packed, whole, &stripe, &err));
        card_expect(backend, packed, 0, "abcd", 4);
        card_expect(backend, whole, stripe.stride + 3, "cd", 2);
        backend->ops->release(backend, packed, 4);
        backend->ops->release(backend, whole, size);
    }
    card_close(backend);
}
END_TEST

typedef struct reader {
    dref_backend *backend;
    dref_memory *memory;
    size_t size;
    char *got;
    dref_status status;
} reader;

static void *read_all(void *context)
{
    reader *self = context;
    self->status =
        self->backend->ops->read(self->backend, self->memory, 0, self->got, self->size, NULL);
    return NULL;
}

/* If any of it waited for the held stream, the case would time out. */
START_TEST(small_writes_and_other_threads_reads_do_not_wait_for_the_stream)
{
    enum {
        WRITES = 100,
        READERS = 3
    };
    dref_error err;
    uint64_t state = dref_test_seed();
    dref_backend *backend = card_open("cuda");
    char *data = card_random_bytes(READERS * MIB, &state);
    reader readers[READERS];
    for (size_t i = 0; i < READERS; i++)
        readers[i] = (reader){backend, card_put(backend, data + i * MIB, MIB), MIB,
                              card_random_bytes(MIB, &state), DREF_IO};
    ASSERT_OK(dref_backend_finish(backend, &err));

    dref_test_fake_hold(true);
    card_launch(backend);
    pthread_t threads[READERS];
    for (size_t i = 0; i < READERS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, read_all, &readers[i]), 0);
    dref_memory *written = card_alloc(backend, WRITES);
    for (size_t i = 0; i < WRITES; i++)
        ASSERT_OK(backend->ops->write(backend, written, i, data + i, 1, &err));

    for (size_t i = 0; i < READERS; i++) {
        pthread_join(threads[i], NULL);
        ck_assert_int_eq(readers[i].status, DREF_OK);
        ck_assert(memcmp(readers[i].got, data + i * MIB, MIB) == 0);
        backend->ops->release(backend, readers[i].memory, MIB);
        free(readers[i].got);
    }
    dref_test_fake_hold(false);
    card_expect(backend, written, 0, data, WRITES);
    backend->ops->release(backend, written, WRITES);
    free(data);
    card_close(backend);
}
END_TEST

START_TEST(more_than_the_card_has_is_refused)
{
    dref_error err;
    dref_memory *refused;
    dref_backend *backend = card_open("cuda");
    ck_assert_uint_lt(backend->memory_size, backend->gpu.memory);
    ASSERT_FAILS(backend->ops->alloc(backend, SIZE_MAX / 2, &refused, &err), DREF_OUT_OF_MEMORY,
                 "free, of");
    card_close(backend);
}
END_TEST

START_TEST(running_out_of_memory_leaves_the_device_in_service)
{
    dref_error err;
    dref_memory *refused;
    if (!dref_test_on_fakes("be filled without harm to its other users"))
        return;

    setenv("DREF_FAKE_MEMORY", "64M", 1);
    dref_backend *backend = open_variant(_i);
    size_t most = free_bytes(backend) / 8 * 5;
    dref_memory *first = card_alloc(backend, most);
    ASSERT_FAILS(backend->ops->alloc(backend, most, &refused, &err), DREF_OUT_OF_MEMORY,
                 "free, of");
    ck_assert_ptr_null(refused);

    /* The memory is taken again while its release, and work on it, are still queued. */
    ASSERT_OK(backend->ops->zero(backend, first, most, &err));
    backend->ops->release(backend, first, most);
    dref_memory *second = card_alloc(backend, most + MIB);
    ASSERT_OK(backend->ops->write(backend, second, most, "fine", 4, &err));
    card_expect(backend, second, most, "fine", 4);
    backend->ops->release(backend, second, most + MIB);
    card_close(backend);
}
END_TEST

START_TEST(a_refused_allocation_is_tried_again_on_an_emptied_pool)
{
    if (!dref_test_on_fakes("refuse one allocation"))
        return;

    dref_backend *backend = card_open("cuda");
    dref_test_fake_trace();
    dref_test_fake_fail("cuMemAllocFromPoolAsync:1:2");
    backend->ops->release(backend, card_alloc(backend, MIB), MIB);
    ck_assert_int_eq(dref_test_fake_count("cuMemPoolTrimTo"), 1);
    card_close(backend);
}
END_TEST

START_TEST(trimming_gives_released_memory_back)
{
    if (!dref_test_on_fakes("be sure that nothing else uses the card"))
        return;

    dref_error err;
    dref_backend *backend = card_open("cuda");
    size_t before = free_bytes(backend);
    backend->ops->release(backend, card_alloc(backend, 8 * MIB), 8 * MIB);
    ASSERT_OK(dref_backend_finish(backend, &err));
    ck_assert_uint_eq(free_bytes(backend), before - 8 * MIB);

    backend->ops->trim(backend);
    ck_assert_uint_eq(free_bytes(backend), before);
    card_close(backend);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("cuda memory", &tests);
    tcase_add_loop_test(tests, bytes_come_back_as_they_were_written, 0, 2);
    tcase_add_test(tests, moving_nothing_queues_nothing);
    tcase_add_test(tests, stripes_are_packed_and_unpacked_as_on_the_host);
    tcase_add_test(tests, a_stride_may_pass_four_gibibytes);
    tcase_add_test(tests, small_writes_and_other_threads_reads_do_not_wait_for_the_stream);
    tcase_add_test(tests, more_than_the_card_has_is_refused);
    tcase_add_loop_test(tests, running_out_of_memory_leaves_the_device_in_service, 0, 2);
    tcase_add_test(tests, a_refused_allocation_is_tried_again_on_an_emptied_pool);
    tcase_add_test(tests, trimming_gives_released_memory_back);
    return suite;
}
