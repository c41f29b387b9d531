/* The CPU's side of backends/generator.h. */
#ifndef DREF_BACKENDS_CPU_GENERATOR_H
#define DREF_BACKENDS_CPU_GENERATOR_H

#include "backends/cpu/module.h"
#include "backends/generator.h"

typedef struct dref_cpu_generator {
    dref_generator base;
    dref_toolchain toolchain;
    int threads;
} dref_cpu_generator;

/* Generates for the instruction set named `set`, be it this host's or not; NULL is the host's
 * widest. `threads` is 0 for every usable core. */
dref_status dref_cpu_generator_create(const char *set, int threads, dref_generator **out_generator,
                                      dref_error *err);

/* The same as part of a backend, which owns it. Nothing needs to be released. */
void dref_cpu_generator_init(dref_cpu_generator *generator, const dref_cpu_target *target,
                             int threads, _Atomic uint64_t *compiles);

#endif
