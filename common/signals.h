/* A program's signals are not for our threads to take. One that it has blocked, to wait for it,
 * would reach them instead, and end the process. */
#ifndef DREF_COMMON_SIGNALS_H
#define DREF_COMMON_SIGNALS_H

#include <signal.h>

/* Blocks the signals that are sent to a process, in this thread and those that it starts from now
 * on. A thread's own faults still reach their handlers. Returns the mask to restore. */
sigset_t dref_signals_block(void);

void dref_signals_restore(const sigset_t *before);

#endif
