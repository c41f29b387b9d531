/* Borrowed and growable runs of bytes. */
#ifndef DREF_COMMON_BYTES_H
#define DREF_COMMON_BYTES_H

#include <stdarg.h>

#include "common/status.h"

typedef struct dref_view {
    const char *data;
    size_t size;
} dref_view;

/* A growable buffer for bytes or text; a zeroed one is empty and ready. Once `data` is set, a NUL
 * follows the contents. Running out of memory sets `failed` and turns later appends into no-ops,
 * so a writer checks once, at the end. */
typedef struct dref_bytes {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
} dref_bytes;

/* Grows the contents by `size` unset bytes and returns them, or NULL on failure. */
void *dref_bytes_extend(dref_bytes *bytes, size_t size);

void dref_bytes_append(dref_bytes *bytes, const void *data, size_t size);
void dref_bytes_printf(dref_bytes *bytes, const char *format, ...) DREF_PRINTF(2);
void dref_bytes_vprintf(dref_bytes *bytes, const char *format, va_list arguments) DREF_VPRINTF(2);

/* Keeps the first `size` bytes and the memory, and forgets a failure. */
void dref_bytes_truncate(dref_bytes *bytes, size_t size);

void dref_bytes_fini(dref_bytes *bytes);

static inline dref_view dref_bytes_view(const dref_bytes *bytes)
{
    return (dref_view){bytes->data, bytes->size};
}

#endif
