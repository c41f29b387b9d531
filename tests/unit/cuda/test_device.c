/* Opening libraries and cards. */
#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/cuda/cuda.h"
#include "tests/unit/cuda/card.h"

/* ---- Libraries ---- */

#define SOME_SYMBOLS(X) X(cuDriverGetVersion) X(cuMemFree)

typedef struct some_api {
    SOME_SYMBOLS(DREF_DYNLIB_MEMBER)
} some_api;

#define ENTRY(name) DREF_DYNLIB_ENTRY(some_api, name)

static const dref_dynlib_symbol some_symbols[] = {SOME_SYMBOLS(ENTRY){0}};

START_TEST(a_symbol_is_renamed_as_its_header_renames_it)
{
    dref_error err;
    some_api api;
    int version = 0;
    ck_assert_str_eq(some_symbols[1].name, "cuMemFree_v2");
    ASSERT_OK(dref_dynlib_open("libcuda.so.1", some_symbols, &api, &err));
    ck_assert_int_eq(api.cuDriverGetVersion(&version), CUDA_SUCCESS);
    ck_assert_int_ge(version, 12000);
}
END_TEST

static void install(const char *target, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "lib64/%s", name);
    ck_assert_int_eq(symlink(target, path), 0);
}

START_TEST(the_toolkits_folder_is_searched_after_the_loaders_path)
{
    dref_error err;
    some_api api;
    Dl_info driver;
    ASSERT_OK(dref_dynlib_open("libcuda.so.1", some_symbols, &api, &err));
    ck_assert(dladdr((const void *)api.cuMemFree, &driver));

    const char *toolkit = rig_make_folder();
    setenv("CUDA_HOME", toolkit, 1);
    ck_assert_int_eq(chdir(toolkit), 0);
    ck_assert_int_eq(mkdir("lib64", S_IRWXU), 0);
    install(driver.dli_fname, "libm.so.6");
    install(driver.dli_fname, "libolder.so.12");
    install(driver.dli_fname, "libnewer.so.13");
    install("/dev/null", "libempty.so.13");

    ASSERT_FAILS(dref_dynlib_open("libm.so.6", some_symbols, &api, &err), DREF_UNSUPPORTED,
                 "lacks cuDriverGetVersion");
    ASSERT_FAILS(dref_dynlib_open("libabsent.so.1", some_symbols, &api, &err), DREF_NOT_FOUND,
                 "libabsent.so.1");
    ASSERT_FAILS(dref_dynlib_open_toolkit("libempty", 13000, some_symbols, &api, &err),
                 DREF_UNSUPPORTED, "cannot be loaded");
    ASSERT_OK(dref_dynlib_open_toolkit("libolder", 13000, some_symbols, &api, &err));
    ASSERT_OK(dref_dynlib_open_toolkit("libnewer", 14000, some_symbols, &api, &err));
    ASSERT_FAILS(dref_dynlib_open_toolkit("libnewer", 12080, some_symbols, &api, &err),
                 DREF_NOT_FOUND, "libnewer");
}
END_TEST

/* ---- Cards ---- */

static void expect_card(const char *name, int index, const dref_gpu_info *expected)
{
    char device[32];
    snprintf(device, sizeof device, "cuda:%d", index);
    dref_backend *backend = card_open(name);
    ck_assert_str_eq(backend->device, device);
    ck_assert_mem_eq(&backend->gpu, expected, sizeof *expected);
    card_close(backend);
}

START_TEST(a_card_is_found_by_index_or_uuid)
{
    dref_error err;
    dref_gpu_info info;
    int count;
    ASSERT_OK(dref_cuda_count(&count, &err));
    ASSERT_OK(dref_cuda_describe(0, &info, &err));
    expect_card("cuda", 0, &info);

    char name[sizeof info];
    ASSERT_OK(dref_cuda_describe(count - 1, &info, &err));
    snprintf(name, sizeof name, "cuda:%d", count - 1);
    expect_card(name, count - 1, &info);
    snprintf(name, sizeof name, "cuda:%s", info.uuid);
    expect_card(name, count - 1, &info);
    snprintf(name, sizeof name, "cuda:%s", info.uuid + strlen("GPU-"));
    for (char *digit = name + strlen("cuda:"); *digit; digit++)
        *digit = (char)toupper((unsigned char)*digit);
    expect_card(name, count - 1, &info);

    dref_backend *backend;
    snprintf(name, sizeof name, "cuda:%d", count);
    ASSERT_FAILS(card_try_open(name, &backend, &err), DREF_NOT_FOUND, name);
    ASSERT_FAILS(card_try_open("cuda:GPU-00000000-0000-0000-0000-000000000000", &backend, &err),
                 DREF_NOT_FOUND, "--list-devices");
}
END_TEST

