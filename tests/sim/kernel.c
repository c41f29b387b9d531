#include "tests/sim/kernel.h"

#include "task/interpreter.h"
#include "tests/sim/sim.h"

void sim_kernel_run(const struct dref_binding *binding, void *first, void *second, void *output)
{
    dref_error err;
    if (dref_interpret(binding, (void *[]){first, second}, &output, NULL, &err) != DREF_OK)
        sim_fail("a kernel has failed: %s", err.message);
}
