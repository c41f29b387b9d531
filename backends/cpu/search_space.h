/* What is worth trying when a task is tuned for a CPU. */
#ifndef DREF_BACKENDS_CPU_SEARCH_SPACE_H
#define DREF_BACKENDS_CPU_SEARCH_SPACE_H

#include "backends/cpu/recipe.h"
#include "task/binding.h"

/* `recipe` has the default setting. */
void dref_cpu_search_space(const dref_cpu_recipe *recipe, const dref_binding *binding, int threads,
                           dref_search_space *out_space);

#endif
