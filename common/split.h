/* Parts of a tensor along one axis. Sharding, slicing, joining and the collectives all describe
 * a part as a stripe of the whole tensor's bytes. */
#ifndef DREF_COMMON_SPLIT_H
#define DREF_COMMON_SPLIT_H

#include "common/type.h"

/* `count` runs of `length` bytes, the first at `offset` and each `stride` after the last. Laid
 * end to end, the runs are the part's own row-major bytes: its packed form. */
typedef struct dref_stripe {
    size_t offset;
    size_t length;
    size_t stride;
    size_t count;
} dref_stripe;

typedef struct dref_part {
    dref_type type;
    dref_stripe stripe;
} dref_part;

static inline dref_stripe dref_stripe_run(size_t offset, size_t length)
{
    return (dref_stripe){.offset = offset, .length = length, .stride = length, .count = 1};
}

static inline size_t dref_stripe_size(const dref_stripe *stripe)
{
    return stripe->length * stripe->count;
}

/* Where packed byte `position` lies in the whole, and how many bytes of its run start there. */
size_t dref_stripe_locate(const dref_stripe *stripe, size_t position, size_t *out_run);

/* Copy packed bytes [position, position + size) out of the whole, or into it. */
void dref_stripe_pack(const dref_stripe *stripe, const void *whole, size_t position, size_t size,
                      void *packed);
void dref_stripe_unpack(const dref_stripe *stripe, void *whole, size_t position, size_t size,
                        const void *packed);

/* In all of these, `whole` is a type that dref_type_size has accepted. */
dref_part dref_part_whole(const dref_type *whole);

/* Indices [start, start + length) of `axis`, which the caller has checked. Fails if that cuts a
 * quantised block. */
dref_status dref_part_range(const dref_type *whole, int axis, int64_t start, int64_t length,
                            dref_part *out_part, dref_error *err);

/* Part `index` of `count` under `split`. A split that is wrong fails for every index alike. */
dref_status dref_part_split(const dref_type *whole, const dref_split *split, size_t index,
                            size_t count, dref_part *out_part, dref_error *err);

/* Makes `split` fit for parts of `whole` that will be converted to `dtype`, whose blocks it must
 * not cut. Fails for all `count` parts alike. */
dref_status dref_split_suit(dref_split *split, const dref_type *whole, dref_dtype dtype,
                            size_t count, dref_error *err);

/* Grows `whole` by `part` along `axis`. Fails with `mismatch` unless they agree elsewhere. */
dref_status dref_part_join(dref_type *whole, const dref_type *part, int axis, dref_error *err);

#endif
