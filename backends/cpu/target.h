/* The instruction sets that kernels are generated for. */
#ifndef DREF_BACKENDS_CPU_TARGET_H
#define DREF_BACKENDS_CPU_TARGET_H

#include "common/status.h"

enum {
    DREF_CPU_MAX_OPTIONS = 8
};

typedef struct dref_cpu_target {
    const char *name;
    int vector_size; /* in bytes */
    int registers;   /* that hold vectors */
    int tile_rows;   /* the micro-kernel's usual sums: rows, by vectors in a row */
    int tile_vectors;
    const char *options[DREF_CPU_MAX_OPTIONS]; /* for the compiler, up to the first NULL */
    bool (*runs_here)(void);
} dref_cpu_target;

/* The widest set that this host has. */
const dref_cpu_target *dref_cpu_target_best(void);

/* Every target, widest first, then NULL. */
const dref_cpu_target *dref_cpu_target_at(size_t index);

/* Fails with a list of the names, if none is `name`. */
dref_status dref_cpu_target_find(const char *name, const dref_cpu_target **out_target,
                                 dref_error *err);

/* Writes the model of this host's processor. */
void dref_cpu_describe_host(char *text, size_t capacity);

/* `target` if this host has its instructions; else the same vectors and tiles, which the compiler
 * then builds from what the host does have. */
dref_cpu_target dref_cpu_target_portable(const dref_cpu_target *target);

#endif
