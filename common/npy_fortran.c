/* Reading a .npy file that is in Fortran order.
 *
 * The tensor is seen as a matrix: a row for each index of axis 0, and a column for each index of
 * the other axes. The file holds one column after another. Only the rows that the stripe touches
 * are read, and, where it takes the same from every row, only its columns. */
#include <string.h>

#include "common/memory.h"
#include "common/npy.h"

enum {
    BATCH_BYTES = 256 << 10
};

typedef struct transposer {
    const dref_source *source;
    const dref_stored *stored;
    const dref_stripe *stripe;
    size_t element;
    size_t row_size; /* in bytes */
    size_t first_row;
    size_t row_count;
    char *batch;
    char *packed;
} transposer;

/* The offset, within a row-major row, of the element that the file has as column `column`. */
static size_t offset_in_row(const transposer *self, size_t column)
{
    const dref_type *type = &self->stored->type;
    size_t index = 0;
    for (int axis = 1; axis < type->rank; axis++) {
        index = index * (size_t)type->shape[axis] + column % (size_t)type->shape[axis];
        column /= (size_t)type->shape[axis];
    }
    return index * self->element;
}

/* Where byte `offset` of the whole lies in the packed stripe, if it does. */
static bool find_packed(const dref_stripe *stripe, size_t offset, size_t *out_position)
{
    size_t run = (offset - stripe->offset) / stripe->stride;
    size_t within = (offset - stripe->offset) % stripe->stride;
    *out_position = run * stripe->length + within;
    return offset >= stripe->offset && run < stripe->count && within < stripe->length;
}

static bool needs_column(const transposer *self, size_t column)
{
    const dref_stripe *stripe = self->stripe;
    if (self->row_size % stripe->stride != 0)
        return true;

    size_t shift = stripe->stride - stripe->offset % stripe->stride;
    return (offset_in_row(self, column) + shift) % stripe->stride < stripe->length;
}

/* Puts `count` elements of the batch in their places. The first is number `index` of those read. */
static void scatter(const transposer *self, size_t index, size_t count)
{
    size_t column = index / self->row_count;
    size_t row = index % self->row_count;
    size_t offset = offset_in_row(self, column);

    for (size_t i = 0; i < count; i++) {
        size_t position;
        if (find_packed(self->stripe, (self->first_row + row) * self->row_size + offset, &position))
            memcpy(self->packed + position, self->batch + i * self->element, self->element);
        if (++row == self->row_count) {
            row = 0;
            offset = offset_in_row(self, ++column);
        }
    }
}

static dref_status read_columns(const transposer *self, size_t first, size_t end, dref_error *err)
{
    dref_stripe columns = {
        .offset = self->first_row * self->element,
        .length = self->row_count * self->element,
        .stride = (size_t)self->stored->type.shape[0] * self->element,
        .count = end,
    };

    for (size_t at = first * columns.length; at < dref_stripe_size(&columns); at += BATCH_BYTES) {
        size_t size = DREF_MIN_OF(dref_stripe_size(&columns) - at, (size_t)BATCH_BYTES);
        DREF_TRY(dref_source_read_stripe(self->source, self->stored->offset, &columns, at, size,
                                         self->batch, err));
        scatter(self, at / self->element, size / self->element);
    }
    return DREF_OK;
}

dref_status dref_npy_read_transposed(const dref_source *source, const dref_stored *stored,
                                     const dref_stripe *stripe, void *packed, dref_error *err)
{
    size_t row_size = dref_type_bytes(&stored->type) / (size_t)stored->type.shape[0];
    size_t last_byte = stripe->offset + (stripe->count - 1) * stripe->stride + stripe->length - 1;
    transposer self = {
        .source = source,
        .stored = stored,
        .stripe = stripe,
        .element = dref_dtype_block_size(stored->type.dtype),
        .row_size = row_size,
        .first_row = stripe->offset / row_size,
        .row_count = last_byte / row_size - stripe->offset / row_size + 1,
        .batch = dref_malloc(BATCH_BYTES),
        .packed = packed,
    };
    if (!self.batch)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory to read %s", source->path);

    dref_status status = DREF_OK;
    size_t column_count = row_size / self.element;
    for (size_t first = 0, end = 0; status == DREF_OK && first < column_count; first = ++end) {
        while (end < column_count && needs_column(&self, end))
            end++;
        status = read_columns(&self, first, end, err);
    }
    dref_dealloc(self.batch);
    return status;
}
