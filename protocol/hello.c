#include <inttypes.h>

#include "protocol/message.h"

dref_message dref_hello_message(void)
{
    return (dref_message){
        .kind = DREF_MESSAGE_HELLO,
        .hello = {.version = DREF_PROTOCOL_VERSION, .release = DREF_VERSION},
    };
}

dref_status dref_hello_check(const dref_message *message, const char *whom, const char *self,
                             dref_error *err)
{
    if (message->kind == DREF_MESSAGE_REFUSED)
        return dref_error_copy(err, message->notice.error);
    if (message->kind != DREF_MESSAGE_HELLO)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "%s did not start with a hello", whom);

    if (message->hello.version != DREF_PROTOCOL_VERSION)
        return dref_fail(err, DREF_VERSION_MISMATCH,
                         "%s speaks protocol version %" PRIu64
                         " (dref %s), but %s speaks version %d (dref %s)",
                         whom, message->hello.version, message->hello.release, self,
                         DREF_PROTOCOL_VERSION, DREF_VERSION);
    return DREF_OK;
}

dref_status dref_revision_check(uint64_t revision, const char *whom, const char *self,
                                dref_error *err)
{
    if (revision == DREF_PROTOCOL_REVISION)
        return DREF_OK;
    return dref_fail(err, DREF_VERSION_MISMATCH,
                     "%s speaks protocol revision %" PRIu64
                     ", but %s speaks revision %d; run one release of dref for both",
                     whom, revision, self, DREF_PROTOCOL_REVISION);
}
