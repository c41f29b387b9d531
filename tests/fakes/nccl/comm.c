/* The life of a communicator. Whatever NCCL does on a thread of its own is done here as late as the
 * program allows: when it asks for the state. */
#include "tests/fakes/nccl/comm.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/config.h"
#include "common/memory.h"
#include "tests/fakes/nccl/operation.h"

enum {
    /* Before it, a call's job lies in its thread's storage, which the next call uses again. */
    FIRST_WITH_OWN_JOBS = NCCL_VERSION(2, 27, 0)
};

static pthread_mutex_t standing_lock = PTHREAD_MUTEX_INITIALIZER;
static ncclComm_t standing;
static _Atomic(const char *) last_warning = "";
static atomic_bool abort_hangs;

/* ---- The library ---- */

static int version(void)
{
    const char *setting = dref_config_text("DREF_FAKE_NCCL_VERSION");
    return setting ? (int)strtol(setting, NULL, 10) : NCCL_VERSION_CODE;
}

ncclResult_t ncclGetVersion(int *out_version)
{
    *out_version = version();
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const words[ncclNumResults] = {
        "no error",         "unhandled cuda error", "unhandled system error", "internal error",
        "invalid argument", "invalid usage",        "remote error",           "in progress",
    };
    return result < ncclNumResults ? words[result] : "unknown result";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return last_warning;
}

ncclResult_t fake_nccl_warn(ncclResult_t result, const char *warning)
{
    last_warning = warning;
    return result;
}

bool fake_nccl_intercept(const char *function, int *out_code)
{
    if (fake_intercept(function, out_code))
        return *out_code < FAKE_NCCL_HANG;

    *out_code = 0;
    return false;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *out_id)
{
    int code;
    if (fake_nccl_intercept(__func__, &code))
        return (ncclResult_t)code;
    return fake_world_make(out_id) ? ncclSuccess : fake_nccl_warn(ncclSystemError, "no memfd");
}

/* ---- Use ---- */

/* With `standing_lock` held. */
static ncclComm_t *link_to(ncclComm_t comm, const char *function)
{
    for (ncclComm_t *link = &standing; *link; link = &(*link)->next) {
        if (*link == comm)
            return link;
    }
    fake_misuse("%s was given a communicator that is aborted, or never was one", function);
}

void fake_nccl_enter(ncclComm_t comm, const char *function)
{
    pthread_mutex_lock(&standing_lock);
    link_to(comm, function);
    if (atomic_exchange(&comm->is_in_call, true))
        fake_misuse("%s was given a communicator that another thread is using", function);
    pthread_mutex_unlock(&standing_lock);
}

void fake_nccl_leave(ncclComm_t comm)
{
    comm->is_in_call = false;
}

void fake_nccl_release(ncclComm_t comm)
{
    if (--comm->references > 0)
        return;

    fake_world_close(comm->world, &comm->id);
    dref_dealloc(comm);
}

/* ---- Joining ---- */

static void check_config(const ncclConfig_t *config)
{
    const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
    if (!config || config->size != fresh.size || config->magic != fresh.magic)
        fake_misuse("a communicator's config was not made by NCCL_CONFIG_INITIALIZER");

    const char *blocking = dref_config_text("NCCL_COMM_BLOCKING");
    if (blocking ? strcmp(blocking, "0") != 0 : config->blocking != 0)
        fake_misuse("a blocking communicator cannot be aborted while a call waits");
    if (getenv("NCCL_COMM_ID"))
        fake_misuse("NCCL_COMM_ID has all communicators meet at one address");
}

static void take_seat(ncclComm_t comm)
{
    fake_seat *seat = &comm->world->seats[comm->rank];
    if (seat->taken)
        fake_misuse("rank %d has joined twice with one id", comm->rank);

    CUuuid card = {0};
    cuDeviceGetUuid(&card, comm->device);
    memcpy(seat->card, card.bytes, sizeof seat->card);
    seat->count = comm->count;
    seat->version = version();
    seat->taken = true;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out_comm, int count, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    int code;
    if (fake_nccl_intercept(__func__, &code))
        return (ncclResult_t)code;

    check_config(config);
    if (fake_current_device() < 0)
        fake_misuse("%s on a thread without a context would take card 0", __func__);
    if (count < 1 || count > FAKE_MAX_RANKS || rank < 0 || rank >= count)
        return fake_nccl_warn(ncclInvalidArgument, "the rank or the count is out of range");

    ncclComm_t comm = dref_calloc(1, sizeof *comm);
    if (!comm)
        return fake_nccl_warn(ncclSystemError, "no memory");

    comm->references = 1;
    comm->has_job = true;
    comm->id = id;
    comm->world = fake_world_open(&id);
    comm->count = count;
    comm->rank = rank;
    comm->device = fake_current_device();
    if (cuCtxGetCurrent(&comm->context) != CUDA_SUCCESS ||
        cuMemAlloc(&comm->buffer, 1) != CUDA_SUCCESS)
        comm->error = fake_nccl_warn(ncclUnhandledCudaError, "no memory on the device");
    else if (code >= FAKE_NCCL_LATER)
        comm->error = (ncclResult_t)(code - FAKE_NCCL_LATER);
    else if (comm->world && code != FAKE_NCCL_HANG)
        take_seat(comm);

    pthread_mutex_lock(&standing_lock);
    comm->next = standing;
    standing = *out_comm = comm;
    pthread_mutex_unlock(&standing_lock);
    return ncclInProgress;
}

