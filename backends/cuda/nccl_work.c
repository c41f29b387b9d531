#include "backends/cuda/nccl_work.h"

#include "backends/cuda/copy.h"

enum {
    SCRATCH_ALIGNMENT = 256
};

/* ---- Dtypes ---- */

/* Older headers show ncclBfloat16 only to C++, and give its number to ncclNumTypes. */
#define BFLOAT16 ((ncclDataType_t)(ncclFloat64 + 1))
#define NO_TYPE ((ncclDataType_t)INT8_MAX)

static ncclDataType_t type_of(dref_dtype dtype)
{
    switch (dtype) {
    case DREF_F16:
        return ncclFloat16;
    case DREF_BF16:
        return BFLOAT16;
    case DREF_F32:
        return ncclFloat32;
    case DREF_F64:
        return ncclFloat64;
    case DREF_I8:
        return ncclInt8;
    case DREF_I32:
        return ncclInt32;
    case DREF_I64:
        return ncclInt64;
    case DREF_U8:
        return ncclUint8;
    case DREF_U32:
        return ncclUint32;
    case DREF_U64:
        return ncclUint64;
    default:
        return NO_TYPE;
    }
}

/* NCCL's min and max pass over a NaN, and its average multiplies by a rounded 1 / n. */
bool dref_nccl_can_reduce(dref_dtype dtype, dref_reduction op)
{
    if (type_of(dtype) == NO_TYPE || op == DREF_AVG)
        return false;
    return op == DREF_SUM || op == DREF_PROD || !dref_dtype_is(dtype, DREF_CLASS_FLOAT);
}

/* ---- Lanes ---- */

/* Where the packed bytes of one lane lie. */
typedef struct place {
    CUdeviceptr outgoing;
    CUdeviceptr incoming;
} place;

static bool has_gaps(const dref_stripe *stripe)
{
    return stripe->count > 1 && stripe->length > 0;
}

static CUdeviceptr locate_stripe(const dref_group_work *work, const dref_memory *whole,
                                 const dref_stripe *stripe, size_t *scratch_used)
{
    if (!has_gaps(stripe))
        return dref_cuda_address(whole) + stripe->offset;

    size_t start = *scratch_used;
    size_t lumps = (dref_stripe_size(stripe) + SCRATCH_ALIGNMENT - 1) / SCRATCH_ALIGNMENT;
    *scratch_used += lumps * SCRATCH_ALIGNMENT;
    return dref_cuda_address(work->scratch) + start;
}

/* Lanes are located in rising order, with `scratch_used` starting at zero. */
static place locate(const dref_group_work *work, int index, size_t *scratch_used)
{
    const dref_group_lane *lane = &work->lanes[index];
    CUdeviceptr outgoing = locate_stripe(work, work->source, &lane->outgoing, scratch_used);
    if (index == work->self)
        return (place){outgoing, outgoing};
    return (place){outgoing, locate_stripe(work, work->target, &lane->incoming, scratch_used)};
}

static int lane_count(const dref_group_work *work)
{
    return work->pattern == DREF_GROUP_EXCHANGE ? work->count : 0;
}

dref_status dref_nccl_prepare(dref_backend *backend, const dref_group_work *work, size_t *out_size,
                              dref_error *err)
{
    bool needs_copier = false;
    *out_size = 0;
    for (int i = 0; i < lane_count(work); i++) {
        locate(work, i, out_size);
        needs_copier |= has_gaps(&work->lanes[i].outgoing) || has_gaps(&work->lanes[i].incoming);
    }
    return needs_copier ? dref_cuda_copier_prepare(dref_cuda_device_of(backend), err) : DREF_OK;
}

