/* The calls that make operations, and groups of them. A group holds sends and receives of one
 * communicator and stream. */
#include "tests/fakes/nccl/arithmetic.h"
#include "tests/fakes/nccl/operation.h"

/* nccl.h leaves their parameters unsaid. */
ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration) */
ncclResult_t ncclGroupEnd(void);   /* NOLINT(readability-redundant-declaration) */

typedef struct call {
    const char *name;
    fake_label label;
    const char *source; /* each is NULL if this rank does not use it */
    char *target;
    int peer;
    ncclComm_t comm;
    CUstream stream;
} call;

static _Thread_local struct {
    int depth;
    fake_nccl_operation *operation;
    ncclResult_t failure;
} group;

/* ---- Checks ---- */

static void check_buffer(const call *given, const void *buffer)
{
    if (!buffer || given->label.count == 0)
        return;

    if (fake_memory_device(buffer) != given->comm->device)
        fake_misuse("%s was given memory that is not of its communicator's card", given->name);
    if ((uintptr_t)buffer % fake_nccl_width(given->label.type) != 0)
        fake_misuse("%s was given memory that is not aligned for its type", given->name);
}

static ncclResult_t check(const call *given)
{
    const struct ncclComm *comm = given->comm;
    if (comm->error != ncclSuccess)
        return comm->error;
    if (!comm->joined || comm->pending)
        fake_misuse("%s came while its communicator was in progress", given->name);
    if (fake_stream_device(given->stream) != comm->device)
        fake_misuse("%s was given a stream that is not of its communicator's card", given->name);

    if (fake_nccl_width(given->label.type) == 0 || given->label.op >= ncclAvg)
        return fake_nccl_warn(ncclInvalidArgument, "the stand-in lacks this type or reduction");
    if (given->label.root < 0 || given->label.root >= comm->count || given->peer < 0 ||
        given->peer >= comm->count)
        return fake_nccl_warn(ncclInvalidArgument, "the root or the peer is out of range");

    check_buffer(given, given->source);
    check_buffer(given, given->target);
    return ncclSuccess;
}

/* ---- Transfers ---- */

static size_t size_of(const fake_label *label)
{
    return label->count * fake_nccl_width(label->type);
}

static void add_pair(fake_nccl_operation *operation, const call *given, int peer)
{
    const fake_label *label = &given->label;
    size_t size = size_of(label);
    bool is_root = given->comm->rank == label->root;
    fake_transfer send = {*label, peer, true, given->source, .size = size};
    fake_transfer receive = {*label, peer, false, NULL, .size = size};

    if (label->kind == FAKE_REDUCE) {
        send.size = peer == label->root ? size : 0;
        receive.size = is_root ? size : 0;
    } else if (label->kind == FAKE_REDUCE_SCATTER) {
        send.memory += (size_t)peer * size;
    } else if (label->kind == FAKE_ALLGATHER) {
        receive.memory = given->target + (size_t)peer * size;
    } else if (label->kind == FAKE_BROADCAST) {
        send.size = is_root ? size : 0;
        receive.size = peer == label->root ? size : 0;
        receive.memory = given->target;
    }
    fake_nccl_operation_add(operation, send);
    fake_nccl_operation_add(operation, receive);
}

static void add_transfers(fake_nccl_operation *operation, const call *given)
{
    fake_nccl_kind kind = given->label.kind;
    if (kind == FAKE_POINT_TO_POINT) {
        bool is_send = given->source != NULL;
        fake_nccl_operation_add(operation, (fake_transfer){given->label, given->peer, is_send,
                                                           is_send ? given->source : given->target,
                                                           .size = size_of(&given->label)});
        return;
    }

    for (int peer = 0; peer < given->comm->count; peer++)
        add_pair(operation, given, peer);
    if (kind != FAKE_ALLGATHER && kind != FAKE_BROADCAST)
        operation->reduction = given->target;
}

/* ---- Groups ---- */

static ncclResult_t add_to_group(const call *given, int injected)
{
    ncclResult_t result = check(given);
    if (result != ncclSuccess)
        return result;

    if (!group.operation)
        group.operation = fake_nccl_operation_create(given->name, given->comm, given->stream);
    else if (group.operation->comm != given->comm || group.operation->stream != given->stream ||
             given->label.kind != FAKE_POINT_TO_POINT ||
             group.operation->transfers[0].label.kind != FAKE_POINT_TO_POINT)
        fake_misuse("the stand-in groups only sends and receives, of one communicator and stream");

    add_transfers(group.operation, given);
    if (injected)
        group.operation->injected = injected;
    return ncclSuccess;
}

