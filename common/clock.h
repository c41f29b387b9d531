#ifndef DREF_COMMON_CLOCK_H
#define DREF_COMMON_CLOCK_H

#include <stdint.h>
#include <time.h>

#define DREF_MICROSECOND INT64_C(1000)
#define DREF_MILLISECOND INT64_C(1000000)
#define DREF_SECOND INT64_C(1000000000)

/* Monotonic time. */
static inline int64_t dref_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * DREF_SECOND + now.tv_nsec;
}

/* A time of dref_clock_ns, as pthread_cond_clockwait takes it. */
static inline struct timespec dref_clock_timespec(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / DREF_SECOND, .tv_nsec = ns % DREF_SECOND};
}

#endif
