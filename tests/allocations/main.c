/* starve LIFE once|for-good FIRST STEP
 *
 * Fails allocation FIRST, FIRST + STEP, ... of a life, each in a new process, until a life ends
 * before it. Memory then comes back, and the same process must live the life whole, and end with no
 * more blocks and descriptors than one that never lacked any. Prints the number of trials,
 * and on standard error those that went wrong. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/allocations/heap.h"
#include "tests/allocations/lives.h"

enum {
    PATIENCE_SECONDS = 20,
    HIGHEST_DESCRIPTOR = 64,
    POLL_MICROSECONDS = 500,
    SETTLING_MICROSECONDS = 200 * 1000,
};

typedef struct holdings {
    long blocks;
    int descriptors;
} holdings;

/* Shared with each trial's process. */
static struct ledger {
    holdings usual;
    bool has_failed;
} * ledger;

static holdings take_stock(void)
{
    holdings now = {.blocks = heap_live_blocks()};
    for (int fd = 0; fd < HIGHEST_DESCRIPTOR; fd++)
        now.descriptors += fcntl(fd, F_GETFD) >= 0;
    return now;
}

static bool is_usual(holdings now)
{
    return now.blocks <= ledger->usual.blocks && now.descriptors <= ledger->usual.descriptors;
}

/* nng frees a stream on a thread of its own, a moment later. */
static bool measure(const char *life)
{
    bool is_whole = live(life);
    usleep(SETTLING_MICROSECONDS);
    ledger->usual = take_stock();
    return is_whole;
}

static bool starve(const char *life, long nth, bool for_good)
{
    heap_fail(nth, for_good);
    live(life);
    heap_mend();
    ledger->has_failed = heap_has_failed();
    if (!live(life)) {
        fprintf(stderr, "libdref did not recover when memory came back\n");
        return false;
    }

    for (int waited = 0; waited < PATIENCE_SECONDS * 1000 * 1000 / 2; waited += POLL_MICROSECONDS) {
        if (is_usual(take_stock()))
            return true;
        usleep(POLL_MICROSECONDS);
    }
    holdings now = take_stock();
    fprintf(stderr, "%ld blocks and %d descriptors have leaked\n",
            now.blocks - ledger->usual.blocks, now.descriptors - ledger->usual.descriptors);
    return false;
}

/* An `nth` of 0 finds what is usual. The abort that nng is known for must leave no report of
 * ASan's. */
static bool try_in_child(const char *life, long nth, bool for_good)
{
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        signal(SIGABRT, _exit);
        prepare_to_live();
        _exit((nth ? starve(life, nth, for_good) : measure(life)) ? EXIT_SUCCESS : EXIT_FAILURE);
    }

    int ending = 0;
    if (child > 0 && waitpid(child, &ending, 0) == child && ending == 0)
        return true;
    int signal_number = WIFSIGNALED(ending) ? WTERMSIG(ending) : WEXITSTATUS(ending);
    fprintf(stderr, "allocation %ld: %s\n", nth,
            signal_number == EXIT_FAILURE ? "see above" : strsignal(signal_number));
    return false;
}

int main(int argc, char **argv)
{
    ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (argc != 5 || ledger == MAP_FAILED || !try_in_child(argv[1], 0, false))
        return EXIT_FAILURE;

    bool for_good = strcmp(argv[2], "for-good") == 0;
    long step = strtol(argv[4], NULL, 10);
    int trials = 0;
    ledger->has_failed = true;
    for (long nth = strtol(argv[3], NULL, 10); ledger->has_failed; nth += step, trials++)
        try_in_child(argv[1], nth, for_good);

    printf("%d\n", trials - 1);
    return EXIT_SUCCESS;
}
