/* Devices, contexts, modules and the limits of a launch, in the stand-ins. */
#include <nvrtc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "tests/unit/fakes/direct.h"

#define EMPTY KERNEL "k(int *) {}"

static void *allocate_elsewhere(void *out_result)
{
    CUdeviceptr memory;
    *(CUresult *)out_result = cuMemAlloc(&memory, 1);
    return NULL;
}

START_TEST(calls_need_the_driver_and_their_threads_context)
{
    CUdeviceptr memory;
    GIVES(cuMemAlloc(&memory, 1), CUDA_ERROR_NOT_INITIALIZED);
    WORKS(cuInit(0));
    GIVES(cuMemAlloc(&memory, 1), CUDA_ERROR_INVALID_CONTEXT);

    dref_test_fake_trace();
    direct_open(2);
    WORKS(cuMemAlloc(&memory, 1));
    ck_assert_int_eq(dref_test_fake_count("context"), 1);
    ck_assert_int_eq(dref_test_fake_count("context 2"), 1);

    pthread_t thread;
    CUresult result;
    ck_assert_int_eq(pthread_create(&thread, NULL, allocate_elsewhere, &result), 0);
    pthread_join(thread, NULL);
    GIVES(result, CUDA_ERROR_INVALID_CONTEXT);

    WORKS(cuDevicePrimaryCtxRelease(2));
    GIVES(cuMemAlloc(&memory, 1), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}
END_TEST

START_TEST(a_wrong_device_is_refused)
{
    CUstream first = direct_open(0);
    CUfunction of_first = direct_load(EMPTY, NULL);
    CUevent event = direct_record(first);
    CUstream second = direct_open(2);
    CUfunction of_second = direct_load(EMPTY, NULL);

    GIVES(direct_launch(of_first, 1, 1, first, 0), CUDA_ERROR_INVALID_HANDLE);
    GIVES(direct_launch(of_first, 1, 1, second, 0), CUDA_ERROR_INVALID_HANDLE);
    GIVES(direct_launch(of_second, 1, 1, first, 0), CUDA_ERROR_INVALID_HANDLE);
    GIVES(cuEventRecord(event, second), CUDA_ERROR_INVALID_HANDLE);
    WORKS(direct_launch(of_second, 1, 1, second, 0));
}
END_TEST

static const struct {
    const char *list;
    int count;
    const char *first_bus;
} visible[] = {
    {"3,1", 2, "0000:1D:00.0"},
    {"2,9,0", 1, "0000:1C:00.0"},
    {"GPU-f10e2b48", 1, "0000:1B:00.0"},
    {"", 0, NULL},
    {"-1,0", 0, NULL},
};

START_TEST(the_visible_devices_are_those_listed)
{
    setenv("CUDA_VISIBLE_DEVICES", visible[_i].list, 1);
    if (visible[_i].count == 0) {
        GIVES(cuInit(0), CUDA_ERROR_NO_DEVICE);
        return;
    }

    int count;
    char bus[16];
    WORKS(cuInit(0));
    WORKS(cuDeviceGetCount(&count));
    ck_assert_int_eq(count, visible[_i].count);
    WORKS(cuDeviceGetPCIBusId(bus, sizeof bus, 0));
    ck_assert_str_eq(bus, visible[_i].first_bus);
    GIVES(cuDeviceGetPCIBusId(bus, sizeof bus, count), CUDA_ERROR_INVALID_DEVICE);
}
END_TEST

START_TEST(a_module_must_be_whole_and_for_its_device)
{
    CUmodule module;
    CUfunction kernel;
    char *cubin = direct_compile("__global__ void k() {}", 80);
    direct_open(0);
    GIVES(cuModuleLoadData(&module, cubin), CUDA_ERROR_NO_BINARY_FOR_GPU);

    direct_open(1);
    WORKS(cuModuleLoadData(&module, cubin));
    GIVES(cuModuleGetFunction(&kernel, module, "k"), CUDA_ERROR_NOT_FOUND);
    cubin[200] ^= 1;
    GIVES(cuModuleLoadData(&module, cubin), CUDA_ERROR_INVALID_IMAGE);
    free(cubin);
}
END_TEST

static void unload_too_early(int already_done)
{
    CUstream stream = direct_open(0);
    CUmodule module;
    CUfunction kernel = direct_load(EMPTY, &module);
    WORKS(direct_launch(kernel, 1, 1, stream, 0));
    if (already_done)
        WORKS(cuStreamSynchronize(stream));
    WORKS(cuModuleUnload(module));
    direct_launch(kernel, 1, 1, stream, 0);
}

START_TEST(a_module_must_outlive_its_launches)
{
    direct_expect_death(unload_too_early, _i, SIGABRT, _i ? "no live function" : "unfinished");
}
END_TEST

static CUresult launch(CUfunction kernel, const unsigned shape[6], unsigned shared)
{
    static char argument[4097];
    return cuLaunchKernel(kernel, shape[0], shape[1], shape[2], shape[3], shape[4], shape[5],
                          shared, NULL, (void *[]){argument}, NULL);
}

START_TEST(launches_keep_to_their_limits)
{
    static const unsigned refused[][6] = {
        {0, 1, 1, 1, 1, 1},     {1U << 31, 1, 1, 1, 1, 1}, {1, 65536, 1, 1, 1, 1},
        {1, 1, 65536, 1, 1, 1}, {1, 1, 1, 1, 0, 1},        {1, 1, 1, 1, 1, 65},
        {1, 1, 1, 129, 1, 1},   {1, 1, 1, 16, 4, 3},
    };
    static const unsigned fine[6] = {1, 1, 1, 16, 4, 2};
    direct_open(1);
    CUfunction bounded = direct_load(KERNEL "__launch_bounds__(2 * 64, 2) k(int *) {}", NULL);
    for (size_t i = 0; i < DREF_COUNT(refused); i++)
        GIVES(launch(bounded, refused[i], 0), CUDA_ERROR_INVALID_VALUE);
    WORKS(launch(bounded, fine, 0));

    CUfunction wide = direct_load("struct big { char c[4097]; };" KERNEL "k(const big b) {}", NULL);
    GIVES(launch(wide, fine, 0), CUDA_ERROR_INVALID_VALUE);

    const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CUfunction sharing =
        direct_load(KERNEL "k(int *) { volatile __shared__ char s[1024]; s[0] = 0; }" KERNEL
                           "other() { volatile __shared__ char s[4096]; s[0] = 0; }",
                    NULL);
    WORKS(launch(sharing, fine, 47 * 1024));
    GIVES(launch(sharing, fine, 47 * 1024 + 1), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuFuncSetAttribute(sharing, limit, 163 * 1024), CUDA_ERROR_INVALID_VALUE);
    WORKS(cuFuncSetAttribute(sharing, limit, 162 * 1024));
    WORKS(launch(sharing, fine, 162 * 1024));
    WORKS(cuCtxSynchronize());
}
END_TEST

static const struct {
    const char *option;
    const char *source;
    nvrtcResult result;
    const char *words;
} refusals[] = {
    {"-O2", EMPTY, NVRTC_ERROR_INVALID_OPTION, "-O2"},
    {"--gpu-architecture=sm_70", EMPTY, NVRTC_ERROR_INVALID_OPTION, "sm_70"},
    {"--fmad=no", EMPTY, NVRTC_ERROR_INVALID_OPTION, "--fmad=no"},
    {"-arch=sm_90", "#include <stdint.h>", NVRTC_ERROR_COMPILATION, "stdint.h"},
    {"-arch=sm_90", "\n" KERNEL "k(float *x) { *x = NAN; }", NVRTC_ERROR_COMPILATION, "k.cu:2"},
    {"-arch=sm_90", KERNEL "k(int x) { asm(\"brev.b32 %0, %1;\" : \"=r\"(x) : \"r\"(x)); }",
     NVRTC_ERROR_COMPILATION, "brev_b32"},
    {"-arch=sm_90",
     KERNEL "k(float x) { asm(\"max.NaN.f32 %0, %1, %1;\" : \"=f\"(x) : \"f\"(x), \"f\"(x)); }",
     NVRTC_ERROR_COMPILATION, "in_that_form"},
};

START_TEST(nvrtc_refuses_what_it_does_not_know)
{
    nvrtcProgram program;
    GIVES(nvrtcCreateProgram(&program, refusals[_i].source, "k.cu", 0, NULL, NULL), NVRTC_SUCCESS);
    GIVES(nvrtcCompileProgram(program, 1, &refusals[_i].option), refusals[_i].result);

    char log[4096];
    size_t size;
    GIVES(nvrtcGetProgramLogSize(program, &size), NVRTC_SUCCESS);
    ck_assert_uint_le(size, sizeof log);
    GIVES(nvrtcGetProgramLog(program, log), NVRTC_SUCCESS);
    ck_assert_msg(strstr(log, refusals[_i].words), "%s", log);
    GIVES(nvrtcDestroyProgram(&program), NVRTC_SUCCESS);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("fakes/contexts", &tests);
    tcase_add_test(tests, calls_need_the_driver_and_their_threads_context);
    tcase_add_test(tests, a_wrong_device_is_refused);
    tcase_add_loop_test(tests, the_visible_devices_are_those_listed, 0, DREF_COUNT(visible));
    tcase_add_test(tests, a_module_must_be_whole_and_for_its_device);
    tcase_add_loop_test(tests, a_module_must_outlive_its_launches, 0, 2);
    tcase_add_test(tests, launches_keep_to_their_limits);
    tcase_add_loop_test(tests, nvrtc_refuses_what_it_does_not_know, 0, DREF_COUNT(refusals));
    return suite;
}
