/* Votes and pieces through shared memory, for a connection that has a ring.
 *
 * Each goes on the ring as a label of fixed form. A piece's data follows its label, or lies on a
 * *tray*: a buffer in the ring's annex, which then belongs to the receiver. Reading it has brought
 * its cache lines over, so they are cheap to write the next piece in. The ring's own lines must be
 * fetched back for that, which doubles the traffic between the two cores. */
#ifndef DREF_WORKER_PEER_HATCH_H
#define DREF_WORKER_PEER_HATCH_H

#include "protocol/codec.h"
#include "protocol/ring.h"
#include "worker/peer.h"

enum {
    DREF_HATCH_TRAYS = DREF_RING_ANNEX / DREF_PIECE,
    DREF_HATCH_LABEL = 128,         /* bytes on the ring */
    DREF_HATCH_MAX_FRAME = 4 << 10, /* a vote with the longest claim fits */
};

typedef enum dref_label_form {
    DREF_LABEL_VOTE = 1, /* one that says no more than a label can */
    DREF_LABEL_FRAME,    /* any other: its frame follows */
    DREF_LABEL_PIECE,
} dref_label_form;

typedef struct dref_label {
    dref_tag tag;
    uint8_t form;
    uint8_t tray; /* counted from 1; 0 if the data follows */
    uint8_t unsettled;
    uint32_t size; /* of the frame or the data */
    union {
        uint64_t origin;
        uint64_t offset;
    };
    dref_type type;
} dref_label;

/* A zeroed one has no ring. */
typedef struct dref_hatch {
    dref_ring *ring;
    char *annex;
    uint8_t trays[DREF_HATCH_TRAYS]; /* this end's, with the one that came last on top */
    int tray_count;

    /* What has been received and not released: */
    size_t span;
    uint8_t tray;

    dref_bytes encoded;
    dref_decoder decoder;
    char frame[DREF_HATCH_MAX_FRAME];
} dref_hatch;

/* Takes the ring. The two ends start with half of the trays each. */
void dref_hatch_init(dref_hatch *hatch, dref_ring *ring, bool is_caller);
void dref_hatch_fini(dref_hatch *hatch);

/* As dref_peer_post, for at most DREF_PIECE bytes. `out_sent` is 0 if there is no room. */
dref_status dref_hatch_post(dref_hatch *hatch, const dref_message *message,
                            const dref_source *source, size_t *out_sent, dref_error *err);

/* Gives the next message, if one has come. It lasts until it is released. */
dref_status dref_hatch_receive(dref_hatch *hatch, dref_message *out_message, bool *out_has_come,
                               dref_error *err);
void dref_hatch_release(dref_hatch *hatch);

/* As dref_peer_tray. */
char *dref_hatch_tray(const dref_hatch *hatch);

#endif
