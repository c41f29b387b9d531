#ifndef DREF_CLIENT_STRING_LIST_H
#define DREF_CLIENT_STRING_LIST_H

#include "common/bytes.h"

/* Turns strings that are laid end to end, each with its NUL, into a NULL-terminated list that one
 * dref_free_result frees. */
dref_status dref_string_list_make(dref_view strings, char ***out_list, dref_error *err);

#endif
