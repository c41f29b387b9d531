/* A product is looked up by its recipe, and planned the first time. Whatever goes wrong before its
 * first call is queued, the product is declined. A refusal is remembered, and a want of memory is
 * not. The library's codes do not tell whether the context has died, so the driver is asked. */
#include "backends/cuda/blas.h"

#include <stdio.h>

#include "backends/cuda/blas_plan.h"
#include "backends/cuda/stream.h"
#include "backends/recent.h"
#include "common/config.h"
#include "common/log.h"
#include "common/memory.h"

enum {
    MAX_PLANS = 512
};

struct dref_cuda_blas {
    dref_cuda_device *device;
    dref_cublaslt lt;
    bool tf32;
    bool broken; /* the library would not start */
    dref_memory *workspace;
    dref_blas_queue queue;
    dref_recent plans;
};

/* ---- The library ---- */

static dref_status open_library(const dref_cuda_driver *cu, dref_cublaslt *out_lt, dref_error *err)
{
    if (dref_config_flag("DREF_NO_CUBLAS"))
        return dref_fail(err, DREF_UNAVAILABLE, "DREF_NO_CUBLAS is set");
    return dref_dynlib_open_toolkit("libcublasLt", cu->version, dref_cublaslt_symbols, out_lt, err);
}

void dref_cuda_blas_version(const dref_cuda_driver *cu, char out_version[16])
{
    dref_cublaslt lt;
    int major;
    int minor;
    out_version[0] = '\0';
    if (open_library(cu, &lt, NULL) == DREF_OK &&
        lt.cublasLtGetProperty(MAJOR_VERSION, &major) == CUBLAS_STATUS_SUCCESS &&
        lt.cublasLtGetProperty(MINOR_VERSION, &minor) == CUBLAS_STATUS_SUCCESS)
        snprintf(out_version, 16, "%hu.%hu", (unsigned short)major, (unsigned short)minor);
}

static void destroy_plan(void *plan)
{
    dref_blas_plan_fini(plan);
    dref_dealloc(plan);
}

dref_status dref_cuda_blas_init(dref_cuda_device *device, dref_error *err)
{
    dref_cublaslt lt;
    dref_error why;
    if (open_library(device->cu, &lt, &why) != DREF_OK) {
        dref_log(DREF_LOG_INFO, "matrix products will not use cuBLASLt: %s", why.message);
        return DREF_OK;
    }

    device->blas = dref_malloc(sizeof *device->blas);
    if (!device->blas)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "allocating the state of cuBLASLt");

    *device->blas = (dref_cuda_blas){
        .device = device,
        .lt = lt,
        .tf32 = dref_config_flag("DREF_TF32"),
        .plans = {.capacity = MAX_PLANS, .destroy = destroy_plan},
    };
    return DREF_OK;
}

void dref_cuda_blas_fini(dref_cuda_device *device)
{
    dref_cuda_blas *blas = device->blas;
    if (!blas)
        return;

    dref_recent_fini(&blas->plans);
    if (blas->workspace)
        device->base.ops->release(&device->base, blas->workspace, DREF_BLAS_WORKSPACE);

    /* This waits for the device, which a poisoned one may never allow. */
    if (blas->queue.handle && dref_cuda_select(device, NULL) == DREF_OK)
        blas->lt.cublasLtDestroy(blas->queue.handle);
    dref_dealloc(blas);
    device->blas = NULL;
}

/* A worker that multiplies no large matrices never pays for the handle or the workspace. */
static bool start(dref_cuda_blas *blas)
{
    dref_blas_queue *queue = &blas->queue;
    if (!queue->handle) {
        cublasLtHandle_t handle;
        cublasStatus_t status = blas->lt.cublasLtCreate(&handle);
        if (status != CUBLAS_STATUS_SUCCESS) {
            blas->broken = status != CUBLAS_STATUS_ALLOC_FAILED;
            dref_log(blas->broken ? DREF_LOG_WARNING : DREF_LOG_DEBUG, "cuBLASLt did not start: %s",
                     blas->lt.cublasLtGetStatusName(status));
            return false;
        }
        queue->handle = handle;
    }

    dref_backend *backend = &blas->device->base;
    dref_memory *memory;
    dref_error ignored;
    if (!blas->workspace &&
        backend->ops->alloc(backend, DREF_BLAS_WORKSPACE, &memory, &ignored) == DREF_OK) {
        blas->workspace = memory;
        queue->workspace = dref_cuda_address(memory);
        queue->stream = blas->device->stream;
    }
    return blas->workspace != NULL;
}

/* ---- Products ---- */

static void log_refusal(const dref_cuda_blas *blas, const dref_blas_product *product,
                        cublasStatus_t status)
{
    dref_log(DREF_LOG_DEBUG, "cuBLASLt declined %s[%lld, %lld] by [%lld, %lld]: %s",
             dref_dtype_name(product->factor_dtype), (long long)product->rows.size,
             (long long)product->depth.size, (long long)product->depth.size,
             (long long)product->columns.size, blas->lt.cublasLtGetStatusName(status));
}

