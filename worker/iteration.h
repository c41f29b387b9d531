/* The iteration in hand, of a slice of a run. run.c chooses how each is done; these are its parts.
 * Executor thread only. */
#ifndef DREF_WORKER_ITERATION_H
#define DREF_WORKER_ITERATION_H

#include "worker/program.h"
#include "worker/step.h"

typedef struct dref_iteration {
    dref_workshop *shop;
    dref_roster *roster;
    dref_worker_program *program;
    const dref_command *slice;

    uint64_t sequence; /* of step 0; the other steps, the fence and the vote follow */
    dref_run_place place;
    int64_t parameters[DREF_MAX_PARAMETERS];
} dref_iteration;

/* Starts step `index`. */
static inline void dref_iteration_begin_step(dref_iteration *iteration, size_t index,
                                             dref_step *out_step)
{
    iteration->place.step = (uint32_t)index;
    iteration->place.has_told = &iteration->program->has_told[index];
    dref_step_init(out_step, iteration->shop, iteration->roster,
                   &iteration->program->listing.steps[index], iteration->sequence + index);
    out_step->place = &iteration->place;
}

/* ---- replay.c ---- */

/* Points the program's itinerary at the captures as they are now, and gives it an arena. Fails with
 * `mismatch` if one is claimed or has another form. It holds until the table is next written. */
dref_status dref_replay_bind(dref_iteration *iteration, dref_error *err);

/* Follows a bound itinerary, and leaves in the table the temporaries that are to outlast the steps.
 * False if a step did not go as planned. The temporaries that are alive are then in the table, and
 * the steps from `out_next` on have yet to be run; dref_replay_recover must follow them. */
bool dref_replay_run(dref_iteration *iteration, size_t *out_next);
void dref_replay_recover(dref_iteration *iteration);

/* For a graph, which does the legs itself. `prepare` readies all of a bound itinerary's calls, and
 * scratch for its collectives too; it is false, with nothing written, if a leg could not be
 * followed. `conclude` leaves in the table what dref_replay_run does. */
bool dref_replay_prepare(dref_iteration *iteration);
void dref_replay_conclude(dref_iteration *iteration);

/* ---- closing.c ---- */

/* Ends an iteration of a program that has closers: settles its writes if a GPU takes part, sends
 * what it emits, and votes on its conditions. That may stop the run. */
void dref_iteration_close(dref_iteration *iteration);

/* Stops the run where it cannot be known whether later iterations were to follow. What they could
 * have written is claimed, as of `sequence`. */
void dref_iteration_cut_short(dref_iteration *iteration, const dref_claim *claim,
                              uint64_t sequence);

/* Ends all waits for votes in the rest of this slice, on every worker. */
void dref_iteration_abandon(const dref_iteration *iteration, const dref_claim *claim);

#endif
