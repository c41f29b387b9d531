#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/config.h"
#include "tests/unit/common/scratch.h"

static dref_error err;

START_TEST(empty_variables_count_as_unset)
{
    const char *name = "DREF_TEST_SETTING";
    setenv(name, "", true);
    ck_assert(!dref_config_text(name) && !dref_config_flag(name));
    setenv(name, "0", true);
    ck_assert(dref_config_text(name) && !dref_config_flag(name));
    setenv(name, "yes", true);
    ck_assert(dref_config_flag(name));
}
END_TEST

START_TEST(integers_are_whole_and_in_range)
{
    static const char *const bad[] = {"",    "x",  "1x", "1.0",
                                      "0x1", "-6", "11", "9223372036854775808"};
    int64_t value;
    for (size_t i = 0; i < DREF_COUNT(bad); i++)
        ASSERT_FAILS(dref_config_integer("-n", bad[i], -5, 10, &value, &err), DREF_INVALID_ARGUMENT,
                     "from -5 to 10");

    ASSERT_OK(dref_config_integer("-n", "010", -5, 10, &value, &err));
    ck_assert_int_eq(value, 10);
    ASSERT_OK(dref_config_integer("-n", "-5", -5, 10, &value, &err));
    ck_assert_int_eq(value, -5);
}
END_TEST

START_TEST(sizes_take_binary_suffixes)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {
        {"4096", 4096},       {"7B", 7},          {"2k", 2048},        {"512M", 512 << 20},
        {"1.5G", 3ULL << 29}, {"2GiB", 2U << 30}, {"2gb", 2ULL << 30}, {"1T", 1ULL << 40},
    };
    static const char *const bad[] = {"",    "G",   "0",    "-1G",  "2X",  "2Gi",
                                      "nan", "inf", "0x1B", "1e30", "1,5G"};

    uint64_t bytes;
    for (size_t i = 0; i < DREF_COUNT(good); i++) {
        ASSERT_OK(dref_config_size("the limit", good[i].text, &bytes, &err));
        ck_assert_uint_eq(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < DREF_COUNT(bad); i++)
        ASSERT_FAILS(dref_config_size("the limit", bad[i], &bytes, &err), DREF_INVALID_ARGUMENT,
                     "the limit is '");
}
END_TEST

static void write_quota(const char *path, const char *text)
{
    scratch_write(path, text, strlen(text));
}

START_TEST(the_tightest_quota_above_a_cgroup_counts)
{
    ck_assert(mkdir("slice", 0700) == 0 && mkdir("slice/unit", 0700) == 0);
    write_quota("slice/unit/cpu.max", "max 100000\n");
    ck_assert_int_eq(dref_config_quota(".", "/slice/unit"), LONG_MAX);

    write_quota("cpu.max", "800000 100000\n");
    ck_assert_int_eq(dref_config_quota(".", "/slice/unit"), 8);
    write_quota("slice/cpu.max", "250000 100000\n");
    ck_assert_int_eq(dref_config_quota(".", "/slice/unit"), 3);
    ck_assert_int_eq(dref_config_quota(".", "/"), 8);
}
END_TEST

START_TEST(the_tightest_memory_limit_above_a_cgroup_counts)
{
    ck_assert(mkdir("slice", 0700) == 0 && mkdir("slice/unit", 0700) == 0);
    write_quota("slice/unit/memory.max", "max\n");
    ck_assert_int_eq(dref_config_memory_quota(".", "/slice/unit"), LONG_MAX);

    write_quota("memory.max", "17179869184\n");
    write_quota("slice/memory.max", "8589934592\n");
    ck_assert_int_eq(dref_config_memory_quota(".", "/slice/unit"), 8L << 30);
}
END_TEST

START_TEST(cores_follow_affinity)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    ck_assert_int_eq(dref_config_cores(), 1);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("config", &tests);
    tcase_add_checked_fixture(tests, scratch_enter, scratch_leave);
    tcase_add_test(tests, empty_variables_count_as_unset);
    tcase_add_test(tests, integers_are_whole_and_in_range);
    tcase_add_test(tests, sizes_take_binary_suffixes);
    tcase_add_test(tests, the_tightest_quota_above_a_cgroup_counts);
    tcase_add_test(tests, the_tightest_memory_limit_above_a_cgroup_counts);
    tcase_add_test(tests, cores_follow_affinity);
    return suite;
}
