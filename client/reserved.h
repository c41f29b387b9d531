/* Later releases give `reserved` members a meaning. Refusing them now keeps a program from relying
 * on their being ignored, and tells a newer program that this library is too old for it. */
#ifndef DREF_CLIENT_RESERVED_H
#define DREF_CLIENT_RESERVED_H

#include "common/status.h"

/* Takes a pointer, which may be NULL, to a structure with a `reserved` array. */
#define DREF_CHECK_RESERVED(pointer, type, err)                                                    \
    ((pointer)                                                                                     \
         ? dref_check_reserved((pointer)->reserved, DREF_COUNT((pointer)->reserved), #type, err)   \
         : DREF_OK)

static inline dref_status dref_check_reserved(const uint64_t *words, size_t count, const char *type,
                                              dref_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (words[i] != 0)
            return dref_fail(err, DREF_UNSUPPORTED,
                             "a reserved member of %s is not zero: it is uninitialised, or the "
                             "program needs a later libdref than " DREF_VERSION,
                             type);
    }
    return DREF_OK;
}

#endif
