#include "tests/fakes/nccl/operation.h"

#include <string.h>

#include "common/config.h"
#include "common/memory.h"
#include "tests/fakes/nccl/arithmetic.h"

enum {
    GARBAGE = 0x5b
};

static void *insist(void *memory)
{
    if (!memory)
        fake_misuse("the stand-in for NCCL has run out of memory");
    return memory;
}

fake_nccl_operation *fake_nccl_operation_create(const char *name, ncclComm_t comm, CUstream stream)
{
    fake_nccl_operation *operation = insist(dref_calloc(1, sizeof *operation));
    operation->name = name;
    operation->comm = comm;
    operation->stream = stream;
    comm->references++;
    return operation;
}

void fake_nccl_operation_add(fake_nccl_operation *operation, fake_transfer transfer)
{
    if (operation->count == FAKE_MAX_TRANSFERS)
        fake_misuse("the stand-in for NCCL takes %d calls in a group", FAKE_MAX_TRANSFERS);

    if (!transfer.is_send)
        transfer.arrived = insist(dref_malloc(transfer.size));
    operation->transfers[operation->count++] = transfer;
}

void fake_nccl_operation_destroy(void *state)
{
    fake_nccl_operation *operation = state;
    for (int i = 0; i < operation->count; i++)
        dref_dealloc(operation->transfers[i].arrived);
    operation->comm->in_graphs -= operation->is_captured;
    fake_nccl_release(operation->comm);
    dref_dealloc(operation);
}

/* ---- Transfers. Each function is true once its transfer needs its channel no more. ---- */

static bool send_some(fake_transfer *transfer, fake_channel *channel)
{
    const size_t label_size = sizeof transfer->label;
    if (transfer->moved == label_size + transfer->size)
        return true;

    if (transfer->moved < label_size)
        transfer->moved += fake_channel_write(channel, (char *)&transfer->label + transfer->moved,
                                              label_size - transfer->moved);
    if (transfer->moved >= label_size && transfer->size > 0) {
        const char *bytes = fake_view(transfer->memory, transfer->size);
        size_t sent = transfer->moved - label_size;
        if (bytes)
            transfer->moved += fake_channel_write(channel, bytes + sent, transfer->size - sent);
    }

    transfer->end = channel->written;
    return transfer->moved == label_size + transfer->size;
}

static bool receive_some(fake_transfer *transfer, fake_channel *channel)
{
    fake_label label;
    if (transfer->moved == 0) {
        if (!fake_channel_peek(channel, &label, sizeof label) ||
            memcmp(&label, &transfer->label, sizeof label) != 0)
            return false;
        transfer->moved = fake_channel_read(channel, &label, sizeof label);
    }

    size_t received = transfer->moved - sizeof label;
    transfer->moved +=
        fake_channel_read(channel, transfer->arrived + received, transfer->size - received);
    return transfer->moved == sizeof label + transfer->size;
}

/* Transfers take turns on a channel, in the order of their calls. True when all are done. */
static bool move(fake_nccl_operation *operation)
{
    fake_world *world = operation->comm->world;
    int rank = operation->comm->rank;
    bool is_busy[FAKE_MAX_RANKS][2] = {0};
    bool all_done = true;

    for (int i = 0; i < operation->count; i++) {
        fake_transfer *transfer = &operation->transfers[i];
        fake_channel *outgoing = &world->channels[rank][transfer->peer];
        bool *busy = &is_busy[transfer->peer][transfer->is_send];
        if (!*busy)
            *busy = transfer->is_send
                        ? !send_some(transfer, outgoing)
                        : !receive_some(transfer, &world->channels[transfer->peer][rank]);
        all_done &= !*busy && (!transfer->is_send || outgoing->read >= transfer->end);
    }
    return all_done;
}

/* ---- Results. Nothing is written before the end, so the source may be the target. ---- */

static void store(const char *memory, const char *bytes, size_t size, bool is_garbled)
{
    char *target = memory && size > 0 ? fake_view(memory, size) : NULL;
    if (target && is_garbled)
        memset(target, GARBAGE, size);
    else if (target)
        memcpy(target, bytes, size);
}

