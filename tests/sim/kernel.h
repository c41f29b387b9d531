/* The simulated devices' kernels, which are the interpreter's. */
#ifndef DREF_TESTS_SIM_KERNEL_H
#define DREF_TESTS_SIM_KERNEL_H

struct dref_binding;

/* Every task here has two inputs, one output and no scratch. `second` is NULL for a scalar. */
void sim_kernel_run(const struct dref_binding *binding, void *first, void *second, void *output);

#endif
