/* What each kind of collective means: which inputs it needs, when they agree, and which stripes go
 * where. It is arithmetic on types, with no I/O. Members are named by their index in the team. */
#ifndef DREF_WORKER_COLLECTIVE_PLAN_H
#define DREF_WORKER_COLLECTIVE_PLAN_H

#include "worker/exchange.h"

typedef struct dref_collective_plan {
    const dref_op_collective *collective;
    const dref_team *team;
    bool always_slices;                 /* an allreduce shares its result, whatever its size */
    dref_type inputs[DREF_MAX_WORKERS]; /* zero where none is needed */

    dref_type output;   /* this worker's; zero if it is absent */
    bool keeps_input;   /* the output is the input, as it is */
    bool shares_result; /* an allreduce that reduces one slice on each member */
} dref_collective_plan;

/* True for the kinds that combine inputs. Their plans need only this worker's own input. */
bool dref_collective_reduces(const dref_op_collective *collective);

bool dref_collective_needs_input(const dref_collective_plan *plan);

/* Checks this worker's input by itself. */
dref_status dref_collective_check_input(const dref_collective_plan *plan, dref_error *err);

/* Checks that all inputs go together. Every member finds the same fault, and blames the same. */
dref_status dref_collective_compare_inputs(const dref_collective_plan *plan, int *out_blamed,
                                           dref_error *err);

/* Sets the output, and the lanes of the first exchange, which are empty until then. */
dref_status dref_collective_route(dref_collective_plan *plan, dref_member_lane *lanes,
                                  dref_error *err);

/* Sets the lanes, from output to output, of the exchange that `shares_result` asks for. */
void dref_collective_route_result(const dref_collective_plan *plan, dref_member_lane *lanes);

#endif
