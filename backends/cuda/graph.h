/* CUDA graphs. Executor thread only, except where a function says otherwise. */
#ifndef DREF_BACKENDS_CUDA_GRAPH_H
#define DREF_BACKENDS_CUDA_GRAPH_H

#include "backends/cuda/device.h"
#include "backends/graph.h"

/* Sets `base.graphs`, if `base.gpu` has them. `fini` comes after all graphs and groups are
 * destroyed, and accepts what a failed `init` has left. */
dref_status dref_cuda_graphs_init(dref_cuda_device *device, dref_error *err);
void dref_cuda_graphs_fini(dref_cuda_device *device);

/* NCCL's abort does not end while a graph has work of its communicator. This takes every graph that
 * has a broken group out of the driver, unless a launch is in its way. Any thread that has the
 * device selected. */
void dref_cuda_graphs_drop_broken(dref_cuda_device *device);

/* The same, for certain, before a broken `group` is destroyed. */
void dref_cuda_graphs_forget(dref_cuda_device *device, const dref_group *group);

#endif
