/* NumPy's .npy format, versions 1.0 to 3.0. */
#ifndef DREF_COMMON_NPY_H
#define DREF_COMMON_NPY_H

#include "common/bytes.h"
#include "common/source.h"

#define DREF_NPY_MAGIC "\x93NUMPY"

/* Reads the header of a source that starts with the magic. The caller checks the type's size. */
dref_status dref_npy_read_header(const dref_source *source, dref_stored *out_stored,
                                 dref_error *err);

/* Reads all of a stripe of a column-major tensor, in row-major order. */
dref_status dref_npy_read_transposed(const dref_source *source, const dref_stored *stored,
                                     const dref_stripe *stripe, void *packed, dref_error *err);

/* Appends all that comes before the elements of a tensor of `type`. */
dref_status dref_npy_write_header(const dref_type *type, dref_bytes *header, dref_error *err);

#endif
