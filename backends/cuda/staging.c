/* Each direction has two pinned buffers, so that the host works on one while the device works on
 * the other. Writes are packed end to end, and wait only on coming back to a buffer that the stream
 * has not emptied. Reads have a stream of their own. */
#include "backends/cuda/staging.h"

#include <pthread.h>
#include <string.h>

#include "backends/cuda/stream.h"
#include "common/clock.h"
#include "common/memory.h"

enum {
    WRITE_BUFFER_SIZE = 4 << 20,
    WRITE_ALIGNMENT = 64,
    READ_BUFFER_SIZE = 512 << 10,
};

typedef struct pinned {
    char writes[2][WRITE_BUFFER_SIZE];
    char reads[2][READ_BUFFER_SIZE];
} pinned;

typedef struct dref_cuda_staging {
    pinned *buffers;

    size_t side; /* the write buffer that is being filled */
    size_t filled;
    uint64_t last_use[2]; /* tickets */

    pthread_mutex_t read_lock; /* guards the rest, and the read buffers */
    CUstream read_stream;
    CUevent arrivals[2];
} staging;

dref_status dref_cuda_staging_init(dref_cuda_device *device, dref_error *err)
{
    staging *self = device->staging = dref_calloc(1, sizeof *self);
    if (!self)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "allocating the state of transfers");
    pthread_mutex_init(&self->read_lock, NULL);

    const dref_cuda_driver *cu = device->cu;
    void *buffers;
    DREF_TRY(dref_cuda_check(device, cu->cuMemHostAlloc(&buffers, sizeof(pinned), 0),
                             "pinning memory for transfers", err));
    self->buffers = buffers;

    CUresult result = cu->cuStreamCreate(&self->read_stream, CU_STREAM_NON_BLOCKING);
    for (size_t i = 0; i < DREF_COUNT(self->arrivals) && result == CUDA_SUCCESS; i++)
        result = cu->cuEventCreate(&self->arrivals[i], CU_EVENT_DISABLE_TIMING);
    return dref_cuda_check(device, result, "making a stream for reads", err);
}

void dref_cuda_staging_fini(dref_cuda_device *device)
{
    const dref_cuda_driver *cu = device->cu;
    staging *self = device->staging;
    if (!self)
        return;

    if (dref_cuda_select(device, NULL) == DREF_OK) {
        for (size_t i = 0; i < DREF_COUNT(self->arrivals) && self->arrivals[i]; i++)
            cu->cuEventDestroy(self->arrivals[i]);
        if (self->read_stream)
            cu->cuStreamDestroy(self->read_stream);
        if (self->buffers)
            cu->cuMemFreeHost(self->buffers);
    }
    pthread_mutex_destroy(&self->read_lock);
    dref_dealloc(self);
}

/* ---- Writing ---- */

static dref_status change_sides(dref_cuda_device *device, dref_error *err)
{
    staging *self = device->staging;
    DREF_TRY(dref_cuda_select(device, err));
    DREF_TRY(dref_cuda_mark(device, err));
    DREF_TRY(dref_cuda_wait(&device->base, self->last_use[!self->side], err));
    self->side = !self->side;
    self->filled = 0;
    return DREF_OK;
}

/* `size` fits in the current buffer. */
static dref_status write_piece(dref_cuda_device *device, CUdeviceptr target, const char *data,
                               size_t size, dref_error *err)
{
    staging *self = device->staging;
    DREF_TRY(dref_cuda_enqueue(device, err));

    const void *copy = memcpy(self->buffers->writes[self->side] + self->filled, data, size);
    self->filled += (size + WRITE_ALIGNMENT - 1) / WRITE_ALIGNMENT * WRITE_ALIGNMENT;
    self->last_use[self->side] = device->base.queued;
    return dref_cuda_check(device,
                           device->cu->cuMemcpyHtoDAsync(target, copy, size, device->stream),
                           "copying to the GPU", err);
}

dref_status dref_cuda_write(dref_backend *backend, dref_memory *target, size_t offset,
                            const void *data, size_t size, dref_error *err)
{
    dref_cuda_device *device = dref_cuda_device_of(backend);
    const staging *self = device->staging;
    for (size_t done = 0, piece; done < size; done += piece) {
        if (self->filled == WRITE_BUFFER_SIZE)
            DREF_TRY(change_sides(device, err));

        piece = DREF_MIN_OF(size - done, WRITE_BUFFER_SIZE - self->filled);
        DREF_TRY(write_piece(device, dref_cuda_address(target) + offset + done,
                             (const char *)data + done, piece, err));
    }
    return DREF_OK;
}

/* ---- Reading ---- */

typedef struct reading {
    dref_cuda_device *device;
    CUdeviceptr source;
    char *data;
    size_t size;
} reading;

static size_t side_of(size_t start)
{
    return start / READ_BUFFER_SIZE % 2;
}

static size_t piece_size(const reading *r, size_t start)
{
    return DREF_MIN_OF(r->size - start, (size_t)READ_BUFFER_SIZE);
}

static dref_status request_piece(const reading *r, size_t start, dref_error *err)
{
    const dref_cuda_driver *cu = r->device->cu;
    staging *self = r->device->staging;
    CUresult result = cu->cuMemcpyDtoHAsync(self->buffers->reads[side_of(start)], r->source + start,
                                            piece_size(r, start), self->read_stream);
    if (result == CUDA_SUCCESS)
        result = cu->cuEventRecord(self->arrivals[side_of(start)], self->read_stream);
    return dref_cuda_check(r->device, result, "copying from the GPU", err);
}

static dref_status collect_piece(const reading *r, size_t start, dref_error *err)
{
    dref_cuda_device *device = r->device;
    const staging *self = device->staging;
    CUevent arrival = self->arrivals[side_of(start)];

    CUresult result;
    int64_t start_ns = dref_clock_ns();
    while ((result = device->cu->cuEventQuery(arrival)) == CUDA_ERROR_NOT_READY) {
        if (device->base.poisoned)
            return dref_error_copy(err, &device->base.poison);
        dref_cuda_pause(start_ns);
    }
    DREF_TRY(dref_cuda_check(device, result, "copying from the GPU", err));

    memcpy(r->data + start, self->buffers->reads[side_of(start)], piece_size(r, start));
    return DREF_OK;
}

static dref_status read_pieces(const reading *r, dref_error *err)
{
    DREF_TRY(request_piece(r, 0, err));
    for (size_t start = 0; start < r->size; start += READ_BUFFER_SIZE) {
        if (r->size - start > READ_BUFFER_SIZE)
            DREF_TRY(request_piece(r, start + READ_BUFFER_SIZE, err));
        DREF_TRY(collect_piece(r, start, err));
    }
    return DREF_OK;
}

dref_status dref_cuda_read(dref_backend *backend, dref_memory *source, size_t offset, void *data,
                           size_t size, dref_error *err)
{
    dref_cuda_device *device = dref_cuda_device_of(backend);
    DREF_TRY(dref_cuda_select(device, err));
    if (size == 0)
        return DREF_OK;

    const reading r = {device, dref_cuda_address(source) + offset, data, size};
    pthread_mutex_lock(&device->staging->read_lock);
    dref_status status = read_pieces(&r, err);
    pthread_mutex_unlock(&device->staging->read_lock);
    return status;
}
