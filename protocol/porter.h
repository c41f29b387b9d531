/* Who answers the doorbells of links that have moved to shared memory. A daemon's loop has a porter
 * for all of its links. A doorbell that is hung with no porter gets a thread of its own. */
#ifndef DREF_PROTOCOL_PORTER_H
#define DREF_PROTOCOL_PORTER_H

#include <pthread.h>

#include "common/status.h"

typedef struct dref_porter {
    int descriptor; /* readable while any of its doorbells is */
} dref_porter;

dref_status dref_porter_init(dref_porter *porter, dref_error *err);
void dref_porter_fini(dref_porter *porter);

/* Answers some of the doorbells that have been rung, without waiting. */
void dref_porter_attend(dref_porter *porter);

/* Set the first four members, and zero the rest. */
typedef struct dref_doorbell {
    dref_porter *porter; /* or NULL */
    int descriptor;
    bool (*answer)(void *context); /* false if it is broken, and is not to be answered again */
    void *context;

    bool is_hung;
    pthread_t thread;
} dref_doorbell;

dref_status dref_doorbell_hang(dref_doorbell *doorbell, dref_error *err);

/* Waits for an answer in progress. Break the doorbell first. With a porter, call this on the thread
 * that attends, but not from an answer. */
void dref_doorbell_take_down(dref_doorbell *doorbell);

#endif
