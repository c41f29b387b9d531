/* The windows that this worker shares with clients, at most one for each session. */
#ifndef DREF_WORKER_WINDOWS_H
#define DREF_WORKER_WINDOWS_H

#include "worker/pins.h"

typedef struct dref_windows dref_windows;

/* Unless they are allowed, none is ever opened. */
dref_status dref_windows_create(bool are_allowed, dref_windows **out_windows, dref_error *err);

/* Accepts NULL. */
void dref_windows_destroy(dref_windows *windows);

/* These three are the executor's. Opening closes the session's last one, even if it fails. `take`
 * lends the bytes that a client has put at `span`, or gives NULL if there is no such place. */
dref_status dref_windows_open(dref_windows *windows, uint64_t session,
                              const dref_ring_ticket *ticket, dref_error *err);
void dref_windows_close(dref_windows *windows, uint64_t session);
const char *dref_windows_take(dref_windows *windows, uint64_t session, dref_window_span span);

/* Copies what `fetch` asks for to its span. False if either is not there. Any thread. */
bool dref_windows_give(dref_windows *windows, dref_pins *pins, const dref_transfer *fetch);

/* The bytes that were ever taken or given. Any thread. */
uint64_t dref_windows_traffic(const dref_windows *windows);

#endif
