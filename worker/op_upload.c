/* A value from a client comes in pieces, which fill staging memory, and one commit installs it. So
 * a register never holds half an upload. What goes wrong on the way is reported by the commit. */
#include "common/memory.h"
#include "worker/ops.h"
#include "worker/windows.h"

typedef struct staged {
    dref_item item;
    uint64_t received;
    dref_claim failure;
    dref_charge charge;
} staged;

static void discard(staged *value)
{
    dref_item_fini(&value->item);
    dref_claim_fini(&value->failure);
    dref_charge_fini(&value->charge);
    dref_dealloc(value);
}

void dref_uploads_discard(dref_roster *roster)
{
    DREF_MAP_EACH (entry, &roster->uploads)
        discard(entry->value);
    dref_map_fini(&roster->uploads);
}

static dref_status begin(const dref_step *step, const dref_header *header, staged *value,
                         dref_error *err)
{
    if (header->kind == DREF_KIND_TENSOR && header->type.dtype != DREF_NO_DTYPE)
        return dref_item_init_tensor(&value->item, step->shop->pool, &header->type, err);
    if (header->kind == header->scalar.kind)
        return dref_item_init_scalar(&value->item, step->roster->text, &header->scalar, err);
    return dref_fail(err, DREF_INVALID_ARGUMENT, "an upload does not say what it holds");
}

static size_t size_of(const staged *value)
{
    return value->item.kind == DREF_KIND_TENSOR ? value->item.buffer->size : 0;
}

static dref_status fill(dref_backend *backend, const dref_op_upload *upload, staged *value,
                        dref_error *err)
{
    if (upload->offset != value->received || upload->data.size > size_of(value) - value->received)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "a piece of an upload is out of place");
    if (upload->data.size == 0)
        return DREF_OK;

    value->received += upload->data.size;
    return backend->ops->write(backend, value->item.buffer->memory, upload->offset,
                               upload->data.data, upload->data.size, err);
}

static void stage(const dref_step *step, const dref_op_upload *upload, dref_error *err)
{
    staged *value = dref_map_get(&step->roster->uploads, upload->id);
    dref_status status = DREF_OK;

    if (!value && upload->offset == 0) {
        value = dref_calloc(1, sizeof *value);
        if (!value)
            return;
        if (dref_charge_init(&value->charge, step->roster->text, DREF_TEXT_OVERHEAD, err) !=
                DREF_OK ||
            !dref_map_put(&step->roster->uploads, upload->id, value)) {
            discard(value);
            return;
        }
        status = begin(step, &upload->header, value, err);
    }
    if (!value || value->failure.cause)
        return;

    if (status == DREF_OK)
        status = fill(step->shop->backend, upload, value, err);
    if (status != DREF_OK) {
        dref_item_fini(&value->item);
        value->failure = dref_claim_make(err);
    }
}

dref_status dref_run_upload(dref_step *step, dref_error *err)
{
    stage(step, &step->command->upload, err);
    return DREF_OK;
}

dref_status dref_run_window(dref_step *step, dref_error *err)
{
    DREF_TRY(
        dref_windows_open(step->shop->windows, step->roster->session, &step->command->ticket, err));
    dref_step_answer(step, NULL);
    return DREF_OK;
}

dref_status dref_run_fill(dref_step *step, dref_error *err)
{
    dref_op_upload upload = step->command->upload;
    upload.data.data = dref_windows_take(step->shop->windows, step->roster->session, upload.span);
    upload.data.size = upload.span.size;
    if (upload.data.data) {
        stage(step, &upload, err);
        dref_step_answer(step, NULL);
        return DREF_OK;
    }

    /* The window went with an earlier life, whose loss the commit then reports. */
    staged *value = dref_map_remove(&step->roster->uploads, upload.id);
    if (value)
        discard(value);
    return dref_fail(err, DREF_INVALID_ARGUMENT, "a piece of an upload is in no window");
}

/* The start of the upload went to an earlier life of this worker, or found no room. */
static dref_status miss(dref_step *step, dref_error *err)
{
    dref_charge room;
    DREF_TRY(dref_charge_init(&room, step->roster->text, DREF_TEXT_OVERHEAD, err));
    dref_charge_fini(&room);

    const dref_claim *loss = &step->roster->members[step->roster->rank].loss;
    if (!loss->cause)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "the worker had no memory to begin an upload");

    step->claim = dref_claim_share(loss, 0);
    return DREF_OK;
}

static dref_status finish(const staged *value, dref_item *output, dref_error *err)
{
    if (value->failure.cause)
        return dref_claim_report(&value->failure, err);
    if (value->received != size_of(value))
        return dref_fail(err, DREF_INVALID_ARGUMENT, "an upload ended early");

    *output = dref_item_share(&value->item);
    return DREF_OK;
}

dref_status dref_run_commit(dref_step *step, dref_error *err)
{
    staged *value = dref_map_remove(&step->roster->uploads, step->command->upload.id);
    dref_status status = DREF_OK;

    if (step->command->output_count > 0 && !step->claim.cause)
        status = value ? finish(value, &step->outputs[0], err) : miss(step, err);
    if (value)
        discard(value);
    return status;
}
