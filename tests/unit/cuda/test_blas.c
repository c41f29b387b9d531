/* What is offered to cuBLASLt, and how it is described. tests/cluster/test_gpu_blas.py checks the
 * results against NumPy. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "backends/cuda/blas.h"
#include "backends/cuda/blas_plan.h"
#include "common/config.h"
#include "tests/unit/backends/rig.h"
#include "tests/unit/cuda/fakes.h"

#define MATRICES "task t(a: float[M, K], b: float[K, N], v: float[N]) -> (y: like(a)[M, N]) "
#define PRODUCT "sum(k < K: a[i, k] * b[k, j])"
#define SQUARE "f32[128, 128]; f32[128, 128]; f32[128]"

static const char biased[] = MATRICES "{ y[i, j] = " PRODUCT " + v[j] }";
static const char batched[] = "task t(a: float[B, M, K], b: float[B, K, N], v: float[N])"
                              "-> (y: like(a)[B, M, N]) {"
                              "y[n, i, j] = sum(k < K: a[n, i, k] * b[n, k, j]) + v[j] }";

/* A task of one statement, bound to tensors that need not exist. */
typedef struct bound {
    dref_task *task;
    dref_typed_task *typed;
    dref_binding *binding;
    dref_schedule schedule;
} bound;

static void bound_init(bound *b, const char *text, const char *types)
{
    dref_error err;
    dref_task_arg args[RIG_MAX_TENSORS] = {0};
    size_t count = 0;
    char copy[256];
    snprintf(copy, sizeof copy, "%s", types);
    for (char *rest = copy; rest; count++) {
        rest += strspn(rest, " ");
        args[count].scalar.kind = DREF_KIND_TENSOR;
        ASSERT_OK(dref_type_parse(strsep(&rest, ";"), &args[count].type, &err));
    }

    ASSERT_OK(dref_task_create(text, NULL, NULL, 0, &b->task, &err));
    ASSERT_OK(dref_typed_task_create(b->task, args, count, &b->typed, &err));
    ASSERT_OK(dref_binding_create(b->typed, args, count, 0, 1, &b->binding, &err));
    ASSERT_OK(dref_schedule_init(&b->schedule, b->typed, &err));
}

static void bound_fini(bound *b)
{
    dref_schedule_fini(&b->schedule);
    dref_binding_destroy(b->binding);
    dref_typed_task_destroy(b->typed);
    dref_task_destroy(b->task);
}

static bool find(const char *text, const char *types, dref_blas_product *out_product)
{
    bound b;
    bound_init(&b, text, types);
    bool found = dref_blas_product_find(b.schedule.stages, b.binding, out_product);
    bound_fini(&b);
    return found;
}

/* ---- Finding products ---- */

