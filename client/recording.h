/* Programs at the client. While a thread records one, its commands are encoded as steps and not
 * sent. These are called with the session's lock held.
 *
 * The controller learns of a program's captures only when the recording ends. Until then it must
 * not free one, so a reference that any thread gives up meanwhile is *owed*, and freed afterwards.
 */
#ifndef DREF_CLIENT_RECORDING_H
#define DREF_CLIENT_RECORDING_H

#include "client/session.h"

typedef enum dref_program_phase {
    DREF_PROGRAM_RECORDING,
    DREF_PROGRAM_FAILED,
    DREF_PROGRAM_KEPT, /* by the workers */
} dref_program_phase;

struct dref_program {
    dref_session *session;
    uint64_t id;
    dref_program_phase phase;
    size_t parameter_count;
    size_t emit_count;

    /* While it is recorded: */
    LIST_ENTRY(dref_program) in_recordings;
    pthread_t thread;
    dref_bytes steps;
    size_t step_count;
    size_t local_count;
    dref_map captures;              /* the references that are owed to each */
    char file[DREF_MAX_SOURCE + 1]; /* the latest step's */

    /* Once it is kept: */
    size_t cost;
    size_t capture_count;
};

/* The program that this thread is recording, or NULL. */
static inline dref_program *dref_recordings_find_own(const dref_session *session)
{
    dref_program *program;
    LIST_FOREACH (program, &session->recordings, in_recordings) {
        if (pthread_equal(program->thread, pthread_self()))
            break;
    }
    return program;
}

/* As dref_submit, for a command of the recording thread. */
dref_status dref_recording_take(dref_program *program, dref_message *message, dref_wait *wait,
                                dref_error *err);

/* The inputs whose last use must wait for a recording to end. */
typedef struct dref_loans {
    bool any;
    bool inputs[DREF_MAX_INPUTS];
} dref_loans;

/* Has a command only borrow such inputs; and, once it has been sent, notes what is owed. */
dref_loans dref_recordings_borrow(const dref_session *session, dref_command *command);
void dref_recordings_owe(const dref_session *session, const dref_command *command,
                         dref_loans loans);

#endif