static dref_view key_of(const dref_blas_recipe *recipe)
{
    return (dref_view){(const char *)recipe, sizeof *recipe};
}

/* NULL if memory is short, or the library would not start. */
static dref_blas_plan *make_plan(dref_cuda_blas *blas, const dref_blas_product *product,
                                 const dref_blas_recipe *recipe, const dref_blas_addresses *first)
{
    dref_blas_plan *plan = start(blas) ? dref_malloc(sizeof *plan) : NULL;
    if (!plan)
        return NULL;

    cublasStatus_t status = dref_blas_plan_init(plan, &blas->lt, recipe, first);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = dref_blas_plan_choose(plan, blas->queue.handle, (int)recipe->rank);
    if (status != CUBLAS_STATUS_SUCCESS)
        log_refusal(blas, product, status);
    if (status == CUBLAS_STATUS_ALLOC_FAILED) {
        destroy_plan(plan);
        return NULL;
    }
    return dref_recent_add(&blas->plans, key_of(recipe), plan) ? plan : NULL;
}

/* Fails if the context has died, which poisons the device. */
static dref_status check_context(dref_cuda_device *device, dref_error *err)
{
    size_t unused;
    size_t total;
    return dref_cuda_check(device, device->cu->cuMemGetInfo(&unused, &total),
                           "multiplying matrices with cuBLASLt", err);
}

/* These are given before anything is launched. */
static bool is_refusal(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
           status == CUBLAS_STATUS_ARCH_MISMATCH;
}

static dref_status run(dref_cuda_blas *blas, dref_blas_plan *plan, const dref_blas_product *product,
                       dref_blas_addresses at, dref_error *err)
{
    for (int64_t call = 0; call < product->calls.size; call++, dref_blas_advance(product, &at)) {
        DREF_TRY(dref_cuda_enqueue(blas->device, err));
        cublasStatus_t status = dref_blas_plan_call(plan, &blas->queue, product, &at);
        if (status == CUBLAS_STATUS_SUCCESS)
            continue;

        DREF_TRY(check_context(blas->device, err));
        if (call == 0 && is_refusal(status)) {
            log_refusal(blas, product, status);
            plan->usable = false;
            return DREF_OK;
        }
        bool is_full = status == CUBLAS_STATUS_ALLOC_FAILED;
        return dref_fail(err, is_full ? DREF_OUT_OF_MEMORY : DREF_KERNEL_FAILED,
                         "multiplying matrices with cuBLASLt: %s",
                         blas->lt.cublasLtGetStatusName(status));
    }
    return DREF_OK;
}

static bool add_to_outline(dref_cuda_device *device, const dref_blas_recipe *recipe,
                           const dref_blas_product *product, const dref_blas_addresses *first)
{
    return dref_cuda_outline(device, recipe, sizeof *recipe) &&
           dref_cuda_outline(device, first, sizeof *first) &&
           dref_cuda_outline(device, &product->scale, sizeof product->scale) &&
           dref_cuda_outline(device, &product->calls, sizeof product->calls);
}

static dref_status offer(dref_cuda_blas *blas, const dref_blas_product *product,
                         dref_blas_addresses first, int rank, bool *out_taken, dref_error *err)
{
    *out_taken = false;
    dref_blas_recipe recipe = dref_blas_recipe_of(product, &first, blas->tf32);
    recipe.rank = rank;
    dref_blas_plan *plan = dref_recent_find(&blas->plans, key_of(&recipe));
    if (!plan && !blas->broken && !blas->device->is_capturing) {
        /* The library loads a kernel's code at its first use. */
        DREF_TRY(dref_cuda_wait_for_peers(blas->device, err));
        plan = make_plan(blas, product, &recipe, &first);
    }
    if (!plan || !plan->usable)
        return DREF_OK;

    if (!add_to_outline(blas->device, &recipe, product, &first))
        DREF_TRY(run(blas, plan, product, first, err));
    *out_taken = plan->usable;
    return DREF_OK;
}

dref_status dref_cuda_blas_offer(dref_cuda_blas *blas, const dref_stage *stage,
                                 const dref_binding *binding, const CUdeviceptr *tensors, int rank,
                                 bool *out_taken, dref_error *err)
{
    *out_taken = false;
    dref_blas_product product;
    if (!blas || !dref_blas_product_find(stage, binding, &product))
        return DREF_OK;
    return offer(blas, &product, dref_blas_locate(&product, tensors, 0), rank, out_taken, err);
}

dref_status dref_cuda_blas_offer_sums(dref_cuda_blas *blas, const dref_stage *stage,
                                      const dref_binding *binding, const CUdeviceptr *tensors,
                                      CUdeviceptr sums, int rank, bool *out_taken, dref_error *err)
{
    *out_taken = true;
    for (int term = 0; *out_taken && term < stage->contraction->term_count; term++) {
        dref_blas_product product;
        *out_taken = dref_blas_product_find_term(stage, term, binding, &product);
        if (*out_taken)
            DREF_TRY(offer(blas, &product, dref_blas_locate(&product, tensors, sums), rank,
                           out_taken, err));
    }
    return DREF_OK;
}
