#include "common/map.h"
#include "tests/unit/support.h"

enum {
    KEYS = 500
};

static bool is_odd(dref_map_entry *entry, void *context)
{
    (void)context;
    return entry->key % 2 == 1;
}

START_TEST(agrees_with_an_array_under_random_changes)
{
    uint64_t random = dref_test_seed();
    uint64_t expected[KEYS + 1] = {0};
    dref_map map = {0};

    for (uint64_t step = 1; step <= 20000; step++) {
        uint64_t key = dref_test_random(&random) % KEYS + 1;
        if (dref_test_random(&random) % 3 == 0) {
            dref_map_remove(&map, key);
            expected[key] = 0;
        } else {
            dref_map_insert(&map, key)->count = step;
            expected[key] = step;
        }
    }
    dref_map_remove_if(&map, is_odd, NULL);

    size_t count = 0;
    for (uint64_t key = 0; key <= KEYS; key++) {
        const dref_map_entry *entry = dref_map_find(&map, key);
        ck_assert_uint_eq(entry ? entry->count : 0, key % 2 ? 0 : expected[key]);
        count += entry != NULL;
    }
    ck_assert_uint_eq(map.count, count);

    dref_map_fini(&map);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}
END_TEST

START_TEST(a_failed_growth_keeps_the_contents)
{
    dref_map map = {0};
    ck_assert(dref_map_put(&map, 1, &map));

    dref_test_fail_allocation(1);
    uint64_t key = 2;
    while (dref_map_put(&map, key, &map))
        key++;

    ck_assert_uint_eq(map.count, key - 1);
    ck_assert_ptr_eq(dref_map_get(&map, key - 1), &map);
    dref_map_fini(&map);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("map", &tests);
    tcase_add_test(tests, agrees_with_an_array_under_random_changes);
    tcase_add_test(tests, a_failed_growth_keeps_the_contents);
    return suite;
}
