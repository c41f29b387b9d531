/* A device's stream: its tickets, its risks, and all waiting for it. Executor thread only.
 *
 * Nothing here blocks in the driver. Waits poll, so that a collective whose peer has died can be
 * noticed and aborted, and the host stays few enough tickets ahead that the driver's own queue
 * never fills. */
#ifndef DREF_BACKENDS_CUDA_STREAM_H
#define DREF_BACKENDS_CUDA_STREAM_H

#include "backends/cuda/device.h"

/* Makes `device->stream` and its timeline. `fini` accepts what a failed `init` has left. */
dref_status dref_cuda_stream_init(dref_cuda_device *device, dref_error *err);
void dref_cuda_stream_fini(dref_cuda_device *device);

/* ---- Queuing ---- */

/* Comes before each piece of work that is put on `device->stream`, such as a copy or one call of a
 * library. It selects the device, waits if the host is far ahead, and gives the work the ticket
 * `base.queued`. The work must be on the stream before the next call of anything in this file.
 * Work that is captured gets no ticket. */
dref_status dref_cuda_enqueue(dref_cuda_device *device, dref_error *err);

/* While launches are surveyed for a graph, this adds to its outline and is true, and the caller
 * queues nothing. Between them, the calls for a piece of work give all that the driver would get.
 */
bool dref_cuda_outline(dref_cuda_device *device, const void *data, size_t size);

typedef struct dref_cuda_grid {
    unsigned blocks[3]; /* none of these six is 0 */
    unsigned threads[3];
    unsigned shared_size; /* dynamic shared memory, in bytes */
} dref_cuda_grid;

/* Enqueues a kernel. `parameters` points at each of its arguments, which are copied. */
dref_status dref_cuda_launch(dref_cuda_device *device, CUfunction function,
                             const dref_cuda_grid *grid, void **parameters, dref_error *err);

/* ---- Risks ---- */

/* The work that is enqueued between these two is one risk, whose ticket is then `base.last_risk`.
 * If `begin` succeeds, `end` must follow, whatever fails in between. Risks do not nest.
 *
 * Kernels give their `binding`, which must last until `base.finished` reaches the ticket, and find
 * the record zeroed. Work that waits for other devices gives NULL, and is judged by the watcher. */
dref_status dref_cuda_risk_begin(dref_cuda_device *device, const struct dref_binding *binding,
                                 dref_error *err);
dref_status dref_cuda_risk_end(dref_cuda_device *device, dref_error *err);

/* The address of the dref_cuda_fault (kernels/fault.h) that risks take turns with. */
CUdeviceptr dref_cuda_risk_record(const dref_cuda_device *device);

/* A call that can fault. Its launches are numbered from `first_launch` up to the next suspect's. */
typedef struct dref_cuda_suspect {
    int64_t first_launch;
    const struct dref_binding *binding;
    size_t node;
} dref_cuda_suspect;

typedef struct dref_cuda_replay_risk {
    const dref_cuda_suspect *suspects; /* they must last as a binding does */
    size_t suspect_count;
    bool has_peers;
    size_t node; /* of a fault that is no suspect's */
} dref_cuda_replay_risk;

/* As dref_cuda_risk_begin, for a graph, which may have many kernels and wait for other devices. */
dref_status dref_cuda_risk_begin_replay(dref_cuda_device *device,
                                        const dref_cuda_replay_risk *replay, dref_error *err);

/* Makes `cause` the late fault of the risk with `ticket`, unless it has one, or `base.finished` has
 * reached it. It is reported once the stream has passed it. */
void dref_cuda_risk_fail(dref_cuda_device *device, uint64_t ticket, const dref_error *cause);

/* The open risk's replay could not be launched: that is its late fault, from the first node on. */
void dref_cuda_risk_forfeit(dref_cuda_device *device, const dref_error *cause);

/* Called at each poll of the stream while a risk that has peers lies beyond `base.finished`:
 * after the stream was asked, and before `base.finished` moves. So such a risk passes only if the
 * watcher has had a look since its work ended. The device is selected. The watcher may block, fail
 * risks, and poison the device, which ends the wait; it calls nothing else in this file. */
typedef void dref_cuda_watcher(void *context);
void dref_cuda_stream_watch(dref_cuda_device *device, dref_cuda_watcher *watcher, void *context);

/* ---- Waiting ---- */

/* The entries `wait` and `progress` of the backend's table. */
dref_status dref_cuda_wait(dref_backend *backend, uint64_t ticket, dref_error *err);
dref_status dref_cuda_progress(dref_backend *backend, dref_stream_progress *out_progress,
                               dref_error *err);

/* Lets a later wait for the work so far end without the work that follows. The device is
 * selected. */
dref_status dref_cuda_mark(dref_cuda_device *device, dref_error *err);

/* Selects the device, and waits for the work that depends on other devices. It comes before a call
 * that may wait inside the driver for the whole device, as loading code does. */
dref_status dref_cuda_wait_for_peers(dref_cuda_device *device, dref_error *err);

/* Rests between two polls of a wait that began at `start_ns`: not at all at first, and then for a
 * small share of the time that has gone by. Any thread. */
void dref_cuda_pause(int64_t start_ns);

#endif
