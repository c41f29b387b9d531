/* Tables as text. */
#ifndef DREF_CLIENT_COLUMNS_H
#define DREF_CLIENT_COLUMNS_H

#include "common/bytes.h"

/* `rows` holds cells that each end with a tab, or with a newline if they end a row. Appends them to
 * `text` in columns, and frees them. If `rows` has failed, so does `text`. */
void dref_columns_align(dref_bytes *rows, dref_bytes *text);

#endif
