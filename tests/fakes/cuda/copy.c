/* Copies and fills. Pageable memory is read during the call, unless that is captured; all else
 * when the work runs. */
#include "common/memory.h"
#include "tests/fakes/cuda/memory.h"

typedef struct side {
    bool is_host;
    CUdeviceptr address;
    bool pageable;
} side;

typedef struct transfer {
    side target;
    side source;
    size_t size;
    char *staged;
    size_t pattern_size; /* not 0 for a fill, which has no source */
    uint32_t pattern;
} transfer;

static side on_device(CUdeviceptr address)
{
    return (side){.address = address};
}

static side on_host(const void *memory)
{
    return (side){.is_host = true, .address = (uintptr_t)memory};
}

static bool check_side(const transfer *work, side *end)
{
    if (!end->address)
        return false;

    const fake_region *start = fake_region_find(end->address, 1);
    if (!start) {
        end->pageable = true;
        return end->is_host;
    }
    if (end->is_host && !start->pinned)
        return false;
    return !start->freed && fake_region_find(end->address, work->size);
}

static char *view(const transfer *work, const side *end)
{
    if (end->pageable)
        return fake_pointer(end->address);

    fake_lock();
    const fake_region *region = fake_region_find(end->address, work->size);
    if (!region || !region->mapped)
        fake_misuse("a copy ran %s %#llx",
                    region ? "before the allocation of" : "after the free of", end->address);
    char *bytes = fake_region_view(region, end->address);
    fake_unlock();
    return bytes;
}

static bool run_transfer(void *state)
{
    const transfer *work = state;
    char *target = view(work, &work->target);
    if (work->pattern_size == 0) {
        const char *source = view(work, &work->source);
        if (target < source + work->size && source < target + work->size)
            fake_misuse("a copy's source and target overlap at %#llx", work->target.address);
        memcpy(target, source, work->size);
    } else if (work->pattern_size == 1) {
        memset(target, (int)work->pattern, work->size);
    } else {
        for (size_t offset = 0; offset < work->size; offset += work->pattern_size)
            memcpy(target + offset, &work->pattern, work->pattern_size);
    }
    return true;
}

static void release_transfer(void *state)
{
    transfer *work = state;
    dref_dealloc(work->staged);
    dref_dealloc(work);
}

static void *copy_transfer(const void *state)
{
    return memcpy(fake_allocate(sizeof(transfer)), state, sizeof(transfer));
}

static void stage(transfer *work)
{
    work->staged = fake_allocate(work->size);
    memcpy(work->staged, fake_pointer(work->source.address), work->size);
    work->source.address = (uintptr_t)work->staged;
}

static CUresult queue_transfer(transfer request, fake_stream *stream)
{
    FAKE_TRY(fake_capture_admit(stream));
    if (request.size == 0)
        return CUDA_SUCCESS;
    if (!check_side(&request, &request.target) ||
        (!request.pattern_size && !check_side(&request, &request.source)))
        return CUDA_ERROR_INVALID_VALUE;

    /* With pageable memory the call may wait for the stream, though none may count on it. */
    if (!stream->capture && (request.target.pageable || request.source.pageable))
        fake_wait((fake_point){stream, stream->last_shared});
    if (stream->device->error)
        return stream->device->error;

    transfer *work = fake_allocate(sizeof *work);
    *work = request;
    if (!stream->capture && work->source.pageable)
        stage(work);
    fake_queue_chore(stream, &(fake_operation){.run = run_transfer,
                                               .release = release_transfer,
                                               .state = work,
                                               .copy = copy_transfer});
    return CUDA_SUCCESS;
}

static CUresult copy(side target, side source, size_t size, CUstream stream)
{
    transfer request = {.target = target, .source = source, .size = size};
    return queue_transfer(request, fake_stream_open(stream));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t size, CUstream stream)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    return copy(on_device(target), on_host(source), size, stream);
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t size, CUstream stream)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    return copy(on_host(target), on_device(source), size, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    return copy(on_device(target), on_device(source), size, stream);
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t size)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    CUresult result = copy(on_host(target), on_device(source), size, NULL);
    return result ? result : fake_wait(fake_stream_end(fake_current()->null_stream));
}

static CUresult fill(CUdeviceptr target, uint32_t pattern, size_t pattern_size, size_t count,
                     CUstream stream)
{
    transfer request = {.target = on_device(target),
                        .size = count * pattern_size,

                        .pattern_size = pattern_size,
                        .pattern = pattern};
    if (target % pattern_size != 0)
        return CUDA_ERROR_INVALID_VALUE;
    return queue_transfer(request, fake_stream_open(stream));
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t count, CUstream stream)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    return fill(target, value, sizeof value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, size_t count, CUstream stream)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    return fill(target, value, sizeof value, count, stream);
}
