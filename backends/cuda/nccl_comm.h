/* One non-blocking communicator, and the thread that guards it.
 *
 * NCCL lets one thread at a time use a communicator, and none once it is aborted. So calls are made
 * between `enter` and `leave`, and the abort takes its turn like any other. It never depends on the
 * executor, which may be waiting for the very kernel that hangs. Executor thread only, except where
 * a function says otherwise. */
#ifndef DREF_BACKENDS_CUDA_NCCL_COMM_H
#define DREF_BACKENDS_CUDA_NCCL_COMM_H

#include "backends/cuda/device.h"
#include "backends/cuda/nccl_library.h"
#include "backends/group.h"

typedef struct dref_nccl_comm dref_nccl_comm;

/* Starts to join. A failure of NCCL gives a broken communicator. The device is selected. */
dref_status dref_nccl_comm_create(dref_cuda_device *device, const dref_nccl_library *nccl,
                                  const dref_group_config *config, int64_t abort_limit_ns,
                                  dref_nccl_comm **out_comm, dref_error *err);

/* It must be broken. Waits until the abort is over, or the device is poisoned. */
void dref_nccl_comm_destroy(dref_nccl_comm *comm);

/* From now on the guard looks for asynchronous errors, and failures ring the alarm. */
void dref_nccl_comm_arm(dref_nccl_comm *comm);

/* Gives the handle, for calls that do not block, or NULL if it is broken. Otherwise `leave` must
 * follow, with what they returned. A failure breaks it; one that a death could explain first waits
 * a second for that news. */
ncclComm_t dref_nccl_comm_enter(dref_nccl_comm *comm);
void dref_nccl_comm_leave(dref_nccl_comm *comm, ncclResult_t result);

/* The same, but it keeps the abort waiting until the calls have taken effect. It is for calls that
 * are captured, which wait for no other member, and must not reach the stream after the capture. */
void dref_nccl_comm_leave_settled(dref_nccl_comm *comm, ncclResult_t result);

/* Asks for the asynchronous state, and breaks the communicator if that is an error. True if it
 * stands, and all calls so far have taken effect. Any thread. */
bool dref_nccl_comm_poll(dref_nccl_comm *comm);

/* Waits until all calls so far have put their work on the stream, or never will. */
void dref_nccl_comm_flush(dref_nccl_comm *comm);

/* Breaks the communicator and has the guard abort it, or is false if it is broken already. Any
 * thread; it does not block. */
bool dref_nccl_comm_abort(dref_nccl_comm *comm, const dref_error *cause);

/* The same, for a cause that the other members cannot know: it rings the alarm. */
void dref_nccl_comm_give_up(dref_nccl_comm *comm, const dref_error *cause);

/* Why it is broken, or NULL. Any thread. */
const dref_error *dref_nccl_comm_cause(const dref_nccl_comm *comm);

#endif
