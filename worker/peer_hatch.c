/* The other end is not trusted. A label or a frame is copied out before it is checked, and data is
 * only ever taken as elements. */
#include "worker/peer_hatch.h"

#include <string.h>

enum {
    LINE = 64,
    WORTH_A_TRAY = 4 * LINE,
};

_Static_assert(sizeof(dref_label) <= DREF_HATCH_LABEL, "a label fits in its lines");

void dref_hatch_init(dref_hatch *hatch, dref_ring *ring, bool is_caller)
{
    hatch->ring = ring;
    hatch->annex = dref_ring_annex(ring);
    for (int tray = is_caller ? 1 : 2; tray <= DREF_HATCH_TRAYS; tray += 2)
        hatch->trays[hatch->tray_count++] = (uint8_t)tray;
}

void dref_hatch_fini(dref_hatch *hatch)
{
    dref_bytes_fini(&hatch->encoded);
    dref_decoder_fini(&hatch->decoder);
}

static char *tray_at(const dref_hatch *hatch, uint8_t tray)
{
    return hatch->annex + (size_t)(tray - 1) * DREF_PIECE;
}

/* The bytes on the ring of a label and what follows it. */
static size_t span_of(const dref_label *label)
{
    size_t following = label->tray ? 0 : label->size;
    return DREF_HATCH_LABEL + (following + LINE - 1) / LINE * LINE;
}

/* ---- Sending ---- */

static bool fits_on_label(const dref_parcel *vote)
{
    return !vote->claim && !vote->holding && !vote->faulted_at && vote->invitation.size == 0;
}

static dref_status write_label(dref_hatch *hatch, const dref_message *message, bool is_on_tray,
                               dref_label *label, dref_error *err)
{
    const dref_parcel *parcel = &message->parcel;
    label->tag = parcel->tag;

    if (message->kind == DREF_MESSAGE_PIECE) {
        label->form = DREF_LABEL_PIECE;
        label->offset = parcel->offset;
        label->size = (uint32_t)parcel->size;
        if (is_on_tray || (parcel->size >= WORTH_A_TRAY && hatch->tray_count > 0))
            label->tray = hatch->trays[hatch->tray_count - 1];
    } else if (fits_on_label(parcel)) {
        label->form = DREF_LABEL_VOTE;
        label->unsettled = parcel->unsettled;
        label->origin = parcel->origin;
        label->type = parcel->type;
    } else {
        dref_bytes_truncate(&hatch->encoded, 0);
        DREF_TRY(dref_encode(&hatch->encoded, message, err));
        label->form = DREF_LABEL_FRAME;
        label->size = (uint32_t)hatch->encoded.size;
    }
    return DREF_OK;
}

dref_status dref_hatch_post(dref_hatch *hatch, const dref_message *message,
                            const dref_source *source, size_t *out_sent, dref_error *err)
{
    *out_sent = 0;
    dref_label label = {0};
    DREF_TRY(write_label(hatch, message, !source, &label, err));

    char *room;
    DREF_TRY(dref_ring_reserve(hatch->ring, span_of(&label), &room, err));
    if (!room)
        return DREF_OK;

    memcpy(room, &label, sizeof label);
    char *data = label.tray ? tray_at(hatch, label.tray) : room + DREF_HATCH_LABEL;
    if (label.form == DREF_LABEL_PIECE && source)
        dref_stripe_pack(&source->stripe, source->whole, label.offset, label.size, data);
    else if (label.form == DREF_LABEL_FRAME)
        memcpy(data, hatch->encoded.data, label.size);

    hatch->tray_count -= label.tray != 0;
    dref_ring_commit(hatch->ring, span_of(&label));
    *out_sent = span_of(&label) + (label.tray ? label.size : 0);
    return DREF_OK;
}

/* ---- Receiving ---- */

static dref_status refuse(const char *what, dref_error *err)
{
    return dref_fail(err, DREF_INVALID_ARGUMENT, "a message in shared memory has a wrong %s", what);
}

