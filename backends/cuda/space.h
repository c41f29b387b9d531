/* Which knobs matter to a launch, and the settings that a search for it starts from. */
#ifndef DREF_BACKENDS_CUDA_SPACE_H
#define DREF_BACKENDS_CUDA_SPACE_H

#include "backends/cuda/route.h"

/* The program has the default setting, and its source has been generated. */
dref_search_space dref_cuda_search_space(const dref_cuda_program *program,
                                         dref_cuda_occasion occasion);

#endif
