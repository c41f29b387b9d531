/* Ops that make or rearrange tensors without computing on their elements. */
#include <inttypes.h>
#include <string.h>

#include "common/text.h"
#include "worker/ops.h"

dref_status dref_run_alloc(dref_step *step, dref_error *err)
{
    const dref_op_alloc *alloc = &step->command->alloc;
    dref_backend *backend = step->shop->backend;
    dref_item *output = &step->outputs[0];
    size_t size;
    dref_part part;

    DREF_TRY(dref_type_size(&alloc->type, &size, err));
    DREF_TRY(dref_step_part(step, &alloc->type, alloc->shard, &part, err));
    DREF_TRY(dref_item_init_tensor(output, step->shop->pool, &part.type, err));
    return backend->ops->zero(backend, output->buffer->memory, output->buffer->size, err);
}

dref_status dref_run_copy(dref_step *step, dref_error *err)
{
    if (!step->inputs[0])
        return dref_item_init_scalar(&step->outputs[0], step->roster->text,
                                     &step->command->inputs[0].scalar, err);

    const dref_item *input;
    const dref_operand *source = &step->command->inputs[0];
    DREF_TRY(dref_step_input(step, 0, DREF_WANT_VALUE, &input, err));
    return dref_table_take(&step->shop->table, source->reg, source->use, &step->outputs[0], err);
}

/* ---- reshape ---- */

static dref_status fail_reshape(const dref_type *from, const dref_op_reshape *to, dref_error *err)
{
    char shape[sizeof(dref_type_text)] = "";
    for (size_t axis = 0; axis < to->rank; axis++) {
        size_t length = strlen(shape);
        dref_text_format(shape + length, sizeof shape - length, "%s%" PRId64, axis ? ", " : "",
                         to->shape[axis]);
    }
    return dref_fail(err, DREF_INVALID_ARGUMENT, "cannot reshape %s to [%s]",
                     dref_type_format(from).text, shape);
}

static dref_status solve_shape(const dref_type *from, const dref_op_reshape *to,
                               dref_type *out_type, dref_error *err)
{
    *out_type = (dref_type){.dtype = from->dtype, .rank = (int32_t)to->rank};
    int64_t elements = (int64_t)dref_type_elements(from);
    int64_t known = 1;
    int64_t *unknown = NULL;

    for (size_t axis = 0; axis < to->rank; axis++) {
        out_type->shape[axis] = to->shape[axis];
        if (to->shape[axis] == -1 && !unknown)
            unknown = &out_type->shape[axis];
        else if (to->shape[axis] < 0 || __builtin_mul_overflow(known, to->shape[axis], &known))
            return fail_reshape(from, to, err);
    }

    if (unknown ? known == 0 || elements % known != 0 : known != elements)
        return fail_reshape(from, to, err);
    if (unknown)
        *unknown = elements / known;

    size_t size;
    return dref_type_size(out_type, &size, err);
}

dref_status dref_run_reshape(dref_step *step, dref_error *err)
{
    const dref_item *input;
    dref_type type;
    DREF_TRY(dref_step_input(step, 0, DREF_WANT_TENSOR, &input, err));
    DREF_TRY(solve_shape(&input->type, &step->command->reshape, &type, err));

    step->outputs[0] = dref_item_share(input);
    step->outputs[0].type = type;
    return DREF_OK;
}

/* ---- slice ---- */

static int64_t clamp_index(int64_t index, int64_t extent)
{
    return index < 0 ? DREF_MAX_OF(index + extent, 0) : DREF_MIN_OF(index, extent);
}

dref_status dref_slice_part(const dref_op_slice *slice, const dref_type *whole, dref_part *out_part,
                            dref_error *err)
{
    int axis;
    DREF_TRY(dref_type_axis(whole, slice->axis, &axis, err));

    int64_t start = clamp_index(slice->start, whole->shape[axis]);
    int64_t stop = clamp_index(slice->stop, whole->shape[axis]);
    return dref_part_range(whole, axis, start, DREF_MAX_OF(stop - start, 0), out_part, err);
}

dref_status dref_run_slice(dref_step *step, dref_error *err)
{
    const dref_item *input;
    dref_part part;
    DREF_TRY(dref_step_input(step, 0, DREF_WANT_TENSOR, &input, err));
    DREF_TRY(dref_slice_part(&step->command->slice, &input->type, &part, err));

    dref_backend *backend = step->shop->backend;
    dref_item *output = &step->outputs[0];
    DREF_TRY(dref_item_init_tensor(output, step->shop->pool, &part.type, err));
    return backend->ops->copy(backend, output->buffer->memory, input->buffer->memory, &part.stripe,
                              err);
}
