/* Whole files, for the kernel cache and the compiler. A name is relative to the open `folder`,
 * which may be AT_FDCWD. Failure is false, with errno set. */
#ifndef DREF_BACKENDS_FILES_H
#define DREF_BACKENDS_FILES_H

#include "common/bytes.h"

/* Appends the file to `contents`. One that is not a regular file of at most `limit` bytes fails. */
bool dref_files_read(int folder, const char *name, size_t limit, dref_bytes *contents);

/* Makes a new file that only its owner can read. */
bool dref_files_write(int folder, const char *name, dref_view contents);

/* Removes a file, or a folder with the files in it. */
bool dref_files_remove(int folder, const char *name);

/* A hash of the file's real path, size and time of change, which stands for its version. */
uint64_t dref_files_identity(const char *path);

#endif
