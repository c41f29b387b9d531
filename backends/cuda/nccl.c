/* A group is a communicator, the stages of forming it, and the tickets of its unfinished risks. */
#include "backends/cuda/nccl.h"

#include <inttypes.h>
#include <string.h>
#include <sys/queue.h>

#include "backends/cuda/graph.h"
#include "backends/cuda/nccl_comm.h"
#include "backends/cuda/nccl_work.h"
#include "backends/cuda/stream.h"
#include "common/clock.h"
#include "common/config.h"
#include "common/memory.h"
#include "common/text.h"

enum {
    DEFAULT_LIMIT_SECONDS = 120,
    LONGEST_LIMIT_SECONDS = 24 * 60 * 60,
    PROOF_LENGTH = 16,
};

typedef int32_t proof_vector[PROOF_LENGTH];

typedef enum stage {
    JOINING,
    QUEUING_PROOF,
    RUNNING_PROOF,
    PROVED,
} stage;

struct dref_group {
    dref_cuda_device *device;
    LIST_ENTRY(dref_group) link;
    dref_nccl_comm *comm;
    int count;
    int self;

    stage stage;
    int64_t stage_start;
    dref_memory *proof; /* one vector, summed in place */
    CUevent proof_done;

    /* The latest risks, indexed by their numbers modulo the size. */
    uint64_t tickets[DREF_MAX_RISKS];
    uint64_t risk_count;
    uint64_t judged_count;
};

struct dref_cuda_nccl {
    const dref_nccl_library *library;
    int64_t limit_ns; /* for each stage, and for an abort */
    LIST_HEAD(, dref_group) groups;
};

/* ---- Work ---- */

/* Fails the risks that are unfinished, if the group is broken. */
static void judge(dref_group *group)
{
    dref_cuda_device *device = group->device;
    while (group->judged_count < group->risk_count &&
           group->tickets[group->judged_count % DREF_MAX_RISKS] <= device->base.finished)
        group->judged_count++;
    if (group->judged_count == group->risk_count)
        return;

    dref_nccl_comm_poll(group->comm);
    const dref_error *cause = dref_nccl_comm_cause(group->comm);
    while (cause && group->judged_count < group->risk_count)
        dref_cuda_risk_fail(device, group->tickets[group->judged_count++ % DREF_MAX_RISKS], cause);
}

static void watch(void *context)
{
    struct dref_cuda_nccl *nccl = context;
    dref_group *group;
    LIST_FOREACH (group, &nccl->groups, link)
        judge(group);
}

/* False if the group is broken. Otherwise the call may still be in progress. */
static bool call(dref_group *group, const dref_group_work *work)
{
    dref_cuda_device *device = group->device;
    ncclComm_t handle = dref_nccl_comm_enter(group->comm);
    if (handle)
        dref_nccl_comm_leave(group->comm,
                             dref_nccl_call(device->nccl->library, handle, device->stream, work));
    return handle != NULL;
}

static dref_status transfer(dref_group *group, const dref_group_work *work, dref_error *err)
{
    DREF_TRY(dref_nccl_pack(group->device, work, err));
    DREF_TRY(dref_cuda_enqueue(group->device, err));
    if (call(group, work))
        dref_nccl_comm_flush(group->comm);
    return dref_nccl_unpack(group->device, work, err);
}

void dref_cuda_group_add_risk(dref_group *group)
{
    judge(group);
    group->tickets[group->risk_count++ % DREF_MAX_RISKS] = group->device->base.last_risk;
}

static dref_status queue(dref_group *group, const dref_group_work *work, dref_error *err)
{
    dref_cuda_device *device = group->device;
    if (work->is_followed)
        return transfer(group, work, err);

    DREF_TRY(dref_cuda_risk_begin(device, NULL, err));
    dref_status status = transfer(group, work, err);
    dref_status ending = dref_cuda_risk_end(device, status == DREF_OK ? err : NULL);
    if (ending == DREF_OK)
        dref_cuda_group_add_risk(group);
    return status != DREF_OK ? status : ending;
}

dref_status dref_cuda_group_capture(dref_group *group, const dref_group_work *work, dref_error *err)
{
    dref_cuda_device *device = group->device;
    DREF_TRY(dref_nccl_pack(device, work, err));
    DREF_TRY(dref_cuda_enqueue(device, err));

    ncclComm_t handle = dref_nccl_comm_enter(group->comm);
    if (handle)
        dref_nccl_comm_leave_settled(
            group->comm, dref_nccl_call(device->nccl->library, handle, device->stream, work));

    const dref_error *cause = dref_nccl_comm_cause(group->comm);
    return cause ? dref_error_copy(err, cause) : dref_nccl_unpack(device, work, err);
}

