/* Messages to frames and back. A frame is a 32-bit little-endian length, then that many bytes: one
 * msgpack array of the message's number and its fields. Nothing else in dref sees msgpack. */
#ifndef DREF_PROTOCOL_CODEC_H
#define DREF_PROTOCOL_CODEC_H

#include "protocol/message.h"

enum {
    DREF_FRAME_PREFIX = 4
};

/* Appends one frame. A message that breaks a limit is refused, and leaves `frames` as it was. */
dref_status dref_encode(dref_bytes *frames, const dref_message *message, dref_error *err);

/* Where in `frames` these bytes are yet to be copied to. */
typedef struct dref_frame_hole {
    size_t position;
    dref_view bytes;
} dref_frame_hole;

/* The same, but leaves a hole in place of a large run of bytes, if the message has one. */
dref_status dref_encode_around(dref_bytes *frames, const dref_message *message,
                               dref_frame_hole *out_hole, dref_error *err);

/* The size of the frame that starts at `prefix`, the prefix included. */
static inline size_t dref_frame_size(const char *prefix)
{
    const uint8_t *byte = (const uint8_t *)prefix;
    return DREF_FRAME_PREFIX +
           (byte[0] | (size_t)byte[1] << 8 | (size_t)byte[2] << 16 | (size_t)byte[3] << 24);
}

/* Takes the first frame off `frames`. False if they do not start with a whole one. */
static inline bool dref_frame_take(dref_view *frames, dref_view *out_frame)
{
    if (frames->size < DREF_FRAME_PREFIX || frames->size < dref_frame_size(frames->data))
        return false;

    *out_frame = (dref_view){frames->data, dref_frame_size(frames->data)};
    frames->data += out_frame->size;
    frames->size -= out_frame->size;
    return true;
}

/* The number that a whole frame starts with, if that can be told at a glance, or else -1. */
static inline int dref_frame_number(dref_view frame)
{
    const uint8_t *body = (const uint8_t *)frame.data + DREF_FRAME_PREFIX;
    bool is_plain = frame.size >= DREF_FRAME_PREFIX + 2 && body[0] > 0x90 && body[0] <= 0x9f;
    return is_plain && body[1] < 0x80 ? body[1] : -1;
}

/* Holds what a decoded message points to. A zeroed one is ready. */
typedef struct dref_decoder {
    struct msgpack_zone *zone;
} dref_decoder;

/* Reads one whole frame, which may hold anything. The message borrows from the frame, and from the
 * decoder until its next use. */
dref_status dref_decode(dref_decoder *decoder, dref_view frame, dref_message *out_message,
                        dref_error *err);

/* The same, but earlier messages stay valid, until dref_decode or the decoder's end. */
dref_status dref_decode_more(dref_decoder *decoder, dref_view frame, dref_message *out_message,
                             dref_error *err);

void dref_decoder_fini(dref_decoder *decoder);

#endif
