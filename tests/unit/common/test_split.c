#include "common/split.h"
#include "tests/unit/support.h"

enum {
    MAX_ELEMENTS = 4 * 4 * 4 * 60,
    MAX_PARTS = 5
};

static dref_error err;
static uint64_t random_state;

static int64_t below(int64_t limit)
{
    return (int64_t)(dref_test_random(&random_state) % (uint64_t)limit);
}

/* Deals `units` out one at a time, which gives array_split's lengths. */
static void deal(int64_t units, int64_t unit, size_t count, bool evenly, int64_t *sizes)
{
    for (int64_t i = 0; i < units; i++)
        sizes[evenly ? i % (int64_t)count : below((int64_t)count)] += unit;
}

/* Element i of the whole is i. Checks a part by asking of each element whether it belongs. */
static void check_part(const dref_type *whole, int axis, int64_t section, int64_t start,
                       int64_t length, const dref_part *part)
{
    static int32_t elements[MAX_ELEMENTS], expected[MAX_ELEMENTS], packed[MAX_ELEMENTS];
    static int32_t unpacked[MAX_ELEMENTS];
    int64_t inner = 1;
    for (int i = axis + 1; i < whole->rank; i++)
        inner *= whole->shape[i];

    size_t count = 0;
    for (int32_t i = 0; i < (int32_t)dref_type_elements(whole); i++) {
        int64_t index = i / DREF_MAX_OF(inner, 1) % DREF_MAX_OF(section, 1);
        bool belongs = index >= start && index < start + length;
        elements[i] = i;
        unpacked[i] = belongs ? -1 : i;
        if (belongs)
            expected[count++] = i;
    }

    size_t size = count * sizeof(int32_t);
    size_t cut = (size_t)below((int64_t)size + 1);
    ck_assert(dref_type_elements(&part->type) == count && dref_stripe_size(&part->stripe) == size);
    dref_stripe_pack(&part->stripe, elements, 0, cut, packed);
    dref_stripe_pack(&part->stripe, elements, cut, size - cut, (char *)packed + cut);
    ck_assert(memcmp(packed, expected, size) == 0);

    dref_stripe_unpack(&part->stripe, unpacked, cut, size - cut, (char *)packed + cut);
    dref_stripe_unpack(&part->stripe, unpacked, 0, cut, packed);
    ck_assert(memcmp(unpacked, elements, dref_type_bytes(whole)) == 0);
}

START_TEST(random_splits_take_exactly_their_elements_and_join_again)
{
    random_state = dref_test_seed();
    for (int round = 0; round < dref_test_scale(1000, 20000); round++) {
        dref_type whole = {.dtype = DREF_I32, .rank = 1 + (int32_t)below(4)};
        for (int i = 0; i < whole.rank; i++)
            whole.shape[i] = below(5);

        int axis = (int)below(whole.rank);
        size_t count = 1 + (size_t)below(MAX_PARTS);
        int64_t sizes[MAX_PARTS] = {0};
        int64_t units = below(7);
        dref_split split = {.axis = axis - whole.rank * (int)below(2),
                            .unit = 1 + below(3),
                            .sections = 1 + below(3),
                            .sizes = below(2) ? sizes : NULL,
                            .size_count = count};
        whole.shape[axis] = units * split.unit * split.sections;
        deal(units, split.unit, count, !split.sizes, sizes);

        dref_type joined = whole;
        joined.shape[axis] = 0;
        for (size_t i = 0, start = 0; i < count; start += (size_t)sizes[i++]) {
            dref_part part;
            ASSERT_OK(dref_part_split(&whole, &split, i, count, &part, &err));
            check_part(&whole, axis, units * split.unit, (int64_t)start, sizes[i], &part);
            ASSERT_OK(dref_part_join(&joined, &part.type, axis, &err));

            ASSERT_OK(dref_part_range(&whole, axis, (int64_t)start, sizes[i], &part, &err));
            check_part(&whole, axis, whole.shape[axis], (int64_t)start, sizes[i], &part);
        }
        ck_assert(dref_type_equal(&joined, &whole));
    }
}
END_TEST

START_TEST(quantised_blocks_stay_whole)
{
    const dref_type whole = {DREF_Q8, 2, {5, 96}};
    dref_part part;
    ASSERT_OK(dref_part_split(&whole, &(dref_split){.axis = 1}, 1, 2, &part, &err));
    ck_assert_int_eq(part.type.shape[1], 32);
    ck_assert(memcmp(&part.stripe, &(dref_stripe){68, 34, 102, 5}, sizeof part.stripe) == 0);

    ASSERT_FAILS(dref_part_range(&whole, 1, 16, 32, &part, &err), DREF_INVALID_ARGUMENT, "block");
    ASSERT_FAILS(dref_part_split(&whole, &(dref_split){.axis = 1, .unit = 48}, 0, 2, &part, &err),
                 DREF_INVALID_ARGUMENT, "unit=48 would cut its blocks of 32");
}
END_TEST

START_TEST(a_wrong_split_fails_for_every_part)
{
    const dref_type whole = {DREF_F32, 2, {12, 5}};
    const struct {
        dref_split split;
        const char *words;
    } cases[] = {
        {{.axis = 2}, "no axis 2"},
        {{.unit = 5}, "axis 0 of f32[12, 5]: its size, 12, is not a multiple of unit=5"},
        {{.unit = INT64_MIN}, "unit=-"},
        {{.sections = 5}, "its size, 12, is not a multiple of sections=5"},
        {{.sections = 3, .unit = 3}, "each section's size, 4, is not a multiple of unit=3"},
        {{.sections = -1}, "sections=-1 is negative"},
        {{.sizes = (int64_t[]){12}, .size_count = 1}, "got 1 size for 2 workers"},
        {{.sizes = (int64_t[]){6, 5}, .size_count = 2}, "add up to 11"},
        {{.sizes = (int64_t[]){13, -1}, .size_count = 2}, "-1 is not"},
        {{.sizes = (int64_t[]){INT64_MAX, 1}, .size_count = 2}, "1 is not"},
        {{.unit = 4, .sizes = (int64_t[]){6, 6}, .size_count = 2}, "units of 4"},
    };

    for (size_t i = 0; i < 2 * DREF_COUNT(cases); i++) {
        dref_part part;
        ASSERT_FAILS(dref_part_split(&whole, &cases[i / 2].split, i % 2, 2, &part, &err),
                     DREF_INVALID_ARGUMENT, cases[i / 2].words);
    }
}
END_TEST

START_TEST(parts_that_disagree_are_not_joined)
{
    dref_type whole = {DREF_F32, 2, {2, 3}};
    ASSERT_FAILS(dref_part_join(&whole, &(dref_type){DREF_F32, 2, {2, 4}}, 0, &err), DREF_MISMATCH,
                 "f32[2, 4]");
    ASSERT_FAILS(dref_part_join(&whole, &(dref_type){DREF_I32, 2, {2, 3}}, 0, &err), DREF_MISMATCH,
                 "i32[2, 3]");
    ASSERT_FAILS(dref_part_join(&whole, &(dref_type){DREF_F32, 1, {2}}, 1, &err), DREF_MISMATCH,
                 "f32[2]");
    ck_assert(dref_type_equal(&whole, &(dref_type){DREF_F32, 2, {2, 3}}));
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("split", &tests);
    tcase_add_test(tests, random_splits_take_exactly_their_elements_and_join_again);
    tcase_add_test(tests, quantised_blocks_stay_whole);
    tcase_add_test(tests, a_wrong_split_fails_for_every_part);
    tcase_add_test(tests, parts_that_disagree_are_not_joined);
    return suite;
}
