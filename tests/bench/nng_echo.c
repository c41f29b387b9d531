/* nng_echo URL COUNT: prints the seconds that COUNT round trips of a small message take between two
 * processes, on a bare nng stream. The far end adds 1 to the number in it, so that is printed too.
 */
#include <nng/nng.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"

enum {
    WARM_UP = 100
};

typedef struct letter {
    int64_t number;
    char padding[56]; /* to the size of a call and a sync */
} letter;

static void check(int result)
{
    if (result != 0) {
        fprintf(stderr, "nng_echo: %s\n", nng_strerror(result));
        exit(EXIT_FAILURE);
    }
}

/* An operation with no callback spares nng a hop between its threads. */
static nng_aio *make_operation(void)
{
    nng_aio *aio;
    check(nng_aio_alloc(&aio, NULL, NULL));
    return aio;
}

static void finish(nng_aio *aio)
{
    nng_aio_wait(aio);
    check(nng_aio_result(aio));
}

static void move(void (*start)(nng_stream *, nng_aio *), nng_stream *stream, nng_aio *aio,
                 letter *message)
{
    for (size_t done = 0; done < sizeof *message; done += nng_aio_count(aio)) {
        nng_iov rest = {(char *)message + done, sizeof *message - done};
        check(nng_aio_set_iov(aio, 1, &rest));
        start(stream, aio);
        finish(aio);
    }
}

static void answer(const char *url, long count, int ready)
{
    nng_stream_listener *listener;
    check(nng_stream_listener_alloc(&listener, url));
    check(nng_stream_listener_listen(listener));
    close(ready);

    nng_aio *aio = make_operation();
    nng_stream_listener_accept(listener, aio);
    finish(aio);

    nng_stream *stream = nng_aio_get_output(aio, 0);
    letter message;
    for (long i = 0; i < WARM_UP + count; i++) {
        move(nng_stream_recv, stream, aio, &message);
        message.number++;
        move(nng_stream_send, stream, aio, &message);
    }

    /* nng drops unread bytes when the other end closes, so this waits for the hang-up. */
    nng_stream_recv(stream, aio);
    nng_aio_wait(aio);
}

static void ask(const char *url, long count)
{
    nng_stream_dialer *dialer;
    check(nng_stream_dialer_alloc(&dialer, url));
    nng_aio *aio = make_operation();
    nng_stream_dialer_dial(dialer, aio);
    finish(aio);

    nng_stream *stream = nng_aio_get_output(aio, 0);
    letter message = {.number = -WARM_UP};
    int64_t start = 0;
    for (long i = -WARM_UP; i < count; i++) {
        if (i == 0)
            start = dref_clock_ns();
        move(nng_stream_send, stream, aio, &message);
        move(nng_stream_recv, stream, aio, &message);
    }

    printf("%.9f %lld\n", (double)(dref_clock_ns() - start) / DREF_SECOND,
           (long long)message.number);
    nng_stream_free(stream);
}

int main(int argc, char **argv)
{
    int ready[2];
    long count = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    if (count <= 0 || pipe(ready) != 0) {
        fprintf(stderr, "usage: nng_echo URL COUNT\n");
        return EXIT_FAILURE;
    }

    pid_t far = fork();
    if (far == 0) {
        answer(argv[1], count, ready[1]);
        _exit(EXIT_SUCCESS);
    }

    char nothing;
    close(ready[1]);
    if (far < 0 || read(ready[0], &nothing, 1) != 0)
        return EXIT_FAILURE;

    ask(argv[1], count);
    return waitpid(far, NULL, 0) == far ? EXIT_SUCCESS : EXIT_FAILURE;
}
