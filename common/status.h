/* Reporting failures. Every function here accepts a NULL `err`. */
#ifndef DREF_COMMON_STATUS_H
#define DREF_COMMON_STATUS_H

#include <dref/base.h>

#define DREF_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define DREF_VPRINTF(format_index) __attribute__((format(printf, format_index, 0)))
#define DREF_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define DREF_MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define DREF_MAX_OF(a, b) ((a) > (b) ? (a) : (b))

/* Returns from the enclosing function if `call` fails. Only where there is nothing to unwind. */
#define DREF_TRY(call)                                                                             \
    do {                                                                                           \
        dref_status tried = (call);                                                                \
        if (tried != DREF_OK)                                                                      \
            return tried;                                                                          \
    } while (0)

/* Resets `err` to a local failure with this message, and yields `code`, which is evaluated twice.
 * It is a macro so that compilers and analysers see which code comes back. */
#define dref_fail(err, code, ...) (dref_error_set(err, code, __VA_ARGS__), (dref_status)(code))

void dref_error_set(dref_error *err, dref_status code, const char *format, ...) DREF_PRINTF(3);

/* Fails with "message: the system's words for `error_number`", and the code that suits it. */
dref_status dref_fail_errno(dref_error *err, int error_number, const char *format, ...)
    DREF_PRINTF(3);

/* Puts "context: " before the message. */
void dref_error_prefix(dref_error *err, const char *format, ...) DREF_PRINTF(2);

/* Orders two failures of the cluster: by root, then by rank, then by depth. */
bool dref_error_precedes(const dref_error *a, const dref_error *b);

/* Copies `cause` to `err` and returns its code. */
dref_status dref_error_copy(dref_error *err, const dref_error *cause);

#endif
