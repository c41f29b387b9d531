#include "protocol/spin.h"

#include <sched.h>

#include "common/clock.h"

enum {
    MOST_PENALTY = 255
};

/* Long enough for a round trip in which every other process has to be woken. */
#define SPIN_TIME (300 * DREF_MICROSECOND)

bool dref_spin_begin(dref_spin *spin)
{
    if (spin->deadline)
        spin->penalty /= 2;

    if (spin->sitting_out > 0) {
        spin->sitting_out--;
        return false;
    }

    spin->deadline = dref_clock_ns() + SPIN_TIME;
    return true;
}

bool dref_spin_turn(dref_spin *spin)
{
    if (!spin->deadline)
        return false;

    sched_yield();
    if (dref_clock_ns() < spin->deadline)
        return true;

    spin->deadline = 0;
    spin->sitting_out = spin->penalty;
    if (spin->penalty < MOST_PENALTY)
        spin->penalty = 2 * spin->penalty + 1;
    return false;
}