static const struct {
    const char *text;
    const char *types;
    bool is_product;
} forms[] = {
    {biased, SQUARE, true},
    {biased, "bf16[128, 128]; bf16[128, 128]; bf16[128]", true},
    {biased, "f32[128, 128]; bf16[128, 128]; f32[128]", false},
    {biased, "bf16[128, 128]; bf16[128, 128]; f32[128]", false},
    {biased, "f32[127, 64]; f32[64, 128]; f32[128]", false},
    {biased, "f32[0, 4096]; f32[4096, 4096]; f32[4096]", false},
    {biased, "f32[4096, 1]; f32[1, 4096]; f32[4096]", false},
    {biased, "f32[4096, 4096]; f32[4096, 1]; f32[1]", false},
    {biased, "f16[2147483647, 2]; f16[2, 2]; f16[2]", true},
    {biased, "f16[2147483648, 2]; f16[2, 2]; f16[2]", false},
    {biased, "f16[2, 2147483648]; f16[2147483648, 2]; f16[2]", false},
    {biased, "f16[2, 2]; f16[2, 2147483648]; f16[2147483648]", false},
    {batched, "f32[65535, 4, 4]; f32[65535, 4, 4]; f32[4]", true},
    {batched, "f32[65536, 4, 4]; f32[65536, 4, 4]; f32[4]", false},
    {MATRICES "{ y[i, j] = v[j] + 3 * sum(k < K: f32(b[k, j]) * a[i, k]) }", SQUARE, true},
    {MATRICES "{ y[i, j] = " PRODUCT " + v[i] }", SQUARE, false},
    {MATRICES "{ y[i, j] = " PRODUCT " - v[j] }", SQUARE, false},
    {MATRICES "{ y[i, j] = " PRODUCT " + v[j] + v[j] }", SQUARE, false},
    {MATRICES "{ y[i, j] = " PRODUCT " * v[j] }", SQUARE, false},
    {MATRICES "{ y[i, j] = (" PRODUCT " + v[j]) * 2 }", SQUARE, false},
    {MATRICES "{ y[i, j] = " PRODUCT " + a[j, i] }", SQUARE, false},
    {MATRICES "{ y[i, j] = " PRODUCT " + a[0, j] }", SQUARE, false},
    {MATRICES "{ y[i, j] = f16(" PRODUCT ") }", SQUARE, false},
    {MATRICES "{ y[i, j] = sum(k < K: f16(a[i, k]) * b[k, j]) }", SQUARE, false},
    {MATRICES "{ y[i, j] = sum(k < K: a[i, K - 1 - k] * b[k, j]) }", SQUARE, false},
    {MATRICES "{ y[i, j] = sum(k < K: a[i, k // 2] * b[k, j]) }", SQUARE, false},
    {MATRICES "{ y[i, j] = sum(k < K: a[i, i64(v[k])] * b[k, j]) }", SQUARE, false},
    {MATRICES "{ y[i, j] = sum(k < i + 1: a[i, k] * b[k, j]) }", SQUARE, false},
    {MATRICES "{ y[i, j] = sum(k < 128: a[0, i + k] * b[k, j]) }",
     "f32[128, 256]; f32[256, 128]; f32[128]", false},
    {MATRICES "{ y[i, j] = sum(k < 128: a[i, 2 * k] * b[k, j]) }",
     "f32[128, 256]; f32[256, 128]; f32[128]", false},
};

START_TEST(only_what_the_library_computes_exactly_so_is_a_product)
{
    dref_blas_product product;
    ck_assert_msg(find(forms[_i].text, forms[_i].types, &product) == forms[_i].is_product,
                  "%s on %s", forms[_i].text, forms[_i].types);
}
END_TEST

START_TEST(loops_that_continue_one_another_are_one_axis)
{
    dref_blas_product p;
    ck_assert(find("task t(x: f32[B, S, H, D], w: f32[G, E, H * D]) -> (y: f32[B, S, G, E]) {"
                   "y[b, s, g, e] = sum(h < H, d < D: x[b, s, h, d] * w[g, e, h * D + d]) }",
                   "f32[3, 50, 5, 20]; f32[7, 30, 100]", &p));
    ck_assert_int_eq(p.rows.size, 150);
    ck_assert_int_eq(p.columns.size, 210);
    ck_assert_int_eq(p.depth.size, 100);
    ck_assert_int_eq(p.batch.size * p.calls.size, 1);
}
END_TEST

/* ---- The real library, as far as it goes without a card ---- */

