/* A large allreduce of two members that share memory. Each reduces half of the tensor for both.
 *
 * A piece of input goes to the member whose half it is in. That writes the result over it, while it
 * is in the nearest cache, and sends it back. As many bytes cross as if each were sent the other's
 * whole input, but each member reads a third less, and does half of the arithmetic. */
#ifndef DREF_WORKER_RALLY_H
#define DREF_WORKER_RALLY_H

#include "worker/exchange.h"

/* Does the work of an exchange whose two members each reduce all of both sources. False as
 * dref_team_wait is. */
bool dref_rally_run(const dref_exchange *exchange);

#endif
