/* Stream capture, and the graphs that it makes.
 *
 * A graph is a chain of operations that never run themselves: each launch queues a copy of every
 * one. The chain is shared by the graph and its instances, and goes with the last of them. */
#include <pthread.h>

#include "common/memory.h"
#include "tests/fakes/cuda/state.h"

typedef struct node {
    STAILQ_ENTRY(node) link;
    fake_operation operation;
    bool is_kernel;
} node;

typedef struct chain {
    fake_device *device;
    int references;
    STAILQ_HEAD(, node) nodes;
} chain;

struct fake_capture {
    LIST_ENTRY(fake_capture) link;
    fake_stream *stream;
    chain *captured;
    pthread_t thread;
    CUstreamCaptureMode mode;
    bool invalidated;
};

typedef struct instance {
    chain *captured;
    fake_point latest; /* the end of its latest launch */
} instance;

static LIST_HEAD(, fake_capture) captures;
static FAKE_THREAD_LOCAL CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static void release_chain(void *object)
{
    chain *captured = object;
    if (--captured->references > 0)
        return;

    fake_unlock();
    for (node *first; (first = STAILQ_FIRST(&captured->nodes));) {
        STAILQ_REMOVE_HEAD(&captured->nodes, link);
        if (first->operation.release)
            first->operation.release(first->operation.state);
        dref_dealloc(first);
    }
    fake_lock();
    dref_dealloc(captured);
}

/* ---- The rules ---- */

CUresult fake_capture_break(fake_stream *stream, CUresult error)
{
    if (!stream->capture)
        return CUDA_SUCCESS;

    stream->capture->invalidated = true;
    return error;
}

CUresult fake_capture_break_all(const fake_device *device)
{
    CUresult result = CUDA_SUCCESS;
    fake_capture *capture;
    LIST_FOREACH (capture, &captures, link) {
        if (capture->stream->device == device)
            result = fake_capture_break(capture->stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

static bool binds_this_thread(const fake_capture *capture)
{
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult fake_capture_check_unsafe(void)
{
    CUresult result = CUDA_SUCCESS;
    fake_capture *capture;
    LIST_FOREACH (capture, &captures, link) {
        if (binds_this_thread(capture))
            result = fake_capture_break(capture->stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

CUresult fake_capture_admit(const fake_stream *stream)
{
    if (stream->capture && stream->capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

    CUresult result = CUDA_SUCCESS;
    fake_capture *capture;
    LIST_FOREACH (capture, &captures, link) {
        if (capture->stream->blocking && capture->stream->device->null_stream == stream)
            result = fake_capture_break(capture->stream, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    return result;
}

bool fake_is_unsafe_now(void)
{
    fake_lock();
    bool is_unsafe = fake_capture_check_unsafe() != CUDA_SUCCESS;
    fake_unlock();
    return is_unsafe;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    if (*mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_VALUE;

    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

/* ---- Capturing ---- */

void fake_capture_add(fake_capture *capture, const fake_operation *operation, bool is_kernel)
{
    if (!operation->copy)
        fake_misuse("the stand-in captures no allocation and no free: they would be the graph's");

    node *added = fake_allocate(sizeof *added);
    added->operation = *operation;
    added->is_kernel = is_kernel;
    STAILQ_INSERT_TAIL(&capture->captured->nodes, added, link);
}

bool fake_is_capturing(CUstream handle)
{
    fake_lock();
    bool is_capturing = handle && handle != CU_STREAM_LEGACY && fake_stream_open(handle)->capture;
    fake_unlock();
    return is_capturing;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    fake_stream *stream = fake_stream_open(handle);
    if (mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream == stream->device->null_stream)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;

    chain *captured = fake_allocate(sizeof *captured);
    captured->device = stream->device;
    captured->references = 1;
    STAILQ_INIT(&captured->nodes);

    stream->capture = fake_allocate(sizeof *stream->capture);
    *stream->capture = (fake_capture){
        .stream = stream, .captured = captured, .thread = pthread_self(), .mode = mode};
    LIST_INSERT_HEAD(&captures, stream->capture, link);
    return CUDA_SUCCESS;
}

static CUresult check_ending(const fake_capture *capture)
{
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self()))
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    if (capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

    int code;
    fake_device *device = capture->stream->device;
    return fake_is_injected("capture", device->ordinal, &code) ? (CUresult)code : device->error;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *out_graph)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    fake_stream *stream = fake_stream_open(handle);
    fake_capture *capture = stream->capture;
    *out_graph = NULL;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;

    CUresult result = check_ending(capture);
    chain *captured = capture->captured;
    stream->capture = NULL;
    LIST_REMOVE(capture, link);
    dref_dealloc(capture);

    if (result == CUDA_SUCCESS)
        *out_graph = fake_handle_create(FAKE_GRAPH, NULL, captured, release_chain);
    else
        release_chain(captured);
    return result;
}

/* ---- Graphs and their instances ---- */

CUresult cuGraphDestroy(CUgraph handle)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    if (!fake_handle_open(FAKE_GRAPH, handle))
        return CUDA_ERROR_INVALID_VALUE;
    fake_handle_close(handle);
    return CUDA_SUCCESS;
}

static void dispose_instance(void *object)
{
    instance *disposed = object;
    release_chain(disposed->captured);
    dref_dealloc(disposed);
}

CUresult cuGraphInstantiate(CUgraphExec *out_instance, CUgraph handle, unsigned long long flags)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    chain *captured = fake_handle_open(FAKE_GRAPH, handle);
    if (!captured)
        return CUDA_ERROR_INVALID_VALUE;
    if (flags != 0)
        fake_misuse("the stand-in takes no flags for a graph");

    /* It takes memory of the device, as cuMemAlloc does. */
    if (fake_wait_for_other_processes(captured->device))
        return captured->device->error;

    instance *made = fake_allocate(sizeof *made);
    made->captured = captured;
    captured->references++;
    *out_instance = fake_handle_create(FAKE_INSTANCE, captured->device, made, dispose_instance);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec handle)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    if (!fake_handle_open(FAKE_INSTANCE, handle))
        return CUDA_ERROR_INVALID_VALUE;
    fake_handle_close(handle);
    return CUDA_SUCCESS;
}

static void queue_copy(fake_stream *stream, const node *captured)
{
    fake_operation operation = captured->operation;
    operation.state = operation.copy(operation.state);
    (captured->is_kernel ? fake_queue_kernel : fake_queue_chore)(stream, &operation);
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream target)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    instance *launched = fake_handle_open(FAKE_INSTANCE, handle);
    fake_stream *stream = fake_stream_open(target);
    if (!launched || launched->captured->device != stream->device)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream->capture)
        return fake_capture_break(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    FAKE_TRY(fake_capture_admit(stream));

    if (launched->latest.stream && launched->latest.stream != stream)
        fake_queue_wait(stream, launched->latest);

    /* A full queue lets go of the lock, so opening the handle again finds a destruction in
     * mid-call.
     */
    const node *captured;
    STAILQ_FOREACH(captured, &launched->captured->nodes, link)
    {
        queue_copy(stream, captured);
        fake_handle_open(FAKE_INSTANCE, handle);
    }
    launched->latest = fake_stream_end(stream);
    return CUDA_SUCCESS;
}
