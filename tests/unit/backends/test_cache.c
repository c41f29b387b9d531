/* The disk cache and the compiler. Each test has an empty cache, and its compilers are scripts. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/cache.h"
#include "backends/files.h"
#include "tests/unit/backends/rig.h"

#define TASK "task twice(x: any[N]) -> (y: i8[N]) { for i < N: y[N - 1 - i] = 2 * x[i] }"
#define KERNELS "cache/kernels-v1"

static void enter_new_folder(void)
{
    ck_assert_int_eq(chdir(rig_make_folder()), 0);
    setenv("DREF_CACHE_DIR", "cache", 1);
    unsetenv("DREF_CC");
}

/* Runs `text` on a new backend, as a restarted worker would, and counts its compiles. */
static uint64_t compiles_for(int target, const char *text, const char *arguments)
{
    rig r = rig_open(target, 1);
    rig_check(&r, text, 0, "%s", arguments);
    uint64_t compiles = r.backend->compiles;
    rig_close(&r);
    return compiles;
}

static uint64_t compiles(void)
{
    return compiles_for(-1, TASK, "i32[9]");
}

static void install_compiler(const char *path, const char *script)
{
    dref_bytes text = {0};
    dref_bytes_printf(&text, "#!/bin/sh\n%s\n", script);
    unlink(path);
    ck_assert(dref_files_write(AT_FDCWD, path, dref_bytes_view(&text)));
    ck_assert_int_eq(chmod(path, S_IRWXU), 0);
    dref_bytes_fini(&text);
    setenv("DREF_CC", path, 1);
}

/* Counts what is in the folder besides its lock, and gives the path of one. */
static int list_entries(const char *folder, char out_path[PATH_MAX])
{
    int count = 0;
    DIR *listing = opendir(folder);
    for (const struct dirent *item; listing && (item = readdir(listing));) {
        if (item->d_name[0] != '.' && strcmp(item->d_name, "lock") != 0 && ++count)
            snprintf(out_path, PATH_MAX, "%s/%s", folder, item->d_name);
    }
    if (listing)
        closedir(listing);
    return count;
}

static mode_t mode_of(const char *path)
{
    struct stat about;
    ck_assert_int_eq(stat(path, &about), 0);
    return about.st_mode & ALLPERMS;
}

START_TEST(a_restart_compiles_nothing_and_entries_are_private)
{
    umask(0);
    ck_assert_uint_eq(compiles(), 1);
    ck_assert_uint_eq(compiles(), 0);

    char entry[PATH_MAX];
    ck_assert_int_eq(list_entries(KERNELS, entry), 1);
    ck_assert_uint_eq(mode_of(entry), 0600);
    ck_assert_uint_eq(mode_of(KERNELS), 0700);
    ck_assert_uint_eq(mode_of("cache"), 0700);
}
END_TEST

START_TEST(the_key_is_structure_dtypes_target_and_compiler)
{
    const char *renamed =
        "task other(v: any[L]) -> (w: i8[L]) { for k < L: w[L - 1 - k] = 2 * v[k] }";
    ck_assert_uint_eq(compiles_for(0, TASK, "i32[9]"), 1);
    ck_assert_uint_eq(compiles_for(0, renamed, "i32[70]"), 0);
    ck_assert_uint_eq(compiles_for(0, TASK, "i16[9]"), 1);
    ck_assert_uint_eq(compiles_for(1, TASK, "i32[9]"), 1);

    install_compiler("./compiler", "exec cc \"$@\"");
    ck_assert_uint_eq(compiles_for(0, TASK, "i32[9]"), 1);
    install_compiler("./compiler", "exec cc \"$@\" # a new release");
    ck_assert_uint_eq(compiles_for(0, TASK, "i32[9]"), 1);
}
END_TEST

START_TEST(processes_compile_once_between_them)
{
    enum {
        PROCESSES = 3
    };
    install_compiler("./compiler", "printf x >> runs; sleep 0.2; exec cc \"$@\"");
    for (int i = 0; i < PROCESSES; i++) {
        if (check_fork() == 0)
            _exit((int)compiles());
    }

    int total = 0;
    for (int i = 0, status; i < PROCESSES; i++) {
        ck_assert(wait(&status) > 0 && WIFEXITED(status));
        total += WEXITSTATUS(status);
    }
    struct stat runs;
    ck_assert_int_eq(stat("runs", &runs), 0);
    ck_assert_int_eq(runs.st_size, 1);
    ck_assert_int_eq(total, 1);
}
END_TEST

