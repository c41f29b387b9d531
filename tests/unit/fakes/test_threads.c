/* How the stand-ins run a kernel's threads, and what they catch them at. */
#include <signal.h>
#include <stdlib.h>

#include "tests/unit/fakes/direct.h"

START_TEST(every_thread_of_a_grid_runs_once)
{
    CUstream stream = direct_open(0);
    CUfunction kernel = direct_load(
        KERNEL "k(int *out) {"
               "int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;"
               "int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;"
               "out[block * 42 + t] += 1; }",
        NULL);
    int *out = direct_pin(30 * 42 * sizeof *out);
    WORKS(cuLaunchKernel(kernel, 5, 3, 2, 7, 2, 3, 0, stream, (void *[]){&out}, NULL));
    WORKS(cuStreamSynchronize(stream));
    for (int i = 0; i < 30 * 42; i++)
        ck_assert_int_eq(out[i], 1);
}
END_TEST

START_TEST(blocks_and_threads_run_out_of_order)
{
    int out[1 + 16 * 64];
    WORKS(direct_run("out[1 + blockIdx.x * 64 + t] = atomicAdd(out, 1);", 16, 64, out,
                     DREF_COUNT(out)));

    int blocks_in_order = 0, threads_in_order = 0;
    for (int i = 1; i < 16; i++) {
        blocks_in_order += out[1 + 64 * i] > out[1 + 64 * (i - 1)];
        threads_in_order += out[1 + i] > out[i];
    }
    ck_assert_int_eq(out[0], 16 * 64);
    ck_assert_int_lt(blocks_in_order, 15);
    ck_assert_int_lt(threads_in_order, 15);
}
END_TEST

static int count_reversed(const char *body)
{
    int out[1024], right = 0;
    WORKS(direct_run(body, 3, 1024, out, 1024));
    for (int i = 0; i < 1024; i++)
        right += out[i] == 1023 - i;
    return right;
}

#define REVERSE(barrier) "__shared__ int s[1024]; s[t] = t; " barrier "; out[t] = s[1023 - t];"

START_TEST(a_dropped_barrier_gives_a_wrong_result)
{
    ck_assert_int_eq(count_reversed(REVERSE("__syncthreads()")), 1024);
    ck_assert_int_eq(count_reversed(REVERSE("__syncwarp()")), 512);

    dref_test_fake_fail("__syncthreads:1:0");
    ck_assert_int_eq(count_reversed(REVERSE("__syncthreads()")), 512);
}
END_TEST

START_TEST(lanes_are_not_in_lockstep)
{
    int out[32], right = 0;
    WORKS(
        direct_run("volatile __shared__ int s[32]; s[t] = 1; out[t] = s[t ^ 1];", 1, 32, out, 32));
    for (int i = 0; i < 32; i++)
        right += out[i] == 1;
    ck_assert_int_eq(right, 16);
}
END_TEST

START_TEST(shared_memory_starts_as_garbage_in_each_block)
{
    int out[4];
    WORKS(direct_run("__shared__ float s; out[blockIdx.x] = s != s; s = 1;", 4, 1, out, 4));
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(out[i], 1);
}
END_TEST

START_TEST(warp_calls_move_values_as_the_manual_says)
{
    int out[64][6];
    WORKS(direct_run("out += 6 * t;"
                     "out[0] = __shfl_sync(~0U, t, 11, 8);"
                     "out[1] = __shfl_up_sync(~0U, t, 3, 16);"
                     "out[2] = __shfl_down_sync(~0U, t + 0.5, 5);"
                     "out[3] = __shfl_xor_sync(~0U, (long long)t << 40, 9) >> 40;"
                     "out[4] = __ballot_sync(t & 16 ? 0xffff0000 : 0xffff, t % 4 == 0);"
                     "out[5] = __syncthreads_count(t < 40);",
                     1, 64, out[0], 64 * 6));
    for (int t = 0; t < 64; t++) {
        ck_assert_int_eq(out[t][0], t / 8 * 8 + 3);
        ck_assert_int_eq(out[t][1], t % 16 >= 3 ? t - 3 : t);
        ck_assert_int_eq(out[t][2], t % 32 < 27 ? t + 5 : t);
        ck_assert_int_eq(out[t][3], t ^ 9);
        ck_assert_int_eq(out[t][4], t & 16 ? 0x11110000 : 0x1111);
        ck_assert_int_eq(out[t][5], 40);
    }
}
END_TEST

START_TEST(ended_threads_hold_up_nothing_and_give_garbage)
{
    int out[20];
    WORKS(direct_run("if (t >= 20) return; __syncthreads(); out[t] = __shfl_down_sync(~0U, t, 1);",
                     2, 64, out, 20));
    for (int t = 0; t < 19; t++)
        ck_assert_int_eq(out[t], t + 1);
    ck_assert_int_lt(out[19], 0);
}
END_TEST

