/* The system's C compiler, run without a shell. */
#ifndef DREF_BACKENDS_CPU_COMPILER_H
#define DREF_BACKENDS_CPU_COMPILER_H

#include <limits.h>

#include "backends/generator.h"

typedef struct dref_compiler {
    char path[PATH_MAX];
    char name[48];     /* of the file behind any links, such as "x86_64-linux-gnu-gcc-12" */
    uint64_t identity; /* changes when the compiler is replaced */
} dref_compiler;

/* Finds DREF_CC, else cc, gcc or clang. False if DREF_CC is unset and none is installed: a compiler
 * that was asked for and is missing fails when it is run. */
bool dref_compiler_find(dref_compiler *out_compiler);

/* Runs the compiler and waits. `arguments` starts with its path and ends with NULL. A failure is
 * `compile_failed`, with the compiler's first words, or `cancelled` by `interruption`, which may be
 * NULL. */
dref_status dref_compiler_run(const char *const *arguments, const dref_interruption *interruption,
                              dref_error *err);

#endif
