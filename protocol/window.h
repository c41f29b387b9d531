/* A window is memory that one session's client shares with one worker of its host, so that the
 * bytes of tensors need not pass through the controller. It holds nothing else: whose turn it is at
 * which place is said in messages. So all that either end can do to the other is to spoil a tensor
 * that it could have sent wrongly anyway. */
#ifndef DREF_PROTOCOL_WINDOW_H
#define DREF_PROTOCOL_WINDOW_H

#include "protocol/link.h"
#include "protocol/ring_offer.h"

typedef struct dref_window dref_window; /* DREF_WINDOW_SIZE bytes */

/* Whether the owner of this link to the controller should try windows. */
bool dref_window_suits(dref_link *link);

/* A worker makes one and leaves it at a client's offer, which fails on another host. The client
 * then takes it. */
dref_status dref_window_leave(const dref_ring_ticket *ticket, dref_window **out_window,
                              dref_error *err);
dref_status dref_window_take(const dref_ring_offer *offer, dref_window **out_window,
                             dref_error *err);

/* Accepts NULL. */
void dref_window_destroy(dref_window *window);

/* NULL if `window` is, or if the span does not lie in it or is too large for one piece. */
char *dref_window_find(dref_window *window, dref_window_span span);

#endif
