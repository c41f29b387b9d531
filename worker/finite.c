#include "worker/finite.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/text.h"

enum {
    PIECE = 16 << 10 /* elements: whole quantised blocks; worth a trip to a GPU; fit the stack */
};

static const char *spell(double value)
{
    if (isnan(value))
        return "NaN";
    return value < 0 ? "-infinity" : "infinity";
}

static dref_status fail_at(const dref_type *type, size_t position, double value, dref_error *err)
{
    int64_t index[DREF_MAX_RANK];
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        index[axis] = (int64_t)(position % (size_t)type->shape[axis]);
        position /= (size_t)type->shape[axis];
    }

    char text[sizeof(dref_type_text)] = "";
    for (int axis = 0; axis < type->rank; axis++) {
        size_t length = strlen(text);
        dref_text_format(text + length, sizeof text - length, "%s%" PRId64, axis ? ", " : "",
                         index[axis]);
    }
    return dref_fail(err, DREF_NOT_FINITE, "%s holds %s at [%s]", dref_type_format(type).text,
                     spell(value), text);
}

static dref_status check_tensor(dref_backend *backend, const dref_item *item, dref_error *err)
{
    dref_dtype dtype = item->type.dtype;
    size_t total = dref_type_elements(&item->type);
    DREF_TRY(dref_backend_finish(backend, err));

    for (size_t start = 0; start < total; start += PIECE) {
        double stored[PIECE];
        double values[PIECE];
        size_t count = DREF_MIN_OF(total - start, (size_t)PIECE);
        DREF_TRY(backend->ops->read(backend, item->buffer->memory, dref_dtype_size(dtype, start),
                                    stored, dref_dtype_size(dtype, count), err));
        DREF_TRY(dref_convert(dtype, stored, DREF_F64, values, count, err));

        for (size_t i = 0; i < count; i++) {
            if (!isfinite(values[i]))
                return fail_at(&item->type, start + i, values[i], err);
        }
    }
    return DREF_OK;
}

dref_status dref_finite_check(dref_backend *backend, const dref_item *item, dref_error *err)
{
    if (item->kind == DREF_KIND_FLOAT && !isfinite(item->scalar.real))
        return dref_fail(err, DREF_NOT_FINITE, "a scalar is %s", spell(item->scalar.real));

    if (item->kind == DREF_KIND_TENSOR &&
        dref_dtype_is(item->type.dtype, DREF_CLASS_FLOAT | DREF_CLASS_QUANTISED))
        return check_tensor(backend, item, err);
    return DREF_OK;
}
