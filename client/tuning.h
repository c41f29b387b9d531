/* Waiting for a search, and telling of its progress. */
#ifndef DREF_CLIENT_TUNING_H
#define DREF_CLIENT_TUNING_H

#include "client/session.h"

/* With the lock held: sends a TUNE that has its operands and its callee, and does as dref_tune. */
dref_status dref_search_run(dref_session *session, dref_command command,
                            const dref_tune_options *options, dref_findings **out_findings,
                            dref_error *err);

#endif
