#include "common/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"

enum {
    MIN_CONTEXT = 128
};

DREF_VPRINTF(3)
static void set(dref_error *err, dref_status code, const char *format, va_list arguments)
{
    /* The arguments may point into `err`, so it is overwritten last. */
    dref_error fresh = {.code = code, .worker = -1};
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    dref_text_repair(fresh.message);
    *err = fresh;
}

/* Sets the message to "context: cause". If both do not fit, the context is the first to be cut. */
static void join(dref_error *err, const char *context, const char *cause)
{
    char joined[sizeof err->message] = "";
    int room = (int)(sizeof joined - sizeof ": ") - (int)strlen(cause);
    dref_text_format(joined, sizeof joined, "%.*s: %s", DREF_MAX_OF(room, MIN_CONTEXT), context,
                     cause);
    memcpy(err->message, joined, sizeof joined);
}

void dref_error_set(dref_error *err, dref_status code, const char *format, ...)
{
    if (!err)
        return;

    va_list arguments;
    va_start(arguments, format);
    set(err, code, format, arguments);
    va_end(arguments);
}

static dref_status code_of_errno(int error_number)
{
    switch (error_number) {
    case ENOENT:
    case ENOTDIR:
        return DREF_NOT_FOUND;
    case EACCES:
    case EPERM:
        return DREF_PERMISSION_DENIED;
    case ENOMEM:
        return DREF_OUT_OF_MEMORY;
    case EMFILE:
    case ENFILE:
        return DREF_LIMIT_EXCEEDED;
    default:
        return DREF_IO;
    }
}

dref_status dref_fail_errno(dref_error *err, int error_number, const char *format, ...)
{
    dref_status code = code_of_errno(error_number);
    if (!err)
        return code;

    va_list arguments;
    va_start(arguments, format);
    set(err, code, format, arguments);
    va_end(arguments);

    char words[128];
    join(err, err->message, strerror_r(error_number, words, sizeof words));
    return code;
}

void dref_error_prefix(dref_error *err, const char *format, ...)
{
    if (!err)
        return;

    dref_error context;
    va_list arguments;
    va_start(arguments, format);
    set(&context, err->code, format, arguments);
    va_end(arguments);

    join(err, context.message, err->message);
}

dref_status dref_error_copy(dref_error *err, const dref_error *cause)
{
    if (err && err != cause)
        *err = *cause;
    return cause->code;
}

bool dref_error_precedes(const dref_error *a, const dref_error *b)
{
    if (a->root != b->root)
        return a->root < b->root;
    return a->worker != b->worker ? a->worker < b->worker : a->depth < b->depth;
}
