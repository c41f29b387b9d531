/* Where fences go. A GPU finds some faults late, so in a session that has one, what was written
 * since the last fence is *unsettled*: it may yet be claimed. A fence goes into the order before
 * anybody could see such a write, and the order does all the waiting. */
#include "controller/state.h"

void dref_fences_settle(dref_core *core, dref_client *client, const dref_worker *just_lost)
{
    if (!client->unsettled)
        return;

    /* The worker that was just lost is called too, so that the others miss it. */
    dref_command fence = {.op = DREF_OPCODE_FENCE};
    for (int rank = 0; rank < client->size; rank++) {
        const dref_worker *worker = client->seats[rank].worker;
        if (worker->connection || worker == just_lost)
            dref_rankset_add(&fence.on, rank);
    }

    dref_order_insert(core, client, &fence);
    client->unsettled = false;
    client->fenced_at = core->last_sequence;
}

void dref_fences_end_fault(dref_core *core, const dref_place *fault)
{
    dref_client *client = dref_map_get(&core->clients, fault->session);
    if (client && fault->sequence > client->fenced_at)
        dref_fences_settle(core, client, NULL);
}

static void settle_writer(dref_core *core, const dref_client *user, uint64_t reg)
{
    const dref_shared *shared = dref_map_get(&core->shared, reg);
    if (!shared || shared->writer == user->id)
        return;

    dref_client *writer = dref_map_get(&core->clients, shared->writer);
    if (writer && shared->stamp.sequence > writer->fenced_at)
        dref_fences_settle(core, writer, NULL);
}

void dref_fences_precede_run(dref_core *core, dref_client *client, const dref_kept_program *program)
{
    for (size_t i = 0; i < program->capture_count; i++)
        settle_writer(core, client, program->captures[i]);
    client->unsettled = true;
}

void dref_fences_precede(dref_core *core, dref_client *client, const dref_command *command)
{
    if (command->op == DREF_OPCODE_FREE)
        return;

    for (size_t i = 0; i < command->input_count; i++)
        settle_writer(core, client, command->inputs[i].reg);
    for (size_t i = 0; i < command->output_count; i++)
        settle_writer(core, client, command->outputs[i].reg);
    if (command->op == DREF_OPCODE_READ || command->op == DREF_OPCODE_SYNC ||
        command->op == DREF_OPCODE_ROLLBACK || command->op == DREF_OPCODE_TUNE)
        dref_fences_settle(core, client, NULL);

    client->unsettled |= command->op == DREF_OPCODE_CALL || command->op == DREF_OPCODE_COLLECTIVE;
}
