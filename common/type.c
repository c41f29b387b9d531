#include "common/type.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    dref_class class;
    size_t block_size;
} dtypes[] = {
    [DREF_F16] = {DREF_CLASS_FLOAT, 2},     [DREF_BF16] = {DREF_CLASS_FLOAT, 2},
    [DREF_F32] = {DREF_CLASS_FLOAT, 4},     [DREF_F64] = {DREF_CLASS_FLOAT, 8},
    [DREF_I8] = {DREF_CLASS_SIGNED, 1},     [DREF_I16] = {DREF_CLASS_SIGNED, 2},
    [DREF_I32] = {DREF_CLASS_SIGNED, 4},    [DREF_I64] = {DREF_CLASS_SIGNED, 8},
    [DREF_U8] = {DREF_CLASS_UNSIGNED, 1},   [DREF_U16] = {DREF_CLASS_UNSIGNED, 2},
    [DREF_U32] = {DREF_CLASS_UNSIGNED, 4},  [DREF_U64] = {DREF_CLASS_UNSIGNED, 8},
    [DREF_BOOL] = {DREF_CLASS_BOOL, 1},     [DREF_Q8] = {DREF_CLASS_QUANTISED, 34},
    [DREF_Q4] = {DREF_CLASS_QUANTISED, 18},
};

/* Keeps every product of sizes, times the widest element, inside int64_t. */
#define MAX_ELEMENTS (INT64_MAX / 8)

bool dref_dtype_is(dref_dtype dtype, unsigned classes)
{
    return (size_t)dtype < DREF_COUNT(dtypes) && (dtypes[dtype].class & classes) != 0;
}

size_t dref_dtype_block_elements(dref_dtype dtype)
{
    return dtypes[dtype].class == DREF_CLASS_QUANTISED ? DREF_QUANT_BLOCK : 1;
}

size_t dref_dtype_block_size(dref_dtype dtype)
{
    return dtypes[dtype].block_size;
}

size_t dref_dtype_size(dref_dtype dtype, size_t count)
{
    size_t blocks = dtypes[dtype].class == DREF_CLASS_QUANTISED ? count / DREF_QUANT_BLOCK : count;
    return blocks * dtypes[dtype].block_size;
}

size_t dref_type_elements(const dref_type *type)
{
    size_t count = 1;
    for (int axis = 0; axis < type->rank; axis++)
        count *= (size_t)type->shape[axis];
    return count;
}

size_t dref_type_bytes(const dref_type *type)
{
    return dref_dtype_size(type->dtype, dref_type_elements(type));
}

bool dref_type_equal(const dref_type *a, const dref_type *b)
{
    if (a->dtype != b->dtype || a->rank != b->rank)
        return false;

    for (int axis = 0; axis < a->rank; axis++) {
        if (a->shape[axis] != b->shape[axis])
            return false;
    }
    return true;
}

dref_status dref_type_size(const dref_type *type, size_t *out_size, dref_error *err)
{
    if (!dref_dtype_is(type->dtype, DREF_CLASS_ANY))
        return dref_fail(err, DREF_INVALID_ARGUMENT, "%d is not a dtype", (int)type->dtype);
    if (type->rank < 0 || type->rank > DREF_MAX_RANK)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "a tensor has 0 to %d axes, not %d",
                         DREF_MAX_RANK, type->rank);

    /* Empty axes count as 1, so that the strides of an empty tensor cannot overflow either. */
    int64_t span = 1;
    for (int axis = 0; axis < type->rank; axis++) {
        int64_t size = type->shape[axis];
        if (size < 0)
            return dref_fail(err, DREF_INVALID_ARGUMENT, "%s has a negative size",
                             dref_type_format(type).text);
        if (__builtin_mul_overflow(span, size ? size : 1, &span) || span > MAX_ELEMENTS)
            return dref_fail(err, DREF_OUT_OF_MEMORY, "%s is too large for any memory",
                             dref_type_format(type).text);
    }

    if (dref_dtype_is(type->dtype, DREF_CLASS_QUANTISED) &&
        (type->rank == 0 || type->shape[type->rank - 1] % DREF_QUANT_BLOCK != 0))
        return dref_fail(err, DREF_INVALID_ARGUMENT, "the last axis of %s must be a multiple of %d",
                         dref_type_format(type).text, DREF_QUANT_BLOCK);

    *out_size = dref_type_bytes(type);
    return DREF_OK;
}

dref_status dref_type_axis(const dref_type *type, int64_t axis, int *out_axis, dref_error *err)
{
    if (axis < -type->rank || axis >= type->rank)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "%s has no axis %" PRId64,
                         dref_type_format(type).text, axis);

    *out_axis = (int)(axis < 0 ? axis + type->rank : axis);
    return DREF_OK;
}

dref_type_text dref_type_format(const dref_type *type)
{
    dref_type_text result;
    char *at = result.text;
    char *end = result.text + sizeof result.text;

    at += snprintf(at, (size_t)(end - at), "%s[", dref_dtype_name(type->dtype));
    for (int axis = 0; axis < type->rank && axis < DREF_MAX_RANK; axis++)
        at += snprintf(at, (size_t)(end - at), "%s%" PRId64, axis ? ", " : "", type->shape[axis]);
    snprintf(at, (size_t)(end - at), "]");
    return result;
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* shape = "[" (size ("," size)* ","?)? "]" */
static bool parse_shape(const char *text, dref_type *type)
{
    if (*text != '[')
        return false;

    for (text = skip_blanks(text + 1); *text != ']';) {
        char *end;
        errno = 0;
        long long size = strtoll(text, &end, 10);
        if (errno != 0 || end == text || type->rank == DREF_MAX_RANK)
            return false;
        type->shape[type->rank++] = size;

        text = skip_blanks(end);
        if (*text == ',')
            text = skip_blanks(text + 1);
        else if (*text != ']')
            return false;
    }
    return *skip_blanks(text + 1) == '\0';
}

dref_status dref_type_parse(const char *text, dref_type *out_type, dref_error *err)
{
    text = text ? text : "";
    const char *start = skip_blanks(text);
    size_t length = strcspn(start, "[ \t");
    dref_type type = {0};
    if (!parse_shape(skip_blanks(start + length), &type))
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "'%s' is not a tensor type; write a dtype and up to %d sizes, as in "
                         "f32[4,8]",
                         text, DREF_MAX_RANK);

    char name[32];
    size_t size;
    snprintf(name, sizeof name, "%.*s", (int)DREF_MIN_OF(length, sizeof name - 1), start);
    DREF_TRY(dref_dtype_parse(name, &type.dtype, err));
    DREF_TRY(dref_type_size(&type, &size, err));

    *out_type = type;
    return DREF_OK;
}
