/* Growable bytes and arenas. */
#include <stdalign.h>

#include "common/arena.h"
#include "common/bytes.h"
#include "tests/unit/support.h"

START_TEST(bytes_stay_terminated_at_every_size)
{
    dref_bytes bytes = {0};
    dref_bytes_append(&bytes, NULL, 0);
    ck_assert_str_eq(bytes.data, "");

    for (size_t size = 1; size < 2000; size++) {
        if (size % 2)
            dref_bytes_printf(&bytes, "%zu", size % 10);
        else
            dref_bytes_append(&bytes, "x", 1);
        ck_assert(bytes.size == size && strlen(bytes.data) == size);
    }
    ck_assert_int_lt(dref_test_total_allocations(), 10);

    dref_bytes_truncate(&bytes, 5);
    ck_assert_str_eq(bytes.data, "1x3x5");
    dref_bytes_fini(&bytes);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}
END_TEST

START_TEST(a_failure_sticks_until_the_bytes_are_truncated)
{
    dref_bytes bytes = {0};
    dref_bytes_printf(&bytes, "kept");
    dref_test_fail_allocation(1);
    dref_bytes_printf(&bytes, "%1000s", "lost");
    dref_bytes_printf(&bytes, "lost too");
    ck_assert(bytes.failed);
    ck_assert_str_eq(bytes.data, "kept");

    dref_bytes_truncate(&bytes, 4);
    dref_bytes_printf(&bytes, "!");
    ck_assert(!bytes.failed);
    ck_assert_ptr_null(dref_bytes_extend(&bytes, SIZE_MAX));
    ck_assert_str_eq(bytes.data, "kept!");
    dref_bytes_fini(&bytes);
}
END_TEST

START_TEST(arena_memory_is_zeroed_aligned_and_apart)
{
    enum {
        COUNT = 100
    };
    uint64_t random = dref_test_seed();
    dref_arena arena = {0};

    for (int round = 0; round < 3; round++) {
        unsigned char *blocks[COUNT];
        size_t sizes[COUNT];
        for (int i = 0; i < COUNT; i++) {
            sizes[i] = dref_test_random(&random) % (i % 10 == 9 ? 40000 : 300);
            blocks[i] = dref_arena_alloc(&arena, sizes[i], 1);
            ck_assert(blocks[i] && (uintptr_t)blocks[i] % alignof(max_align_t) == 0);
            for (size_t j = 0; j < sizes[i]; j++)
                blocks[i][j] += (unsigned char)(i + 1);
        }

        size_t wrong = 0;
        for (int i = 0; i < COUNT; i++) {
            for (size_t j = 0; j < sizes[i]; j++)
                wrong += blocks[i][j] != i + 1;
        }
        ck_assert_uint_eq(wrong, 0);
        dref_arena_reset(&arena);
    }
    dref_arena_fini(&arena);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}
END_TEST

START_TEST(an_arena_survives_failure_and_reuses_its_block)
{
    dref_arena arena = {0};
    dref_test_fail_allocation(1);
    ck_assert_ptr_null(dref_arena_text(&arena, "text", 4));
    ck_assert_ptr_null(dref_arena_alloc(&arena, SIZE_MAX / 2, 4));
    ck_assert_ptr_null(dref_arena_alloc(&arena, 1, SIZE_MAX));

    for (int round = 0; round < 10000; round++) {
        if (strcmp(dref_arena_text(&arena, "text", 2), "te") != 0)
            ck_abort_msg("round %d", round);
        dref_arena_reset(&arena);
    }
    ck_assert_int_eq(dref_test_total_allocations(), 1);
    dref_arena_fini(&arena);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("buffers", &tests);
    tcase_add_test(tests, bytes_stay_terminated_at_every_size);
    tcase_add_test(tests, a_failure_sticks_until_the_bytes_are_truncated);
    tcase_add_test(tests, arena_memory_is_zeroed_aligned_and_apart);
    tcase_add_test(tests, an_arena_survives_failure_and_reuses_its_block);
    return suite;
}
