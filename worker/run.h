/* A session's programs on one worker, and the slices of their runs. Executor thread only.
 *
 * These fail only if the executor can no longer follow the order. */
#ifndef DREF_WORKER_RUN_H
#define DREF_WORKER_RUN_H

#include "worker/estate.h"

/* Follows a RECORD, or a DISCARD. */
dref_status dref_programs_add(dref_roster *roster, const dref_op_record *record, dref_error *err);
void dref_programs_remove(dref_roster *roster, uint64_t id);
void dref_programs_remove_all(dref_roster *roster);

/* Runs a slice, whose steps take the places after `*sequence`. That is left at the last of them
 * that has been dealt with. */
dref_status dref_run_program_slice(dref_workshop *shop, dref_roster *roster, dref_estate *estate,
                                   const dref_command *slice, uint64_t *sequence, dref_error *err);

#endif