START_TEST(a_driver_that_cannot_serve_says_why)
{
    static const struct {
        const char *variable;
        const char *value;
        dref_status code;
        const char *words;
    } cases[] = {
        {"CUDA_VISIBLE_DEVICES", "", DREF_UNSUPPORTED, "CUDA_VISIBLE_DEVICES=''"},
        {"DREF_FAKE_DEVICES", "0", DREF_UNSUPPORTED, "nvidia-smi"},
        {"DREF_FAKE_DRIVER_VERSION", "11080", DREF_UNSUPPORTED, "for CUDA 11.8"},
        {"DREF_FAKE_FAIL", "cuInit:1:34", DREF_UNSUPPORTED, "stub"},
        {"DREF_FAKE_FAIL", "cuInit:1:803", DREF_UNAVAILABLE, "does not start"},
        {"DREF_FAKE_FAIL", "cuDevicePrimaryCtxRetain:1:46", DREF_UNAVAILABLE, "selecting"},
    };
    if (!dref_test_on_fakes("be broken on demand"))
        return;

    dref_error err;
    dref_backend *backend;
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv(cases[_i].variable, cases[_i].value, 1);
    ASSERT_FAILS(card_try_open("cuda", &backend, &err), cases[_i].code, cases[_i].words);
    ck_assert_ptr_null(backend);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}
END_TEST

START_TEST(each_allocation_of_opening_may_fail)
{
    dref_error err;
    dref_backend *backend;
    for (unsigned nth = 1;; nth++) {
        dref_test_fail_allocation(nth);
        dref_status status = card_try_open("cuda", &backend, &err);
        bool injected = dref_test_allocation_failed();
        ck_assert_int_eq(status, injected ? DREF_OUT_OF_MEMORY : DREF_OK);
        card_close(backend);
        if (!injected)
            break;
    }
    dref_test_fail_allocation(0);
}
END_TEST

START_TEST(a_failed_opening_gives_back_all_that_it_took)
{
    static const char *const failures[] = {
        "cuStreamCreate:1:2",  "cuStreamCreate:2:2",        "cuEventCreate:9:2",
        "cuMemHostAlloc:1:2",  "cuMemHostAlloc:2:2",        "cuMemAlloc:1:2",
        "cuMemPoolCreate:1:2", "cuMemPoolSetAttribute:1:2",
    };
    static const char *const pairs[][2] = {
        {"cuStreamCreate", "cuStreamDestroy"},   {"cuEventCreate", "cuEventDestroy"},
        {"cuMemHostAlloc", "cuMemFreeHost"},     {"cuMemAlloc", "cuMemFree"},
        {"cuMemPoolCreate", "cuMemPoolDestroy"},
    };
    if (!dref_test_on_fakes("fail on demand"))
        return;

    for (size_t i = 0; i < DREF_COUNT(failures); i++) {
        dref_error err;
        dref_backend *backend;
        dref_test_fake_trace();
        dref_test_fake_fail(failures[i]);
        ASSERT_FAILS(card_try_open("cuda", &backend, &err), DREF_OUT_OF_MEMORY, "OUT_OF_MEMORY");
        ck_assert_int_eq(dref_test_live_allocations(), 0);

        for (size_t j = 0; j < DREF_COUNT(pairs); j++) {
            size_t length = strlen(pairs[j][0]);
            int refused =
                strncmp(failures[i], pairs[j][0], length) == 0 && failures[i][length] == ':';
            ck_assert_int_eq(dref_test_fake_count(pairs[j][0]) - refused,
                             dref_test_fake_count(pairs[j][1]));
        }
    }
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("cuda device", &tests);
    tcase_add_test(tests, a_symbol_is_renamed_as_its_header_renames_it);
    tcase_add_test(tests, the_toolkits_folder_is_searched_after_the_loaders_path);
    tcase_add_test(tests, a_card_is_found_by_index_or_uuid);
    tcase_add_loop_test(tests, a_driver_that_cannot_serve_says_why, 0, 6);
    tcase_add_test(tests, each_allocation_of_opening_may_fail);
    tcase_add_test(tests, a_failed_opening_gives_back_all_that_it_took);
    return suite;
}
