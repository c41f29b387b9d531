/* What one kernel of NCCL would do: a collective, or a group of sends and receives.
 *
 * Both are lists of transfers. A transfer is a label and then bytes, and a collective has one each
 * way with every rank, even if it has no bytes for it. A receiver takes nothing under a label that
 * differs from its own, and a sender is done only when all is taken. So any mismatch blocks.
 *
 * All ranks must launch the graphs of one capture. So a captured transfer is numbered at its first
 * launch, and the number is part of its label. */
#ifndef DREF_TESTS_FAKES_NCCL_OPERATION_H
#define DREF_TESTS_FAKES_NCCL_OPERATION_H

#include "tests/fakes/nccl/comm.h"

enum {
    FAKE_MAX_TRANSFERS = 4 * FAKE_MAX_RANKS
};

typedef enum fake_nccl_kind {
    FAKE_POINT_TO_POINT,
    FAKE_ALLREDUCE,
    FAKE_REDUCE,
    FAKE_REDUCE_SCATTER,
    FAKE_ALLGATHER,
    FAKE_BROADCAST,
} fake_nccl_kind;

/* It has no padding, so that two can be compared as bytes. */
typedef struct fake_label {
    uint64_t count;
    fake_nccl_kind kind;
    ncclDataType_t type;
    ncclRedOp_t op;
    int root;
    uint64_t capture; /* 0 unless it is a graph's */
} fake_label;

typedef struct fake_transfer {
    fake_label label;
    int peer;
    bool is_send;
    const char *memory; /* on the device; a receive without it is a term of a reduction */
    size_t size;

    size_t moved; /* of the label, and then of the bytes */
    uint64_t end; /* for a send: its channel's count once all is written */
    char *arrived;
} fake_transfer;

typedef struct fake_nccl_operation {
    const char *name;
    ncclComm_t comm;
    CUstream stream;
    int injected;    /* FAKE_NCCL_HANG, FAKE_NCCL_GARBLE or 0 */
    char *reduction; /* where the terms' reduction goes, or NULL */

    bool is_captured; /* its call came during a capture, so only copies of it run */
    bool has_started;
    uint64_t transfers_before[FAKE_MAX_RANKS]; /* the communicator's, with each rank */
    int count;
    fake_transfer transfers[FAKE_MAX_TRANSFERS];
} fake_nccl_operation;

/* It holds a reference to `comm`. */
fake_nccl_operation *fake_nccl_operation_create(const char *name, ncclComm_t comm, CUstream stream);
void fake_nccl_operation_add(fake_nccl_operation *operation, fake_transfer transfer);
void fake_nccl_operation_destroy(void *operation);

/* Puts it on its stream, and takes it over even if that fails. */
bool fake_nccl_operation_launch(fake_nccl_operation *operation);

#endif
