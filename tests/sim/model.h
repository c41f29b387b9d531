/* What the two parts of the model share: model.c follows commands, and model_loops.c adds what is
 * special to runs of programs. */
#ifndef DREF_TESTS_SIM_MODEL_H
#define DREF_TESTS_SIM_MODEL_H

#include "tests/sim/cell.h"

/* ---- model.c ---- */

/* The cell as the life that runs the op finds it. */
sim_cell *sim_model_reach(const sim_register *reg, const sim_op *op, int rank);

/* The op counts as the last to have written the register on any rank. Its cell has been reached. */
void sim_model_stamp(const sim_register *reg, const sim_op *op, int rank);

/* The losses among `ranks`, and the broken links, that can have met the op before it settled. */
sim_causes sim_model_upsets(const sim_op *op, unsigned ranks);
bool sim_model_is_calm(const sim_op *op);

/* The late faults that may claim what the session writes before its next fence. */
sim_causes *sim_model_exposure(const sim_session *session);

/* When its session next sent a CANCEL, if ever. */
uint64_t sim_model_next_cancel(const sim_op *op);

/* The cause that a claim names, or 0 if it names none that there was. */
int sim_model_cause(const sim_sight *sight, sim_tally *out_kind);

/* The controller answers for a lost rank, and news of a loss ends a wait. */
bool sim_model_is_cut_short(const sim_op *op, int rank);

/* Fails unless the op's sight is one that the register allows, which it then narrows. */
void sim_model_see(const sim_op *op, int rank, const sim_register *reg);

/* ---- model_loops.c ---- */

void sim_model_begin_loops(void);

/* Takes a closing, a slice, or a step whose write has been followed. */
void sim_model_follow_loop(const sim_op *op);

/* The ranks whose loss can end a collective. A worker that departs from a run, or withdraws from a
 * vote on a graph, ends every wait in the slice. */
static inline unsigned sim_model_partners(const sim_op *op)
{
    return op->loop && (op->loop->outline->may_stop || op->session->lineup->has_graphs) ? ~0U
                                                                                        : op->on;
}

#endif
