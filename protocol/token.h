/* Names that nobody can guess. */
#ifndef DREF_PROTOCOL_TOKEN_H
#define DREF_PROTOCOL_TOKEN_H

#include "protocol/message.h"

/* Writes DREF_TOKEN random hexadecimal digits and a NUL. */
dref_status dref_token_make(char *out_token, dref_error *err);

/* Compares DREF_TOKEN digits, in a time that does not tell where they differ. */
bool dref_token_equal(const char *a, const char *b);

#endif
