/* Copies and fills. Pageable memory is read during the call; all else when the work runs. */
#include "common/memory.h"
#include "tests/fakes/cuda/memory.h"

/* Rows of bytes, in device, pinned or pageable memory. */
typedef struct side {
    CUmemorytype type;
    CUdeviceptr address;
    size_t pitch;
    bool pageable;
} side;

typedef struct transfer {
    side target;
    side source;
    size_t width;
    size_t height;
    char *staged;
    size_t pattern_size; /* not 0 for a fill, which has no source */
    uint32_t pattern;
} transfer;

static side on_device(CUdeviceptr address)
{
    return (side){.type = CU_MEMORYTYPE_DEVICE, .address = address};
}

static side on_host(const void *memory)
{
    return (side){.type = CU_MEMORYTYPE_HOST, .address = (uintptr_t)memory};
}

static size_t span(const transfer *work, const side *rows)
{
    return (work->height - 1) * rows->pitch + work->width;
}

static bool check_side(const transfer *work, side *rows)
{
    if (!rows->address)
        return false;

    const fake_region *start = fake_region_find(rows->address, 1);
    if (!start) {
        rows->pageable = true;
        return rows->type != CU_MEMORYTYPE_DEVICE;
    }
    if (rows->type == CU_MEMORYTYPE_HOST && !start->pinned)
        return false;
    return !start->freed && fake_region_find(rows->address, span(work, rows));
}

static char *view(const transfer *work, const side *rows)
{
    if (rows->pageable)
        return fake_pointer(rows->address);

    fake_lock();
    const fake_region *region = fake_region_find(rows->address, span(work, rows));
    if (!region || !region->mapped)
        fake_misuse("a copy ran %s %#llx",
                    region ? "before the allocation of" : "after the free of", rows->address);
    char *bytes = fake_region_view(region, rows->address);
    fake_unlock();
    return bytes;
}

static void copy_rows(const transfer *work, char *target, size_t target_pitch, const char *source)
{
    for (size_t row = 0; row < work->height; row++) {
        char *to = target + row * target_pitch;
        const char *from = source + row * work->source.pitch;
        if (to < from + work->width && from < to + work->width)
            fake_misuse("a copy's source and target overlap at %#llx", work->target.address);
        memcpy(to, from, work->width);
    }
}

static bool run_transfer(void *state)
{
    const transfer *work = state;
    char *target = view(work, &work->target);
    if (work->pattern_size == 0) {
        copy_rows(work, target, work->target.pitch, view(work, &work->source));
    } else if (work->pattern_size == 1) {
        memset(target, (int)work->pattern, work->width);
    } else {
        for (size_t offset = 0; offset < work->width; offset += work->pattern_size)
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

static void stage(transfer *work)
{
    work->staged = fake_allocate(work->width * work->height);
    copy_rows(work, work->staged, work->width, fake_pointer(work->source.address));
    work->source.address = (uintptr_t)work->staged;
    work->source.pitch = work->width;
}

static CUresult queue_transfer(transfer request, fake_stream *stream)
{
    if (request.width == 0 || request.height == 0)
        return CUDA_SUCCESS;
    if (!check_side(&request, &request.target) ||
        (!request.pattern_size && !check_side(&request, &request.source)))
        return CUDA_ERROR_INVALID_VALUE;

    /* With pageable memory the call may wait for the stream, though none may count on it. */
    if (request.target.pageable || request.source.pageable)
        fake_wait((fake_point){stream, stream->last_shared});
    if (stream->device->error)
        return stream->device->error;

    transfer *work = fake_allocate(sizeof *work);
    *work = request;
    if (work->source.pageable)
        stage(work);
    fake_queue_chore(
        stream, &(fake_operation){.run = run_transfer, .release = release_transfer, .state = work});
    return CUDA_SUCCESS;
}

static CUresult copy(side target, side source, size_t size, CUstream stream)
{
    transfer request = {.target = target, .source = source, .width = size, .height = 1};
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
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    CUresult result = copy(on_host(target), on_device(source), size, NULL);
    return result ? result : fake_wait(fake_stream_end(fake_current()->null_stream));
}

/* From pageable memory this returns once the data is staged, and before it has arrived. */
CUresult cuMemcpyHtoD(CUdeviceptr target, const void *source, size_t size)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    CUresult result = copy(on_device(target), on_host(source), size, NULL);
    if (result || size == 0)
        return result;

    fake_point end = fake_stream_end(fake_current()->null_stream);
    end.count -= !fake_region_find((uintptr_t)source, size);
    return fake_wait(end);
}

static bool describe(CUmemorytype type, const void *host, CUdeviceptr device, size_t x, size_t y,
                     size_t pitch, size_t width, side *out_rows)
{
    CUdeviceptr base = type == CU_MEMORYTYPE_HOST ? (uintptr_t)host : device;
    *out_rows = (side){.type = type, .address = base + y * pitch + x, .pitch = pitch};
    bool known =
        type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED;
    return known && pitch <= INT32_MAX && pitch >= x + width;
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *plan, CUstream stream)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    transfer request = {.width = plan->WidthInBytes, .height = plan->Height};
    if (!describe(plan->dstMemoryType, plan->dstHost, plan->dstDevice, plan->dstXInBytes,
                  plan->dstY, plan->dstPitch, request.width, &request.target) ||
        !describe(plan->srcMemoryType, plan->srcHost, plan->srcDevice, plan->srcXInBytes,
                  plan->srcY, plan->srcPitch, request.width, &request.source))
        return CUDA_ERROR_INVALID_VALUE;
    return queue_transfer(request, fake_stream_open(stream));
}

static CUresult fill(CUdeviceptr target, uint32_t pattern, size_t pattern_size, size_t count,
                     CUstream stream)
{
    transfer request = {.target = on_device(target),
                        .width = count * pattern_size,
                        .height = 1,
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