static void finish(fake_nccl_operation *operation, bool is_garbled)
{
    /* NCCL's order of terms is its own, so this one is not the obvious. */
    fake_transfer *total = NULL;
    for (int i = operation->count - 1; i >= 0; i--) {
        fake_transfer *transfer = &operation->transfers[i];
        if (transfer->is_send)
            continue;

        store(transfer->memory, transfer->arrived, transfer->size, is_garbled);
        if (!operation->reduction)
            continue;
        if (!total)
            total = transfer;
        else if (!is_garbled)
            fake_nccl_combine(total->arrived, transfer->arrived, total->label.count,
                              total->label.type, total->label.op);
    }

    if (total)
        store(operation->reduction, total->arrived, total->size, is_garbled);
}

/* ---- On the stream ---- */

/* An aborted kernel stops waiting but goes on sending, so its peers may well finish. */
static bool is_spilled_on(const fake_nccl_operation *operation)
{
    bool any_aborted = false;
    for (int i = 0; i < operation->count; i++)
        any_aborted |= operation->comm->world->seats[operation->transfers[i].peer].aborted;
    return any_aborted && dref_config_flag("DREF_FAKE_NCCL_SPILL");
}

static bool run(void *state)
{
    fake_nccl_operation *operation = state;
    ncclComm_t comm = operation->comm;
    if (comm->aborted || is_spilled_on(operation)) {
        finish(operation, true);
        return true;
    }
    if (operation->injected == FAKE_NCCL_HANG)
        return false;

    for (int i = 0; !operation->has_started && i < operation->count; i++)
        comm->world->channels[comm->rank][operation->transfers[i].peer].started++;
    operation->has_started = true;
    if (!move(operation))
        return false;

    finish(operation, operation->injected == FAKE_NCCL_GARBLE);
    return true;
}

static bool is_awaited(void *state)
{
    const fake_nccl_operation *operation = state;
    const struct ncclComm *comm = operation->comm;
    for (int i = 0; i < operation->count; i++) {
        int peer = operation->transfers[i].peer;
        if (comm->world->channels[peer][comm->rank].started > operation->transfers_before[peer])
            return true;
    }
    return comm->aborted;
}

static void count_transfers(fake_nccl_operation *operation)
{
    ncclComm_t comm = operation->comm;
    memcpy(operation->transfers_before, comm->transfers, sizeof comm->transfers);
    for (int i = 0; i < operation->count; i++)
        comm->transfers[operation->transfers[i].peer]++;
}

static void number_capture(fake_nccl_operation *captured)
{
    uint64_t *captures = captured->comm->captures;
    uint64_t numbers[FAKE_MAX_RANKS] = {0};
    for (int i = 0; i < captured->count; i++) {
        fake_transfer *transfer = &captured->transfers[i];
        if (!numbers[transfer->peer])
            numbers[transfer->peer] = ++captures[transfer->peer];
        transfer->label.capture = numbers[transfer->peer];
    }
}

static void *copy_operation(const void *state)
{
    fake_nccl_operation *captured = (fake_nccl_operation *)state;
    if (!captured->transfers[0].label.capture)
        number_capture(captured);

    fake_nccl_operation *copy = fake_nccl_operation_create(captured->name, captured->comm, NULL);
    copy->injected = captured->injected;
    copy->reduction = captured->reduction;
    for (int i = 0; i < captured->count; i++)
        fake_nccl_operation_add(copy, captured->transfers[i]);
    count_transfers(copy);
    return copy;
}

bool fake_nccl_operation_launch(fake_nccl_operation *operation)
{
    if (operation->is_captured != fake_is_capturing(operation->stream))
        fake_misuse("a capture began or ended while %s was in progress", operation->name);

    if (!operation->is_captured)
        count_transfers(operation);

    fake_operation kernel = {
        operation->name, run, is_awaited, fake_nccl_operation_destroy, operation, copy_operation};
    if (fake_enqueue(operation->stream, &kernel) == CUDA_SUCCESS)
        return true;

    fake_nccl_operation_destroy(operation);
    return false;
}
