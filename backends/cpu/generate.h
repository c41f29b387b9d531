/* The C generator. */
#ifndef DREF_BACKENDS_CPU_GENERATE_H
#define DREF_BACKENDS_CPU_GENERATE_H

#include "backends/cpu/target.h"
#include "backends/schedule.h"
#include "common/bytes.h"

/* What generated code exports: a dref_stage_code for each statement. */
#define DREF_CPU_ENTRY "dref_stages"

/* Appends the whole source of a kernel. Tasks of one structure have one source, whatever their
 * names. Fails with `limit_exceeded` if it would be too large to be worth compiling. */
dref_status dref_cpu_generate(const dref_schedule *schedule, const dref_cpu_target *target,
                              dref_bytes *source, dref_error *err);

/* The dtype of the elements in a term's right panels. */
dref_dtype dref_term_panel_dtype(const dref_schedule *schedule, const dref_dot *term);

#endif
