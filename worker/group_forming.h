/* Forming a group of devices, in the middle of a collective that has passed its votes. */
#ifndef DREF_WORKER_GROUP_FORMING_H
#define DREF_WORKER_GROUP_FORMING_H

#include "worker/groups.h"

/* Leaves every member with a proved group, or all with one claim in their steps and no group. False
 * as dref_team_wait is. */
bool dref_group_form(dref_team *team, dref_group **out_group);

#endif
