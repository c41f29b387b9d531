/* When work runs.
 *
 * Queued work stays put until someone needs it done, and then that thread runs it, along with what
 * it waits for and nothing else. Another process cannot ask in that way, so a background thread
 * runs the work that one awaits. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "common/memory.h"
#include "tests/fakes/cuda/state.h"

enum {
    RETRY_MICROSECONDS = 100,
    WATCH_MICROSECONDS = 500
};

typedef struct fake_work {
    STAILQ_ENTRY(fake_work) link;
    LIST_ENTRY(fake_work) shared_link;
    fake_operation operation;
    fake_point after;
    fake_point end;
    bool is_kernel;
    bool started;
    bool awaited;
} fake_work;

static LIST_HEAD(, fake_stream) streams;
static LIST_HEAD(, fake_work) shared_works;
static bool watching;
static FAKE_THREAD_LOCAL fake_device *running;

fake_device *fake_running(void)
{
    return running;
}

fake_stream *fake_stream_create(fake_device *device, bool blocking)
{
    fake_stream *stream = fake_allocate(sizeof *stream);
    stream->device = device;
    stream->blocking = blocking;
    STAILQ_INIT(&stream->works);
    LIST_INSERT_HEAD(&streams, stream, link);
    return stream;
}

static bool has_passed(fake_point point)
{
    return !point.stream || point.stream->done >= point.count;
}

static void pause_for(unsigned microseconds)
{
    fake_unlock();
    usleep(microseconds);
    fake_lock();
}

static bool advance(fake_point point);

static bool start_kernel(fake_device *device, const fake_work *work)
{
    if (fake_is_held(device->ordinal))
        return false;

    fake_trace("kernel", device->ordinal, work->operation.name);
    return true;
}

/* True if the work is over, one way or another. */
static bool run(fake_device *device, fake_work *work)
{
    if (!advance(work->after))
        return false;
    if (device->error || !work->operation.run)
        return true;

    if (work->is_kernel && !work->started) {
        if (!start_kernel(device, work))
            return false;
        int code;
        if (fake_is_injected("kernel", device->ordinal, &code)) {
            fake_kill(device, (CUresult)code);
            return true;
        }
    }

    work->started = true;
    running = device;
    fake_unlock();
    bool finished = work->operation.run(work->operation.state);
    fake_lock();
    running = NULL;
    return finished;
}

/* False if the stream cannot move now. */
static bool step(fake_stream *stream)
{
    if (stream->busy)
        return false;

    fake_work *work = STAILQ_FIRST(&stream->works);
    stream->busy = true;
    bool finished = stream->device->error || run(stream->device, work) || stream->device->error;
    if (finished) {
        STAILQ_REMOVE_HEAD(&stream->works, link);
        if (work->operation.is_awaited)
            LIST_REMOVE(work, shared_link);
        if (work->operation.release) {
            fake_unlock();
            work->operation.release(work->operation.state);
            fake_lock();
        }
        dref_dealloc(work);
        stream->done++;
    }
    stream->busy = false;
    return finished;
}

/* Never waits. The work of a dead context is all dropped at once. */
static bool advance(fake_point point)
{
    while (point.stream &&
           !has_passed(point.stream->device->error ? fake_stream_end(point.stream) : point)) {
        if (!step(point.stream))
            return has_passed(point);
    }
    return true;
}

void fake_kill(fake_device *device, CUresult error)
{
    if (device->error || !error)
        return;

    device->error = error;
    fake_stream *stream;
    LIST_FOREACH (stream, &streams, link) {
        if (stream->device == device)
            advance(fake_stream_end(stream));
    }
}

CUresult fake_wait(fake_point point)
{
    while (!advance(point))
        pause_for(RETRY_MICROSECONDS);
    return point.stream ? point.stream->device->error : CUDA_SUCCESS;
}

