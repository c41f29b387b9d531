/* Text, errors and the log. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/text.h"
#include "tests/unit/support.h"

static dref_error err;

START_TEST(only_ill_formed_utf8_is_repaired)
{
    static const char *const cases[][2] = {
        {"a\xc3\xa9\xe2\x82\xac\xf4\x8f\xbf\xbf", "a\xc3\xa9\xe2\x82\xac\xf4\x8f\xbf\xbf"},
        {"overlong \xc0\xaf \xe0\x9f\xbf \xf0\x8f\xbf\xbf", "overlong ?? ??? ????"},
        {"surrogate \xed\xa0\x80", "surrogate ???"},
        {"too high \xf4\x90\x80\x80", "too high ????"},
        {"\x80 cut \xf0\x9f\x98", "? cut ???"},
    };

    char text[64];
    for (size_t i = 0; i < DREF_COUNT(cases); i++) {
        dref_text_format(text, sizeof text, "%s", cases[i][0]);
        ck_assert_str_eq(text, cases[i][1]);
    }
    dref_text_format(text, 4, "%s", "ab\xc3\xa9");
    ck_assert_str_eq(text, "ab?");
}
END_TEST

START_TEST(names_are_printable_utf8_of_bounded_length)
{
    ASSERT_OK(dref_text_check_name("it", "a \xc3\xa9", 4, &err));
    ASSERT_FAILS(dref_text_check_name("it", "abcde", 4, &err), DREF_LIMIT_EXCEEDED, "5 bytes");
    ASSERT_FAILS(dref_text_check_name("it", "", 4, &err), DREF_INVALID_ARGUMENT, "it is empty");
    ASSERT_FAILS(dref_text_check_name("it", NULL, 4, &err), DREF_INVALID_ARGUMENT, "it is empty");
    ASSERT_FAILS(dref_text_check_name("it", "a\n", 4, &err), DREF_INVALID_ARGUMENT, "1 is 0x0a");
    ASSERT_FAILS(dref_text_check_name("it", "\xc3", 4, &err), DREF_INVALID_ARGUMENT, "0 is 0xc3");
}
END_TEST

START_TEST(natural_order_is_total)
{
    static const char *const sorted[] = {
        "",
        "9",
        "10",
        "w",
        "w-1",
        "w0",
        "w01",
        "w1",
        "w1a",
        "w01b",
        "w2",
        "w2.9",
        "w2.10",
        "w10",
        "w99999999999999999999",
        "w100000000000000000000",
        "wa",
        "\xc3\xa9",
    };

    for (size_t i = 0; i < DREF_COUNT(sorted); i++) {
        for (size_t j = 0; j < DREF_COUNT(sorted); j++) {
            int order = dref_text_compare_natural(sorted[i], sorted[j]);
            ck_assert_msg((order < 0) == (i < j) && (order == 0) == (i == j), "'%s' and '%s'",
                          sorted[i], sorted[j]);
        }
    }
}
END_TEST

START_TEST(suffixes_marks_and_sizes)
{
    ck_assert(dref_text_ends_with("X.NPY", ".npy") && dref_text_ends_with(".npy", ".npy"));
    ck_assert(!dref_text_ends_with("npy", ".npy") && !dref_text_ends_with("x.npy.gz", ".npy"));
    ck_assert_str_eq(dref_text_skip_bom("\xef\xbb\xbf{}"), "{}");
    ck_assert_str_eq(dref_text_skip_bom("\xef\xbb"), "\xef\xbb");

    ck_assert(strcmp(dref_size_format(1023).text, "1023 bytes") == 0);
    ck_assert(strcmp(dref_size_format(3 << 19).text, "1.5 MiB (1572864 bytes)") == 0);
    ck_assert(strcmp(dref_size_format(UINT64_MAX).text, "16 EiB (18446744073709551615 bytes)") ==
              0);
}
END_TEST

START_TEST(errors_take_context_and_may_quote_themselves)
{
    err.root = 7;
    ASSERT_FAILS(dref_fail_errno(&err, ENOENT, "opening %s", "100%s"), DREF_NOT_FOUND,
                 "opening 100%s: No such file or directory");
    ck_assert(err.root == 0 && err.worker == -1);
    ASSERT_FAILS(dref_fail(&err, DREF_IO, "(%s)", err.message), DREF_IO, "(opening 100%s: No");

    err.root = 7;
    dref_error_prefix(&err, "step %d", 2);
    ck_assert(strncmp(err.message, "step 2: (opening", 16) == 0);
    ck_assert(err.root == 7 && err.code == DREF_IO);

    ck_assert_int_eq(dref_fail_errno(NULL, EACCES, "unheard"), DREF_PERMISSION_DENIED);
    ck_assert_int_eq(dref_error_copy(NULL, &err), DREF_IO);
}
END_TEST

START_TEST(a_long_path_does_not_crowd_out_the_cause)
{
    char path[2000] = "";
    memset(path, 'x', sizeof path - 1);
    ASSERT_FAILS(dref_fail_errno(&err, EACCES, "cannot open %s", path), DREF_PERMISSION_DENIED,
                 "xx: Permission denied");
    dref_error_set(&err, DREF_IO, "the cause");
    dref_error_prefix(&err, "%s", path);
    ck_assert_ptr_nonnull(strstr(err.message, "xx: the cause"));
}
END_TEST

START_TEST(the_log_keeps_to_its_level_and_to_one_line)
{
    FILE *capture = tmpfile();
    int saved = dup(STDERR_FILENO);
    dup2(fileno(capture), STDERR_FILENO);

    dref_log(DREF_LOG_ERROR, "before the start");
    setenv("DREF_LOG", "warning", true);
    ASSERT_OK(dref_log_init("test", &err));
    dref_log(DREF_LOG_INFO, "too quiet");
    dref_log(DREF_LOG_WARNING, "name '%s'", "a\ntest: error: \x1b");
    dup2(saved, STDERR_FILENO);

    char logged[128] = "";
    ck_assert_int_gt(pread(fileno(capture), logged, sizeof logged - 1, 0), 0);
    ck_assert_str_eq(logged, "test: warning: name 'a\\x0atest: error: \\x1b'\n");
    fclose(capture);

    setenv("DREF_LOG", "loud", true);
    ASSERT_FAILS(dref_log_init("test", &err), DREF_INVALID_ARGUMENT, "'loud'");
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("text", &tests);
    tcase_add_test(tests, only_ill_formed_utf8_is_repaired);
    tcase_add_test(tests, names_are_printable_utf8_of_bounded_length);
    tcase_add_test(tests, natural_order_is_total);
    tcase_add_test(tests, suffixes_marks_and_sizes);
    tcase_add_test(tests, errors_take_context_and_may_quote_themselves);
    tcase_add_test(tests, a_long_path_does_not_crowd_out_the_cause);
    tcase_add_test(tests, the_log_keeps_to_its_level_and_to_one_line);
    return suite;
}
