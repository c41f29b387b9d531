#include "protocol/spin.h"

#include <sched.h>

#include "common/clock.h"

enum {
    MOST_PENALTY = 255,
    MOST_MERIT = 16,
    YIELDS_BETWEEN_TRIALS = 64,
};

/* Long enough for a round trip in which every other process has to be woken. */
#define SPIN_TIME (300 * DREF_MICROSECOND)

#define HOLD_TIME (5 * DREF_MICROSECOND)

bool dref_spin_begin(dref_spin *spin)
{
    if (spin->is_holding && spin->merit < MOST_MERIT)
        spin->merit++;
    spin->is_holding = false;
    spin->hold_until = 0;
    return dref_spin_resume(spin);
}

bool dref_spin_resume(dref_spin *spin)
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

static bool holds(dref_spin *spin)
{
    if (!spin->hold_until)
        return false;

    spin->is_holding = dref_clock_ns() < spin->hold_until;
    if (!spin->is_holding)
        spin->merit = spin->merit > 0 ? spin->merit - 1 : -YIELDS_BETWEEN_TRIALS;
    return spin->is_holding;
}

bool dref_spin_turn(dref_spin *spin)
{
    if (!spin->deadline)
        return false;

    if (holds(spin))
        return true;

    sched_yield();
    int64_t now = dref_clock_ns();
    spin->merit += spin->merit < 0;
    spin->hold_until = spin->merit >= 0 ? now + HOLD_TIME : 0;
    if (now < spin->deadline)
        return true;

    spin->deadline = 0;
    spin->sitting_out = spin->penalty;
    if (spin->penalty < MOST_PENALTY)
        spin->penalty = 2 * spin->penalty + 1;
    return false;
}
