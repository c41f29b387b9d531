#include "common/courier.h"

#include <stdbool.h>

#include "common/clock.h"
#include "common/uncached.h"

enum {
    WORTH_TIMING = 512 << 10,
    TRIAL_EVERY = 24,
};

/* Time that went to other threads says nothing of the copy. */
static int64_t own_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * DREF_SECOND + now.tv_nsec;
}

void dref_courier_copy(dref_courier *courier, void *target, const void *source, size_t size)
{
    if (size < WORTH_TIMING) {
        memcpy(target, source, size);
        return;
    }

    bool is_trial = ++courier->copies % TRIAL_EVERY == 0;
    bool is_uncached = (courier->costs[true] < courier->costs[false]) != is_trial;
    int64_t start = own_time();
    dref_copy_piece(target, source, size, is_uncached ? DREF_UNCACHED_SIZE : 0);
    double cost = (double)(own_time() - start) / (double)size;

    /* One slow copy may be chance, but a quick one is not. */
    double *known = &courier->costs[is_uncached];
    *known = *known == 0 || cost < *known ? cost : *known + (cost - *known) / 8;
}
