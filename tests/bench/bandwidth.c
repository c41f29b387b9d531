/* bandwidth BYTES THREADS: for each line of input, prints the fewest seconds in which the threads
 * read that much memory. If the line has a number, they then make that many passes in the way that
 * was quickest, and it prints the mean seconds of those instead.
 *
 * It is meant to be as fast as the machine allows. It uses huge pages, reads one word of each cache
 * line, and takes the best of several numbers of streams, with and without prefetching. */
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum {
    HUGE_PAGE = 2 << 20,
    LINE = 64,
    AHEAD = 2048,
    MOST_STREAMS = 8,
    MOST_THREADS = 1024,
};

typedef struct share {
    pthread_t thread;
    const char *start;
    size_t size;
    size_t streams;
    bool prefetches;
} share;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void *read_share(void *argument)
{
    const share own = *(share *)argument;

    /* Streams that were a power of two apart would fight for the same cache sets. */
    size_t length = ((own.size / own.streams / LINE - 1) | 1) * LINE;
    for (size_t at = 0; at < length; at += LINE) {
        for (size_t stream = 0; stream < own.streams; stream++) {
            const char *line = own.start + stream * length + at;
            if (own.prefetches)
                __builtin_prefetch(line + AHEAD);
            (void)*(const volatile uint64_t *)line;
        }
    }
    return NULL;
}

static double read_all(const char *memory, size_t size, size_t threads, share how)
{
    static share shares[MOST_THREADS];
    double start = now();
    for (size_t i = threads; i-- > 0;) {
        shares[i] = how;
        shares[i].size = size / threads / LINE * LINE;
        shares[i].start = memory + i * shares[i].size;
        if (i > 0 && pthread_create(&shares[i].thread, NULL, read_share, &shares[i]) != 0)
            exit(1);
    }

    read_share(&shares[0]);
    for (size_t i = 1; i < threads; i++)
        pthread_join(shares[i].thread, NULL);
    return now() - start;
}

static double best_way(const char *memory, size_t size, size_t threads, share *out_way)
{
    double best = 0;
    for (size_t streams = 1; streams <= MOST_STREAMS; streams *= 2) {
        for (int prefetches = 0; prefetches < 2; prefetches++) {
            share how = {.streams = streams, .prefetches = prefetches};
            double seconds = read_all(memory, size, threads, how);
            if (best == 0 || seconds < best) {
                best = seconds;
                *out_way = how;
            }
        }
    }
    return best;
}

static double time_reading(const char *memory, size_t size, size_t threads, size_t passes)
{
    share way;
    double best = best_way(memory, size, threads, &way);

    double total = 0;
    for (size_t pass = 0; pass < passes; pass++)
        total += read_all(memory, size, threads, way);
    return passes > 0 ? total / (double)passes : best;
}

int main(int argc, char **argv)
{
    size_t size = argc == 3 ? strtoull(argv[1], NULL, 10) : 0;
    size_t threads = argc == 3 ? strtoull(argv[2], NULL, 10) : 0;
    if (size < HUGE_PAGE || threads == 0 || threads > MOST_THREADS) {
        fprintf(stderr, "usage: bandwidth BYTES THREADS\n");
        return 2;
    }

    size_t whole = (size / HUGE_PAGE + 2) * HUGE_PAGE;
    char *memory = aligned_alloc(HUGE_PAGE, whole);
    if (!memory) {
        perror("bandwidth");
        return 1;
    }
    madvise(memory, whole, MADV_HUGEPAGE);
    memset(memory, 1, whole);

    for (char line[32]; fgets(line, sizeof line, stdin);) {
        printf("%.9f\n", time_reading(memory, size, threads, strtoull(line, NULL, 10)));
        fflush(stdout);
    }
    free(memory);
    return 0;
}
