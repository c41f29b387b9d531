#include "common/config.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *dref_config_text(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value ? value : NULL;
}

bool dref_config_flag(const char *variable)
{
    const char *value = dref_config_text(variable);
    return value && strcmp(value, "0") != 0;
}

dref_status dref_config_integer(const char *what, const char *text, int64_t lowest, int64_t highest,
                                int64_t *out_value, dref_error *err)
{
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (errno != 0 || end == text || *end || value < lowest || value > highest)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "%s is '%s'; it must be a whole number from %" PRId64 " to %" PRId64, what,
                         text, lowest, highest);

    *out_value = value;
    return DREF_OK;
}

dref_status dref_config_size(const char *what, const char *text, uint64_t *out_bytes,
                             dref_error *err)
{
    static const char prefixes[] = "KMGT";
    char *suffix;
    double amount = strtod(text, &suffix);

    const char *prefix = *suffix ? strchr(prefixes, toupper((unsigned char)*suffix)) : NULL;
    if (prefix) {
        amount *= (double)(UINT64_C(1) << (10 * (prefix - prefixes + 1)));
        suffix += strcasecmp(suffix + 1, "iB") == 0 ? 2 : 1;
    }

    bool known_suffix = !*suffix || strcasecmp(suffix, "B") == 0;
    if (!known_suffix || !(amount >= 1 && amount < 0x1p63))
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "%s is '%s'; it must be a size such as 512M or 2G", what, text);

    *out_bytes = (uint64_t)amount;
    return DREF_OK;
}

/* The cores that a container's quota pays for, or 0 if there is no quota. */
static long quota_cores(void)
{
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (!file)
        return 0;

    char line[64];
    bool has_line = fgets(line, sizeof line, file) != NULL;
    fclose(file);
    if (!has_line)
        return 0;

    char *rest;
    long quota = strtol(line, &rest, 10);
    long period = strtol(rest, NULL, 10);
    return quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
}

int dref_config_cores(void)
{
    cpu_set_t allowed;
    int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;

    long quota = quota_cores();
    return quota > 0 && quota < cores ? (int)quota : cores;
}
