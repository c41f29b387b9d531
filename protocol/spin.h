/* Decides for how long a thread that expects a message stays awake for it.
 *
 * Waking a thread takes longer than a round trip through shared memory, so a short spin pays. It
 * yields all the time, and so uses only time that no other thread wants. But a thread that has
 * yielded to a busy one is not run again for a whole time slice, where a sleeper would be woken at
 * once. So each spin that comes to nothing, or too late, doubles the number of waits that then go
 * straight to sleep.
 *
 * Where spinners share a core, a yield costs two switches, and a message from another core often
 * comes sooner. So between yields it *holds* the core for that long, while most holds succeed. */
#ifndef DREF_PROTOCOL_SPIN_H
#define DREF_PROTOCOL_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* Keep one from each wait to the next. A zeroed one is ready. */
typedef struct dref_spin {
    int64_t deadline; /* 0 unless it is spinning */
    int penalty;      /* waits to sit out if this spin fails */
    int sitting_out;

    int64_t hold_until; /* 0 unless it is keeping the core */
    bool is_holding;    /* the last turn did not yield */
    int merit;          /* of holds; while it is negative, the yields until one is tried again */
} dref_spin;

/* Starts a wait, which shows that any spin in progress has paid. False if it should sleep at once.
 */
bool dref_spin_begin(dref_spin *spin);

/* The same, for one that has heard only part of what it waits for, and has said nothing since. */
bool dref_spin_resume(dref_spin *spin);

/* Lets other threads run. False once it is time to sleep. */
bool dref_spin_turn(dref_spin *spin);

#endif