static ncclResult_t check_seats(const struct ncclComm *comm)
{
    for (int rank = 0; rank < comm->count; rank++) {
        if (!comm->world || !comm->world->seats[rank].taken)
            return ncclInProgress;
    }

    const fake_seat *seats = comm->world->seats;
    for (int rank = 0; rank < comm->count; rank++) {
        if (seats[rank].count != comm->count || seats[rank].version != version())
            return fake_nccl_warn(ncclInvalidUsage, "the ranks differ in count or version");

        for (int other = 0; other < rank; other++) {
            if (memcmp(seats[rank].card, seats[other].card, sizeof seats->card) == 0)
                return fake_nccl_warn(ncclInvalidUsage, "two ranks are on one card");
        }
    }
    return ncclSuccess;
}

/* ---- State ---- */

/* On the communicator's context, whichever the calling thread has. */
static void in_context(ncclComm_t comm, void (*work)(ncclComm_t comm))
{
    CUcontext before = NULL;
    cuCtxGetCurrent(&before);
    cuCtxSetCurrent(comm->context);
    work(comm);
    cuCtxSetCurrent(before);
}

/* NCCL shows no error until the call in progress is over, so one cannot spill from a capture. */
static void launch_pending(ncclComm_t comm)
{
    if (comm->pending && comm->pending->is_captured && comm->error != ncclSuccess)
        fake_nccl_operation_destroy(comm->pending);
    else if (comm->pending && !fake_nccl_operation_launch(comm->pending))
        comm->error = fake_nccl_warn(ncclUnhandledCudaError, "a kernel could not be launched");
    comm->pending = NULL;
}

static ncclResult_t advance(ncclComm_t comm)
{
    if (comm->error != ncclSuccess)
        return comm->error;

    if (!comm->joined) {
        ncclResult_t state = check_seats(comm);
        comm->joined = state == ncclSuccess;
        return state;
    }
    if (comm->pending && !comm->was_polled) {
        comm->was_polled = true;
        return ncclInProgress;
    }
    if (comm->pending)
        in_context(comm, launch_pending);
    return comm->error;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *out_state)
{
    int code;
    if (fake_nccl_intercept(__func__, &code))
        return (ncclResult_t)code;

    fake_nccl_enter(comm, __func__);
    if (code >= FAKE_NCCL_LATER)
        comm->error = (ncclResult_t)(code - FAKE_NCCL_LATER);
    *out_state = advance(comm);
    fake_nccl_leave(comm);
    return ncclSuccess;
}

static bool is_ready(const struct ncclComm *comm)
{
    return comm->error == ncclSuccess && comm->joined && !comm->pending;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *out_count)
{
    fake_nccl_enter(comm, __func__);
    if (!is_ready(comm))
        fake_misuse("%s came before its communicator was ready", __func__);

    comm->has_job = false;
    *out_count = comm->count;
    fake_nccl_leave(comm);
    return ncclSuccess;
}

/* ---- Aborting ---- */

/* As the process exits, NCCL's runtime unloads its kernels, and waits for the device to do so. */
__attribute__((destructor)) static void unload(void)
{
    while (abort_hangs)
        pause();
}

/* A rank's proxy thread stays for as long as the others are connected to it. */
static void await_other_aborts(const struct ncclComm *comm)
{
    for (int rank = 0; comm->world && comm->joined && rank < comm->count; rank++) {
        while (!comm->world->seats[rank].aborted)
            usleep(1000);
    }
}

/* Work that was accepted may reach the stream even now. As in NCCL, the communicator cannot go
 * until the graphs that hold its operations have. */
static void wind_up(ncclComm_t comm)
{
    launch_pending(comm);
    while (comm->in_graphs > 0)
        usleep(1000);
    if (comm->buffer)
        cuMemFree(comm->buffer);
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    int code;
    if (fake_nccl_intercept(__func__, &code))
        return (ncclResult_t)code;
    if (!comm)
        return ncclSuccess;

    fake_nccl_enter(comm, __func__);
    if (version() < FIRST_WITH_OWN_JOBS && comm->has_job && is_ready(comm))
        fake_misuse("an abort would reset a finished job, which another call may now be using");
    if (code == FAKE_NCCL_HANG) {
        abort_hangs = true;
        for (;;)
            pause();
    }

    pthread_mutex_lock(&standing_lock);
    *link_to(comm, __func__) = comm->next;
    pthread_mutex_unlock(&standing_lock);

    comm->aborted = true;
    if (comm->world)
        comm->world->seats[comm->rank].aborted = true;
    in_context(comm, wind_up);
    if (dref_config_flag("DREF_FAKE_NCCL_LINGER"))
        await_other_aborts(comm);
    fake_nccl_release(comm);
    return ncclSuccess;
}
