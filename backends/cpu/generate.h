/* The C generator. */
#ifndef DREF_BACKENDS_CPU_GENERATE_H
#define DREF_BACKENDS_CPU_GENERATE_H

#include "backends/cpu/recipe.h"
#include "common/bytes.h"

/* What generated code exports: a dref_stage_code for each statement. */
#define DREF_CPU_ENTRY "dref_stages"

/* What was emitted for one statement. */
typedef struct dref_vector_use {
    uint32_t dtypes;       /* a bit for each that it has vectors of */
    bool has_single_lanes; /* some of those are always filled one lane at a time */
} dref_vector_use;

/* Appends the whole source of a kernel. Tasks of one structure have one source, whatever their
 * names. Fails with `limit_exceeded` if it would be too large to be worth compiling. `out_uses` is
 * NULL, or has room for each statement. */
dref_status dref_cpu_generate(const dref_cpu_recipe *recipe, dref_bytes *source,
                              dref_vector_use *out_uses, dref_error *err);

/* The dtype of the elements in a term's right panels. */
dref_dtype dref_term_panel_dtype(const dref_schedule *schedule, const dref_dot *term);

#endif
