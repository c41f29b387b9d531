#include "backends/cpu/target.h"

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
     6,
     4,
     {"-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mf16c"},
     has_avx512},
    {"avx2", 32, 6, 2, {"-mavx2", "-mfma", "-mf16c"}, has_avx2},
    {"neon", 16, 6, 4, {NULL}, has_neon},
    {"generic", 16, 4, 2, {NULL}, always},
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

dref_cpu_target dref_cpu_target_portable(const dref_cpu_target *target)
{
    dref_cpu_target portable = *target;
    if (!target->runs_here())
        portable.options[0] = NULL;
    return portable;
}
