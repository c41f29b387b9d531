#include "worker/peer_pulse.h"

#include "common/clock.h"

void dref_pulse_start(dref_pulses *pulses, dref_pulse *pulse, dref_link *link, uint64_t incarnation,
                      uint64_t number)
{
    pulse->link = link;
    pulse->incarnation = incarnation;
    pulse->number = number;

    pthread_mutex_lock(&pulses->lock);
    LIST_INSERT_HEAD(&pulses->beating, pulse, entry);
    pthread_mutex_unlock(&pulses->lock);
}

void dref_pulse_stop(dref_pulses *pulses, dref_pulse *pulse)
{
    if (!pulse->link)
        return;

    pthread_mutex_lock(&pulses->lock);
    LIST_REMOVE(pulse, entry);
    pthread_mutex_unlock(&pulses->lock);
    pulse->link = NULL;
}

void dref_pulse_hear(const dref_pulses *pulses, dref_pulse *pulse)
{
    pulse->seen_tick = pulses->ticks;
    pulse->silence_ns = 0;
}

/* Ticks that pass while the executor is not waiting count as one. */
dref_status dref_pulse_miss(const dref_pulses *pulses, dref_pulse *pulse, dref_error *err)
{
    uint64_t tick = pulses->ticks;
    if (tick != pulse->seen_tick)
        pulse->silence_ns += pulses->tick_ns;
    pulse->seen_tick = tick;

    if (pulse->silence_ns <= pulses->limit_ns)
        return DREF_OK;
    return dref_fail(err, DREF_UNAVAILABLE, "nothing has come by it for %g s",
                     (double)pulses->limit_ns / DREF_SECOND);
}

/* A link with a backlog has something for the other end to hear already. */
void dref_pulses_tick(dref_pulses *pulses, bool has_work)
{
    pulses->ticks++;
    if (!has_work)
        return;

    dref_pulse *pulse;
    pthread_mutex_lock(&pulses->lock);
    LIST_FOREACH (pulse, &pulses->beating, entry) {
        if (dref_link_backlog(pulse->link) == 0)
            dref_link_send(pulse->link, &(dref_message){.kind = DREF_MESSAGE_PING});
    }
    pthread_mutex_unlock(&pulses->lock);
}

void dref_pulses_sever(dref_pulses *pulses, const dref_introduction *notice)
{
    dref_pulse *pulse;
    pthread_mutex_lock(&pulses->lock);
    LIST_FOREACH (pulse, &pulses->beating, entry) {
        if (pulse->incarnation == notice->from && pulse->number == notice->link)
            pulse->is_severed = true;
    }
    pthread_mutex_unlock(&pulses->lock);
}
