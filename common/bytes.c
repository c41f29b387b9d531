#include "common/bytes.h"

#include <stdio.h>
#include <string.h>

#include "common/memory.h"

enum {
    FIRST_CAPACITY = 256
};

static bool grow(dref_bytes *bytes, size_t extra)
{
    if (extra > SIZE_MAX / 4 - bytes->size)
        return false;

    size_t capacity = DREF_MAX_OF(bytes->capacity * 2, (size_t)FIRST_CAPACITY);
    capacity = DREF_MAX_OF(capacity, bytes->size + extra + 1);
    char *data = dref_realloc(bytes->data, capacity);
    if (!data)
        return false;

    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

void *dref_bytes_extend(dref_bytes *bytes, size_t size)
{
    if (bytes->failed || (bytes->capacity - bytes->size <= size && !grow(bytes, size))) {
        bytes->failed = true;
        return NULL;
    }

    char *room = bytes->data + bytes->size;
    bytes->size += size;
    room[size] = '\0';
    return room;
}

void dref_bytes_append(dref_bytes *bytes, const void *data, size_t size)
{
    void *room = dref_bytes_extend(bytes, size);
    if (room && size > 0)
        memcpy(room, data, size);
}

void dref_bytes_vprintf(dref_bytes *bytes, const char *format, va_list arguments)
{
    va_list measured;
    va_copy(measured, arguments);
    int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);

    char *room = dref_bytes_extend(bytes, length < 0 ? SIZE_MAX : (size_t)length);
    if (room)
        vsnprintf(room, (size_t)length + 1, format, arguments);
}

void dref_bytes_printf(dref_bytes *bytes, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    dref_bytes_vprintf(bytes, format, arguments);
    va_end(arguments);
}

void dref_bytes_truncate(dref_bytes *bytes, size_t size)
{
    bytes->size = size;
    bytes->failed = false;
    if (bytes->data)
        bytes->data[size] = '\0';
}

void dref_bytes_fini(dref_bytes *bytes)
{
    dref_dealloc(bytes->data);
    *bytes = (dref_bytes){0};
}
