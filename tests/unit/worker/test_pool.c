/* The pool, over a backend that only counts. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/support.h"
#include "worker/pool.h"

enum {
    MIB = 1 << 20
};

static size_t device_size;
static size_t held;
static size_t last_size;
static int allocations;
static int trims;
static dref_pool *pool;
static dref_error err;

static dref_status alloc(dref_backend *backend, size_t size, dref_memory **out_memory,
                         dref_error *error)
{
    (void)backend;
    if (size > device_size - held)
        return dref_fail(error, DREF_OUT_OF_MEMORY, "the device is full");

    held += last_size = size;
    allocations++;
    *out_memory = malloc(1);
    return DREF_OK;
}

static void release(dref_backend *backend, dref_memory *memory, size_t size)
{
    (void)backend;
    held -= size;
    free(memory);
}

static void open_pool(uint64_t limit, size_t device)
{
    static const dref_backend_ops ops = {.alloc = alloc, .release = release};
    static dref_backend backend = {.ops = &ops};
    device_size = device;
    ASSERT_OK(dref_pool_create(&backend, limit, &pool, &err));
}

static void trim(dref_backend *backend)
{
    (void)backend;
    trims++;
}

static void open_gpu_pool(void)
{
    static const dref_backend_ops ops = {.alloc = alloc, .release = release, .trim = trim};
    static dref_backend backend = {.ops = &ops, .gpu.uuid = "GPU-0"};
    device_size = SIZE_MAX;
    ASSERT_OK(dref_pool_create(&backend, UINT64_MAX, &pool, &err));
}

static void tear_down(void)
{
    dref_pool_destroy(pool);
    ck_assert_uint_eq(held, 0);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}

static dref_buffer *take(size_t size)
{
    dref_buffer *buffer;
    ASSERT_OK(dref_pool_alloc(pool, size, &buffer, &err));
    return buffer;
}

static void check_waste(size_t share)
{
    for (int shift = 0; shift < 63; shift++) {
        for (int near = -1; near <= 1; near++) {
            size_t size = ((size_t)1 << shift) + (size_t)near;
            dref_buffer_release(take(size));
            ck_assert_uint_ge(last_size, DREF_MAX_OF(size, 1));
            ck_assert_uint_le(last_size, DREF_MAX_OF(size + size / share, 64));
            dref_pool_trim(pool);
        }
    }
}

START_TEST(memory_covers_the_size_and_wastes_at_most_a_quarter)
{
    open_pool(UINT64_MAX, SIZE_MAX);
    check_waste(4);
}
END_TEST

START_TEST(on_a_gpu_it_wastes_at_most_a_thirty_second)
{
    open_gpu_pool();
    check_waste(32);
}
END_TEST

START_TEST(what_was_evicted_is_trimmed_though_nothing_is_idle)
{
    open_gpu_pool();
    dref_buffer_release(take(100 * MIB));
    dref_buffer *busy = take(50 * MIB);
    ck_assert_uint_eq(dref_pool_idle_bytes(pool), 0);
    ck_assert(dref_pool_can_trim(pool));

    dref_pool_trim(pool);
    dref_pool_trim(pool);
    ck_assert_int_eq(trims, 1);
    ck_assert(!dref_pool_can_trim(pool));
    dref_buffer_release(busy);
}
END_TEST

START_TEST(a_steady_load_stops_allocating)
{
    open_pool(100 * MIB, SIZE_MAX);
    for (int round = 0; round < 100; round++) {
        dref_buffer *large = take(30 * MIB);
        dref_buffer *small = take(1000 - (size_t)round);
        dref_buffer_release(large);
        dref_buffer_release(small);
    }
    ck_assert_int_eq(allocations, 2);
}
END_TEST

START_TEST(the_limit_counts_what_is_in_use_to_the_byte)
{
    open_pool(1000, SIZE_MAX);
    dref_buffer *first = take(600);
    dref_buffer *refused;
    ASSERT_FAILS(dref_pool_alloc(pool, 401, &refused, &err), DREF_OUT_OF_MEMORY,
                 "401 bytes: the memory limit is 1000 bytes, and 600 bytes are in use");

    dref_buffer_release(take(400));
    dref_buffer_release(dref_buffer_retain(first));
    ck_assert_uint_eq(dref_pool_used_bytes(pool), 600);
    dref_buffer_release(first);
    dref_buffer_release(take(1000));
}
END_TEST

START_TEST(idle_buffers_barely_raise_the_peak)
{
    open_pool(UINT64_MAX, SIZE_MAX);
    for (size_t size = 64 * MIB; size >= 16 * MIB; size -= 8 * MIB) {
        dref_buffer_release(take(size));
        ck_assert_uint_le(held, 72 * MIB);
    }

    dref_pool_trim(pool);
    ck_assert_uint_eq(held, 0);
    ck_assert_uint_eq(dref_pool_idle_bytes(pool), 0);
}
END_TEST

START_TEST(idle_buffers_make_way_on_a_full_device)
{
    open_pool(UINT64_MAX, 5 * MIB);
    dref_buffer_release(take(2 * MIB));
    dref_buffer *large = take(4 * MIB);

    dref_buffer *refused;
    ASSERT_FAILS(dref_pool_alloc(pool, 2 * MIB, &refused, &err), DREF_OUT_OF_MEMORY, "2097152");
    dref_buffer_release(large);
}
END_TEST

START_TEST(an_idle_buffer_can_be_had_again_until_its_memory_is_given_back)
{
    dref_buffer *buffers[3];
    open_pool(UINT64_MAX, SIZE_MAX);
    for (size_t i = 0; i < DREF_COUNT(buffers); i++)
        ASSERT_OK(dref_pool_alloc(pool, 100, &buffers[i], &err));

    dref_buffer wanted = *buffers[1];
    for (size_t i = 0; i < DREF_COUNT(buffers); i++)
        dref_buffer_release(buffers[i]);

    dref_buffer *again;
    dref_pool_prefer(pool, 100, wanted.serial);
    ASSERT_OK(dref_pool_alloc(pool, 100, &again, &err));
    ck_assert_ptr_eq(again->memory, wanted.memory);
    ck_assert_uint_eq(again->serial, wanted.serial);
    dref_buffer_release(again);

    dref_pool_trim(pool);
    ck_assert_uint_eq(held, 0);
    dref_pool_prefer(pool, 100, wanted.serial);
    ASSERT_OK(dref_pool_alloc(pool, 100, &again, &err));
    ck_assert_uint_ne(again->serial, wanted.serial);
    dref_buffer_release(again);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("pool", &tests);
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, memory_covers_the_size_and_wastes_at_most_a_quarter);
    tcase_add_test(tests, on_a_gpu_it_wastes_at_most_a_thirty_second);
    tcase_add_test(tests, what_was_evicted_is_trimmed_though_nothing_is_idle);
    tcase_add_test(tests, a_steady_load_stops_allocating);
    tcase_add_test(tests, the_limit_counts_what_is_in_use_to_the_byte);
    tcase_add_test(tests, idle_buffers_barely_raise_the_peak);
    tcase_add_test(tests, idle_buffers_make_way_on_a_full_device);
    tcase_add_test(tests, an_idle_buffer_can_be_had_again_until_its_memory_is_given_back);
    return suite;
}
