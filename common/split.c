#include "common/split.h"

#include <inttypes.h>
#include <string.h>

#include "common/text.h"

size_t dref_stripe_locate(const dref_stripe *stripe, size_t position, size_t *out_run)
{
    size_t within = position % stripe->length;
    *out_run = stripe->length - within;
    return stripe->offset + position / stripe->length * stripe->stride + within;
}

void dref_stripe_pack(const dref_stripe *stripe, const void *whole, size_t position, size_t size,
                      void *packed)
{
    for (size_t done = 0, run; done < size; done += run) {
        size_t offset = dref_stripe_locate(stripe, position + done, &run);
        run = DREF_MIN_OF(run, size - done);
        memcpy((char *)packed + done, (const char *)whole + offset, run);
    }
}

void dref_stripe_unpack(const dref_stripe *stripe, void *whole, size_t position, size_t size,
                        const void *packed)
{
    for (size_t done = 0, run; done < size; done += run) {
        size_t offset = dref_stripe_locate(stripe, position + done, &run);
        run = DREF_MIN_OF(run, size - done);
        memcpy((char *)whole + offset, (const char *)packed + done, run);
    }
}

dref_part dref_part_whole(const dref_type *whole)
{
    return (dref_part){.type = *whole, .stripe = dref_stripe_run(0, dref_type_bytes(whole))};
}

/* The indices of `axis` that cannot be parted: a quantised block, or else one. */
static int64_t grain_of(const dref_type *whole, int axis)
{
    return axis == whole->rank - 1 ? (int64_t)dref_dtype_block_elements(whole->dtype) : 1;
}

/* Indices [start, start + length) of each of the `sections` of `axis`. */
static dref_part cut(const dref_type *whole, int axis, int64_t sections, int64_t start,
                     int64_t length)
{
    size_t outer = 1;
    size_t inner = 1;
    for (int i = 0; i < axis; i++)
        outer *= (size_t)whole->shape[i];
    for (int i = axis + 1; i < whole->rank; i++)
        inner *= (size_t)whole->shape[i];

    dref_part part = {.type = *whole};
    part.type.shape[axis] = length * sections;
    if (dref_type_elements(&part.type) == 0)
        return part;

    part.stripe = (dref_stripe){
        .offset = dref_dtype_size(whole->dtype, (size_t)start * inner),
        .length = dref_dtype_size(whole->dtype, (size_t)length * inner),
        .stride = dref_dtype_size(whole->dtype, (size_t)(whole->shape[axis] / sections) * inner),
        .count = outer * (size_t)sections,
    };
    if (part.stripe.length == part.stripe.stride)
        part.stripe = dref_stripe_run(0, dref_stripe_size(&part.stripe));
    return part;
}

dref_status dref_part_range(const dref_type *whole, int axis, int64_t start, int64_t length,
                            dref_part *out_part, dref_error *err)
{
    int64_t grain = grain_of(whole, axis);
    if (start % grain != 0 || length % grain != 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "indices %" PRId64 " to %" PRId64 " cut a block of %s", start,
                         start + length, dref_type_format(whole).text);

    *out_part = cut(whole, axis, 1, start, length);
    return DREF_OK;
}

static dref_status check_sizes(const dref_split *split, int64_t section, int64_t unit, size_t count,
                               dref_error *err)
{
    if (split->size_count != count)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "got %zu size%s for %zu worker%s",
                         split->size_count, dref_text_plural(split->size_count), count,
                         dref_text_plural(count));

    int64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t size = split->sizes[i];
        if (size < 0 || size % unit != 0 || __builtin_add_overflow(total, size, &total))
            return dref_fail(err, DREF_INVALID_ARGUMENT,
                             "%" PRId64 " is not a possible size for a part in units of %" PRId64,
                             size, unit);
    }

    if (total != section)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "the sizes add up to %" PRId64 ", but there are %" PRId64 " to share out",
                         total, section);
    return DREF_OK;
}

static dref_status check_units(int64_t extent, int64_t sections, int64_t unit, int64_t grain,
                               dref_error *err)
{
    if (unit < 0 || sections < 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "%s=%" PRId64 " is negative",
                         unit < 0 ? "unit" : "sections", unit < 0 ? unit : sections);
    if (unit % grain != 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "unit=%" PRId64 " would cut its blocks of %" PRId64, unit, grain);
    if (extent % sections != 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "its size, %" PRId64 ", is not a multiple of sections=%" PRId64, extent,
                         sections);
    if (extent / sections % unit != 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "%s size, %" PRId64 ", is not a multiple of unit=%" PRId64,
                         sections == 1 ? "its" : "each section's", extent / sections, unit);
    return DREF_OK;
}

dref_status dref_part_split(const dref_type *whole, const dref_split *split, size_t index,
                            size_t count, dref_part *out_part, dref_error *err)
{
    int axis;
    DREF_TRY(dref_type_axis(whole, split->axis, &axis, err));

    int64_t grain = grain_of(whole, axis);
    int64_t unit = split->unit ? split->unit : grain;
    int64_t sections = split->sections ? split->sections : 1;
    int64_t extent = whole->shape[axis];
    dref_status status = check_units(extent, sections, unit, grain, err);
    if (status != DREF_OK) {
        dref_error_prefix(err, "cannot split axis %d of %s", axis, dref_type_format(whole).text);
        return status;
    }

    int64_t start = 0;
    int64_t length;
    if (split->sizes) {
        DREF_TRY(check_sizes(split, extent / sections, unit, count, err));
        for (size_t i = 0; i < index; i++)
            start += split->sizes[i];
        length = split->sizes[index];
    } else {
        int64_t units = extent / sections / unit;
        int64_t each = units / (int64_t)count;
        int64_t longer = units % (int64_t)count;
        start = (each * (int64_t)index + DREF_MIN_OF((int64_t)index, longer)) * unit;
        length = (each + ((int64_t)index < longer)) * unit;
    }

    *out_part = cut(whole, axis, sections, start, length);
    return DREF_OK;
}

dref_status dref_split_suit(dref_split *split, const dref_type *whole, dref_dtype dtype,
                            size_t count, dref_error *err)
{
    if (!dref_dtype_is(dtype, DREF_CLASS_QUANTISED))
        return DREF_OK;

    dref_type converted = *whole;
    converted.dtype = dtype;
    size_t size;
    int axis;
    dref_part first;
    DREF_TRY(dref_type_size(&converted, &size, err));
    DREF_TRY(dref_type_axis(&converted, split->axis, &axis, err));
    DREF_TRY(dref_part_split(&converted, split, 0, count, &first, err));

    if (!split->unit)
        split->unit = grain_of(&converted, axis);
    return DREF_OK;
}

dref_status dref_part_join(dref_type *whole, const dref_type *part, int axis, dref_error *err)
{
    dref_type joined = *part;
    joined.shape[axis] = whole->shape[axis];
    if (!dref_type_equal(&joined, whole))
        return dref_fail(err, DREF_MISMATCH, "%s cannot be joined to %s along axis %d",
                         dref_type_format(part).text, dref_type_format(whole).text, axis);

    size_t size;
    joined.shape[axis] += part->shape[axis];
    DREF_TRY(dref_type_size(&joined, &size, err));

    *whole = joined;
    return DREF_OK;
}
