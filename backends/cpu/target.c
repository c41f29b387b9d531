#include "backends/cpu/target.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_avx2(void)
{
    unsigned a, b, features, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &features, &d) && (features & bit_F16C);
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#else
static bool has_avx2(void)
{
    return false;
}

static bool has_avx512(void)
{
    return false;
}
#endif

static bool has_neon(void)
{
#ifdef __aarch64__
    return true;
#else
    return false;
#endif
}

static bool always(void)
{
    return true;
}

/* A tile takes three quarters of the vector registers; the rest hold its operands. */
static const dref_cpu_target targets[] = {
    {"avx512",
     64,
     32,
     6,
     4,
     {"-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mf16c"},
     has_avx512},
    {"avx2", 32, 16, 6, 2, {"-mavx2", "-mfma", "-mf16c"}, has_avx2},
    {"neon", 16, 32, 6, 4, {NULL}, has_neon},
    {"generic", 16, 16, 4, 2, {NULL}, always},
};

const dref_cpu_target *dref_cpu_target_best(void)
{
    const dref_cpu_target *target = targets;
    while (!target->runs_here())
        target++;
    return target;
}

const dref_cpu_target *dref_cpu_target_at(size_t index)
{
    return index < DREF_COUNT(targets) ? &targets[index] : NULL;
}

dref_status dref_cpu_target_find(const char *name, const dref_cpu_target **out_target,
                                 dref_error *err)
{
    for (size_t i = 0; i < DREF_COUNT(targets); i++) {
        if (strcmp(targets[i].name, name) == 0) {
            *out_target = &targets[i];
            return DREF_OK;
        }
    }
    return dref_fail(err, DREF_INVALID_ARGUMENT,
                     "there is no instruction set '%s'; choose avx512, avx2, neon or generic",
                     name);
}

/* A virtual machine may give one name to several generations, so the numbers go with it. */
void dref_cpu_describe_host(char *text, size_t capacity)
{
    static const char *const keys[] = {"cpu family", "model", "model name", "CPU implementer",
                                       "CPU part"};
    dref_text_format(text, capacity, "cpu");
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;

    char line[256];
    while (fgets(line, sizeof line, file) && line[0] != '\n') {
        char *value = line + strcspn(line, ":");
        value[strcspn(value, "\n")] = '\0';
        value += *value == ':';
        line[strcspn(line, "\t")] = '\0';
        for (size_t i = 0; i < DREF_COUNT(keys); i++) {
            if (strcmp(line, keys[i]) == 0)
                dref_text_format(strchr(text, '\0'), capacity - strlen(text), "%s", value);
        }
    }
    fclose(file);
}

dref_cpu_target dref_cpu_target_portable(const dref_cpu_target *target)
{
    dref_cpu_target portable = *target;
    if (!target->runs_here() && target->options[0]) {
        /* Optimising vectors that the host has to take apart would cost seconds. */
        portable.options[0] = "-Og";
        portable.options[1] = NULL;
    }
    return portable;
}
