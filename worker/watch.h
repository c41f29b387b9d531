/* Late faults: failures that a device finds after the executor has gone on to later commands.
 *
 * The watch remembers each command that took a risk until the device has got past it. A fault is
 * kept in its session's roster, and the controller is asked for a fence. Until then commands run on
 * whatever the fault has left, but the controller lets nobody see that. Executor thread only. */
#ifndef DREF_WORKER_WATCH_H
#define DREF_WORKER_WATCH_H

#include "worker/step.h"

typedef struct dref_watch dref_watch;

dref_status dref_watch_create(dref_backend *backend, dref_outlet outlet, dref_watch **out_watch,
                              dref_error *err);

/* Accepts NULL. */
void dref_watch_destroy(dref_watch *watch);

/* Remembers a step that has just queued a risk among its work after ticket `start`. */
void dref_watch_add(dref_watch *watch, const dref_step *step, uint64_t start);

/* The step of a program that a node of a graph comes from. */
typedef struct dref_node_source {
    const dref_command *command;
    const dref_item *first_input; /* or NULL */
    uint32_t step;
} dref_node_source;

/* The same for an iteration that has been replayed as a graph, with `step` as its first. `sources`
 * must last until a review has passed the replay. */
void dref_watch_add_replay(dref_watch *watch, const dref_step *step, uint64_t start,
                           const dref_node_source *sources);

/* Takes in what the device has finished, without waiting. False if it is poisoned. */
bool dref_watch_review(dref_watch *watch);

/* The same, after waiting for all of one session's risks. */
bool dref_watch_await(dref_watch *watch, const dref_roster *roster);

/* The ticket up to which the latest review found all work done. */
uint64_t dref_watch_done(const dref_watch *watch);

/* The session is ending, so its faults can only go into the controller's record. */
void dref_watch_forget(dref_watch *watch, const dref_roster *roster);

#endif
