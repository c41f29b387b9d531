#include "protocol/channel.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

static dref_status fail_gone(dref_error *err)
{
    return dref_fail(err, DREF_UNAVAILABLE, "the other end of the socket has gone");
}

void dref_channel_fini(dref_channel *channel)
{
    dref_bytes_fini(&channel->outgoing);
    dref_bytes_fini(&channel->incoming);
    dref_decoder_fini(&channel->decoder);
}

bool dref_channel_has_news(const dref_channel *channel, int milliseconds)
{
    return poll(&(struct pollfd){.fd = channel->socket, .events = POLLIN}, 1, milliseconds) > 0;
}

dref_status dref_channel_send(dref_channel *channel, const dref_message *message, dref_error *err)
{
    dref_bytes *frame = &channel->outgoing;
    dref_bytes_truncate(frame, 0);
    DREF_TRY(dref_encode(frame, message, err));

    for (size_t done = 0; done < frame->size;) {
        ssize_t sent = TEMP_FAILURE_RETRY(
            send(channel->socket, frame->data + done, frame->size - done, MSG_NOSIGNAL));
        if (sent < 0)
            return fail_gone(err);
        done += (size_t)sent;
    }
    return DREF_OK;
}

static dref_status read_more(dref_channel *channel, size_t size, dref_error *err)
{
    char *room = dref_bytes_extend(&channel->incoming, size);
    if (!room)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a message");

    for (size_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(channel->socket, room + done, size - done));
        if (got <= 0)
            return fail_gone(err);
        done += (size_t)got;
    }
    return DREF_OK;
}

dref_status dref_channel_receive(dref_channel *channel, dref_message *out_message, dref_error *err)
{
    dref_bytes_truncate(&channel->incoming, 0);
    DREF_TRY(read_more(channel, DREF_FRAME_PREFIX, err));

    size_t size = dref_frame_size(channel->incoming.data);
    if (size > DREF_MAX_FRAME)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "a frame has at most %d bytes", DREF_MAX_FRAME);

    DREF_TRY(read_more(channel, size - DREF_FRAME_PREFIX, err));
    return dref_decode(&channel->decoder, dref_bytes_view(&channel->incoming), out_message, err);
}
