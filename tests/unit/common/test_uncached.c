/* Copies past the caches, and the courier that chooses them. */
#include "common/courier.h"
#include "common/uncached.h"
#include "tests/unit/support.h"

enum {
    GUARD = 0x5a,
    LARGE = 1 << 20,
    MARGIN = 64,
};

static _Alignas(MARGIN) char source[LARGE + 2 * MARGIN];
static _Alignas(MARGIN) char target[LARGE + 2 * MARGIN];

static void prepare(size_t size, unsigned seed)
{
    memset(target, GUARD, size + 2 * MARGIN);
    for (size_t i = 0; i < size + MARGIN; i++)
        source[i] = (char)(i % 251 + seed);
}

static bool is_copied(size_t to, size_t from, size_t size)
{
    for (size_t i = 0; i < size + 2 * MARGIN; i++) {
        if (target[i] != (i >= to && i < to + size ? source[from + i - to] : GUARD))
            return false;
    }
    return true;
}

START_TEST(any_size_is_copied_at_any_alignment)
{
    for (size_t size = 0; size < 150; size++) {
        for (size_t to = 0; to <= 17; to++) {
            prepare(size, 0);
            dref_copy_piece(target + to, source + size % 5, size, DREF_UNCACHED_SIZE);
            if (!is_copied(to, size % 5, size))
                ck_abort_msg("%zu bytes to offset %zu", size, to);
        }
    }
}
END_TEST

START_TEST(a_courier_copies_either_way_and_keeps_trying_both)
{
    for (int slow_way = 0; slow_way < 2; slow_way++) {
        dref_courier courier = {0};
        courier.costs[slow_way] = 1e9;

        for (unsigned turn = 0; turn < 24; turn++) {
            ck_assert(courier.costs[slow_way] == 1e9);
            prepare(LARGE - 1, turn);
            dref_courier_copy(&courier, target + 3, source, LARGE - 1);
            ck_assert(is_copied(3, 0, LARGE - 1));
        }
        ck_assert(courier.costs[slow_way] < 1e9);
    }
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("uncached", &tests);
    tcase_add_test(tests, any_size_is_copied_at_any_alignment);
    tcase_add_test(tests, a_courier_copies_either_way_and_keeps_trying_both);
    return suite;
}
