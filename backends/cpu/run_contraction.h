/* Running the stages that are contractions. */
#ifndef DREF_BACKENDS_CPU_RUN_CONTRACTION_H
#define DREF_BACKENDS_CPU_RUN_CONTRACTION_H

#include "backends/cpu/machine.h"
#include "backends/schedule.h"

/* The workspace that each of `threads` threads needs. */
size_t dref_cpu_contraction_workspace(int threads);

dref_status dref_cpu_run_contraction(const dref_cpu_launch *launch,
                                     const dref_contraction *contraction,
                                     const dref_stage_code *code, dref_error *err);

#endif
