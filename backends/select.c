#include <dref_backend.h>

#include <dlpack/dlpack.h>

#include "backends/selector.h"
#include "common/text.h"

enum {
    NO_DEVICE_TYPE = 0,
    LONGEST_CODE = 32,
};

static _Thread_local char last_error[LONGEST_CODE + sizeof((dref_error *)NULL)->message];

static int conclude(dref_status status, const dref_error *err)
{
    if (status == DREF_OK)
        return 0;

    dref_text_format(last_error, sizeof last_error, "%s: %s", dref_status_name(status),
                     err->message);
    return -1;
}

static dref_status find_selector(int type, const dref_selector **out_selector, dref_error *err)
{
    static const dref_selector cpu_selector;
    *out_selector = type == kDLCUDA ? &dref_cuda_selector : &cpu_selector;
    if (type == kDLCPU || type == kDLCUDA)
        return DREF_OK;

    /* DLPack leaves a gap in its numbers. */
    bool known =
        (type > kDLCUDA && type <= kDLOpenCL) || (type >= kDLVulkan && type <= kDLCUDAManaged);
    if (known)
        return dref_fail(err, DREF_UNSUPPORTED,
                         "there is no backend for device type %d; use kDLCPU (1) or kDLCUDA (2)",
                         type);
    return dref_fail(err, DREF_INVALID_ARGUMENT,
                     "%d is not a device type; use kDLCPU (1) or kDLCUDA (2)", type);
}

/* `out_saved` may be NULL. */
static dref_status set_device(int type, int index, void **out_saved, dref_error *err)
{
    const dref_selector *selector;
    DREF_TRY(find_selector(type, &selector, err));
    if (index < 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "the device index %d is negative", index);

    if (out_saved && selector->save)
        DREF_TRY(selector->save(out_saved, err));
    return selector->select ? selector->select(index, err) : DREF_OK;
}

static dref_status get_device_index(int type, int *out_index, dref_error *err)
{
    const dref_selector *selector;
    DREF_TRY(find_selector(type, &selector, err));
    if (!out_index)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "out_index is NULL");
    if (!selector->get_index)
        return dref_fail(err, DREF_UNSUPPORTED, "device type %d keeps no selection", type);

    int index;
    DREF_TRY(selector->get_index(&index, err));
    *out_index = index;
    return DREF_OK;
}

static dref_status enter(dref_backend_guard *guard, int type, int index, dref_error *err)
{
    if (!guard)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "guard is NULL");

    *guard = (dref_backend_guard){.device_type = NO_DEVICE_TYPE};
    DREF_TRY(set_device(type, index, &guard->saved, err));
    guard->device_type = type;
    return DREF_OK;
}

static dref_status leave(dref_backend_guard *guard, dref_error *err)
{
    if (!guard)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "guard is NULL");
    if (guard->device_type == NO_DEVICE_TYPE)
        return DREF_OK;

    const dref_selector *selector;
    DREF_TRY(find_selector(guard->device_type, &selector, err));
    if (selector->restore)
        DREF_TRY(selector->restore(guard->saved, err));
    guard->device_type = NO_DEVICE_TYPE;
    return DREF_OK;
}

int dref_backend_set_device(int device_type, int device_index)
{
    dref_error err;
    return conclude(set_device(device_type, device_index, NULL, &err), &err);
}

int dref_backend_get_device_index(int device_type, int *out_index)
{
    dref_error err;
    return conclude(get_device_index(device_type, out_index, &err), &err);
}

const char *dref_backend_last_error(void)
{
    return last_error;
}

int dref_backend_guard_enter(dref_backend_guard *guard, int device_type, int device_index)
{
    dref_error err;
    return conclude(enter(guard, device_type, device_index, &err), &err);
}

int dref_backend_guard_leave(dref_backend_guard *guard)
{
    dref_error err;
    return conclude(leave(guard, &err), &err);
}
