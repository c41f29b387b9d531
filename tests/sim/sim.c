#include "tests/sim/sim.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PATIENCE (300 * DREF_SECOND)

enum {
    MAX_EVENTS = 1 << 16
};

typedef struct event {
    int64_t time;
    uint64_t moment;
    sim_handler *handler;
    void *subject;
} event;

typedef struct block {
    struct block *next;
    max_align_t memory[];
} block;

bool sim_tracing;
uint64_t sim_tallies[SIM_TALLY_COUNT];

static struct run {
    uint64_t seed;
    uint64_t random;
    int64_t now;
    uint64_t moment;
    uint64_t fingerprint;
    block *blocks;
    size_t event_count;
} run;

static event events[MAX_EVENTS]; /* a heap, with the earliest first */

void sim_begin(uint64_t seed)
{
    run = (struct run){.seed = seed, .random = seed * 0xd1342543de82ef95};
}

void sim_end(void)
{
    for (block *next; run.blocks; run.blocks = next) {
        next = run.blocks->next;
        free(run.blocks);
    }
}

void *sim_alloc(size_t size)
{
    block *added = calloc(1, sizeof *added + size);
    if (!added)
        sim_fail("the simulator itself has no memory");

    added->next = run.blocks;
    run.blocks = added;
    return added->memory;
}

/* ---- Chance ---- */

static uint64_t draw(void)
{
    run.random = run.random * 6364136223846793005U + 1442695040888963407U;
    uint64_t bits = (run.random ^ run.random >> 32) * 0x9e3779b97f4a7c15;
    return bits ^ bits >> 29;
}

int sim_below(int bound)
{
    return (int)(draw() % (uint64_t)bound);
}

bool sim_one_in(int odds)
{
    return odds > 0 && sim_below(odds) == 0;
}

int64_t sim_span(int64_t shortest, int64_t longest)
{
    int doublings = 63 - __builtin_clzll((uint64_t)(longest / shortest));
    int64_t least = shortest << sim_below(doublings + 1);
    int64_t span = least + (int64_t)(draw() % (uint64_t)least);
    return DREF_MIN_OF(span, longest);
}

/* ---- Time ---- */

int64_t sim_now(void)
{
    return run.now;
}

uint64_t sim_moment(void)
{
    return ++run.moment;
}

static bool precedes(const event *a, const event *b)
{
    return a->time != b->time ? a->time < b->time : a->moment < b->moment;
}

void sim_after(int64_t delay, sim_handler *handler, void *subject)
{
    if (run.event_count == MAX_EVENTS)
        sim_fail("events pile up without end");

    event added = {run.now + DREF_MAX_OF(delay, 0), sim_moment(), handler, subject};
    size_t place = run.event_count++;
    for (; place > 0 && precedes(&added, &events[(place - 1) / 2]); place = (place - 1) / 2)
        events[place] = events[(place - 1) / 2];
    events[place] = added;
}

static event take_earliest(void)
{
    event earliest = events[0];
    event last = events[--run.event_count];
    size_t place = 0;

    for (size_t child; (child = 2 * place + 1) < run.event_count; place = child) {
        child += child + 1 < run.event_count && precedes(&events[child + 1], &events[child]);
        if (!precedes(&events[child], &last))
            break;
        events[place] = events[child];
    }
    events[place] = last;
    return earliest;
}

void sim_run_until(bool (*is_done)(void), const char *awaited)
{
    for (int64_t deadline = run.now + PATIENCE; !is_done();) {
        if (run.event_count == 0 || run.now > deadline)
            sim_fail("hang: waited in vain for %s", awaited);

        event next = take_earliest();
        run.now = next.time;
        run.fingerprint = run.fingerprint * 0x100000001b3 + (uint64_t)next.time;
        next.handler(next.subject);
    }
}

uint64_t sim_fingerprint(void)
{
    return run.fingerprint;
}

/* ---- Reports ---- */

void sim_print(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%11.6f  ", (double)run.now / DREF_SECOND);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void sim_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("seed %" PRIu64 " fails: ", run.seed);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);

    fflush(stdout);
    _exit(EXIT_FAILURE);
}
