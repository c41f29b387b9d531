/* Runs at the client. What one emits is queued until the caller takes it. These are called with the
 * session's lock held.
 *
 * A run is paused while much is unread. But all that the session has sent since waits behind it, so
 * any wait resumes it, and one that gets too far ahead that way is cancelled. */
#ifndef DREF_CLIENT_RUN_H
#define DREF_CLIENT_RUN_H

#include "client/session.h"

void dref_runs_deliver(dref_session *session, const dref_emission *emission);

/* For the session's paused run. */
void dref_run_resume(dref_run *run);

#endif
