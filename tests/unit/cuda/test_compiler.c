/* NVRTC, the cache of cubins, and modules. */
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/module.h"
#include "backends/cuda/stream.h"
#include "tests/unit/cuda/card.h"

#define STORE "extern \"C\" __global__ void store(int *target, int value) { *target = value; }\n"

static dref_view view_of(const char *text)
{
    return (dref_view){text, strlen(text)};
}

static void use_empty_cache(void)
{
    setenv("DREF_CACHE_DIR", rig_make_folder(), 1);
}

/* Builds STORE with a new compiler, as a restarted worker would, and counts the runs of NVRTC. */
static uint64_t compiles_for(int arch, dref_cubin_user *use, void *context, dref_status expected)
{
    dref_error err;
    dref_cuda_compiler compiler;
    _Atomic uint64_t compiles = 0;
    ASSERT_OK(dref_cuda_compiler_init(&compiler, arch, 0, &err));
    compiler.compiles = &compiles;
    ck_assert_int_eq(dref_cuda_compile(&compiler, view_of(STORE), use, context, &err), expected);
    return compiles;
}

START_TEST(cubins_are_cached_for_each_architecture_without_a_card)
{
    use_empty_cache();
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    ck_assert_uint_eq(compiles_for(80, NULL, NULL, DREF_OK), 1);
    ck_assert_uint_eq(compiles_for(90, NULL, NULL, DREF_OK), 1);
    ck_assert_uint_eq(compiles_for(80, NULL, NULL, DREF_OK), 0);
}
END_TEST

/* Finds the next so many cubins unfit. */
static dref_status refuse(void *context, dref_view cubin, dref_error *err)
{
    int *refusals = context;
    ck_assert_uint_gt(cubin.size, 0);
    return (*refusals)-- > 0 ? dref_fail(err, DREF_COMPILE_FAILED, "unfit") : DREF_OK;
}

START_TEST(an_unfit_cubin_is_neither_cached_nor_trusted)
{
    use_empty_cache();
    ck_assert_uint_eq(compiles_for(80, refuse, &(int){1}, DREF_COMPILE_FAILED), 1);
    ck_assert_uint_eq(compiles_for(80, refuse, &(int){0}, DREF_OK), 1);
    ck_assert_uint_eq(compiles_for(80, refuse, &(int){0}, DREF_OK), 0);
    ck_assert_uint_eq(compiles_for(80, refuse, &(int){1}, DREF_OK), 1);
}
END_TEST

START_TEST(an_unsuitable_nvrtc_says_what_to_install)
{
    dref_error err;
    dref_cuda_compiler compiler;
    ASSERT_FAILS(dref_cuda_compiler_init(&compiler, 990, 0, &err), DREF_UNSUPPORTED,
                 "too old for sm_990");
    ASSERT_FAILS(dref_cuda_compiler_init(&compiler, 20, 0, &err), DREF_UNSUPPORTED,
                 "too new for sm_20");

    /* Where the toolkit of CUDA 12 is installed too, it serves. */
    if (dref_cuda_compiler_init(&compiler, 80, 12040, &err) == DREF_OK)
        ck_assert_mem_eq(compiler.version, "12.", 3);
    else
        ASSERT_FAILS(err.code, DREF_UNSUPPORTED, "NVRTC 13 is too new for the driver");
}
END_TEST

START_TEST(a_failed_build_carries_the_first_error)
{
    dref_error err;
    CUmodule module;
    dref_cuda_device *device = dref_cuda_device_of(card_open("cuda"));
    dref_view source = view_of("extern \"C\" __global__ void broken(int *target) {\n"
                               "    target[0] = first_mistake;\n"
                               "    target[1] = second_mistake;\n"
                               "}\n");
    ASSERT_FAILS(dref_cuda_module_load(device, source, &module, NULL, &err), DREF_COMPILE_FAILED,
                 "first_mistake");
    ck_assert_ptr_null(strstr(err.message, "second_mistake"));
    ck_assert_ptr_null(module);
    card_close(&device->base);
}
END_TEST

START_TEST(a_module_runs_on_its_device)
{
    dref_error err;
    CUmodule module;
    CUfunction function;
    use_empty_cache();
    dref_backend *backend = card_open("cuda");
    dref_cuda_device *device = dref_cuda_device_of(backend);
    ASSERT_OK(dref_cuda_module_load(device, view_of(STORE), &module, NULL, &err));
    ck_assert_uint_eq(backend->compiles, 1);
    ASSERT_FAILS(dref_cuda_module_find(device, module, "absent", 0, &function, &err),
                 DREF_COMPILE_FAILED, "absent");
    ASSERT_OK(dref_cuda_module_find(device, module, "store", 0, &function, &err));

    int value = 41;
    dref_memory *memory = card_alloc(backend, sizeof value);
    CUdeviceptr address = dref_cuda_address(memory);
    const dref_cuda_grid grid = {.blocks = {1, 1, 1}, .threads = {1, 1, 1}};
    ASSERT_OK(dref_cuda_launch(device, function, &grid, (void *[]){&address, &value}, &err));
    card_expect(backend, memory, 0, &value, sizeof value);

    backend->ops->release(backend, memory, sizeof value);
    dref_cuda_module_unload(device, module);
    card_close(backend);
}
END_TEST

START_TEST(each_allocation_of_a_build_may_fail)
{
    dref_error err;
    dref_cuda_compiler compiler;
    use_empty_cache();
    ASSERT_OK(dref_cuda_compiler_init(&compiler, 80, 0, &err));

    for (unsigned nth = 1;; nth++) {
        dref_test_fail_allocation(nth);
        dref_status status = dref_cuda_compile(&compiler, view_of(STORE), NULL, NULL, &err);
        ck_assert_int_eq(dref_test_live_allocations(), 0);
        if (!dref_test_allocation_failed()) {
            ASSERT_OK(status);
            break;
        }
        ck_assert(status == DREF_OK || status == DREF_OUT_OF_MEMORY);
    }
    dref_test_fail_allocation(0);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("cuda compiler", &tests);
    tcase_add_test(tests, cubins_are_cached_for_each_architecture_without_a_card);
    tcase_add_test(tests, an_unfit_cubin_is_neither_cached_nor_trusted);
    tcase_add_test(tests, an_unsuitable_nvrtc_says_what_to_install);
    tcase_add_test(tests, a_failed_build_carries_the_first_error);
    tcase_add_test(tests, a_module_runs_on_its_device);
    tcase_add_test(tests, each_allocation_of_a_build_may_fail);
    return suite;
}
