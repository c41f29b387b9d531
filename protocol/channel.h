/* Frames on a plain socket, between libdref and a `dref-worker --tool` that it has started. */
#ifndef DREF_PROTOCOL_CHANNEL_H
#define DREF_PROTOCOL_CHANNEL_H

#include "protocol/codec.h"

/* Set `socket`, and zero the rest. */
typedef struct dref_channel {
    int socket;
    dref_bytes outgoing;
    dref_bytes incoming;
    dref_decoder decoder;
} dref_channel;

/* Leaves the socket open. */
void dref_channel_fini(dref_channel *channel);

/* Whether, within that time, a message has begun to come or the other end has hung up. */
bool dref_channel_has_news(const dref_channel *channel, int milliseconds);

/* Both block, and fail with `unavailable` if the other end has gone. A message that was received
 * lasts until the next is. */
dref_status dref_channel_send(dref_channel *channel, const dref_message *message, dref_error *err);
dref_status dref_channel_receive(dref_channel *channel, dref_message *out_message, dref_error *err);

#endif
