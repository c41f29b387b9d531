/* Blocks that share huge pages. */
#include <string.h>
#include <sys/mman.h>

#include "backends/cpu/pages.h"
#include "tests/unit/support.h"

enum {
    BLOCKS = 48, /* more than one shelf holds */
    LEAST_SIZE = 128 << 10,
    SIZE_STEP = 40001,
};

static size_t size_of(int block)
{
    return LEAST_SIZE + (size_t)block * SIZE_STEP;
}

static bool is_mapped(void *page)
{
    return msync(page, 1, MS_ASYNC) == 0;
}

START_TEST(a_released_block_goes_back_alone)
{
    dref_shelf shelf = {0};
    char *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        blocks[i] = dref_shelf_alloc(&shelf, size_of(i));
        ck_assert_ptr_nonnull(blocks[i]);
        memset(blocks[i], i + 1, size_of(i));
    }

    char *rest = shelf.next;
    ck_assert(is_mapped(rest));
    dref_shelf_clear(&shelf);
    ck_assert(!is_mapped(rest));

    for (int first = 0; first < 2; first++) {
        for (int i = first; i < BLOCKS; i += 2) {
            ck_assert_int_eq(blocks[i][0], i + 1);
            ck_assert_int_eq(blocks[i][size_of(i) - 1], i + 1);
            dref_pages_release(blocks[i], size_of(i));
            ck_assert(!is_mapped(blocks[i]));
        }
    }
}
END_TEST

Suite *dref_test_suite(void)
{
    Suite *suite = suite_create("pages");
    TCase *tests = tcase_create("pages");
    tcase_add_test(tests, a_released_block_goes_back_alone);
    suite_add_tcase(suite, tests);
    return suite;
}
