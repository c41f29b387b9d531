/* Snapshots for reads in progress. A pin is a reference to a buffer, so later writes leave it
 * alone, and the fetcher streams it to the client while the executor goes on. */
#ifndef DREF_WORKER_PINS_H
#define DREF_WORKER_PINS_H

#include "common/courier.h"
#include "worker/pool.h"
#include "worker/roster.h"

typedef struct dref_pins dref_pins;

dref_status dref_pins_create(dref_backend *backend, dref_pins **out_pins, dref_error *err);

/* Accepts NULL. */
void dref_pins_destroy(dref_pins *pins);

/* These three are the executor's. The buffer's writes must have finished. */
dref_status dref_pins_add(dref_pins *pins, const dref_roster *roster, uint64_t request,
                          dref_buffer *buffer, dref_error *err);
void dref_pins_remove(dref_pins *pins, uint64_t session, uint64_t request);
void dref_pins_remove_session(dref_pins *pins, uint64_t session);

/* Copies what `fetch` asks for to `data`. False if it is not pinned. Any thread. There is a
 * `courier` if another process will read them there. */
bool dref_pins_read(dref_pins *pins, const dref_transfer *fetch, dref_courier *courier, void *data);

#endif
