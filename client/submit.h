/* Turning a caller's arguments into a command, and sending it. */
#ifndef DREF_CLIENT_SUBMIT_H
#define DREF_CLIENT_SUBMIT_H

#include "client/session.h"

static inline dref_message dref_command_message(dref_command command)
{
    return (dref_message){.kind = DREF_MESSAGE_COMMAND, .command = command};
}

static inline dref_operand dref_operand_of_arg(dref_arg arg)
{
    if (!arg.reg)
        return (dref_operand){.scalar = arg.scalar};
    return (dref_operand){.reg = arg.reg, .use = arg.last ? DREF_USE_LAST : DREF_USE_BORROW};
}

/* An existing register; or, for 0, a fresh one, which gets its id when the command is sent. */
static inline dref_operand dref_operand_of_output(dref_reg reg)
{
    return (dref_operand){.reg = reg, .use = reg ? DREF_USE_BORROW : DREF_USE_FRESH};
}

/* The register that `options`, which may be NULL, choose for output `index`, or 0. */
dref_reg dref_options_output(const dref_options *options, size_t index);

/* For where a rank's place among those that take part decides what it gets. */
dref_status dref_options_check_order(const dref_options *options, dref_error *err);

/* Sets the ranks and source of a command that has its other members. Needs no lock. */
dref_status dref_options_apply(const dref_session *session, const dref_options *options,
                               dref_command *command, dref_error *err);

/* These accept NULL, and check what can be checked without a tensor. */
dref_status dref_split_check(const dref_split *split, dref_error *err);
dref_status dref_placement_check(const dref_placement *placement, dref_error *err);

typedef struct dref_path {
    char text[DREF_MAX_PATH + 1];
} dref_path;

/* Makes `path` absolute, since a worker's folder is not its client's. */
dref_status dref_path_anchor(const char *path, dref_path *out_path, dref_error *err);

/* With the lock held: checks a command, gives ids to its fresh outputs, and queues it. It waits for
 * credit, unless `wait` is NULL. On failure nothing has changed. */
dref_status dref_send_command(dref_session *session, dref_message *message, dref_wait *wait,
                              dref_error *err);

/* The same, unless the calling thread is recording a program that takes the command. */
dref_status dref_submit(dref_session *session, dref_message *message, dref_wait *wait,
                        dref_error *err);

/* Fails if the session cannot run commands of this op. */
dref_status dref_session_admits(const dref_session *session, dref_opcode op, dref_error *err);

/* With the lock held: gives up a reference. Never waits. */
dref_status dref_submit_free(dref_session *session, dref_reg reg, dref_error *err);

/* Without the lock: applies the options, and submits. The second also adds one output. */
dref_status dref_submit_with(dref_session *session, dref_command command,
                             const dref_options *options, dref_error *err);
dref_status dref_submit_making(dref_session *session, dref_command command,
                               const dref_options *options, dref_reg *out_reg, dref_error *err);

#endif
