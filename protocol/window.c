#include "protocol/window.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A link within a host that has not moved to a ring was not meant to: somebody has put a relay in
 * it, or turned shared memory off. A controller elsewhere says nothing about the workers. */
bool dref_window_suits(dref_link *link)
{
    if (strcmp(dref_link_transport(link), "shm") == 0)
        return true;

    dref_address local = dref_link_local_address(link);
    return dref_ring_is_allowed() && local.host[0] && !dref_address_is_loopback(&local);
}

static dref_status map(int memory, dref_window **out_window, dref_error *err)
{
    DREF_TRY(dref_handover_check(memory, DREF_WINDOW_SIZE, err));

    void *bytes = mmap(NULL, DREF_WINDOW_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (bytes == MAP_FAILED)
        return dref_fail_errno(err, errno, "cannot map a window");

    madvise(bytes, DREF_WINDOW_SIZE, MADV_DONTFORK);
    *out_window = bytes;
    return DREF_OK;
}

static dref_status create_from(dref_handover handover, dref_window **out_window, dref_error *err)
{
    dref_status status = map(handover.memory, out_window, err);
    close(handover.memory);
    close(handover.socket);
    return status;
}

dref_status dref_window_leave(const dref_ring_ticket *ticket, dref_window **out_window,
                              dref_error *err)
{
    *out_window = NULL;
    dref_handover handover;
    DREF_TRY(dref_ring_offer_leave(ticket, "dref-window", DREF_WINDOW_SIZE, &handover, err));
    return create_from(handover, out_window, err);
}

dref_status dref_window_take(const dref_ring_offer *offer, dref_window **out_window,
                             dref_error *err)
{
    *out_window = NULL;
    dref_handover handover;
    DREF_TRY(dref_ring_offer_take(offer, &handover, err));
    return create_from(handover, out_window, err);
}

void dref_window_destroy(dref_window *window)
{
    if (window)
        munmap(window, DREF_WINDOW_SIZE);
}

char *dref_window_find(dref_window *window, dref_window_span span)
{
    if (!window || span.size > DREF_WINDOW_PIECE || span.start > DREF_WINDOW_SIZE - span.size)
        return NULL;
    return (char *)window + span.start;
}
