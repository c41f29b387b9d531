/* The groups that this worker's device has formed with others, for one incarnation. There is at
 * most one for each list of incarnations, whichever sessions use it. A group is known to its
 * members by its *origin*: the sequence number of the collective that formed it.
 *
 * Whoever aborts a group for a cause that the others cannot know tells them, by an ABANDON with the
 * origin. Executor thread only, except where a function says otherwise. */
#ifndef DREF_WORKER_GROUPS_H
#define DREF_WORKER_GROUPS_H

#include "backends/group.h"
#include "worker/team.h"

enum {
    DREF_MAX_GROUPS = 16
};

typedef struct dref_groups dref_groups;

/* The outlet is used from other threads too. */
dref_status dref_groups_create(dref_backend *backend, dref_outlet outlet, dref_groups **out_groups,
                               dref_error *err);

/* Waits for the aborts. Accepts NULL. */
void dref_groups_destroy(dref_groups *groups);

/* Any thread, after the peers have had the same news. Each aborts the groups that it concerns. The
 * first two take a LOST, and an ABANDON that has an origin. */
void dref_groups_notify_loss(dref_groups *groups, const dref_notice *loss);
void dref_groups_notify_abandon(dref_groups *groups, const dref_notice *abandon);
void dref_groups_stop(dref_groups *groups);

/* ---- For collectives ---- */

/* Whether the team's devices can form a group. Every member gets the same answer. */
bool dref_groups_suit(const dref_team *team);

/* The team's group and its origin, or NULL and 0 if it has none that stands. The group lasts until
 * one is added or dropped, even if it breaks. */
dref_group *dref_groups_find(dref_groups *groups, const dref_team *team, uint64_t *out_origin);

/* Starts to form a group for the team. It drops the team's old one, the broken ones, and if there
 * is still no room, the one that was used least lately, whose members it tells. The stream must
 * have no unfinished work. */
dref_status dref_groups_add(dref_groups *groups, const dref_team *team,
                            const dref_invitation *invitation, dref_group **out_group,
                            dref_error *err);

/* Drops the team's group, if it has one, and tells nobody. */
void dref_groups_drop(dref_groups *groups, const dref_team *team);

/* Aborts the team's group, if it has one, since the others may have queued work that this worker
 * will not match. */
void dref_groups_give_up(dref_groups *groups, const dref_team *team, const dref_error *cause);

#endif