START_TEST(the_real_library_accepts_the_descriptors)
{
    const char *toolkit = dref_config_text("CUDA_HOME");
    char path[4096];
    snprintf(path, sizeof path, "%s/lib64/libcublasLt.so.%d", toolkit ? toolkit : "/usr/local/cuda",
             CUBLAS_VER_MAJOR);

    dref_error err;
    dref_cublaslt lt;
    if (access(path, R_OK) != 0) {
        printf("Skipped the real cuBLASLt's view of the descriptors: there is no %s\n", path);
        return;
    }
    ASSERT_OK(dref_dynlib_open(path, dref_cublaslt_symbols, &lt, &err));

    static const char *const dtypes[] = {"f16", "bf16", "f32", "f32", "f64"};
    for (size_t i = 0; i < DREF_COUNT(dtypes); i++) {
        char types[128];
        dref_blas_product product;
        snprintf(types, sizeof types, "%s[3, 99, 65]; %s[3, 65, 77]; %s[77]", dtypes[i], dtypes[i],
                 dtypes[i]);
        ck_assert(find(batched, types, &product));

        dref_blas_plan plan;
        dref_blas_addresses at =
            dref_blas_locate(&product, (CUdeviceptr[]){256, 512, 776, 1024}, 0);
        dref_blas_recipe recipe = dref_blas_recipe_of(&product, &at, i % 2);
        ck_assert_int_eq(dref_blas_plan_init(&plan, &lt, &recipe, &at), CUBLAS_STATUS_SUCCESS);

        /* It does look at sizes. */
        int64_t wide = 1;
        ck_assert_int_eq(lt.cublasLtMatmulDescSetAttribute(
                             plan.operation, CUBLASLT_MATMUL_DESC_TRANSA, &wide, sizeof wide),
                         CUBLAS_STATUS_INVALID_VALUE);
        dref_blas_plan_fini(&plan);
    }
}
END_TEST

/* ---- Offers ---- */

enum {
    TENSORS = 4,
    TENSOR_SIZE = 128 * 128 * sizeof(float),
};

typedef struct bench {
    dref_backend *backend;
    dref_cuda_device *device;
    bound call;
    dref_memory *memory[TENSORS];
    CUdeviceptr tensors[TENSORS];
} bench;

static void bench_init(bench *b)
{
    dref_error err;
    ASSERT_OK(dref_backend_create(&(dref_backend_config){.device = "cuda:0"}, &b->backend, &err));
    b->device = dref_cuda_device_of(b->backend);
    ck_assert_msg(b->device->blas, "cuBLASLt is missing");

    bound_init(&b->call, biased, SQUARE);
    for (int i = 0; i < TENSORS; i++) {
        ASSERT_OK(b->backend->ops->alloc(b->backend, TENSOR_SIZE, &b->memory[i], &err));
        b->tensors[i] = dref_cuda_address(b->memory[i]);
    }
}

static void bench_fini(bench *b)
{
    for (int i = 0; i < TENSORS; i++)
        b->backend->ops->release(b->backend, b->memory[i], TENSOR_SIZE);
    dref_backend_destroy(b->backend);
    bound_fini(&b->call);
}

static dref_status offer(bench *b, bool *out_taken, dref_error *err)
{
    return dref_cuda_blas_offer(b->device->blas, b->call.schedule.stages, b->call.binding,
                                b->tensors, 1, out_taken, err);
}

static bool is_taken(bench *b)
{
    dref_error err;
    bool taken;
    ASSERT_OK(offer(b, &taken, &err));
    return taken;
}

START_TEST(a_want_of_memory_declines_one_offer_and_a_repeat_allocates_nothing)
{
    for (unsigned nth = 1;; nth++) {
        bench b;
        bench_init(&b);
        dref_test_fail_allocation(nth);
        bool taken = is_taken(&b);
        bool injected = dref_test_allocation_failed();
        dref_test_fail_allocation(0);
        ck_assert(taken == !injected);
        ck_assert(is_taken(&b));

        long before = dref_test_total_allocations();
        ck_assert(is_taken(&b));
        ck_assert_int_eq(dref_test_total_allocations(), before);
        bench_fini(&b);
        ck_assert_int_eq(dref_test_live_allocations(), 0);
        if (!injected)
            break;
    }
}
END_TEST

START_TEST(a_context_that_dies_in_the_library_poisons_the_device)
{
    if (!dref_test_on_fakes("fail a call"))
        return;

    bench b;
    bool taken;
    dref_error err;
    bench_init(&b);
    dref_test_fake_fail("cublasLtMatmul:1:13,cuMemGetInfo:1:700");
    ck_assert_int_ne(offer(&b, &taken, &err), DREF_OK);
    ck_assert(b.backend->poisoned);
    ck_assert_ptr_nonnull(strstr(b.backend->poison.message, "CUDA_ERROR_ILLEGAL_ADDRESS"));
    bench_fini(&b);
}
END_TEST

