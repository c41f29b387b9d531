/* Parsing JSON where memory may run out. */
#ifndef DREF_COMMON_JSON_H
#define DREF_COMMON_JSON_H

#include <jansson.h>

#include "common/bytes.h"

/* As json_loadb, with its `flags`. Fails with `out_of_memory`, or with `invalid_argument` and the
 * place of the mistake; `what` names the text in either. The caller releases the value. */
dref_status dref_json_parse(dref_view text, size_t flags, const char *what, json_t **out_value,
                            dref_error *err);

#endif
