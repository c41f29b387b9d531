/* What dref knows of dtypes and tensor types, beyond <dref/base.h>. */
#ifndef DREF_COMMON_TYPE_H
#define DREF_COMMON_TYPE_H

#include "common/status.h"

/* Classes are bits, so that several can be asked for at once. */
typedef enum dref_class {
    DREF_CLASS_FLOAT = 1,
    DREF_CLASS_SIGNED = 2,
    DREF_CLASS_UNSIGNED = 4,
    DREF_CLASS_BOOL = 8,
    DREF_CLASS_QUANTISED = 16,
    DREF_CLASS_INT = DREF_CLASS_SIGNED | DREF_CLASS_UNSIGNED,
    DREF_CLASS_ANY = 31,
} dref_class;

enum {
    DREF_QUANT_BLOCK = 32,
    DREF_WIDEST_ELEMENT = 8, /* bytes */
};

/* True if `dtype` is a dtype, and of one of `classes`. */
bool dref_dtype_is(dref_dtype dtype, unsigned classes);

/* Elements are stored in blocks: of one, or of DREF_QUANT_BLOCK if quantised. `dtype` is valid. */
size_t dref_dtype_block_elements(dref_dtype dtype);
size_t dref_dtype_block_size(dref_dtype dtype);

/* The bytes of `count` elements, which make whole blocks. */
size_t dref_dtype_size(dref_dtype dtype, size_t count);

/* These take types that dref_type_size has accepted. */
size_t dref_type_elements(const dref_type *type);
size_t dref_type_bytes(const dref_type *type);
bool dref_type_equal(const dref_type *a, const dref_type *b);

/* Checks `axis` against the type's rank, and resolves a negative one. */
dref_status dref_type_axis(const dref_type *type, int64_t axis, int *out_axis, dref_error *err);

#endif
