/* The rules of device memory in the driver's stand-in. */
#include <signal.h>
#include <stdlib.h>

#include "tests/unit/fakes/direct.h"

#define WRITER KERNEL "k(int *out) { *out = 1; }"

enum {
    MIB = 1 << 20
};

static void touch_device_memory(int writes)
{
    direct_open(0);
    CUdeviceptr address = direct_allocate(4);
    volatile char *memory;
    memcpy(&memory, &address, sizeof memory);
    if (writes)
        *memory = 1;
    else
        (void)*memory;
}

START_TEST(the_host_cannot_touch_device_memory)
{
    direct_expect_death(touch_device_memory, _i, SIGSEGV, "");
}
END_TEST

START_TEST(new_memory_is_garbage)
{
    CUstream stream = direct_open(0);
    for (int round = 0; round < 2; round++) {
        double values[1000];
        CUdeviceptr memory = direct_allocate(sizeof values);
        WORKS(cuMemcpyDtoH(values, memory, sizeof values));
        for (size_t i = 0; i < DREF_COUNT(values); i++)
            ck_assert_double_nan(values[i]);
        WORKS(cuMemsetD8Async(memory, 0, sizeof values, stream));
        WORKS(cuMemFree(memory));
    }
}
END_TEST

START_TEST(copies_and_frees_stay_within_an_allocation)
{
    CUstream stream = direct_open(0);
    CUdeviceptr memory = direct_allocate(100);
    char host[128] = "";
    GIVES(cuMemcpyHtoDAsync(memory + 1, host, 100, stream), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemcpyDtoHAsync(host, memory - 1, 2, stream), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemcpyDtoHAsync(direct_pin(10), memory, 11, stream), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemcpyDtoDAsync(memory, (uintptr_t)host, 1, stream), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemsetD32Async(memory + 2, 0, 1, stream), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemFree(memory + 8), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemFreeHost(host), CUDA_ERROR_INVALID_VALUE);

    WORKS(cuMemFree(memory));
    GIVES(cuMemFree(memory), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemsetD8Async(memory, 0, 1, stream), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemAlloc(&memory, 0), CUDA_ERROR_INVALID_VALUE);
}
END_TEST

START_TEST(a_pool_reuses_memory_at_once_and_gives_it_back_late)
{
    setenv("DREF_FAKE_MEMORY", "4M", 1);
    CUstream stream = direct_open(0);
    CUdeviceptr memory, more;
    WORKS(cuMemAllocAsync(&memory, 3 * MIB, stream));
    GIVES(cuMemAllocAsync(&more, 2 * MIB, stream), CUDA_ERROR_OUT_OF_MEMORY);
    WORKS(cuMemFreeAsync(memory, stream));
    GIVES(cuMemFreeAsync(memory, stream), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemAlloc(&more, 2 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    WORKS(cuMemAllocAsync(&more, 2 * MIB, stream));

    size_t available, total;
    WORKS(cuStreamSynchronize(stream));
    WORKS(cuMemGetInfo(&available, &total));
    ck_assert_uint_eq(available, 2 * MIB);
    ck_assert_uint_eq(total, 4 * MIB);
}
END_TEST

static CUdeviceptr allocated_later(void)
{
    CUdeviceptr memory;
    WORKS(cuMemAllocAsync(&memory, 4, direct_open(0)));
    return memory;
}

static CUdeviceptr freed(void)
{
    CUdeviceptr memory = allocated_later();
    WORKS(cuCtxSynchronize());
    WORKS(cuMemFreeAsync(memory, NULL));
    WORKS(cuCtxSynchronize());
    return memory;
}

static CUdeviceptr on_another_device(void)
{
    direct_open(1);
    return direct_allocate(4);
}

static CUdeviceptr pageable(void)
{
    static int variable;
    return (uintptr_t)&variable;
}

static CUdeviceptr (*const illegal[])(void) = {allocated_later, freed, on_another_device, pageable};

START_TEST(a_kernel_reaches_only_live_memory_of_its_device)
{
    CUdeviceptr memory = illegal[_i]();
    CUstream stream = direct_open(0);
    WORKS(direct_launch(direct_load(WRITER, NULL), 1, 1, stream, memory));

    direct_capture();
    GIVES(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    direct_expect_said("k, block (0, 0, 0)");
}
END_TEST

static const char *const misuses[] = {"before the allocation", "after the free",
                                      "ordered after its allocation", "overlap"};

static void misuse(int index)
{
    CUstream stream = direct_open(0);
    CUdeviceptr memory = allocated_later();
    if (index == 1 || index == 3)
        WORKS(cuCtxSynchronize());

    if (index == 2)
        WORKS(cuMemFreeAsync(memory, stream));
    else
        WORKS(cuMemcpyDtoDAsync(memory, memory + 1, index == 3 ? 2 : 1, stream));

    if (index == 1) {
        WORKS(cuMemFreeAsync(memory, NULL));
        WORKS(cuStreamSynchronize(NULL));
    }
    WORKS(cuStreamSynchronize(stream));
}

START_TEST(unordered_use_is_reported)
{
    direct_expect_death(misuse, _i, SIGABRT, misuses[_i]);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("fakes/memory", &tests);
    tcase_add_loop_test(tests, the_host_cannot_touch_device_memory, 0, 2);
    tcase_add_test(tests, new_memory_is_garbage);
    tcase_add_test(tests, copies_and_frees_stay_within_an_allocation);
    tcase_add_test(tests, a_pool_reuses_memory_at_once_and_gives_it_back_late);
    tcase_add_loop_test(tests, a_kernel_reaches_only_live_memory_of_its_device, 0,
                        DREF_COUNT(illegal));
    tcase_add_loop_test(tests, unordered_use_is_reported, 0, DREF_COUNT(misuses));
    return suite;
}
