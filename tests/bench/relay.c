/* relay BYTES: sends them through a relay, over two hops of loopback TCP, and prints the seconds.
 *
 * It is the least that a client, a controller and a worker must do: three processes, blocking
 * calls, no framing, and both ends' memory already in use. The relay's buffer is the best of a few
 * sizes. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const size_t buffer_sizes[] = {256 << 10, 64 << 10, 256 << 10, 1 << 20};
enum {
    TURNS = sizeof buffer_sizes / sizeof *buffer_sizes, /* the first warms up */
    PERIOD = 251,
};

static void require(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "relay: cannot %s\n", what);
        exit(EXIT_FAILURE);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static unsigned char *allocate(size_t size)
{
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(bytes != MAP_FAILED, "allocate");
    madvise(bytes, size, MADV_HUGEPAGE);
    return bytes;
}

static void connect_pair(int ends[2])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    require(listener >= 0 && ends[0] >= 0 && bind(listener, any, size) == 0 &&
                listen(listener, 1) == 0 && getsockname(listener, any, &size) == 0 &&
                connect(ends[0], any, size) == 0,
            "connect");

    ends[1] = accept(listener, NULL, NULL);
    require(ends[1] >= 0, "accept");
    for (int end = 0; end < 2; end++)
        setsockopt(ends[end], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    close(listener);
}

static void send_all(int to, const void *bytes, size_t size)
{
    require(send(to, bytes, size, 0) == (ssize_t)size, "send");
}

static void receive_all(int from, void *bytes, size_t size)
{
    require(recv(from, bytes, size, MSG_WAITALL) == (ssize_t)size, "receive");
}

/* A turn ends with one byte that comes back. */
static void relay(int from, int to, size_t size)
{
    for (size_t turn = 0; turn < TURNS; turn++) {
        unsigned char *buffer = allocate(buffer_sizes[turn]);
        for (size_t moved = 0; moved < size;) {
            ssize_t count = recv(from, buffer, buffer_sizes[turn], 0);
            require(count > 0, "receive");
            send_all(to, buffer, (size_t)count);
            moved += (size_t)count;
        }
        receive_all(to, buffer, 1);
        send_all(from, buffer, 1);
    }
}

static void sink(int from, size_t size)
{
    unsigned char *bytes = allocate(size);
    for (size_t turn = 0; turn < TURNS; turn++) {
        receive_all(from, bytes, size);
        send_all(from, "", 1);
    }

    for (size_t i = 0; i < size; i++)
        require(bytes[i] == i % PERIOD, "find the bytes that were sent");
}

static double source(int to, size_t size)
{
    unsigned char *bytes = allocate(size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = i % PERIOD;

    double best = 0;
    for (size_t turn = 0; turn < TURNS; turn++) {
        double start = now();
        send_all(to, bytes, size);
        receive_all(to, &(char){0}, 1);

        double seconds = now() - start;
        if (turn <= 1 || seconds < best)
            best = seconds;
    }
    return best;
}

int main(int argc, char **argv)
{
    size_t size = argc == 2 ? strtoull(argv[1], NULL, 10) : 0;
    if (size == 0) {
        fputs("usage: relay BYTES\n", stderr);
        return 2;
    }

    /* Each process holds only its own ends, so that a failure of one ends the others. */
    int far[2], near[2];
    connect_pair(far);
    if (fork() == 0) {
        close(far[0]);
        sink(far[1], size);
        return 0;
    }

    close(far[1]);
    connect_pair(near);
    if (fork() == 0) {
        close(near[0]);
        relay(near[1], far[0], size);
        return 0;
    }

    close(far[0]);
    close(near[1]);
    double seconds = source(near[0], size);
    for (int ending; wait(&ending) > 0;)
        require(ending == 0, "finish");
    printf("%.9f\n", seconds);
    return 0;
}
