/* An itinerary is one iteration of a program with every decision made: each call's plan, and a
 * fixed place for each value. replay.h follows it.
 *
 * A capture lives in its register's own buffer, its *home*, and a write to it goes into that
 * buffer. A temporary lives in a *cell* of one arena. Every write makes a new value, so a step
 * whose output is also an input needs no care; only an output that shares its input may take over
 * its place. */
#ifndef DREF_WORKER_ITINERARY_H
#define DREF_WORKER_ITINERARY_H

#include "common/arena.h"
#include "worker/layout.h"
#include "worker/program.h"
#include "worker/step.h"

typedef struct dref_cell {
    dref_extent extent;
    dref_buffer view; /* of the arena. It has no pool, and always seems to be shared. */
    bool is_aliased;  /* several temporaries have it, so none may write it in place */
} dref_cell;

typedef struct dref_planned_value {
    dref_item item;  /* borrows; a tensor's buffer is set when the itinerary is bound */
    dref_cell *cell; /* a tensor has one of these two */
    struct dref_home *home;
    struct dref_planned_value *next;
} dref_planned_value;

/* NULL for all but a tensor. Accepts NULL. */
static inline dref_memory *dref_planned_memory(const dref_planned_value *value)
{
    return value && value->item.kind == DREF_KIND_TENSOR ? value->item.buffer->memory : NULL;
}

typedef struct dref_home {
    dref_planned_value *value; /* NULL if this rank has no use for the capture */
    bool is_written;
    dref_slot *slot; /* set when the itinerary is bound */
} dref_home;

/* A plan, for all the steps that ask the same. */
typedef struct dref_planned_call {
    dref_plan *plan;
    dref_plan_request request;
    dref_task_arg *args;          /* the request's, with the scalars that the plan is for */
    dref_planned_value **sources; /* for each: the register that a scalar comes from, or NULL */
    bool varies;                  /* one does */
    bool is_outdated;             /* the plan is not for `args` */
    struct dref_planned_call *next;
} dref_planned_call;

typedef struct dref_planned_output {
    dref_planned_value *value; /* where the op puts it */
    dref_planned_value *seed;  /* or NULL: is copied there first, to be written in place */
    dref_home *home;           /* or NULL: gets a copy afterwards, unless it is there already */
} dref_planned_output;

typedef enum dref_leg_kind {
    DREF_LEG_NOTHING, /* its output is another value, or this rank takes no part */
    DREF_LEG_ZERO,
    DREF_LEG_COPY,
    DREF_LEG_ARITHMETIC,
    DREF_LEG_CALL,
    DREF_LEG_COLLECTIVE,
} dref_leg_kind;

/* One step. */
typedef struct dref_leg {
    dref_leg_kind kind;
    dref_planned_value **inputs;  /* NULL for a scalar operand */
    dref_planned_output *outputs; /* the value is NULL for one that this rank leaves alone */
    dref_planned_call *call;
    dref_stripe stripe;             /* what a copy takes of input 0 */
    struct dref_group_terms *terms; /* or NULL: of a collective, as it was last followed */
} dref_leg;

/* What a call is launched on, once its seeds have been copied. */
static inline void dref_leg_find_memory(const dref_leg *leg, const dref_command *command,
                                        dref_memory **out_inputs, dref_memory **out_outputs)
{
    const dref_plan *plan = leg->call->plan;
    size_t arg_count = leg->call->request.arg_count;
    size_t first = command->input_count - arg_count;
    for (size_t i = 0; i < arg_count; i++)
        out_inputs[i] = dref_planned_memory(leg->inputs[first + i]);

    for (size_t i = 0; i < plan->output_count; i++) {
        out_outputs[i] = dref_planned_memory(leg->outputs[i].value);
        if (leg->outputs[i].seed)
            out_inputs[plan->shares[i]] = out_outputs[i];
    }
}

/* Memory that an itinerary has only while it is bound. It asks for the same again. */
typedef struct dref_room {
    dref_buffer *buffer;
    size_t size;
    uint64_t serial; /* of the latest buffer */
} dref_room;

typedef struct dref_itinerary {
    dref_leg *legs;
    dref_home *homes; /* one for each capture */
    dref_planned_value *parameters;
    dref_planned_value *values; /* all but the parameters */
    dref_planned_call *calls;
    uint64_t generation; /* the library's */

    uint64_t kernel_changes; /* times that a scalar has given a call another kernel */
    uint64_t followed_at; /* or 0: the latest iteration's sequence, if all its legs were followed */

    dref_room arena;
    dref_room scratch;
    dref_arena parts;
} dref_itinerary;

/* Plans from the program's trace, which must be steady, and of the latest iteration, which had
 * these `parameters`. Fails with `unsupported` if the program can only go step by step. */
dref_status dref_itinerary_create(dref_workshop *shop, dref_roster *roster,
                                  const dref_worker_program *program, const int64_t *parameters,
                                  dref_itinerary **out_itinerary, dref_error *err);

/* Accepts NULL. */
void dref_itinerary_destroy(dref_itinerary *itinerary);

/* Gives up the arena and the scratch memory. Accepts NULL. */
void dref_itinerary_unbind(dref_itinerary *itinerary);

#endif
