/* Handing shared memory from one process of a host to another, for a ring or a window.
 *
 * One end makes an offer, and sends its ticket over a link. The other leaves memory there, and says
 * so; then the first takes it. Neither the memory nor the socket has a name in the file system, so
 * nothing outlives the two processes. Nothing here blocks. */
#ifndef DREF_PROTOCOL_RING_OFFER_H
#define DREF_PROTOCOL_RING_OFFER_H

#include "protocol/message.h"

/* False under DREF_NO_SHM=1. */
bool dref_ring_is_allowed(void);

/* A zeroed offer is none. */
typedef struct dref_ring_offer {
    dref_ring_ticket ticket;
    int socket;
} dref_ring_offer;

/* On failure the ticket is empty. */
dref_status dref_ring_offer_init(dref_ring_offer *offer, dref_error *err);
void dref_ring_offer_fini(dref_ring_offer *offer);

/* What each end has afterwards, and must close. */
typedef struct dref_handover {
    int memory;
    int socket; /* connected to the other end's */
} dref_handover;

/* Makes `size` zeroed bytes, which /proc shows as `name`. Fails if the offer is not on this host.
 */
dref_status dref_ring_offer_leave(const dref_ring_ticket *ticket, const char *name, size_t size,
                                  dref_handover *out_handover, dref_error *err);

/* Takes what the ticket's holder has left, which may be any kind of file. */
dref_status dref_ring_offer_take(const dref_ring_offer *offer, dref_handover *out_handover,
                                 dref_error *err);

/* Fails unless `memory` has `size` bytes for good, so that touching them can never raise SIGBUS. */
dref_status dref_handover_check(int memory, size_t size, dref_error *err);

#endif
