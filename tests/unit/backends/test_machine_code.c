/* What the real NVRTC makes of the kernels that must run at the speed of memory. No card is needed,
 * and no result would show a split access or a spilled register. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/backends/rig.h"

#ifdef DREF_WITH_CUDA
#include "backends/cuda/compiler.h"
#include "backends/cuda/generate.h"

enum {
    /* With this many, half of a multiprocessor's threads can run. */
    MOST_REGISTERS = 64,
    MOST_TILE_REGISTERS = 128,
};

#define LISTING_SYMBOLS(X) DREF_NVRTC_SYMBOLS(X) X(nvrtcGetPTXSize) X(nvrtcGetPTX)
#define LISTING_ENTRY(name) DREF_DYNLIB_ENTRY(listing_api, name)

typedef struct listing_api {
    LISTING_SYMBOLS(DREF_DYNLIB_MEMBER)
} listing_api;

typedef struct listing {
    char *ptx;
    char *log; /* the assembler's report */
} listing;

static listing compile(const listing_api *api, const char *source)
{
    static const char *const options[] = {"--gpu-architecture=sm_90", "--std=c++17", "--fmad=false",
                                          "--ptxas-options=-v", "--no-cache"};

    /* From version 13 on, the driver's cache could answer, and without the assembler's report. */
    int major;
    int minor;
    ck_assert_int_eq(api->nvrtcVersion(&major, &minor), 0);
    int option_count = (int)DREF_COUNT(options) - (major < 13);

    nvrtcProgram program;
    listing made;
    size_t size;
    ck_assert_int_eq(api->nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL), 0);
    ck_assert_int_eq(api->nvrtcCompileProgram(program, option_count, options), 0);

    ck_assert_int_eq(api->nvrtcGetPTXSize(program, &size), 0);
    made.ptx = malloc(size);
    ck_assert_int_eq(api->nvrtcGetPTX(program, made.ptx), 0);
    ck_assert_int_eq(api->nvrtcGetProgramLogSize(program, &size), 0);
    made.log = malloc(size);
    ck_assert_int_eq(api->nvrtcGetProgramLog(program, made.log), 0);

    api->nvrtcDestroyProgram(&program);
    return made;
}

/* The part of `text` from `start`, filled in for a routine, to the next `end`. */
static char *part_for(const char *text, const char *start, int routine, const char *end)
{
    char name[64];
    snprintf(name, sizeof name, "%s" DREF_CUDA_ROUTINE_NAME, start, routine);
    const char *first = strstr(text, name);
    ck_assert_msg(first, "no '%s'", name);
    const char *last = strstr(first, end);
    ck_assert_ptr_nonnull(last);
    return strndup(first, (size_t)(last - first));
}

static int count(const char *text, const char *word)
{
    int found = 0;
    for (const char *at = text; (at = strstr(at, word)); at++)
        found++;
    return found;
}

/* The fewest 16-byte loads and stores in the routine that these sizes choose. */
static const struct {
    const char *what;
    const char *arguments;
    int loads;
    int stores;
} kernels[] = {
    {"add", "bf16[4096, 4096]; bf16[4096]", 2, 1},
    {"gelu", "f32[4096]", 1, 1},
    {"softmax", "bf16[4096, 4096]", 9, 1},
    {"layer_norm", "f32[4096, 4096]; f32[4096]; f32[4096]", 11, 1},
    {"linear", "f32[1, 4096]; bf16[4096, 4096]", 12, 0},
    {"matmul", "f16[1, 4096]; f16[4096, 4096]", 4, 0},
    {"matmul", "f32[512, 4096]; bf16[4096, 4096]", 2, 0},
    {"linear", "f32[1, 4096]; q4[4096, 4096]", 2, 0},
    {"attention", "bf16[32, 1, 128]; bf16[8, 4096, 128]; bf16[8, 4096, 128]; 4095", 3, 1},
    {"attention", "f32[12, 2048, 64]; f32[12, 2048, 64]; f32[12, 2048, 64]", 4, 0},
};

static void inspect(const listing *made, const dref_cuda_routine *routine, int loads, int stores)
{
    char *ptx = part_for(made->ptx, ".entry ", routine->number, "\n}");
    ck_assert_int_ge(count(ptx, "ld.global.v4."), loads);
    ck_assert_int_ge(count(ptx, "st.global.v4.") + count(ptx, "st.global.wb.v4."), stores);
    ck_assert_int_eq(count(ptx, "div.s") + count(ptx, "div.u") + count(ptx, "rem."), 0);

    bool has_tiles = routine->tile.threads > 0;
    ck_assert(!has_tiles || count(ptx, "ld.shared.v4.") > 0);

    char *report = part_for(made->log, "properties for ", routine->number, " registers");
    ck_assert_msg(strstr(report, " 0 bytes stack frame, 0 bytes spill stores"), "%s", report);
    ck_assert_int_le(strtol(strrchr(report, ' '), NULL, 10),
                     has_tiles || routine->resident_blocks ? MOST_TILE_REGISTERS : MOST_REGISTERS);
    free(report);
    free(ptx);
}

START_TEST(accesses_are_wide_and_nothing_spills)
{
    static const dref_dynlib_symbol symbols[] = {LISTING_SYMBOLS(LISTING_ENTRY){0}};
    dref_error err;
    listing_api api;
    if (dref_dynlib_open_toolkit("libnvrtc", INT_MAX, symbols, &api, &err) != DREF_OK) {
        printf("Skipped a case of machine code: %s\n", err.message);
        return;
    }

    call c;
    call_init(&c, kernels[_i].what, FILL_NONE, "%s", kernels[_i].arguments);
    bound_call bound = call_bind(&c);
    dref_cuda_program program;
    dref_cuda_geometry geometry;
    dref_bytes source = {0};
    ASSERT_OK(dref_cuda_program_init(&program, bound.typed, &(dref_setting){0}, false, &err));
    ASSERT_OK(dref_cuda_generate(&program, &source, &err));
    ck_assert_int_eq(program.pass_count, 1);
    dref_cuda_geometry_init(&geometry, program.passes, bound.binding, RIG_LARGE_CARD_SIZE);

    listing made = compile(&api, source.data);
    inspect(&made, geometry.routine, kernels[_i].loads, kernels[_i].stores);

    free(made.ptx);
    free(made.log);
    dref_bytes_fini(&source);
    dref_cuda_program_fini(&program);
    bound_call_fini(&bound);
}
END_TEST
#endif

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("machine code", &tests);
#ifdef DREF_WITH_CUDA
    tcase_add_loop_test(tests, accesses_are_wide_and_nothing_spills, 0, DREF_COUNT(kernels));
#else
    printf("Skipped the machine code of CUDA kernels: the toolkit's headers are missing.\n");
#endif
    return suite;
}