CUresult fake_query(fake_point point, bool repeated)
{
    if (!point.stream)
        return CUDA_SUCCESS;

    bool passed = has_passed(point) || (repeated && advance(point));
    if (point.stream->device->error)
        return point.stream->device->error;
    return passed ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult fake_wait_for_device(fake_device *device)
{
    fake_stream *stream;
    LIST_FOREACH (stream, &streams, link) {
        if (stream->device == device)
            fake_wait(fake_stream_end(stream));
    }
    return device->error;
}

CUresult fake_wait_for_other_processes(fake_device *device)
{
    fake_stream *stream;
    LIST_FOREACH (stream, &streams, link) {
        if (stream->device == device)
            fake_wait((fake_point){stream, stream->last_shared});
    }
    return device->error;
}

/* The end of the latest work on `stream` that another process awaits. */
static fake_point find_awaited(fake_stream *stream)
{
    fake_work *work;
    LIST_FOREACH (work, &shared_works, shared_link) {
        if (work->end.stream != stream)
            continue;

        /* While the stream is busy, its first work may be inside a callback. */
        if (!work->awaited && !(stream->busy && work == STAILQ_FIRST(&stream->works)))
            work->awaited = work->operation.is_awaited(work->operation.state);
        if (work->awaited)
            return work->end;
    }
    return (fake_point){0};
}

static void *watch(void *unused)
{
    static const int idle_limit = 200;
    fake_lock();
    for (int idle = 0; idle < idle_limit; idle = LIST_EMPTY(&shared_works) ? idle + 1 : 0) {
        bool stuck = false;
        fake_stream *stream;
        LIST_FOREACH (stream, &streams, link)
            stuck |= !advance(find_awaited(stream));
        pause_for(stuck ? RETRY_MICROSECONDS : WATCH_MICROSECONDS);
    }
    watching = false;
    fake_unlock();
    return unused;
}

static void start_watching(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    pthread_t thread;
    if (pthread_create(&thread, NULL, watch, NULL) != 0)
        fake_misuse("the host cannot start a thread");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    watching = true;
}

static void append(fake_stream *stream, fake_work content)
{
    fake_work *work = fake_allocate(sizeof *work);
    *work = content;
    work->end = (fake_point){stream, ++stream->queued};
    STAILQ_INSERT_TAIL(&stream->works, work, link);
    if (!work->operation.is_awaited)
        return;

    LIST_INSERT_HEAD(&shared_works, work, shared_link);
    stream->last_shared = stream->queued;
    if (!watching)
        start_watching();
}

static void order_with_null_stream(fake_stream *stream)
{
    fake_stream *null_stream = stream->device->null_stream;
    if (stream->blocking && !has_passed(fake_stream_end(null_stream)))
        append(stream, (fake_work){.after = fake_stream_end(null_stream)});
    if (stream != null_stream)
        return;

    fake_stream *other;
    LIST_FOREACH (other, &streams, link) {
        if (other->device == stream->device && other->blocking && other->done < other->queued)
            append(stream, (fake_work){.after = fake_stream_end(other)});
    }
}

static void queue(fake_stream *stream, fake_work content)
{
    if (stream->capture) {
        fake_capture_add(stream->capture, &content.operation, content.is_kernel);
        return;
    }

    order_with_null_stream(stream);
    append(stream, content);

    uint64_t limit = (uint64_t)fake_setting("DREF_FAKE_QUEUE", 1024, 0, INT32_MAX);
    if (stream->queued - stream->done > limit) {
        fake_trace("full", stream->device->ordinal, "");
        fake_wait((fake_point){stream, stream->queued - limit});
    }
}

void fake_queue_kernel(fake_stream *stream, const fake_operation *operation)
{
    queue(stream, (fake_work){.operation = *operation, .is_kernel = true});
}

void fake_queue_chore(fake_stream *stream, const fake_operation *operation)
{
    queue(stream, (fake_work){.operation = *operation});
}

void fake_queue_wait(fake_stream *stream, fake_point point)
{
    queue(stream, (fake_work){.after = point});
}
