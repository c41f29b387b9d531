#include "client/windows.h"

#include "client/submit.h"
#include "common/clock.h"

enum {
    PAGE = 4096
};

/* A worker that takes no piece for this long is busy with earlier commands. A put does not wait for
 * those, as long as it has credit. */
#define PATIENCE (10 * DREF_MILLISECOND)

static dref_rank_window *window_of(dref_session *session, int rank)
{
    return rank >= 0 && rank < session->size ? &session->ranks[rank].window : NULL;
}

/* DREF_SLOTS if there is none. A request of 0 finds a free one. */
static size_t find_slot(const uint64_t slots[DREF_SLOTS], uint64_t request)
{
    size_t slot = 0;
    while (slot < DREF_SLOTS && slots[slot] != request)
        slot++;
    return slot;
}

/* Returns the request, or 0 if the session can send nothing. */
static uint64_t ask(dref_session *session, int rank, dref_command command)
{
    command.on = dref_rankset_of(rank);
    command.request = ++session->last_number;
    window_of(session, rank)->used_at = dref_clock_ns();

    dref_message message = dref_command_message(command);
    return dref_send_command(session, &message, NULL, NULL) == DREF_OK ? command.request : 0;
}

/* ---- Opening and closing ---- */

void dref_windows_invite(dref_session *session, int rank)
{
    dref_rank_window *window = window_of(session, rank);
    if (window->memory || window->invitation || window->is_refused)
        return;

    window->is_refused = session->opcodes <= DREF_OPCODE_FILL || !dref_window_suits(session->link);
    if (window->is_refused || dref_ring_offer_init(&window->offer, NULL) != DREF_OK)
        return;

    dref_command invitation = {.op = DREF_OPCODE_WINDOW, .ticket = window->offer.ticket};
    window->invitation = ask(session, rank, invitation);
    if (!window->invitation)
        dref_ring_offer_fini(&window->offer);
}

static void hear_of_window(dref_rank_window *window, const dref_error *error)
{
    if (error)
        window->is_refused = error->code != DREF_WORKER_LOST;
    else
        window->is_refused = dref_window_take(&window->offer, &window->memory, NULL) != DREF_OK;

    window->invitation = 0;
    dref_ring_offer_fini(&window->offer);
}

bool dref_windows_answer(dref_session *session, const dref_answer *answer)
{
    dref_rank_window *window = window_of(session, answer->rank);
    if (!window || !answer->request)
        return false;

    size_t slot = find_slot(window->fills, answer->request);
    if (slot < DREF_SLOTS)
        window->fills[slot] = 0;
    else if (answer->request == window->invitation)
        hear_of_window(window, answer->error);
    else
        return false;

    window->used_at = dref_clock_ns();
    return true;
}

void dref_windows_drop(dref_session *session, int rank)
{
    dref_rank_window *window = window_of(session, rank);
    if (!window)
        return;

    dref_window_destroy(window->memory);
    dref_ring_offer_fini(&window->offer);
    *window = (dref_rank_window){0};
}

/* ---- Uploads ---- */

static bool has_room(const dref_rank_window *window)
{
    return window->memory && find_slot(window->fills, 0) < DREF_SLOTS;
}

static dref_status await_room(dref_session *session, const dref_rank_window *window,
                              dref_wait *wait, dref_error *err)
{
    dref_error cause;
    dref_status status = DREF_OK;

    while (status == DREF_OK && (window->memory || window->invitation) && !has_room(window)) {
        dref_wait brief = {.deadline = window->used_at + PATIENCE};
        brief.next_check = wait->next_check ? wait->next_check : brief.deadline;
        status = dref_session_wait(session, &brief, &cause);
        wait->next_check = brief.next_check;
    }
    return status == DREF_OK || status == DREF_TIMEOUT ? DREF_OK : dref_error_copy(err, &cause);
}

/* The lock is held from the copy until the command is queued, so both mean the same window. */
dref_status dref_windows_fill(dref_session *session, int rank, const dref_op_upload *piece,
                              dref_wait *wait, bool *out_is_sent, dref_error *err)
{
    *out_is_sent = false;
    dref_rank_window *window = window_of(session, rank);
    DREF_TRY(await_room(session, window, wait, err));
    if (!has_room(window) || session->credit <= 0)
        return DREF_OK;

    size_t slot = find_slot(window->fills, 0);
    dref_command fill = {.op = DREF_OPCODE_FILL, .upload = *piece};
    fill.upload.span = (dref_window_span){slot * DREF_SLOT_SIZE, piece->data.size};
    dref_courier_copy(&window->courier, dref_window_find(window->memory, fill.upload.span),
                      piece->data.data, piece->data.size);

    window->fills[slot] = ask(session, rank, fill);
    *out_is_sent = window->fills[slot] != 0;
    return DREF_OK;
}

/* ---- Fetches ---- */

size_t dref_windows_aim(dref_session *session, dref_transfer *fetch, const void *target,
                        size_t rest)
{
    dref_rank_window *window = window_of(session, fetch->rank);
    if (!window->memory)
        return fetch->size = DREF_MIN_OF(rest, (size_t)DREF_CHUNK);

    size_t slot = find_slot(window->fetches, 0);
    if (slot == DREF_SLOTS)
        return 0;

    window->fetches[slot] = fetch->request;

    /* A copy is up to a third quicker if it has the same place in a page on both sides. */
    fetch->span.start = (DREF_SLOTS + slot) * DREF_SLOT_SIZE + (uintptr_t)target % PAGE;
    return fetch->span.size = DREF_MIN_OF(rest, (size_t)DREF_SLOT_SIZE - PAGE);
}

/* A fetch that failed comes back with its slot's start, and no size. */
dref_view dref_windows_collect(dref_session *session, const dref_transfer *data)
{
    dref_rank_window *window = window_of(session, data->rank);
    if (!window || data->span.start == 0)
        return data->data;

    size_t slot = data->span.start / DREF_SLOT_SIZE - DREF_SLOTS;
    if (slot >= DREF_SLOTS || window->fetches[slot] != data->request)
        return (dref_view){0};

    window->fetches[slot] = 0;
    const char *bytes = dref_window_find(window->memory, data->span);
    return (dref_view){bytes, bytes ? data->span.size : 0};
}