void dref_cuda_group_give_up(dref_group *group, const dref_error *cause)
{
    dref_nccl_comm_give_up(group->comm, cause);
}

const dref_error *dref_cuda_group_cause(const dref_group *group)
{
    return dref_nccl_comm_cause(group->comm);
}

/* ---- Forming ---- */

static dref_status name_stage(const dref_group *group, dref_status status, dref_error *err)
{
    if (status != DREF_OK)
        dref_error_prefix(err, "NCCL failed at %s a communicator of %d",
                          group->stage == JOINING ? "joining" : "proving", group->count);
    return status;
}

static dref_status invite(dref_backend *backend, dref_invitation *out_invitation, dref_error *err)
{
    dref_cuda_device *device = dref_cuda_device_of(backend);
    DREF_TRY(dref_cuda_select(device, err));

    ncclUniqueId id;
    ncclResult_t result = device->nccl->library->ncclGetUniqueId(&id);
    if (result == ncclSuccess) {
        memcpy(out_invitation, &id, sizeof id);
        return DREF_OK;
    }

    dref_status status = dref_nccl_fail(device->nccl->library, result, err);
    dref_error_prefix(err, "NCCL failed at making a communicator's id");
    return status;
}

static void discard_proof(dref_group *group)
{
    dref_cuda_device *device = group->device;
    if (group->proof)
        device->base.ops->release(&device->base, group->proof, sizeof(proof_vector));
    if (group->proof_done && dref_cuda_select(device, NULL) == DREF_OK)
        device->cu->cuEventDestroy(group->proof_done);
    group->proof = NULL;
    group->proof_done = NULL;
}

static bool abort_group(dref_group *group, const dref_error *cause)
{
    return dref_nccl_comm_abort(group->comm, cause);
}

static bool is_broken(const dref_group *group)
{
    return dref_nccl_comm_cause(group->comm) != NULL;
}

/* ncclCommDestroy would wait for the other members, who may never call it. */
static void dismiss(dref_group *group)
{
    dref_error cause;
    dref_error_set(&cause, DREF_CANCELLED, "the group is no longer needed");
    abort_group(group, &cause);
}

static void destroy(dref_group *group)
{
    dismiss(group);
    judge(group);
    dref_cuda_graphs_forget(group->device, group);
    dref_nccl_comm_destroy(group->comm);
    discard_proof(group);
    LIST_REMOVE(group, link);
    dref_dealloc(group);
}

static dref_status create(dref_backend *backend, const dref_group_config *config,
                          dref_group **out_group, dref_error *err)
{
    *out_group = NULL;
    dref_cuda_device *device = dref_cuda_device_of(backend);
    struct dref_cuda_nccl *nccl = device->nccl;
    DREF_TRY(dref_cuda_select(device, err));

    dref_group *group = dref_calloc(1, sizeof *group);
    if (!group)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a group");

    group->device = device;
    group->count = config->count;
    group->self = config->self;
    group->stage_start = dref_clock_ns();
    dref_status status =
        dref_nccl_comm_create(device, nccl->library, config, nccl->limit_ns, &group->comm, err);
    if (name_stage(group, status, err) != DREF_OK) {
        dref_dealloc(group);
        return status;
    }

    LIST_INSERT_HEAD(&nccl->groups, group, link);
    *out_group = group;
    return DREF_OK;
}

/* It differs by member and by place, so that a part that is missing or misplaced shows. */
static int32_t proof_term(int member, int place)
{
    return (member + 1) * (member + place + 1);
}

static dref_status start_proof(dref_group *group, dref_error *err)
{
    dref_cuda_device *device = group->device;
    dref_backend *backend = &device->base;
    proof_vector terms;
    for (int place = 0; place < PROOF_LENGTH; place++)
        terms[place] = proof_term(group->self, place);

    DREF_TRY(backend->ops->alloc(backend, sizeof terms, &group->proof, err));
    DREF_TRY(backend->ops->write(backend, group->proof, 0, terms, sizeof terms, err));
    DREF_TRY(dref_cuda_enqueue(device, err));
    DREF_TRY(dref_cuda_check(device,
                             device->cu->cuEventCreate(&group->proof_done, CU_EVENT_DISABLE_TIMING),
                             "making an event", err));

    call(group, &(dref_group_work){.pattern = DREF_GROUP_ALLREDUCE,
                                   .size = sizeof terms,
                                   .dtype = DREF_I32,
                                   .op = DREF_SUM,
                                   .source = group->proof,
                                   .target = group->proof});
    return DREF_OK;
}

static dref_status prove(dref_group *group, dref_error *err)
{
    group->stage = QUEUING_PROOF;
    group->stage_start = dref_clock_ns();
    return name_stage(group, start_proof(group, err), err);
}

