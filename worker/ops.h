/* The ops. Each is called only on the ranks that take part. */
#ifndef DREF_WORKER_OPS_H
#define DREF_WORKER_OPS_H

#include "worker/step.h"

/* These are skipped if an input is claimed. A failure claims their outputs. */
dref_status dref_run_upload(dref_step *step, dref_error *err);
dref_status dref_run_commit(dref_step *step, dref_error *err);
dref_status dref_run_alloc(dref_step *step, dref_error *err);
dref_status dref_run_load(dref_step *step, dref_error *err);
dref_status dref_run_copy(dref_step *step, dref_error *err);
dref_status dref_run_reshape(dref_step *step, dref_error *err);
dref_status dref_run_slice(dref_step *step, dref_error *err);
dref_status dref_run_define(dref_step *step, dref_error *err);
dref_status dref_run_call(dref_step *step, dref_error *err);
dref_status dref_run_release(dref_step *step, dref_error *err);

/* This runs even if the step has a claim, because the other members wait for its vote. It leaves in
 * the step the claim that they all agree on, if any. */
dref_status dref_run_collective(dref_step *step, dref_error *err);

/* These are requests. They run even if the step has a claim, and answer unless they fail; a
 * failure is then the answer, and claims nothing. An input may be stale. */
dref_status dref_run_keys(dref_step *step, dref_error *err);
dref_status dref_run_rollback(dref_step *step, dref_error *err);
dref_status dref_run_read(dref_step *step, dref_error *err);
dref_status dref_run_sync(dref_step *step, dref_error *err);

/* Discards what a session has staged. */
void dref_uploads_discard(dref_roster *roster);

#endif
