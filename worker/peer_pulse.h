/* Heartbeats on the TCP links between workers.
 *
 * The I/O thread sends them, on each link itself, at every tick at which this worker has work. The
 * executor judges: a link is silent once it has waited for a heartbeat limit's worth of ticks and
 * found nothing on it. Only a worker with work is ever waited for, so an idle one sends nothing.
 *
 * Whoever gives a link up tells the other end through the controller, since a hang-up may not get
 * there. Otherwise that end would go on with the dead link once the network had healed. */
#ifndef DREF_WORKER_PEER_PULSE_H
#define DREF_WORKER_PEER_PULSE_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "protocol/link.h"

/* One link's. A zeroed one is ready, and is its link's owner's to use. */
typedef struct dref_pulse {
    dref_link *link; /* NULL until it beats */
    uint64_t incarnation;
    uint64_t number;
    LIST_ENTRY(dref_pulse) entry;
    atomic_bool is_severed;

    uint64_t seen_tick;
    int64_t silence_ns;
} dref_pulse;

/* All of one incarnation's. Set the first members before any link is made. */
typedef struct dref_pulses {
    int64_t tick_ns;
    int64_t limit_ns;

    _Atomic uint64_t ticks;
    pthread_mutex_t lock;
    LIST_HEAD(, dref_pulse) beating;
} dref_pulses;

/* For a link whose handshake is over. It must be stopped before the link is destroyed. */
void dref_pulse_start(dref_pulses *pulses, dref_pulse *pulse, dref_link *link, uint64_t incarnation,
                      uint64_t number);

/* Accepts one that was never started. */
void dref_pulse_stop(dref_pulses *pulses, dref_pulse *pulse);

/* Something has come by the link. */
void dref_pulse_hear(const dref_pulses *pulses, dref_pulse *pulse);

/* The executor needs something from it, and nothing has come. Fails once that has lasted. */
dref_status dref_pulse_miss(const dref_pulses *pulses, dref_pulse *pulse, dref_error *err);

/* I/O thread: a tick has passed; and the other end has sent a SEVER. */
void dref_pulses_tick(dref_pulses *pulses, bool has_work);
void dref_pulses_sever(dref_pulses *pulses, const dref_introduction *notice);

#endif
