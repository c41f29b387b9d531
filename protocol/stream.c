#include "protocol/stream.h"

#include <nng/nng.h>
#include <pthread.h>
#include <string.h>
#include <sys/un.h>

#define SCHEME "ipc://"

static bool forked;

static void note_fork(void)
{
    forked = true;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, note_fork);
}

bool dref_stream_forked(void)
{
    return forked;
}

dref_status dref_stream_enter(dref_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (forked)
        return dref_fail(err, DREF_UNAVAILABLE,
                         "this process was forked from one that had connected; start it with exec "
                         "(in Python, multiprocessing's \"spawn\") to use dref in it");
    pthread_once(&once, watch_forks);
    return DREF_OK;
}

dref_status dref_url_path(const char *url, const char **out_path, dref_error *err)
{
    if (strncmp(url, SCHEME, strlen(SCHEME)) != 0) {
        dref_status code = strstr(url, "://") ? DREF_UNSUPPORTED : DREF_INVALID_ARGUMENT;
        return dref_fail(err, code, "cannot use '%s': an address is " SCHEME "PATH", url);
    }

    const char *path = url + strlen(SCHEME);
    size_t limit = sizeof((struct sockaddr_un *)0)->sun_path - 1;
    if (!*path || strlen(path) > limit)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "cannot use '%s': a socket's path has 1 to %zu bytes", url, limit);

    *out_path = path;
    return DREF_OK;
}

dref_status dref_stream_fail(dref_error *err, int result)
{
    switch (result) {
    case NNG_ECLOSED:
    case NNG_ECONNSHUT:
    case NNG_ECONNRESET:
    case NNG_ECANCELED:
        return dref_fail(err, DREF_UNAVAILABLE, "the connection was closed");
    case NNG_ECONNREFUSED:
    case NNG_ENOENT:
        return dref_fail(err, DREF_UNAVAILABLE, "nothing is listening there");
    case NNG_EPERM:
        return dref_fail(err, DREF_PERMISSION_DENIED, "permission denied");
    case NNG_ENOFILES:
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "this process has too many files open");
    case NNG_ENOMEM:
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for the connection");
    default:
        return dref_fail(err, DREF_UNAVAILABLE, "%s", nng_strerror(result));
    }
}
