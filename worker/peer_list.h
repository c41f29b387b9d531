/* The connections to other workers that are up, for the status. Any thread. */
#ifndef DREF_WORKER_PEER_LIST_H
#define DREF_WORKER_PEER_LIST_H

#include <pthread.h>
#include <sys/queue.h>

#include "protocol/message.h"

/* One connection's. A zeroed one is on no list. */
typedef struct dref_peer_listing {
    dref_peer_link link;
    LIST_ENTRY(dref_peer_listing) entry;
} dref_peer_listing;

/* Zero it, and initialise the lock. */
typedef struct dref_peer_list {
    pthread_mutex_t lock;
    LIST_HEAD(, dref_peer_listing) listings;
} dref_peer_list;

void dref_peer_list_add(dref_peer_list *list, dref_peer_listing *listing, dref_peer_link link);

/* Accepts one that is on no list. */
void dref_peer_list_remove(dref_peer_list *list, dref_peer_listing *listing);

/* Gives their number. If there are too many, it gives the newest. */
size_t dref_peer_list_copy(dref_peer_list *list, dref_peer_link out_links[DREF_MAX_WORKERS]);

#endif
