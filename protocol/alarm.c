#include "protocol/alarm.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "common/clock.h"
#include "common/memory.h"
#include "common/signals.h"

struct dref_alarm {
    struct timespec delay;
    dref_waker waker;
    pthread_t thread;
    sem_t asked;
    atomic_bool stopping;
};

static void *run(void *context)
{
    dref_alarm *alarm = context;
    pthread_setname_np(pthread_self(), "dref:alarm");

    for (;;) {
        int result = sem_wait(&alarm->asked);
        if (alarm->stopping)
            return NULL;
        if (result == 0) {
            nanosleep(&alarm->delay, NULL);
            alarm->waker.wake(alarm->waker.context);
        }
    }
}

static bool start_deaf(dref_alarm *alarm)
{
    sigset_t before = dref_signals_block();
    int result = pthread_create(&alarm->thread, NULL, run, alarm);
    dref_signals_restore(&before);
    return result == 0;
}

dref_alarm *dref_alarm_create(int64_t delay_ns, dref_waker waker)
{
    dref_alarm *alarm = dref_calloc(1, sizeof *alarm);
    if (!alarm)
        return NULL;

    alarm->delay = dref_clock_timespec(delay_ns);
    alarm->waker = waker;
    sem_init(&alarm->asked, 0, 0);
    if (start_deaf(alarm))
        return alarm;

    sem_destroy(&alarm->asked);
    dref_dealloc(alarm);
    return NULL;
}

void dref_alarm_destroy(dref_alarm *alarm)
{
    if (!alarm)
        return;

    alarm->stopping = true;
    sem_post(&alarm->asked);
    pthread_join(alarm->thread, NULL);
    sem_destroy(&alarm->asked);
    dref_dealloc(alarm);
}

void dref_alarm_set(dref_alarm *alarm)
{
    sem_post(&alarm->asked);
}
