/* What the targets for the file readers share. */
#ifndef DREF_TESTS_FUZZ_FILES_H
#define DREF_TESTS_FUZZ_FILES_H

#include "common/bytes.h"

/* Writes a file in a private folder, which goes at exit. */
void fuzz_write_file(const char *name, dref_view contents);

/* Reads each tensor of such a file whole, and then in shards and pieces, which must agree. True if
 * every one could be read. */
bool fuzz_read_tensors(const char *name);

#endif
