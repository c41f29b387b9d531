#include "backends/selector.h"
#include "backends/cuda/driver.h"

static dref_status select_card(int index, dref_error *err)
{
    const dref_cuda_driver *cu;
    DREF_TRY(dref_cuda_driver_open(&cu, err));
    DREF_TRY(dref_cuda_driver_check_index(cu, index, err));
    return dref_cuda_driver_check(cu, dref_cuda_driver_select(cu, index), "selecting a GPU", err);
}

static dref_status save_context(void **out_saved, dref_error *err)
{
    const dref_cuda_driver *cu;
    DREF_TRY(dref_cuda_driver_open(&cu, err));

    CUcontext context = NULL;
    CUresult result = cu->cuCtxGetCurrent(&context);
    *out_saved = context;
    return dref_cuda_driver_check(cu, result, "asking for the thread's context", err);
}

static dref_status restore_context(void *saved, dref_error *err)
{
    const dref_cuda_driver *cu;
    DREF_TRY(dref_cuda_driver_open(&cu, err));
    return dref_cuda_driver_check(cu, cu->cuCtxSetCurrent(saved), "restoring the thread's context",
                                  err);
}

/* The driver is asked, since any other library of the process may have selected a card. */
static dref_status get_index(int *out_index, dref_error *err)
{
    void *context;
    DREF_TRY(save_context(&context, err));
    *out_index = 0;
    if (!context)
        return DREF_OK;

    const dref_cuda_driver *cu;
    DREF_TRY(dref_cuda_driver_open(&cu, err));

    CUdevice current;
    CUresult result = cu->cuCtxGetDevice(&current);
    for (; result == CUDA_SUCCESS; ++*out_index) {
        CUdevice card;
        result = cu->cuDeviceGet(&card, *out_index);
        if (result == CUDA_SUCCESS && card == current)
            return DREF_OK;
    }
    return dref_cuda_driver_check(cu, result, "asking for the thread's GPU", err);
}

const dref_selector dref_cuda_selector = {
    .select = select_card,
    .get_index = get_index,
    .save = save_context,
    .restore = restore_context,
};
