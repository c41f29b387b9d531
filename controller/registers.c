/* The lives of registers. The controller is the authority: a client says what it does with its own
 * references, and workers are told only when a register is really made or freed. */
#include <inttypes.h>

#include "common/memory.h"
#include "controller/state.h"

enum {
    LEASE_SIZE = 1 << 16
};

/* A hold counts the client's own references in its low bits, and its programs' above them. */
#define PROGRAM_REFERENCE (UINT64_C(1) << 48)

/* A client is always one lease ahead, so that it never waits for ids. */
void dref_registers_lease(dref_core *core, dref_client *client)
{
    client->lease = client->next_lease;
    client->next_lease = (dref_lease){.first = core->last_reg + 1, .count = LEASE_SIZE};
    core->last_reg += LEASE_SIZE;
    dref_core_send(core, client->connection,
                   &(dref_message){.kind = DREF_MESSAGE_LEASE, .lease = client->next_lease});
}

static bool covers(const dref_lease *lease, uint64_t reg)
{
    return reg >= lease->first && reg - lease->first < lease->count;
}

static dref_status make(dref_core *core, dref_client *client, uint64_t reg, dref_error *err)
{
    if (covers(&client->next_lease, reg))
        dref_registers_lease(core, client);
    if (!covers(&client->lease, reg))
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "register id %" PRIu64 " is not the session's to use, or has been used",
                         reg);

    /* A client refuses this itself, and keeps its session, unless it has lost count. */
    if (client->holds.count >= core->config.quotas.registers)
        return dref_fail_registers(err, core->config.quotas.registers);

    dref_map_entry *hold = dref_map_insert(&client->holds, reg);
    if (!hold)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "the controller has no memory for a register");

    hold->count = 1;
    client->lease.count -= reg + 1 - client->lease.first;
    client->lease.first = reg + 1;
    return DREF_OK;
}

dref_status dref_registers_share(dref_core *core, uint64_t reg, dref_worker *const *workers,
                                 size_t worker_count, dref_shared **out_shared, dref_error *err)
{
    dref_shared *shared = dref_malloc(sizeof *shared + worker_count * sizeof(dref_worker *));
    if (!shared || !dref_map_put(&core->shared, reg, shared)) {
        dref_dealloc(shared);
        return dref_fail(err, DREF_OUT_OF_MEMORY, "the controller has no memory for a name");
    }

    *shared = (dref_shared){.reg = reg, .references = 1, .worker_count = worker_count};
    for (size_t rank = 0; rank < worker_count; rank++) {
        shared->workers[rank] = workers[rank];
        workers[rank]->users++;
    }
    *out_shared = shared;
    return DREF_OK;
}

int dref_shared_rank(const dref_shared *shared, const dref_worker *worker)
{
    for (size_t rank = 0; rank < shared->worker_count; rank++) {
        if (shared->workers[rank] == worker)
            return (int)rank;
    }
    return -1;
}

bool dref_registers_unshare(dref_core *core, uint64_t reg)
{
    dref_shared *shared = dref_map_get(&core->shared, reg);
    if (!shared)
        return true;
    if (--shared->references > 0)
        return false;

    for (size_t rank = 0; rank < shared->worker_count; rank++)
        shared->workers[rank]->users--;
    dref_dealloc(dref_map_remove(&core->shared, reg));
    return true;
}

static dref_map_entry *own_hold(const dref_client *client, uint64_t reg)
{
    dref_map_entry *hold = dref_map_find(&client->holds, reg);
    return hold && hold->count % PROGRAM_REFERENCE > 0 ? hold : NULL;
}

bool dref_registers_is_held(const dref_client *client, uint64_t reg)
{
    return own_hold(client, reg) != NULL;
}

/* Gives up one reference. True if that was the register's last anywhere. */
static bool release(dref_core *core, dref_client *client, dref_map_entry *hold, uint64_t reference)
{
    if (!hold)
        return false;

    hold->count -= reference;
    if (hold->count > 0)
        return false;

    uint64_t reg = hold->key;
    dref_map_remove(&client->holds, reg);
    return dref_registers_unshare(core, reg);
}

void dref_registers_capture(dref_client *client, uint64_t reg)
{
    dref_map_find(&client->holds, reg)->count += PROGRAM_REFERENCE;
}

bool dref_registers_uncapture(dref_core *core, dref_client *client, uint64_t reg)
{
    return release(core, client, dref_map_find(&client->holds, reg), PROGRAM_REFERENCE);
}

/* A rollback that lacks a member fails, so it must not cost a late one its heirloom. Workers judge
 * alike, at the same place in the order. */
static bool is_vain(const dref_client *client, const dref_command *command)
{
    for (int rank = 0; command->op == DREF_OPCODE_ROLLBACK && rank < client->size; rank++) {
        if (!client->seats[rank].worker->connection && dref_command_is_on(command, rank))
            return true;
    }
    return false;
}

void dref_registers_stamp_one(dref_core *core, dref_client *client, uint64_t reg)
{
    dref_shared *shared = dref_map_get(&core->shared, reg);
    if (!shared)
        return;

    shared->stamp = (dref_moment){core->config.started, core->last_sequence};
    shared->writer = client->id;
    shared->spoiled = false;
    client->last_visible = core->last_sequence;
}

void dref_registers_stamp(dref_core *core, dref_client *client, const dref_command *command)
{
    if (is_vain(client, command))
        return;

    size_t count;
    const dref_operand *changed = dref_command_changes(command, &count);

    for (size_t i = 0; i < count; i++) {
        if (changed[i].use == DREF_USE_BORROW)
            dref_registers_stamp_one(core, client, changed[i].reg);
    }
}

static bool mark_stale(const dref_client *client, dref_operand *operands, size_t count)
{
    bool changed = false;
    for (dref_operand *operand = operands; count > 0; operand++, count--) {
        if (operand->reg && operand->use != DREF_USE_FRESH && !own_hold(client, operand->reg)) {
            operand->use = DREF_USE_STALE;
            changed = true;
        }
    }
    return changed;
}

dref_status dref_registers_track(dref_core *core, dref_client *client, dref_command *command,
                                 bool *out_changed, dref_error *err)
{
    *out_changed = mark_stale(client, command->inputs, command->input_count);
    *out_changed |= mark_stale(client, command->outputs, command->output_count);
    if (command->op == DREF_OPCODE_RECORD)
        *out_changed |= mark_stale(client, command->record.captures, command->record.capture_count);

    for (size_t i = 0; i < command->output_count; i++) {
        if (command->outputs[i].use == DREF_USE_FRESH)
            DREF_TRY(make(core, client, command->outputs[i].reg, err));
    }

    for (size_t i = 0; i < command->input_count; i++) {
        dref_operand *input = &command->inputs[i];
        if (input->use == DREF_USE_LAST &&
            !release(core, client, own_hold(client, input->reg), 1)) {
            input->use = DREF_USE_BORROW;
            *out_changed = true;
        }
    }
    return DREF_OK;
}
