/* Opening the CPU backend, its memory and its threads. */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backends/cpu/pool.h"
#include "tests/unit/backends/rig.h"

START_TEST(a_device_that_is_not_there_is_named)
{
    dref_error err;
    dref_backend *backend;
    ASSERT_FAILS(dref_backend_create(&(dref_backend_config){"cuda:1", 0}, &backend, &err),
                 DREF_UNSUPPORTED, "cuda:1");
    ASSERT_FAILS(dref_backend_create(&(dref_backend_config){"abacus", 0}, &backend, &err),
                 DREF_INVALID_ARGUMENT, "abacus");

    ASSERT_OK(dref_backend_create(&(dref_backend_config){"cpu", 0}, &backend, &err));
    ck_assert_int_ge(backend->threads, 1);
    ck_assert_uint_gt(backend->memory_size, 0);
    ASSERT_OK(dref_backend_finish(backend, &err));
    dref_backend_destroy(backend);
}
END_TEST

START_TEST(memory_is_aligned_and_large_blocks_go_back)
{
    static const size_t sizes[] = {1, 63, 4096, 200001, (5 << 20) + 1};
    dref_error err;
    rig r = rig_open(-1, 1);
    const dref_backend_ops *ops = r.backend->ops;
    dref_memory *memory;

    for (size_t i = 0; i < DREF_COUNT(sizes); i++) {
        char last = 0;
        ASSERT_OK(ops->alloc(r.backend, sizes[i], &memory, &err));
        ASSERT_OK(ops->zero(r.backend, memory, sizes[i], &err));
        ASSERT_OK(ops->write(r.backend, memory, sizes[i] - 1, "x", 1, &err));
        ASSERT_OK(ops->read(r.backend, memory, sizes[i] - 1, &last, 1, &err));
        ck_assert_int_eq(last, 'x');

        void *address = ops->host_address(r.backend, memory);
        ck_assert_uint_eq((uintptr_t)address % 64, 0);
        ops->release(r.backend, memory, sizes[i]);
        if (sizes[i] > 200000)
            ck_assert(msync(address, 1, MS_ASYNC) != 0 && errno == ENOMEM);
    }

    ASSERT_FAILS(ops->alloc(r.backend, SIZE_MAX, &memory, &err), DREF_OUT_OF_MEMORY, "refused");
    ASSERT_FAILS(ops->alloc(r.backend, SIZE_MAX / 4, &memory, &err), DREF_OUT_OF_MEMORY, "refused");
    rig_close(&r);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}
END_TEST

enum {
    THREADS = 4,
    MOST_PARTS = 20,
};

typedef struct tally {
    int done[MOST_PARTS];
    atomic_int inside[THREADS];
    atomic_int arrived;
    atomic_bool overlapped;
} tally;

static void count_part(void *context, int64_t part, int thread)
{
    tally *counts = context;
    if (counts->inside[thread]++ != 0)
        counts->overlapped = true;
    counts->done[part]++;
    counts->inside[thread]--;
}

/* Returns only when every thread is in it at once. */
static void meet(void *context, int64_t part, int thread)
{
    tally *counts = context;
    count_part(counts, part, thread);
    for (counts->arrived++; counts->arrived < THREADS;)
        usleep(500);
}

START_TEST(the_pool_does_each_part_once_and_wakes_its_sleepers)
{
    dref_error err;
    dref_thread_pool *pool;
    ASSERT_OK(dref_thread_pool_create(THREADS, &pool, &err));

    for (int round = 0; round < 2000; round++) {
        bool meets = round % 200 == 0;
        int parts = meets ? THREADS : round % MOST_PARTS;
        tally counts = {0};
        if (meets)
            usleep(2000);
        dref_thread_pool_run(pool, meets ? meet : count_part, &counts, parts);

        int expected[MOST_PARTS] = {0};
        for (int part = 0; part < parts; part++)
            expected[part] = 1;
        ck_assert(!counts.overlapped && memcmp(counts.done, expected, sizeof expected) == 0);
    }
    dref_thread_pool_destroy(pool);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("device", &tests);
    tcase_add_test(tests, a_device_that_is_not_there_is_named);
    tcase_add_test(tests, memory_is_aligned_and_large_blocks_go_back);
    tcase_add_test(tests, the_pool_does_each_part_once_and_wakes_its_sleepers);
    return suite;
}
