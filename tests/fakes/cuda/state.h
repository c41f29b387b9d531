/* The driver's stand-in, within. One lock guards all its state, and is let go while work runs or a
 * caller waits. Functions here expect it to be held unless they say otherwise. */
#ifndef DREF_TESTS_FAKES_CUDA_STATE_H
#define DREF_TESTS_FAKES_CUDA_STATE_H

#include <stdint.h>
#include <string.h>
#include <sys/queue.h>

#include "tests/fakes/hooks.h"

#pragma GCC visibility push(hidden)

#define FAKE_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

enum {
    FAKE_MAX_DEVICES = 16,
    FAKE_DEFAULT_SHARED = 48 * 1024
};

typedef struct fake_stream fake_stream;
typedef struct fake_capture fake_capture;

/* A device, and its primary context. */
typedef struct fake_device {
    int ordinal;
    int card; /* the same in every process */
    int architecture;
    int shared_limit; /* for a block, if its kernel opts in */
    size_t memory_size;
    size_t memory_used;

    CUcontext context;
    int retained;
    CUresult error; /* sticky */
    fake_stream *null_stream;
} fake_device;

/* ---- call.c ---- */

typedef enum fake_needs {
    FAKE_NEEDS_NOTHING,
    FAKE_NEEDS_INIT,
    FAKE_NEEDS_CONTEXT
} fake_needs;

typedef struct fake_call {
    bool refused;
    CUresult result;
} fake_call;

/* Opens an entry point: holds the lock until it returns, and returns from it what was injected, or
 * the error for what it `needs` and lacks. */
#define FAKE_ENTER_AS(name, needs)                                                                 \
    __attribute__((cleanup(fake_leave))) fake_call call = fake_enter(name, needs);                 \
    if (call.refused)                                                                              \
    return call.result

#define FAKE_ENTER(needs) FAKE_ENTER_AS(__func__, needs)

#define FAKE_TRY(call)                                                                             \
    do {                                                                                           \
        CUresult tried = (call);                                                                   \
        if (tried != CUDA_SUCCESS)                                                                 \
            return tried;                                                                          \
    } while (0)

/* The same, for a call that may allocate or wait, which cuda.h calls unsafe during a capture. */
#define FAKE_ENTER_UNSAFE(needs)                                                                   \
    FAKE_ENTER(needs);                                                                             \
    FAKE_TRY(fake_capture_check_unsafe())

fake_call fake_enter(const char *function, fake_needs needs);
void fake_leave(fake_call *call);
void fake_lock(void);
void fake_unlock(void);

/* Zeroed memory, or an abort. */
void *fake_allocate(size_t size);

typedef enum fake_kind {
    FAKE_STREAM = 1,
    FAKE_EVENT,
    FAKE_MODULE,
    FAKE_FUNCTION,
    FAKE_POOL,
    FAKE_GRAPH,
    FAKE_INSTANCE
} fake_kind;

/* Handles are never reused. Opening a null one gives NULL, and a stale one is misuse. `dispose` is
 * called for `object` when its handle is closed, or its context goes. */
void *fake_handle_create(fake_kind kind, fake_device *device, void *object,
                         void (*dispose)(void *object));
void *fake_handle_open(fake_kind kind, const void *handle);
void fake_handle_close(const void *handle);
void fake_handles_close_all(const fake_device *device);

static inline void *fake_pointer(uint64_t address)
{
    void *pointer;
    memcpy(&pointer, &address, sizeof pointer);
    return pointer;
}

/* ---- settings.c, which has a lock of its own ---- */

int64_t fake_setting(const char *variable, int64_t fallback, int64_t lowest, int64_t highest);
bool fake_is_held(int device);
void fake_trace(const char *what, int device, const char *detail);

/* Counts an occurrence of `name`, and tells whether DREF_FAKE_FAIL has a code for it. */
bool fake_is_injected(const char *name, int device, int *out_code);

/* ---- device.c, context.c, errors.c ---- */

bool fake_is_initialised(void);
fake_device *fake_device_at(int ordinal); /* or NULL */
fake_device *fake_current(void);          /* or NULL; needs no lock */
bool fake_is_sticky(CUresult result);

/* ---- queue.c ---- */

struct fake_stream {
    LIST_ENTRY(fake_stream) link;
    STAILQ_HEAD(, fake_work) works;
    fake_device *device;
    bool blocking; /* is ordered with the null stream */
    bool busy;     /* some thread is running its first work */
    uint64_t queued;
    uint64_t done;
    uint64_t last_shared; /* the latest work that involves other processes */
    unsigned queries;
    fake_capture *capture; /* or NULL */
};

/* The moment when a stream has done `count` works. A zeroed point has passed. */
typedef struct fake_point {
    fake_stream *stream;
    uint64_t count;
} fake_point;

static inline fake_point fake_stream_end(fake_stream *stream)
{
    return (fake_point){stream, stream->queued};
}

/* Streams are never freed, so that points stay good. */
fake_stream *fake_stream_create(fake_device *device, bool blocking);

/* These block while the queue is full. Only a kernel is traced, held and failed by the settings.
 * A stream that is capturing keeps the first two in its graph. */
void fake_queue_kernel(fake_stream *stream, const fake_operation *operation);
void fake_queue_chore(fake_stream *stream, const fake_operation *operation);
void fake_queue_wait(fake_stream *stream, fake_point point);

/* Each does no more work than it must, and gives the sticky error if there is one. A query does
 * none unless it is `repeated`. */
CUresult fake_wait(fake_point point);
CUresult fake_query(fake_point point, bool repeated);
CUresult fake_wait_for_device(fake_device *device);

/* For calls that may wait for the whole device: waits only where that could hang. */
CUresult fake_wait_for_other_processes(fake_device *device);

/* Gives the context a sticky error, unless it has one, and drops its work. */
void fake_kill(fake_device *device, CUresult error);

/* The device whose work the calling thread is running. Needs no lock. */
fake_device *fake_running(void);

/* ---- graph.c ---- */

/* Comes before work is queued on `stream`, and gives the error if some capture forbids that. */
CUresult fake_capture_admit(const fake_stream *stream);
void fake_capture_add(fake_capture *capture, const fake_operation *operation, bool is_kernel);

/* Each invalidates some captures, and gives an error if there were any: that of the stream; those
 * of the device; those whose mode forbids unsafe calls to this thread. */
CUresult fake_capture_break(fake_stream *stream, CUresult error);
CUresult fake_capture_break_all(const fake_device *device);
CUresult fake_capture_check_unsafe(void);

/* ---- stream.c ---- */

/* Within a call that has a context. */
fake_stream *fake_stream_open(CUstream handle);

#pragma GCC visibility pop

#endif