START_TEST(a_slot_that_is_never_given_up_stops_nobody)
{
    dref_cache cache;
    dref_cache_init(&cache);
    cache.patience_ns = 1000000;

    dref_cache_key key = {.recipe = {"recipe", strlen("recipe")}};
    dref_cache_slot stuck, slot;
    dref_cache_slot_init(&stuck, &cache, &key);
    dref_cache_slot_init(&slot, &cache, &key);
    dref_cache_slot_write(&slot, (dref_view){"binary", strlen("binary")}, NULL);

    dref_bytes found = {0};
    ck_assert(dref_cache_slot_read(&stuck, &found));
    ck_assert_str_eq(found.data, "binary");
    dref_bytes_fini(&found);
    dref_cache_slot_fini(&slot);
    dref_cache_slot_fini(&stuck);
}
END_TEST

/* In turn: emptied, cut short, and one byte changed in the header, the recipe and the binary. */
START_TEST(a_damaged_entry_is_rebuilt_and_harms_no_running_worker)
{
    rig running = rig_open(-1, 1);
    rig_check(&running, TASK, 0, "i32[9]");

    char entry[PATH_MAX];
    ck_assert_int_eq(list_entries(KERNELS, entry), 1);
    int file = open(entry, O_RDWR);
    off_t size = lseek(file, 0, SEEK_END);
    off_t places[] = {0, size - 1, 3, 100, size - 100};
    if (_i < 2)
        ck_assert_int_eq(ftruncate(file, places[_i]), 0);
    else
        ck_assert_int_eq(pwrite(file, "\x9d", 1, places[_i]), 1);
    close(file);

    rig_check(&running, TASK, 0, "i32[10]");
    ck_assert_uint_eq(compiles(), 1);
    ck_assert_uint_eq(compiles(), 0);
    rig_close(&running);
}
END_TEST

START_TEST(a_failing_compiler_is_quoted_and_the_next_call_works)
{
    static const char *const failures[][2] = {
        {"echo 'cc1: out of sorts' >&2; exit 3", "exited with status 3: cc1: out of sorts"},
        {"yes | head -c 1000000; exit 1", "exited with status 1: y\ny"},
        {"kill -KILL $$", "killed by signal 9"},
        {"exit 0", "cannot be loaded"},
        {NULL, "cannot be run"},
    };
    const char *path = "./no shell; $(here)";
    setenv("DREF_CC", path, 1);
    if (failures[_i][0])
        install_compiler(path, failures[_i][0]);

    dref_error err;
    const dref_plan *plan;
    char entry[PATH_MAX];
    rig r = rig_open(-1, 1);
    call c;
    call_init(&c, TASK, FILL_TAME, "i32[9]");
    ASSERT_FAILS(rig_plan(&r, &c, &plan, &err), DREF_COMPILE_FAILED, failures[_i][1]);
    ck_assert_ptr_nonnull(strstr(err.message, "twice"));
    ck_assert_int_eq(list_entries(KERNELS, entry), 0);

    install_compiler(path, "exec cc \"$@\"");
    ck_assert_int_eq(rig_compare(&r, &c, 0), DREF_OK);
    call_fini(&c);
    rig_close(&r);
}
END_TEST

START_TEST(without_a_compiler_tasks_are_interpreted)
{
    setenv("PATH", ".", 1);
    rig r = rig_open(-1, 1);
    ck_assert_str_eq(r.backend->description, "interpreter");
    rig_check(&r, TASK, 0, "i32[9]");
    ck_assert_uint_eq(r.backend->compiles, 0);
    rig_close(&r);
}
END_TEST

START_TEST(the_compiler_finds_its_linker_though_path_is_unset_or_empty)
{
    if (_i == 0)
        unsetenv("PATH");
    else
        setenv("PATH", "", 1);
    ck_assert_uint_eq(compiles(), 1);
}
END_TEST

START_TEST(a_folder_that_cannot_be_trusted_or_made_is_not_used)
{
    char entry[PATH_MAX];
    ck_assert_int_eq(mkdir("temporary", S_IRWXU), 0);
    setenv("TMPDIR", "temporary", 1);

    ck_assert_uint_eq(compiles(), 1);
    ck_assert_int_eq(chmod(KERNELS, ACCESSPERMS), 0);
    ck_assert_uint_eq(compiles(), 1);

    setenv("DREF_CACHE_DIR", KERNELS "/lock/below-a-file", 1);
    ck_assert_uint_eq(compiles(), 1);
    ck_assert_int_eq(list_entries("temporary", entry), 0);
}
END_TEST

