/* A session's windows (protocol/window.h), one for each worker that turns out to share its host.
 * These are called with the session's lock held.
 *
 * A window is asked for at the first large transfer, and is cut into slots: some for pieces of
 * uploads, and the rest for fetches. Whatever finds no slot goes through the controller instead. */
#ifndef DREF_CLIENT_WINDOWS_H
#define DREF_CLIENT_WINDOWS_H

#include "common/courier.h"
#include "protocol/window.h"

enum {
    DREF_SLOT_SIZE = DREF_WINDOW_PIECE,
    DREF_SLOTS = DREF_WINDOW_SIZE / DREF_SLOT_SIZE / 2, /* in each direction */
};

/* A zeroed one has not been asked for. */
typedef struct dref_rank_window {
    dref_window *memory; /* NULL unless it is open */
    bool is_refused;
    dref_ring_offer offer;
    uint64_t invitation; /* the request that is to bring it, or 0 */
    int64_t used_at;     /* when an invitation or a fill was last sent or answered */
    dref_courier courier;

    /* The request that each slot is lent to, or 0. */
    uint64_t fills[DREF_SLOTS];
    uint64_t fetches[DREF_SLOTS];
} dref_rank_window;

struct dref_session;
struct dref_wait;

/* Asks for a window, if there may be one. Never waits. */
void dref_windows_invite(struct dref_session *session, int rank);

/* Sends a piece of at most DREF_SLOT_SIZE bytes through the window, if a slot is free or soon
 * comes free. */
dref_status dref_windows_fill(struct dref_session *session, int rank, const dref_op_upload *piece,
                              struct dref_wait *wait, bool *out_is_sent, dref_error *err);

/* Makes `fetch` ask for some of `rest` bytes that are bound for `target`, in a slot if the window
 * is open. Returns how many, or 0 if it must wait for another fetch to end. */
size_t dref_windows_aim(struct dref_session *session, dref_transfer *fetch, const void *target,
                        size_t rest);

/* The bytes that a DATA brings, in itself or in a slot. They last until the next fetch. */
dref_view dref_windows_collect(struct dref_session *session, const dref_transfer *data);

/* False if the answer is not to an invitation or a fill. */
bool dref_windows_answer(struct dref_session *session, const dref_answer *answer);

/* A worker that is lost may yet wake and write to its window, so it gets a new one. */
void dref_windows_drop(struct dref_session *session, int rank);

#endif