static ncclResult_t hand_over(fake_nccl_operation *operation)
{
    ncclComm_t comm = operation->comm;
    fake_nccl_enter(comm, "ncclGroupEnd");
    if (operation->injected >= FAKE_NCCL_LATER)
        comm->error = (ncclResult_t)(operation->injected - FAKE_NCCL_LATER);
    operation->is_captured = fake_is_capturing(operation->stream);
    comm->in_graphs += operation->is_captured;
    comm->pending = operation;
    comm->was_polled = false;
    comm->has_job = true;
    fake_nccl_leave(comm);
    return ncclInProgress;
}

static ncclResult_t end_group(void)
{
    if (group.depth == 0)
        return fake_nccl_warn(ncclInvalidUsage, "no group was started");
    if (--group.depth > 0)
        return ncclSuccess;

    fake_nccl_operation *operation = group.operation;
    ncclResult_t failure = group.failure;
    group.operation = NULL;
    group.failure = ncclSuccess;
    if (operation && failure == ncclSuccess)
        return hand_over(operation);

    if (operation)
        fake_nccl_operation_destroy(operation);
    return failure;
}

ncclResult_t ncclGroupStart(void)
{
    int code;
    if (fake_nccl_intercept(__func__, &code))
        return (ncclResult_t)code;

    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    int code;
    if (fake_nccl_intercept(__func__, &code))
        group.failure = (ncclResult_t)code;
    return end_group();
}

/* A call outside a group is a group by itself. */
static ncclResult_t submit(call given)
{
    int code;
    bool is_refused = fake_nccl_intercept(given.name, &code);
    group.depth++;
    fake_nccl_enter(given.comm, given.name);
    ncclResult_t result = is_refused ? (ncclResult_t)code : add_to_group(&given, code);
    fake_nccl_leave(given.comm);

    if (result != ncclSuccess)
        group.failure = result;
    ncclResult_t ending = end_group();
    return result != ncclSuccess ? result : ending;
}

/* ---- Calls ---- */

static void *needed(const void *buffer, size_t count, const char *function)
{
    if (!buffer && count > 0)
        fake_misuse("%s was given no memory", function);
    return (void *)buffer;
}

#define NEEDED(buffer) needed(buffer, count, __func__)

static bool is_rank(ncclComm_t comm, int rank, const char *function)
{
    fake_nccl_enter(comm, function);
    bool is_same = comm->rank == rank;
    fake_nccl_leave(comm);
    return is_same;
}

ncclResult_t ncclAllReduce(const void *source, void *target, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    fake_label label = {count, FAKE_ALLREDUCE, type, op, .root = 0};
    return submit((call){__func__, label, NEEDED(source), NEEDED(target), 0, comm, stream});
}

ncclResult_t ncclReduce(const void *source, void *target, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    fake_label label = {count, FAKE_REDUCE, type, op, .root = root};
    target = is_rank(comm, root, __func__) ? NEEDED(target) : NULL;
    return submit((call){__func__, label, NEEDED(source), target, 0, comm, stream});
}

ncclResult_t ncclReduceScatter(const void *source, void *target, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    fake_label label = {count, FAKE_REDUCE_SCATTER, type, op, .root = 0};
    return submit((call){__func__, label, NEEDED(source), NEEDED(target), 0, comm, stream});
}

ncclResult_t ncclAllGather(const void *source, void *target, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    fake_label label = {count, FAKE_ALLGATHER, type, ncclSum, .root = 0};
    return submit((call){__func__, label, NEEDED(source), NEEDED(target), 0, comm, stream});
}

ncclResult_t ncclBroadcast(const void *source, void *target, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream)
{
    fake_label label = {count, FAKE_BROADCAST, type, ncclSum, .root = root};
    source = is_rank(comm, root, __func__) ? NEEDED(source) : NULL;
    target = NEEDED(target) == source ? NULL : target;
    return submit((call){__func__, label, source, target, 0, comm, stream});
}

ncclResult_t ncclSend(const void *source, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    fake_label label = {count, FAKE_POINT_TO_POINT, type, ncclSum, .root = 0};
    return submit((call){__func__, label, needed(source, 1, __func__), NULL, peer, comm, stream});
}

ncclResult_t ncclRecv(void *target, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    fake_label label = {count, FAKE_POINT_TO_POINT, type, ncclSum, .root = 0};
    return submit((call){__func__, label, NULL, NEEDED(target), peer, comm, stream});
}