START_TEST(the_folder_follows_the_environment)
{
    static const char *const choices[][3] = {
        {"DREF_CACHE_DIR", "/a:b", "/a:b/kernels-v1"},
        {"CACHE_DIRECTORY", "/var/cache/dref:/other", "/var/cache/dref/kernels-v1"},
        {"XDG_CACHE_HOME", "/c", "/c/dref/kernels-v1"},
        {"HOME", "/home/d", "/home/d/.cache/dref/kernels-v1"},
    };
    for (size_t i = 0; i < DREF_COUNT(choices); i++)
        setenv(choices[i][0], choices[i][1], 1);

    dref_cache cache;
    for (size_t i = 0; i < DREF_COUNT(choices); i++) {
        dref_cache_init(&cache);
        ck_assert_str_eq(cache.path, choices[i][2]);
        setenv(choices[i][0], "", 1);
    }
    dref_cache_init(&cache);
    ck_assert_str_eq(cache.path, "");
}
END_TEST

START_TEST(the_least_recently_used_entries_make_room)
{
    static const char binary[1000];
    static const char *const recipes[] = {"used again", "forgotten", "new"};
    dref_cache cache;
    dref_cache_init(&cache);
    cache.size_limit = sizeof binary * 5 / 2;

    dref_bytes found = {0};
    dref_cache_slot slots[DREF_COUNT(recipes)];
    for (size_t i = 0; i < DREF_COUNT(recipes); i++) {
        dref_cache_key key = {.recipe = {recipes[i], strlen(recipes[i])}};
        dref_cache_slot_init(&slots[i], &cache, &key);
        dref_cache_slot_write(&slots[i], (dref_view){binary, sizeof binary}, NULL);

        struct timespec long_ago[2] = {{.tv_sec = (time_t)i}, {.tv_sec = (time_t)i}};
        ck_assert_int_eq(utimensat(slots[i].folder, slots[i].name, long_ago, 0), 0);
        ck_assert(dref_cache_slot_read(&slots[0], &found));
    }

    for (size_t i = 0; i < DREF_COUNT(recipes); i++) {
        ck_assert(dref_cache_slot_read(&slots[i], &found) == (i != 1));
        dref_cache_slot_fini(&slots[i]);
    }
    dref_bytes_fini(&found);
}
END_TEST

START_TEST(no_word_of_a_task_reaches_the_compiler)
{
    const char *text =
        "task secret_a(secret_b: f32[SECRET_C], while: i64) -> (secret_d: f32[SECRET_C]) {\n"
        "    attr secret_e = \"*/ secret_f\"  # secret_g\n"
        "    assert while > 0, \"secret_h %n\"\n"
        "    secret_d[secret_i] = secret_b[secret_i] + while\n}";
    ck_assert_uint_eq(compiles_for(-1, text, "f32[3]; 1"), 1);

    char entry[PATH_MAX];
    dref_bytes contents = {0};
    ck_assert_int_eq(list_entries(KERNELS, entry), 1);
    ck_assert(dref_files_read(AT_FDCWD, entry, SIZE_MAX, &contents));
    ck_assert_ptr_nonnull(memmem(contents.data, contents.size, "stage0_map", strlen("stage0_map")));
    ck_assert_ptr_null(memmem(contents.data, contents.size, "secret", strlen("secret")));
    ck_assert_ptr_null(memmem(contents.data, contents.size, "SECRET", strlen("SECRET")));
    dref_bytes_fini(&contents);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("cache", &tests);
    tcase_add_checked_fixture(tests, enter_new_folder, NULL);
    tcase_add_test(tests, a_restart_compiles_nothing_and_entries_are_private);
    tcase_add_test(tests, the_key_is_structure_dtypes_target_and_compiler);
    tcase_add_test(tests, processes_compile_once_between_them);
    tcase_add_test(tests, a_slot_that_is_never_given_up_stops_nobody);
    tcase_add_loop_test(tests, a_damaged_entry_is_rebuilt_and_harms_no_running_worker, 0, 5);
    tcase_add_loop_test(tests, a_failing_compiler_is_quoted_and_the_next_call_works, 0, 5);
    tcase_add_test(tests, without_a_compiler_tasks_are_interpreted);
    tcase_add_loop_test(tests, the_compiler_finds_its_linker_though_path_is_unset_or_empty, 0, 2);
    tcase_add_test(tests, a_folder_that_cannot_be_trusted_or_made_is_not_used);
    tcase_add_test(tests, the_folder_follows_the_environment);
    tcase_add_test(tests, the_least_recently_used_entries_make_room);
    tcase_add_test(tests, no_word_of_a_task_reaches_the_compiler);
    return suite;
}
