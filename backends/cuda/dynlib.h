/* Libraries that are opened at run time, so that one binary serves hosts with and without them.
 *
 * One list of symbols makes both the table and what fills it. The vendor's header gives each member
 * its type, and its macros rename a member and its symbol alike (cuMemFree is cuMemFree_v2):
 *
 *     #define FOO_SYMBOLS(X) X(fooCreate) X(fooDestroy)
 *     typedef struct foo_api { FOO_SYMBOLS(DREF_DYNLIB_MEMBER) } foo_api;
 *     #define FOO_ENTRY(name) DREF_DYNLIB_ENTRY(foo_api, name)
 *     static const dref_dynlib_symbol foo_symbols[] = {FOO_SYMBOLS(FOO_ENTRY){0}};
 */
#ifndef DREF_BACKENDS_CUDA_DYNLIB_H
#define DREF_BACKENDS_CUDA_DYNLIB_H

#include "common/status.h"

typedef struct dref_dynlib_symbol {
    const char *name; /* NULL ends a list */
    size_t offset;    /* of its pointer in the table */
} dref_dynlib_symbol;

#define DREF_DYNLIB_SPELLING(name) #name
#define DREF_DYNLIB_MEMBER(name) __typeof__(name) *(name);
#define DREF_DYNLIB_ENTRY(table, name) {DREF_DYNLIB_SPELLING(name), offsetof(table, name)},

/* Opens `file`, such as "libnccl.so.2", for the rest of the process, and fills `table`. It is
 * looked for on the loader's path, LD_LIBRARY_PATH first, and only if it is not there, beside NVRTC
 * and in the toolkit's folders. Fails with `not_found` if there is no such file, and with
 * `unsupported` if it does not load or lacks a symbol. Any thread.
 */
dref_status dref_dynlib_open(const char *file, const dref_dynlib_symbol *symbols, void *table,
                             dref_error *err);

enum {
    DREF_CUDA_OLDEST_MAJOR = 12,
    DREF_CUDA_NEWEST_MAJOR = 13,
};

/* The parts of a version that is given as 1000 * major + 10 * minor. */
static inline int dref_cuda_major(int version)
{
    return version / 1000;
}

static inline int dref_cuda_minor(int version)
{
    return version % 1000 / 10;
}

/* As dref_dynlib_open, for a library that is named after its toolkit's major version:
 * "`stem`.so.13", then
 * "`stem`.so.12", leaving out those that are too new for a driver of `driver_version`. */
dref_status dref_dynlib_open_toolkit(const char *stem, int driver_version,
                                     const dref_dynlib_symbol *symbols, void *table,
                                     dref_error *err);

#endif
