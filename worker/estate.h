/* What a worker keeps from one incarnation to the next: its pool, and its named registers.
 *
 * When a life ends, each named register becomes an *heirloom*, which the worker offers when it next
 * joins. A new controller adopts it under a new id. One that has lost this worker does not.
 *
 * The executor's thread uses the estate while there is one, and the I/O thread between lives. */
#ifndef DREF_WORKER_ESTATE_H
#define DREF_WORKER_ESTATE_H

#include "worker/step.h"

typedef struct dref_estate dref_estate;

dref_status dref_estate_create(dref_backend *backend, uint64_t memory_limit,
                               dref_estate **out_estate, dref_error *err);

/* Accepts NULL. */
void dref_estate_destroy(dref_estate *estate);

dref_pool *dref_estate_pool(const dref_estate *estate);

/* ---- Between lives ---- */

/* Says in a join which controller the worker last served, and how many names it has to offer. */
void dref_estate_declare(const dref_estate *estate, dref_join *join);

/* Sends an HEIRLOOM for each of those names. */
dref_status dref_estate_offer(dref_estate *estate, const dref_outlet *outlet, dref_error *err);

/* The controller has welcomed the worker, so any loss from now on is final. */
void dref_estate_serve(dref_estate *estate, uint64_t controller);
bool dref_estate_has_served(const dref_estate *estate);

/* Takes the named registers out of the table of a life that has ended. One whose claim has no root
 * was cut short by that end, and is offered as unsettled. */
void dref_estate_bequeath(dref_estate *estate, dref_table *table);

/* ---- In the order ---- */

/* Follows a NAME, which it copies, or an UNNAME. */
dref_status dref_estate_name(dref_estate *estate, const dref_naming *naming, dref_view frame,
                             dref_error *err);
void dref_estate_unname(dref_estate *estate, const dref_naming *naming);

/* Follows an ADOPT. */
dref_status dref_estate_adopt(dref_estate *estate, dref_table *table, const dref_adoption *adoption,
                              dref_error *err);

/* Stamps the named registers that a command changes, on this rank or on any other. */
void dref_estate_stamp(dref_estate *estate, const dref_command *command, uint64_t sequence);
void dref_estate_stamp_one(dref_estate *estate, uint64_t reg, uint64_t sequence);

#endif
