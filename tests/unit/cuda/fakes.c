#include "tests/unit/cuda/fakes.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/config.h"
#include "tests/unit/support.h"

bool dref_test_on_fakes(const char *need)
{
    const char *device = dref_config_text("DREF_TEST_DEVICE");
    if (device && strcmp(device, "gpu") == 0) {
        printf("Skipped %s: only a stand-in can %s.\n", tcase_name(), need);
        fflush(stdout);
        return false;
    }
    return true;
}

void dref_test_fake_fail(const char *rules)
{
    /* The stand-in counts afresh when the text changes, and ignores empty rules. */
    static int changes;
    char text[512];
    snprintf(text, sizeof text, "%s%.*s", rules ? rules : "", changes++ % 8, ",,,,,,,");
    setenv("DREF_FAKE_FAIL", text, 1);
}

void dref_test_fake_hold(bool held)
{
    setenv("DREF_FAKE_HOLD", held ? "/" : "", 1);
}

void dref_test_fake_trace(void)
{
    int file = memfd_create("trace", MFD_CLOEXEC);
    ck_assert_int_ge(file, 0);

    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    setenv("DREF_FAKE_TRACE", path, 1);
}

int dref_test_fake_count(const char *start)
{
    const char *path = dref_config_text("DREF_FAKE_TRACE");
    ck_assert_ptr_nonnull(path);
    FILE *trace = fopen(path, "r");
    ck_assert_ptr_nonnull(trace);

    int count = 0;
    size_t length = strlen(start);
    for (char line[512]; fgets(line, sizeof line, trace);)
        count += strncmp(line, start, length) == 0 && line[length] == ' ';
    fclose(trace);
    return count;
}
