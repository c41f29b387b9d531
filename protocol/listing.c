#include "protocol/listing.h"

#include "common/memory.h"

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a program");
}

static dref_status read_captures(dref_listing *listing, const dref_op_record *record,
                                 dref_error *err)
{
    listing->captures = dref_calloc(record->capture_count, sizeof *listing->captures);
    if (!listing->captures)
        return no_memory(err);

    for (size_t i = 0; i < record->capture_count; i++) {
        const dref_operand *given = &record->captures[i];
        if (!given->reg || dref_is_local(given->reg) || given->use == DREF_USE_FRESH ||
            dref_map_find(&listing->by_register, given->reg))
            return dref_fail(err, DREF_INVALID_ARGUMENT, "capture %zu is malformed", i);

        dref_capture *capture = &listing->captures[listing->capture_count++];
        *capture = (dref_capture){.reg = given->reg, .is_stale = given->use == DREF_USE_STALE};
        if (!dref_map_put(&listing->by_register, capture->reg, capture))
            return no_memory(err);
    }
    return DREF_OK;
}

/* `writers` is NULL for an input. */
static bool resolve(dref_listing *listing, dref_operand *operand, const dref_rankset *writers)
{
    if (dref_is_local(operand->reg)) {
        size_t index = dref_local_index(operand->reg);
        operand->reg = dref_local(index);
        if (operand->use == DREF_USE_FRESH)
            return index == listing->local_count++;
        return operand->use == DREF_USE_BORROW && index < listing->local_count &&
               (!writers || index >= listing->parameter_count);
    }

    dref_capture *capture = dref_map_get(&listing->by_register, operand->reg);
    if (!capture || operand->use != DREF_USE_BORROW)
        return false;

    if (capture->is_stale)
        operand->use = DREF_USE_STALE;
    if (writers)
        dref_rankset_merge(&capture->writers, writers);
    return true;
}

static dref_status resolve_operands(dref_listing *listing, dref_command *step, int size,
                                    dref_error *err)
{
    dref_rankset ranks = dref_command_ranks(step, size);
    for (size_t i = 0; i < step->input_count; i++) {
        if (step->inputs[i].reg && !resolve(listing, &step->inputs[i], NULL))
            return dref_fail(err, DREF_INVALID_ARGUMENT, "input %zu is not the program's", i);
    }
    for (size_t i = 0; i < step->output_count; i++) {
        if (!resolve(listing, &step->outputs[i], &ranks))
            return dref_fail(err, DREF_INVALID_ARGUMENT, "output %zu is not the program's", i);
    }
    return DREF_OK;
}

static dref_status read_step(dref_listing *listing, dref_view frame, int size, dref_error *err)
{
    dref_message message;
    DREF_TRY(dref_decode_more(&listing->decoder, frame, &message, err));
    if (message.kind != DREF_MESSAGE_COMMAND)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "it is not a command");

    dref_command *step = &listing->steps[listing->step_count];
    *step = message.command;
    DREF_TRY(dref_step_check(step, size, err));
    DREF_TRY(resolve_operands(listing, step, size, err));

    if (step->file && !*step->file)
        step->file = listing->step_count > 0 ? step[-1].file : NULL;
    listing->step_count++;
    return DREF_OK;
}

static dref_status read_steps(dref_listing *listing, dref_view frames, int size, dref_error *err)
{
    size_t count = 0;
    dref_view frame;
    for (dref_view rest = frames; dref_frame_take(&rest, &frame);)
        count++;
    if (count > DREF_MAX_STEPS)
        return dref_fail_steps(err);

    listing->steps = dref_calloc(count, sizeof *listing->steps);
    if (!listing->steps)
        return no_memory(err);

    while (dref_frame_take(&frames, &frame)) {
        dref_status status = read_step(listing, frame, size, err);
        if (status != DREF_OK) {
            dref_error_prefix(err, "step %zu of a program", listing->step_count);
            return status;
        }
    }
    if (frames.size > 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "a program ends within a step");
    return DREF_OK;
}

dref_status dref_listing_init(dref_listing *listing, const dref_op_record *record, int size,
                              dref_error *err)
{
    *listing = (dref_listing){.parameter_count = record->parameter_count,
                              .local_count = record->parameter_count};

    dref_status status = read_captures(listing, record, err);
    if (status == DREF_OK)
        status = read_steps(listing, record->steps, size, err);
    if (status != DREF_OK)
        dref_listing_fini(listing);
    return status;
}

void dref_listing_fini(dref_listing *listing)
{
    dref_dealloc(listing->steps);
    dref_dealloc(listing->captures);
    dref_map_fini(&listing->by_register);
    dref_decoder_fini(&listing->decoder);
    *listing = (dref_listing){0};
}
