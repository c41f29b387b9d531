/* Running the stages that are maps. */
#ifndef DREF_BACKENDS_CPU_RUN_MAP_H
#define DREF_BACKENDS_CPU_RUN_MAP_H

#include "backends/cpu/machine.h"
#include "backends/schedule.h"

/* Runs `count` stages, of which all but the first are joined. */
dref_status dref_cpu_run_maps(const dref_cpu_launch *launch, const dref_stage *stages,
                              const dref_stage_code *code, int count, dref_error *err);

/* The most parts that any of them would be cut into. */
int64_t dref_cpu_map_parts(const dref_cpu_launch *launch, const dref_stage *stages, int count);

#endif
