#include "worker/peer_list.h"

void dref_peer_list_add(dref_peer_list *list, dref_peer_listing *listing, dref_peer_link link)
{
    listing->link = link;
    pthread_mutex_lock(&list->lock);
    LIST_INSERT_HEAD(&list->listings, listing, entry);
    pthread_mutex_unlock(&list->lock);
}

void dref_peer_list_remove(dref_peer_list *list, dref_peer_listing *listing)
{
    if (!listing->link.incarnation)
        return;

    pthread_mutex_lock(&list->lock);
    LIST_REMOVE(listing, entry);
    pthread_mutex_unlock(&list->lock);
    *listing = (dref_peer_listing){0};
}

size_t dref_peer_list_copy(dref_peer_list *list, dref_peer_link out_links[DREF_MAX_WORKERS])
{
    size_t count = 0;
    const dref_peer_listing *listing;
    pthread_mutex_lock(&list->lock);
    LIST_FOREACH (listing, &list->listings, entry) {
        if (count < DREF_MAX_WORKERS)
            out_links[count++] = listing->link;
    }
    pthread_mutex_unlock(&list->lock);
    return count;
}
