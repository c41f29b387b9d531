/* libdref_backend, with nothing else of dref's. The argument is the number of visible GPUs. It
 * prints nothing unless an expectation fails. */
#include <dlpack/dlpack.h>
#include <dref_backend.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    UNTOUCHED = 77
};

static int failures;

#define EXPECT(condition) check(condition, #condition, __LINE__)

static void check(bool holds, const char *text, int line)
{
    if (!holds) {
        printf("line %d: %s fails, after '%s'\n", line, text, dref_backend_last_error());
        failures++;
    }
}

static bool refused(int outcome, const char *words)
{
    return outcome == -1 && strstr(dref_backend_last_error(), words);
}

static void try_the_cpu(void)
{
    int index = UNTOUCHED;
    dref_backend_guard guard;
    EXPECT(dref_backend_set_device(kDLCPU, 0) == 0);
    EXPECT(dref_backend_guard_enter(&guard, kDLCPU, 0) == 0);
    EXPECT(dref_backend_guard_leave(&guard) == 0);
    EXPECT(strcmp(dref_backend_last_error(), "") == 0);
    EXPECT(refused(dref_backend_get_device_index(kDLCPU, &index), "unsupported: "));
    EXPECT(index == UNTOUCHED);
}

static void try_bad_arguments(void)
{
    static const int bad_types[] = {0, -1, 5, 1000, INT_MIN};
    int index = UNTOUCHED;
    for (size_t i = 0; i < sizeof bad_types / sizeof *bad_types; i++) {
        EXPECT(refused(dref_backend_set_device(bad_types[i], 0), "is not a device type"));
        EXPECT(refused(dref_backend_get_device_index(bad_types[i], &index), "invalid_argument: "));
    }

    EXPECT(refused(dref_backend_set_device(kDLROCM, 0), "unsupported: there is no backend"));
    EXPECT(refused(dref_backend_set_device(kDLCPU, -1), "invalid_argument: the device index -1"));
    EXPECT(refused(dref_backend_set_device(kDLCUDA, -2), "invalid_argument: the device index -2"));
    EXPECT(refused(dref_backend_get_device_index(kDLCUDA, NULL), "out_index is NULL"));
    EXPECT(refused(dref_backend_guard_enter(NULL, kDLCPU, 0), "guard is NULL"));
    EXPECT(refused(dref_backend_guard_leave(NULL), "guard is NULL"));
    EXPECT(index == UNTOUCHED);
}

static void *fail_elsewhere(void *unused)
{
    EXPECT(strcmp(dref_backend_last_error(), "") == 0);
    EXPECT(refused(dref_backend_set_device(kDLCPU, -4), "-4"));
    return unused;
}

static void try_two_threads(void)
{
    pthread_t thread;
    EXPECT(refused(dref_backend_set_device(kDLCPU, -3), "-3"));
    EXPECT(pthread_create(&thread, NULL, fail_elsewhere, NULL) == 0 &&
           pthread_join(thread, NULL) == 0);
    EXPECT(dref_backend_set_device(kDLCPU, 0) == 0);
    EXPECT(strstr(dref_backend_last_error(), "-3") != NULL);
}

static void try_absent_gpus(void)
{
    int index = UNTOUCHED;
    dref_backend_guard guard;
    EXPECT(refused(dref_backend_set_device(kDLCUDA, 0), "unsupported: "));
    EXPECT(refused(dref_backend_get_device_index(kDLCUDA, &index), "unsupported: "));
    EXPECT(refused(dref_backend_guard_enter(&guard, kDLCUDA, 0), "unsupported: "));
    EXPECT(dref_backend_guard_leave(&guard) == 0);
    EXPECT(index == UNTOUCHED);
}

static void try_gpus(int count)
{
    int index = UNTOUCHED;
    dref_backend_guard guard;
    EXPECT(dref_backend_set_device(kDLCUDA, count - 1) == 0);
    EXPECT(refused(dref_backend_set_device(kDLCUDA, count), "not_found: "));
    EXPECT(refused(dref_backend_set_device(kDLCUDA, INT_MAX), "not_found: "));
    EXPECT(dref_backend_guard_enter(&guard, kDLCUDA, 0) == 0);
    EXPECT(dref_backend_get_device_index(kDLCUDA, &index) == 0 && index == 0);
    EXPECT(dref_backend_guard_leave(&guard) == 0);
    EXPECT(dref_backend_get_device_index(kDLCUDA, &index) == 0 && index == count - 1);
}

int main(int argc, char **argv)
{
    try_the_cpu();
    try_bad_arguments();
    try_two_threads();

    int gpus = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0;
    if (gpus > 0)
        try_gpus(gpus);
    else
        try_absent_gpus();
    return failures > 0;
}
