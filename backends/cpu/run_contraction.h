/* Running the stages that are contractions. */
#ifndef DREF_BACKENDS_CPU_RUN_CONTRACTION_H
#define DREF_BACKENDS_CPU_RUN_CONTRACTION_H

#include "backends/cpu/block.h"

/* Sets all of the product but its code. It has no parts if there is nothing to do. */
void dref_cpu_cut_contraction(const dref_cpu_launch *launch, const dref_contraction *contraction,
                              dref_product *out_product);

dref_status dref_cpu_run_contraction(const dref_cpu_launch *launch,
                                     const dref_contraction *contraction,
                                     const dref_stage_code *code, dref_error *err);

#endif