static const struct {
    const char *body;
    const char *words;
} misuses[] = {
    {"if (t < 32) __syncthreads(); else __syncthreads();", "different barriers"},
    {"if (t) __syncthreads(); else __syncwarp();", "deadlock"},
    {"__syncwarp(0xffff);", "not in its own mask"},
    {"if (t & 1) __syncwarp(); else __shfl_xor_sync(~0U, t, 1);", "different warp calls"},
    {"__shfl_sync(~0U, t, 0, 12);", "width"},
};

static void run_misuse(int index)
{
    int out;
    direct_run(misuses[index].body, 1, 64, &out, 1);
}

START_TEST(undefined_behaviour_is_reported)
{
    direct_expect_death(run_misuse, _i, SIGABRT, misuses[_i].words);
}
END_TEST

static const struct {
    const char *body;
    CUresult error;
    const char *words;
} faults[] = {
    {"out[0] = out[64];", CUDA_ERROR_ILLEGAL_ADDRESS, "outside any allocation"},
    {"out[0] = out[-2000];", CUDA_ERROR_ILLEGAL_ADDRESS, "outside any allocation"},
    {"out[10] = 1;", CUDA_ERROR_ILLEGAL_ADDRESS, "beside the 40 bytes"},
    {"out[-1] = 1;", CUDA_ERROR_ILLEGAL_ADDRESS, "beside the 40 bytes"},
    {"__shared__ int s[8]; s[t] = 1; out[0] = s[0];", CUDA_ERROR_ILLEGAL_ADDRESS, "its array"},
    {"extern __shared__ int s[]; s[t] = 1;", CUDA_ERROR_ILLEGAL_ADDRESS, "dynamic shared"},
    {"struct alignas(16) four { int v[4]; }; four x = *(four *)(out + 2); out[0] = x.v[1];",
     CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access on line 1"},
    {"struct alignas(16) four { int v[4]; }; *(four *)(out + 1) = four{};",
     CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"},
    {"__syncthreads(); if (t == 7) __trap();", CUDA_ERROR_LAUNCH_FAILED, "thread (7, 0, 0)"},
};

START_TEST(a_fault_kills_the_context_and_no_other)
{
    int out[10];
    direct_capture();
    GIVES(direct_run(faults[_i].body, 1, 32, out, 10), faults[_i].error);
    direct_expect_said(faults[_i].words);

    CUdeviceptr address;
    GIVES(cuMemAlloc(&address, 1), faults[_i].error);
    GIVES(cuCtxSynchronize(), faults[_i].error);

    CUstream other = direct_open(1);
    int *flag = direct_pin(sizeof *flag);
    CUfunction kernel = direct_load(KERNEL "k(int *p) { __syncthreads(); *p = 1; }", NULL);
    WORKS(direct_launch(kernel, 1, 64, other, (uintptr_t)flag));
    WORKS(cuStreamSynchronize(other));
    ck_assert_int_eq(*flag, 1);
}
END_TEST

START_TEST(ptx_instructions_round_and_order_as_the_manual_says)
{
    int out[6];
    WORKS(direct_run("unsigned short h; float f, nan = __uint_as_float(0xffc00001);"
                     "asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(2051.f)); out[0] = h;"
                     "asm volatile(\"cvt.f32.f16 %0, %1;\" : \"=f\"(f) : \"h\"(h)); out[1] = f;"
                     "asm(\"cvt.rn.bf16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(257.f)); out[2] = h;"
                     "asm(\"cvt.rn.bf16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(nan)); out[3] = h;"
                     "asm(\"max.NaN.f32 %0, %1, %2;\" : \"=f\"(f) : \"f\"(1.f), \"f\"(nan));"
                     "out[4] = __float_as_int(f);"
                     "asm(\"min.NaN.f32 %0, %1, %2;\" : \"=f\"(f) : \"f\"(0.f), \"f\"(-0.f));"
                     "out[5] = __float_as_int(f);",
                     1, 1, out, 6));
    const int expected[] = {0x6802, 2052, 0x4380, 0x7fff, INT32_MAX, INT32_MIN};
    ck_assert_mem_eq(out, expected, sizeof out);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("fakes/threads", &tests);
    tcase_add_test(tests, every_thread_of_a_grid_runs_once);
    tcase_add_test(tests, blocks_and_threads_run_out_of_order);
    tcase_add_test(tests, a_dropped_barrier_gives_a_wrong_result);
    tcase_add_test(tests, lanes_are_not_in_lockstep);
    tcase_add_test(tests, shared_memory_starts_as_garbage_in_each_block);
    tcase_add_test(tests, warp_calls_move_values_as_the_manual_says);
    tcase_add_test(tests, ended_threads_hold_up_nothing_and_give_garbage);
    tcase_add_loop_test(tests, undefined_behaviour_is_reported, 0, DREF_COUNT(misuses));
    tcase_add_loop_test(tests, a_fault_kills_the_context_and_no_other, 0, DREF_COUNT(faults));
    tcase_add_test(tests, ptx_instructions_round_and_order_as_the_manual_says);
    return suite;
}
