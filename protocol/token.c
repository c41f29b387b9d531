#include "protocol/token.h"

#include <errno.h>
#include <unistd.h>

dref_status dref_token_make(char *out_token, dref_error *err)
{
    uint8_t random[DREF_TOKEN];
    if (getentropy(random, sizeof random) != 0)
        return dref_fail_errno(err, errno, "cannot get random bytes");

    for (size_t i = 0; i < DREF_TOKEN; i++)
        out_token[i] = "0123456789abcdef"[random[i] % 16];
    out_token[DREF_TOKEN] = '\0';
    return DREF_OK;
}

bool dref_token_equal(const char *a, const char *b)
{
    int difference = 0;
    for (size_t i = 0; i < DREF_TOKEN; i++)
        difference |= a[i] ^ b[i];
    return difference == 0;
}