static dref_status read_vote(const dref_label *label, dref_message *message, dref_error *err)
{
    size_t size;
    bool has_type = label->type.dtype != DREF_NO_DTYPE;
    if (has_type ? dref_type_size(&label->type, &size, NULL) != DREF_OK : label->type.rank != 0)
        return refuse("type", err);

    message->kind = DREF_MESSAGE_VOTE;
    dref_parcel *vote = &message->parcel;
    vote->tag = label->tag;
    vote->claim = NULL;
    vote->type = label->type;
    vote->holding = NULL;
    vote->faulted_at = 0;
    vote->unsettled = label->unsettled != 0;
    vote->origin = label->origin;
    vote->invitation = (dref_view){0};
    return DREF_OK;
}

static dref_status read_frame(dref_hatch *hatch, const dref_label *label, const char *following,
                              dref_message *message, dref_error *err)
{
    if (label->size < DREF_FRAME_PREFIX || label->size > sizeof hatch->frame)
        return refuse("size", err);

    memcpy(hatch->frame, following, label->size);
    if (dref_frame_size(hatch->frame) != label->size)
        return refuse("size", err);
    return dref_decode(&hatch->decoder, (dref_view){hatch->frame, label->size}, message, err);
}

static dref_status read_piece(const dref_hatch *hatch, const dref_label *label,
                              const char *following, dref_message *message, dref_error *err)
{
    if (label->size > DREF_PIECE)
        return refuse("size", err);

    message->kind = DREF_MESSAGE_PIECE;
    dref_parcel *piece = &message->parcel;
    piece->tag = label->tag;
    piece->offset = label->offset;
    piece->size = label->size;
    piece->data = (dref_view){label->tray ? tray_at(hatch, label->tray) : following, label->size};
    return DREF_OK;
}

/* A tray comes only with a piece, and only from the end that has it. */
static bool may_come(const dref_hatch *hatch, const dref_label *label)
{
    for (int i = 0; i < hatch->tray_count; i++) {
        if (hatch->trays[i] == label->tray)
            return false;
    }
    return label->form == DREF_LABEL_PIECE && label->tray <= DREF_HATCH_TRAYS;
}

/* Messages are flushed whole, so a part of one is an error. */
dref_status dref_hatch_receive(dref_hatch *hatch, dref_message *out_message, bool *out_has_come,
                               dref_error *err)
{
    *out_has_come = false;
    dref_view unread;
    DREF_TRY(dref_ring_peek(hatch->ring, &unread, err));
    if (unread.size == 0)
        return DREF_OK;
    if (unread.size < DREF_HATCH_LABEL)
        return refuse("size", err);

    dref_label label;
    const char *following = unread.data + DREF_HATCH_LABEL;
    memcpy(&label, unread.data, sizeof label);
    __asm__("" : "+m"(label)); /* or the compiler might read the original again */
    if (label.tray && !may_come(hatch, &label))
        return refuse("tray", err);
    if (span_of(&label) > unread.size)
        return refuse("size", err);

    if (label.form == DREF_LABEL_VOTE)
        DREF_TRY(read_vote(&label, out_message, err));
    else if (label.form == DREF_LABEL_PIECE)
        DREF_TRY(read_piece(hatch, &label, following, out_message, err));
    else if (label.form == DREF_LABEL_FRAME)
        DREF_TRY(read_frame(hatch, &label, following, out_message, err));
    else
        return refuse("form", err);

    hatch->span = span_of(&label);
    hatch->tray = label.tray;
    *out_has_come = true;
    return DREF_OK;
}

char *dref_hatch_tray(const dref_hatch *hatch)
{
    return hatch->tray ? tray_at(hatch, hatch->tray) : NULL;
}

void dref_hatch_release(dref_hatch *hatch)
{
    if (hatch->tray)
        hatch->trays[hatch->tray_count++] = hatch->tray;
    dref_ring_consume(hatch->ring, hatch->span);
}
