/* What one iteration made, step by step. Only running a program tells that, since the shape of a
 * collective's output depends on the other members. An itinerary is planned from it. */
#ifndef DREF_WORKER_TRACE_H
#define DREF_WORKER_TRACE_H

#include "protocol/listing.h"
#include "worker/table.h"

/* A value's kind, and a tensor's type. */
typedef struct dref_form {
    dref_kind kind;
    dref_type type;
} dref_form;

typedef struct dref_trace {
    /* No step has ended in a claim, and each has left the captures in the form that they began in.
     * So the next iteration should go just as this one has. */
    bool is_steady;

    dref_form *captures;
    size_t output_count; /* so far */
    dref_form outputs[]; /* of the steps that this rank takes part in */
} dref_trace;

/* NULL if memory has run out. `destroy` accepts that. */
dref_trace *dref_trace_create(const dref_listing *listing);
void dref_trace_destroy(dref_trace *trace);

void dref_trace_begin(dref_trace *trace, const dref_listing *listing, const dref_table *table);

/* Follows a step that this rank has just taken part in. */
void dref_trace_add(dref_trace *trace, const dref_listing *listing, const dref_command *step,
                    const dref_table *table);

#endif
