/* Where a search goes: from whole seeds, one knob at a time. It knows nothing of the cache. */
#ifndef DREF_BACKENDS_TUNE_SEARCH_H
#define DREF_BACKENDS_TUNE_SEARCH_H

#include "backends/tune/trial.h"

/* Fills the report, whose first candidate is the default, and sets its winner. `earlier` is one
 * more seed, or NULL. However it ends, the fork is dropped and every kernel released. */
dref_status dref_search(dref_trials *trials, const dref_setting *earlier, dref_error *err);

#endif
