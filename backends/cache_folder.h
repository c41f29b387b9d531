/* What lies in the cache's folder, for cache.c and cache_folder.c.
 *
 * An entry is one file, named by hashes of its key: a header, the whole recipe, then the binary.
 * Holding the recipe makes a clash of hashes a miss. An entry is written under another name and
 * renamed, and the checksum catches what a power cut or a stray write leaves. */
#ifndef DREF_BACKENDS_CACHE_FOLDER_H
#define DREF_BACKENDS_CACHE_FOLDER_H

#include <dirent.h>

#include "backends/cache.h"

/* Both carry the version of the format. */
#define DREF_CACHE_FOLDER "kernels-v1"
#define DREF_CACHE_MAGIC "drefkrn1"

#define DREF_CACHE_LOCK "lock"
#define DREF_CACHE_NEWS ".news" /* empty; its time is that of the latest winner */
#define DREF_CACHE_TEMPORARY "tmp-"

typedef struct dref_cache_header {
    char magic[sizeof DREF_CACHE_MAGIC - 1];
    uint64_t compiler;
    uint64_t recipe_size;
    uint64_t binary_size;
    uint64_t binary_hash;
} dref_cache_header;

/* Replaces `contents` with the file `name`, and points into them. False unless it is whole. */
bool dref_cache_folder_read(int folder, const char *name, dref_bytes *contents,
                            dref_cache_key *out_key, dref_view *out_binary);

/* A listing of its own, which the caller closes; or NULL, with errno set. */
DIR *dref_cache_folder_list(int folder, const char *path);

/* Removes what crashed builds have left, and the entries that were used longest ago, until the rest
 * take at most `size_limit`. */
void dref_cache_folder_sweep(int folder, uint64_t size_limit);

#endif
