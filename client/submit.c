#include "client/submit.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/functions.h"

dref_reg dref_options_output(const dref_options *options, size_t index)
{
    if (!options)
        return 0;
    if (options->outs && options->outs[index])
        return options->outs[index];
    return index == 0 ? options->out : 0;
}

dref_status dref_options_apply(const dref_session *session, const dref_options *options,
                               dref_command *command, dref_error *err)
{
    if (!options)
        return DREF_OK;
    if (options->on && options->on_count == 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "no rank was chosen to take part");

    for (size_t i = 0; options->on && i < options->on_count; i++) {
        int rank = options->on[i];
        if (rank < 0 || rank >= dref_num_workers(session))
            return dref_fail(err, DREF_INVALID_ARGUMENT, "there is no rank %d among %d workers",
                             rank, dref_num_workers(session));
        dref_rankset_add(&command->on, rank);
    }

    /* The end of a long path says the most. */
    if (options->file) {
        size_t length = strlen(options->file);
        command->file = options->file + length - DREF_MIN_OF(length, (size_t)DREF_MAX_SOURCE);
        command->line = options->line;
    }
    return DREF_OK;
}

dref_status dref_split_check(const dref_split *split, dref_error *err)
{
    if (split && split->sizes && split->size_count == 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "the list of sizes is empty");
    return DREF_OK;
}

dref_status dref_path_anchor(const char *path, dref_path *out_path, dref_error *err)
{
    if (!path || !*path)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "the path is empty");

    dref_path folder = {""};
    if (path[0] != '/' && !getcwd(folder.text, sizeof folder.text))
        return dref_fail_errno(err, errno, "cannot find the folder that '%s' starts at", path);

    int length = snprintf(out_path->text, sizeof out_path->text, "%s%s%s", folder.text,
                          path[0] == '/' ? "" : "/", path);
    if (length < 0 || length > DREF_MAX_PATH)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "a path has at most %d bytes", DREF_MAX_PATH);
    return DREF_OK;
}

static bool can_send(const dref_session *session, const dref_command *command)
{
    return session->credit > 0 &&
           session->leases[0].count + session->leases[1].count >= command->output_count;
}

static void assign_ids(dref_lease *leases, dref_command *command)
{
    for (size_t i = 0; i < command->output_count; i++) {
        if (command->outputs[i].use != DREF_USE_FRESH)
            continue;

        dref_lease *lease = leases[0].count > 0 ? &leases[0] : &leases[1];
        command->outputs[i].reg = lease->first++;
        lease->count--;
    }
}

dref_status dref_submit(dref_session *session, dref_message *message, dref_wait *wait,
                        dref_error *err)
{
    dref_command *command = &message->command;
    while (wait && !can_send(session, command))
        DREF_TRY(dref_session_wait(session, wait, err));

    DREF_TRY(dref_session_check(session, err));
    if (session->size == 0 && command->op != DREF_OPCODE_SYNC && command->op != DREF_OPCODE_FREE)
        return dref_fail(err, DREF_UNAVAILABLE,
                         "the session has no workers: none was in service at %s when it began",
                         session->url);

    dref_lease leases[2] = {session->leases[0], session->leases[1]};
    size_t size;
    assign_ids(leases, command);
    DREF_TRY(dref_command_check(command, session->size, err));
    DREF_TRY(dref_link_queue(session->link, message, &size, err));

    memcpy(session->leases, leases, sizeof leases);
    session->credit -= dref_command_cost(command, size);
    dref_functions_follow(session, command);
    if (command->request)
        dref_link_flush(session->link);
    else
        dref_link_flush_soon(session->link);
    return DREF_OK;
}

dref_status dref_submit_making(dref_session *session, dref_command command,
                               const dref_options *options, dref_reg *out_reg, dref_error *err)
{
    dref_operand output = dref_operand_of_output(dref_options_output(options, 0));
    if (!out_reg && !output.reg)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "out_reg is NULL");

    DREF_TRY(dref_options_apply(session, options, &command, err));
    DREF_TRY(dref_session_enter(session, err));

    dref_message making = dref_command_message(command);
    making.command.outputs = &output;
    making.command.output_count = 1;
    dref_status status = dref_submit(session, &making, &(dref_wait){.timeout = DREF_FOREVER}, err);
    if (status == DREF_OK && out_reg)
        *out_reg = output.reg;
    return dref_session_leave(session, status);
}
