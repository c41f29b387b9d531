/* Calls a function, on a thread of its own, a short while after it is asked to.
 *
 * nng's timers would do, but in 1.5.2 their thread spins through the last millisecond of each. */
#ifndef DREF_PROTOCOL_ALARM_H
#define DREF_PROTOCOL_ALARM_H

#include "protocol/link.h"

typedef struct dref_alarm dref_alarm;

/* NULL if there is no memory, or no thread, for it. */
dref_alarm *dref_alarm_create(int64_t delay_ns, dref_waker waker);

/* Waits for a call in progress. Accepts NULL. */
void dref_alarm_destroy(dref_alarm *alarm);

/* Each of these leads to one call. */
void dref_alarm_set(dref_alarm *alarm);

#endif
