/* Saying what a launch would do, without compiling. */
#ifndef DREF_BACKENDS_CPU_EXPLAIN_H
#define DREF_BACKENDS_CPU_EXPLAIN_H

#include "backends/cpu/recipe.h"
#include "task/binding.h"

/* Appends a dref_kernel_note for each kernel. */
dref_status dref_cpu_explain(const dref_cpu_recipe *recipe, const dref_binding *binding,
                             int threads, dref_bytes *notes, dref_error *err);

#endif