dref_status dref_nccl_pack(dref_cuda_device *device, const dref_group_work *work, dref_error *err)
{
    size_t scratch_used = 0;
    for (int i = 0; i < lane_count(work); i++) {
        const dref_stripe *stripe = &work->lanes[i].outgoing;
        place packed = locate(work, i, &scratch_used);
        if (has_gaps(stripe))
            DREF_TRY(dref_cuda_pack(device, stripe, dref_cuda_address(work->source),
                                    packed.outgoing, err));
    }
    return DREF_OK;
}

dref_status dref_nccl_unpack(dref_cuda_device *device, const dref_group_work *work, dref_error *err)
{
    size_t scratch_used = 0;
    for (int i = 0; i < lane_count(work); i++) {
        const dref_stripe *stripe = &work->lanes[i].incoming;
        place packed = locate(work, i, &scratch_used);
        if (has_gaps(stripe) || i == work->self)
            DREF_TRY(dref_cuda_unpack(device, stripe, dref_cuda_address(work->target),
                                      packed.incoming, err));
    }
    return DREF_OK;
}

/* ---- Calls ---- */

static ncclResult_t exchange(const dref_nccl_library *nccl, ncclComm_t handle, CUstream stream,
                             const dref_group_work *work)
{
    ncclResult_t result = nccl->ncclGroupStart();
    if (dref_nccl_failed(result))
        return result;

    size_t scratch_used = 0;
    for (int i = 0; i < work->count && !dref_nccl_failed(result); i++) {
        place packed = locate(work, i, &scratch_used);
        size_t sent = i == work->self ? 0 : dref_stripe_size(&work->lanes[i].outgoing);
        size_t received = i == work->self ? 0 : dref_stripe_size(&work->lanes[i].incoming);
        if (sent > 0)
            result = nccl->ncclSend(dref_cuda_memory(packed.outgoing), sent, ncclUint8, i, handle,
                                    stream);
        if (received > 0 && !dref_nccl_failed(result))
            result = nccl->ncclRecv(dref_cuda_memory(packed.incoming), received, ncclUint8, i,
                                    handle, stream);
    }

    /* The group belongs to the thread, so it is closed even after a failure. */
    ncclResult_t ending = nccl->ncclGroupEnd();
    return dref_nccl_failed(result) ? result : ending;
}

static ncclResult_t reduce(const dref_nccl_library *nccl, ncclComm_t handle, CUstream stream,
                           const dref_group_work *work)
{
    static const ncclRedOp_t ops[] = {
        [DREF_SUM] = ncclSum, [DREF_PROD] = ncclProd, [DREF_MIN] = ncclMin, [DREF_MAX] = ncclMax};
    ncclRedOp_t op = ops[work->op];
    ncclDataType_t type = type_of(work->dtype);
    size_t count = work->size / dref_dtype_block_size(work->dtype);

    if (work->pattern == DREF_GROUP_ALLREDUCE)
        return nccl->ncclAllReduce(work->source, work->target, count, type, op, handle, stream);
    if (work->pattern == DREF_GROUP_REDUCE_SCATTER)
        return nccl->ncclReduceScatter(work->source, work->target, count, type, op, handle, stream);
    return nccl->ncclReduce(work->source, work->target, count, type, op, work->root, handle,
                            stream);
}

ncclResult_t dref_nccl_call(const dref_nccl_library *nccl, ncclComm_t handle, CUstream stream,
                            const dref_group_work *work)
{
    switch (work->pattern) {
    case DREF_GROUP_EXCHANGE:
        return exchange(nccl, handle, stream, work);
    case DREF_GROUP_ALLGATHER:
        return nccl->ncclAllGather(work->source, work->target, work->size, ncclUint8, handle,
                                   stream);
    case DREF_GROUP_BROADCAST: {
        /* In place, which leaves the root's memory unwritten. */
        dref_memory *memory = work->self == work->root ? work->source : work->target;
        return nccl->ncclBroadcast(memory, memory, work->size, ncclUint8, work->root, handle,
                                   stream);
    }
    default:
        return reduce(nccl, handle, stream, work);
    }
}
