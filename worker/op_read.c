/* Ops that answer a client. */
#include "worker/ops.h"
#include "worker/pins.h"

dref_status dref_answer_with_item(dref_step *step, const dref_item *item, dref_error *err)
{
    dref_answer answer = {.header = dref_item_header(item)};
    char head[DREF_READ_HEAD];

    if (item->kind == DREF_KIND_TENSOR) {
        dref_backend *backend = step->shop->backend;
        dref_buffer *buffer = item->buffer;
        answer.head = (dref_view){head, DREF_MIN_OF(buffer->size, sizeof head)};

        DREF_TRY(dref_backend_finish(backend, err));
        DREF_TRY(backend->ops->read(backend, buffer->memory, 0, head, answer.head.size, err));
        if (buffer->size > sizeof head)
            DREF_TRY(
                dref_pins_add(step->shop->pins, step->roster, step->command->request, buffer, err));
    }

    dref_step_answer_with(step, answer);
    return DREF_OK;
}

dref_status dref_run_read(dref_step *step, dref_error *err)
{
    const dref_item *item;
    const dref_claim *claim;
    DREF_TRY(dref_step_look_up(step, &step->command->inputs[0], &item, &claim, err));
    if (claim)
        return dref_claim_report(claim, err);
    if (!step->command->header_only)
        return dref_answer_with_item(step, item, err);

    dref_step_answer_with(step, (dref_answer){.header = dref_item_header(item)});
    return DREF_OK;
}

dref_status dref_run_release(dref_step *step, dref_error *err)
{
    (void)err;
    dref_pins_remove(step->shop->pins, step->roster->session, step->command->pin);
    return DREF_OK;
}

dref_status dref_run_sync(dref_step *step, dref_error *err)
{
    DREF_TRY(dref_backend_finish(step->shop->backend, err));
    dref_step_answer(step, NULL);
    return DREF_OK;
}
