#include "backends/backend.h"
#include "tests/unit/support.h"
#include "worker/layout.h"

enum {
    UNIT = DREF_VIEW_ALIGNMENT,
    MOST_BLOCKS = 48,
};

static size_t lay_out(dref_extent *blocks, size_t count)
{
    for (size_t i = 0; i + 1 < count; i++)
        blocks[i].next = &blocks[i + 1];
    return dref_layout_arena(count > 0 ? blocks : NULL);
}

#define BLOCK(bytes, first, last)                                                                  \
    {                                                                                              \
        .size = (bytes), .born = (first), .dies = (last)                                           \
    }

START_TEST(nothing_takes_no_room)
{
    dref_extent empty[] = {BLOCK(0, 0, 1), BLOCK(0, 1, 1)};
    ck_assert_uint_eq(lay_out(NULL, 0), 0);
    ck_assert_uint_eq(lay_out(empty, DREF_COUNT(empty)), 0);
}
END_TEST

START_TEST(a_steps_output_does_not_take_its_inputs_place)
{
    dref_extent blocks[] = {BLOCK(1, 0, 1), BLOCK(1, 1, 1)};
    ck_assert_uint_eq(lay_out(blocks, DREF_COUNT(blocks)), 2 * UNIT);
}
END_TEST

START_TEST(a_chain_of_any_length_needs_two_places)
{
    dref_extent blocks[MOST_BLOCKS];
    for (size_t i = 0; i < MOST_BLOCKS; i++)
        blocks[i] = (dref_extent)BLOCK(3 * UNIT, i, i + 1);
    ck_assert_uint_eq(lay_out(blocks, MOST_BLOCKS), 6 * UNIT);
}
END_TEST

START_TEST(a_gap_is_filled_only_by_what_fits)
{
    dref_extent blocks[] = {
        BLOCK(UNIT, 0, 9),         BLOCK(2 * UNIT, 1, 2), BLOCK(UNIT, 2, 9),
        BLOCK(2 * UNIT + 1, 3, 9), BLOCK(2 * UNIT, 4, 9),
    };
    ck_assert_uint_eq(lay_out(blocks, DREF_COUNT(blocks)), 7 * UNIT);
    ck_assert_uint_eq(blocks[3].offset, 4 * UNIT);
    ck_assert_uint_eq(blocks[4].offset, UNIT);
}
END_TEST

static bool clash(const dref_extent *block, const dref_extent *earlier)
{
    return earlier->dies >= block->born && block->size > 0 && earlier->size > 0 &&
           block->offset < earlier->offset + earlier->size &&
           earlier->offset < block->offset + block->size;
}

static bool fits(const dref_extent *blocks, size_t index)
{
    for (size_t i = 0; i < index; i++) {
        if (clash(&blocks[index], &blocks[i]))
            return false;
    }
    return true;
}

START_TEST(random_blocks_lie_aligned_within_the_arena_and_apart)
{
    uint64_t state = dref_test_seed();
    for (int round = dref_test_scale(300, 20000); round > 0; round--) {
        dref_extent blocks[MOST_BLOCKS];
        size_t count = 1 + dref_test_random(&state) % MOST_BLOCKS;
        size_t longest = 1 + dref_test_random(&state) % 16;
        for (size_t i = 0, step = 0; i < count; i++, step += dref_test_random(&state) % 3) {
            size_t size = dref_test_random(&state) % 8 ? dref_test_random(&state) % (5 * UNIT) : 0;
            blocks[i] = (dref_extent)BLOCK(size, step, step + dref_test_random(&state) % longest);
        }

        size_t arena = lay_out(blocks, count);
        for (size_t i = 0; i < count; i++) {
            const dref_extent *block = &blocks[i];
            if (block->offset % UNIT != 0 || block->offset + block->size > arena ||
                !fits(blocks, i))
                ck_abort_msg("block %zu is misplaced, at %zu", i, block->offset);
        }
    }
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("layout", &tests);
    tcase_add_test(tests, nothing_takes_no_room);
    tcase_add_test(tests, a_steps_output_does_not_take_its_inputs_place);
    tcase_add_test(tests, a_chain_of_any_length_needs_two_places);
    tcase_add_test(tests, a_gap_is_filled_only_by_what_fits);
    tcase_add_test(tests, random_blocks_lie_aligned_within_the_arena_and_apart);
    return suite;
}
