/* Groups of GPUs, by NCCL. */
#ifndef DREF_BACKENDS_CUDA_NCCL_H
#define DREF_BACKENDS_CUDA_NCCL_H

#include "backends/cuda/device.h"
#include "backends/group.h"

/* Gives the device `base.groups`, unless NCCL is missing, too old or turned off. */
dref_status dref_cuda_nccl_init(dref_cuda_device *device, dref_error *err);

/* Destroys the groups that are left. Accepts a device without NCCL, and a poisoned one. */
void dref_cuda_nccl_fini(dref_cuda_device *device);

/* As in "2.28.9", or empty if `init` would give no groups. It makes no context. */
void dref_cuda_nccl_version(char *text, size_t size);

/* ---- For graphs ---- */

/* Puts `work` into the capture that is under way. */
dref_status dref_cuda_group_capture(dref_group *group, const dref_group_work *work,
                                    dref_error *err);

/* Has the latest risk fail if the group breaks before that is finished. */
void dref_cuda_group_add_risk(dref_group *group);

/* Breaks the group, and has its other members told. */
void dref_cuda_group_give_up(dref_group *group, const dref_error *cause);

/* Why it is broken, or NULL. Any thread. */
const dref_error *dref_cuda_group_cause(const dref_group *group);

#endif
