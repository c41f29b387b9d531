#include <nng/nng.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "common/memory.h"
#include "protocol/link.h"
#include "protocol/stream.h"

enum {
    OWNER_AND_GROUP = 0660,
    RETRY_MS = 100, /* after a failed accept, as when descriptors have run out */
};

/* One accept is in flight, or one stream is waiting to be taken. */
struct dref_listener {
    dref_waker waker;
    nng_stream_listener *socket;
    nng_aio *accept_aio;
    nng_aio *retry_aio;
    _Atomic(nng_stream *) arrival;
};

static void on_accepted(void *context)
{
    dref_listener *listener = context;
    int result = nng_aio_result(listener->accept_aio);

    if (result == 0) {
        listener->arrival = nng_aio_get_output(listener->accept_aio, 0);
        listener->waker.wake(listener->waker.context);
    } else if (result != NNG_ECANCELED) {
        nng_sleep_aio(RETRY_MS, listener->retry_aio);
    }
}

static void on_retry(void *context)
{
    dref_listener *listener = context;
    if (nng_aio_result(listener->retry_aio) == 0)
        nng_stream_listener_accept(listener->socket, listener->accept_aio);
}

static dref_status start(dref_listener *listener, const char *url, dref_error *err)
{
    int result = nng_stream_listener_alloc(&listener->socket, url);
    if (result == 0)
        result = nng_aio_alloc(&listener->accept_aio, on_accepted, listener);
    if (result == 0)
        result = nng_aio_alloc(&listener->retry_aio, on_retry, listener);
    if (result == 0)
        result =
            nng_stream_listener_set_int(listener->socket, NNG_OPT_IPC_PERMISSIONS, OWNER_AND_GROUP);
    if (result == 0)
        result = nng_stream_listener_listen(listener->socket);

    if (result == NNG_EADDRINUSE)
        return dref_fail(err, DREF_UNAVAILABLE, "another process is listening there");
    if (result == NNG_ENOENT)
        return dref_fail(err, DREF_NOT_FOUND, "its folder does not exist");
    if (result != 0)
        return dref_stream_fail(err, result);

    nng_stream_listener_accept(listener->socket, listener->accept_aio);
    return DREF_OK;
}

dref_status dref_listener_create(const char *url, dref_waker waker, dref_listener **out_listener,
                                 dref_error *err)
{
    *out_listener = NULL;
    const char *path;
    DREF_TRY(dref_url_path(url, &path, err));
    DREF_TRY(dref_stream_enter(err));

    /* nng takes whatever refuses a connection for a dead socket, and would delete it. */
    struct stat file;
    if (lstat(path, &file) == 0 && !S_ISSOCK(file.st_mode))
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "cannot listen on %s: a file that is not a socket is there", url);

    dref_listener *listener = dref_calloc(1, sizeof *listener);
    if (!listener)
        return dref_stream_fail(err, NNG_ENOMEM);

    listener->waker = waker;
    dref_status status = start(listener, url, err);
    if (status != DREF_OK) {
        dref_error_prefix(err, "cannot listen on %s", url);
        dref_listener_destroy(listener);
        return status;
    }

    *out_listener = listener;
    return DREF_OK;
}

void dref_listener_destroy(dref_listener *listener)
{
    if (!listener)
        return;

    nng_aio_stop(listener->retry_aio);
    nng_aio_stop(listener->accept_aio);
    nng_aio_free(listener->retry_aio);
    nng_aio_free(listener->accept_aio);
    if (listener->arrival)
        nng_stream_free(listener->arrival);
    if (listener->socket)
        nng_stream_listener_free(listener->socket);
    dref_dealloc(listener);
}

dref_link *dref_listener_accept(dref_listener *listener, dref_waker waker)
{
    nng_stream *stream = atomic_exchange(&listener->arrival, NULL);
    if (!stream)
        return NULL;

    nng_stream_listener_accept(listener->socket, listener->accept_aio);
    return dref_link_adopt(stream, waker);
}