static dref_status check_proof(dref_group *group, dref_error *err)
{
    dref_backend *backend = &group->device->base;
    proof_vector sums;
    DREF_TRY(backend->ops->read(backend, group->proof, 0, sums, sizeof sums, err));

    for (int place = 0; place < PROOF_LENGTH; place++) {
        int32_t expected = 0;
        for (int member = 0; member < group->count; member++)
            expected += proof_term(member, place);
        if (sums[place] != expected)
            return dref_fail(err, DREF_UNAVAILABLE, "a sum came out as %" PRId32 ", not %" PRId32,
                             sums[place], expected);
    }
    return DREF_OK;
}

/* No call of NCCL is in progress. */
static dref_status advance_proof(dref_group *group, dref_error *err)
{
    dref_cuda_device *device = group->device;
    if (group->stage == QUEUING_PROOF) {
        group->stage = RUNNING_PROOF;
        return dref_cuda_check(device, device->cu->cuEventRecord(group->proof_done, device->stream),
                               "recording an event", err);
    }

    CUresult result = device->cu->cuEventQuery(group->proof_done);
    if (result == CUDA_ERROR_NOT_READY)
        return DREF_OK;
    DREF_TRY(dref_cuda_check(device, result, "waiting for the sum", err));
    DREF_TRY(check_proof(group, err));

    discard_proof(group);
    dref_nccl_comm_arm(group->comm);
    group->stage = PROVED;
    return DREF_OK;
}

static dref_status advance(dref_group *group, bool *out_done, dref_error *err)
{
    DREF_TRY(dref_cuda_select(group->device, err));
    if (dref_nccl_comm_poll(group->comm)) {
        if (group->stage != JOINING)
            DREF_TRY(advance_proof(group, err));
        *out_done = group->stage == JOINING || group->stage == PROVED;
    }
    if (*out_done)
        return DREF_OK;

    const dref_error *cause = dref_nccl_comm_cause(group->comm);
    if (cause)
        return dref_error_copy(err, cause);

    int64_t limit_ns = group->device->nccl->limit_ns;
    if (dref_clock_ns() - group->stage_start > limit_ns)
        return dref_fail(err, DREF_TIMEOUT, "it did not end within %" PRId64 " s",
                         limit_ns / DREF_SECOND);

    dref_cuda_pause(group->stage_start);
    return DREF_OK;
}

static dref_status poll_stage(dref_group *group, bool *out_done, dref_error *err)
{
    *out_done = false;
    return name_stage(group, advance(group, out_done, err), err);
}

/* ---- The device's part ---- */

static const dref_group_ops group_ops = {
    .invite = invite,
    .create = create,
    .prove = prove,
    .poll = poll_stage,
    .destroy = destroy,
    .abort = abort_group,
    .is_broken = is_broken,
    .can_reduce = dref_nccl_can_reduce,
    .prepare = dref_nccl_prepare,
    .queue = queue,
};

dref_status dref_cuda_nccl_init(dref_cuda_device *device, dref_error *err)
{
    const dref_nccl_library *library = dref_nccl_open();
    if (!library)
        return DREF_OK;

    int64_t seconds = DEFAULT_LIMIT_SECONDS;
    const char *setting = dref_config_text("DREF_NCCL_TIMEOUT");
    if (setting)
        DREF_TRY(dref_config_integer("DREF_NCCL_TIMEOUT", setting, 1, LONGEST_LIMIT_SECONDS,
                                     &seconds, err));

    device->nccl = dref_calloc(1, sizeof *device->nccl);
    if (!device->nccl)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for NCCL's groups");

    device->nccl->library = library;
    device->nccl->limit_ns = seconds * DREF_SECOND;
    device->base.groups = &group_ops;
    dref_cuda_stream_watch(device, watch, device->nccl);
    return DREF_OK;
}

void dref_cuda_nccl_fini(dref_cuda_device *device)
{
    if (!device->nccl)
        return;

    /* One abort may have to wait for another, so all start before any is waited for. */
    dref_group *group;
    LIST_FOREACH (group, &device->nccl->groups, link)
        dismiss(group);
    for (dref_group *next = LIST_FIRST(&device->nccl->groups); (group = next);) {
        next = LIST_NEXT(group, link);
        destroy(group);
    }

    dref_cuda_stream_watch(device, NULL, NULL);
    dref_dealloc(device->nccl);
    device->nccl = NULL;
}

void dref_cuda_nccl_version(char *text, size_t size)
{
    const dref_nccl_library *library = dref_nccl_open();
    text[0] = '\0';
    if (library)
        dref_text_format(text, size, "%d.%d.%d", library->version / 10000,
                         library->version / 100 % 100, library->version % 100);
}
