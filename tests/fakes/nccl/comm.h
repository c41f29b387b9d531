/* A communicator of the stand-in. Only non-blocking ones are offered. */
#ifndef DREF_TESTS_FAKES_NCCL_COMM_H
#define DREF_TESTS_FAKES_NCCL_COMM_H

#include "tests/fakes/hooks.h"
#include "tests/fakes/nccl/world.h"

/* What DREF_FAKE_FAIL may give a call of NCCL, beside a code to return at once. */
enum {
    FAKE_NCCL_HANG = 1000,
    FAKE_NCCL_GARBLE = 1001, /* an operation ends well, with a wrong result */
    FAKE_NCCL_LATER = 1010,  /* plus a code: the call is accepted, and that is its async error */
};

struct ncclComm {
    struct ncclComm *next; /* among those that stand */
    atomic_int references; /* the program's, and one for each operation */
    atomic_bool is_in_call;
    atomic_bool aborted;

    ncclUniqueId id;
    fake_world *world; /* NULL if it could not be opened */
    int count;
    int rank;
    int device;
    CUcontext context;
    CUdeviceptr buffer; /* freeing it waits for the device, as NCCL's own buffers do */

    bool joined;
    bool has_job; /* the thread of the latest call is still to be joined */
    ncclResult_t error;
    struct fake_nccl_operation *pending; /* accepted, and not yet on its stream */
    bool was_polled;                     /* since that was accepted */
    uint64_t transfers[FAKE_MAX_RANKS];  /* queued so far, with each rank */
    uint64_t captures[FAKE_MAX_RANKS];   /* of those, the first launches of captured ones */
    atomic_int in_graphs;                /* operations that graphs hold */
};

/* Around each use by the program. They see that it stands, and that one thread uses it. */
void fake_nccl_enter(ncclComm_t comm, const char *function);
void fake_nccl_leave(ncclComm_t comm);

void fake_nccl_release(ncclComm_t comm);

/* True if DREF_FAKE_FAIL has the call return `*out_code` at once. Otherwise that is one of the
 * codes above, or 0. */
bool fake_nccl_intercept(const char *function, int *out_code);

/* Gives `result`, and keeps `warning`, a literal, for ncclGetLastError. */
ncclResult_t fake_nccl_warn(ncclResult_t result, const char *warning);

#endif