/* ---- The stand-in bites ---- */

typedef enum mistake {
    MISALIGNED_FACTOR,
    MISALIGNED_BIAS,
    RESULT_OVER_FACTOR,
    NO_WORKSPACE,
    WRONG_DEVICE,
    SHORT_LEADING_DIMENSION,
    WRONG_DEPTH,
    MISTAKES,
} mistake;

static void call_directly(mistake made)
{
    bench b;
    bench_init(&b);
    dref_error err;
    dref_cublaslt lt;
    dref_memory *workspace;
    ASSERT_OK(dref_dynlib_open_toolkit("libcublasLt", b.device->cu->version, dref_cublaslt_symbols,
                                       &lt, &err));
    ASSERT_OK(b.backend->ops->alloc(b.backend, DREF_BLAS_WORKSPACE, &workspace, &err));

    dref_blas_product product;
    ck_assert(find(biased, SQUARE, &product));
    dref_blas_addresses at = dref_blas_locate(&product, b.tensors, 0);
    dref_blas_recipe recipe = dref_blas_recipe_of(&product, &at, false);
    recipe.matrices[0].leading -= made == SHORT_LEADING_DIMENSION;
    recipe.matrices[0].columns -= made == WRONG_DEPTH;

    dref_blas_plan plan;
    dref_blas_queue queue = {.workspace = made == NO_WORKSPACE ? 0 : dref_cuda_address(workspace),
                             .stream = b.device->stream};
    ck_assert_int_eq(lt.cublasLtCreate(&queue.handle), CUBLAS_STATUS_SUCCESS);
    ck_assert_int_eq(dref_blas_plan_init(&plan, &lt, &recipe, &at), CUBLAS_STATUS_SUCCESS);
    ck_assert_int_eq(dref_blas_plan_choose(&plan, queue.handle, 1), CUBLAS_STATUS_SUCCESS);

    at.parts[DREF_PRODUCT_LEFT] += made == MISALIGNED_FACTOR ? sizeof(float) : 0;
    at.parts[DREF_PRODUCT_BIAS] += made == MISALIGNED_BIAS ? sizeof(float) : 0;
    if (made == RESULT_OVER_FACTOR)
        at.parts[DREF_PRODUCT_RESULT] = at.parts[DREF_PRODUCT_RIGHT];
    if (made == WRONG_DEVICE)
        ck_assert_int_eq(dref_cuda_driver_select(b.device->cu, 1), CUDA_SUCCESS);
    ck_assert_int_eq(dref_blas_plan_call(&plan, &queue, &product, &at), CUBLAS_STATUS_SUCCESS);

    ASSERT_OK(dref_backend_finish(b.backend, &err));
    dref_blas_plan_fini(&plan);
    lt.cublasLtDestroy(queue.handle);
    b.backend->ops->release(b.backend, workspace, DREF_BLAS_WORKSPACE);
    bench_fini(&b);
}

START_TEST(a_call_without_a_mistake_passes)
{
    call_directly(MISTAKES);
}
END_TEST

START_TEST(the_stand_in_aborts_at_each_mistake)
{
    ck_assert_ptr_nonnull(freopen("/dev/null", "w", stderr));
    signal(SIGABRT, SIG_DFL);
    call_directly(_i);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("blas", &tests);
    tcase_add_loop_test(tests, only_what_the_library_computes_exactly_so_is_a_product, 0,
                        DREF_COUNT(forms));
    tcase_add_test(tests, loops_that_continue_one_another_are_one_axis);
    tcase_add_test(tests, the_real_library_accepts_the_descriptors);
    tcase_add_test(tests, a_want_of_memory_declines_one_offer_and_a_repeat_allocates_nothing);
    tcase_add_test(tests, a_context_that_dies_in_the_library_poisons_the_device);
    tcase_add_test(tests, a_call_without_a_mistake_passes);
    if (dref_test_on_fakes("misuse the library"))
        tcase_add_loop_test_raise_signal(tests, the_stand_in_aborts_at_each_mistake, SIGABRT, 0,
                                         MISTAKES);
    return suite;
}
