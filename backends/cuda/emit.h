/* The parts of the CUDA C generator.
 *
 * Beside the names that backends/emit.h gives, `a` is a routine's parameter, in which t3 is a
 * tensor and p3 a uniform value. The host works out every uniform value, so those have the very
 * bits that its proofs rest on.
 *
 * A thread may do several neighbouring steps of one loop, its *lanes*, in an unrolled loop. What is
 * contiguous across them is moved in packs, before and after that loop. */
#ifndef DREF_BACKENDS_CUDA_EMIT_H
#define DREF_BACKENDS_CUDA_EMIT_H

#include <stddef.h>

#include "backends/cuda/geometry.h"
#include "backends/emit.h"

typedef struct dref_cuda_emitter {
    dref_emitter base;
    bool spills_all;

    /* Of the routine being written. */
    dref_cuda_routine *routine;
    dref_bytes members[2]; /* of its parameter, and of what has spilled from that */
    size_t parameter_size;
    bool checks; /* it has a subscript that it checks */

    /* The lets of the current row, which every member of its team holds. */
    int held_count;
    struct {
        int tensor;
        dref_code code;
    } held[DREF_CUDA_MAX_JOINED];
} dref_cuda_emitter;

static inline dref_cuda_emitter *dref_cuda_emitter_of(dref_emitter *e)
{
    return (dref_cuda_emitter *)e;
}

static inline const dref_cuda_routine *dref_cuda_routine_of(dref_emitter *e)
{
    return dref_cuda_emitter_of(e)->routine;
}

/* ---- Routines and their arguments (emit_routine.c) ---- */

/* Each of these makes an argument of the routine, unless it has the same one. */
dref_code dref_cuda_emit_tensor(dref_emitter *e, int tensor);
dref_code dref_cuda_emit_uniform(dref_emitter *e, const dref_expr *expr);
dref_code dref_cuda_emit_word(dref_emitter *e, const char *type, const char *name, size_t offset,
                              bool divides);

#define DREF_CUDA_WORD(e, type, member)                                                            \
    dref_cuda_emit_word(e, type, #member, offsetof(dref_cuda_geometry, member), false).text
#define DREF_CUDA_COUNT(e, member) DREF_CUDA_WORD(e, "i64", member)
#define DREF_CUDA_DIVISOR(e, member)                                                               \
    dref_cuda_emit_word(e, NULL, #member, offsetof(dref_cuda_geometry, member), true).text

/* Opens the loop in which a block takes each `trip` that falls to it. */
void dref_cuda_open_trips(dref_emitter *e);

/* Reports the thread's fault, if any, with this order. Only a thread that no other waits for
 * `leaves`. */
void dref_cuda_close_trips(dref_emitter *e, const char *order, bool leaves);

/* Declares the indices of the box at `item`, in the units of its extents. */
void dref_cuda_locate_item(dref_emitter *e, const char *item);

/* Declares the indices of `nest` at `step`. All but its first bound are uniform. */
void dref_cuda_locate_step(dref_emitter *e, dref_nest nest, const char *step);

/* A variable that is true if `condition` is, and the indices of `nest` lie within those of its
 * bounds that are not uniform. */
dref_code dref_cuda_emit_within(dref_emitter *e, dref_nest nest, const char *condition);

/* Ends the routine whose body has been written. */
void dref_cuda_emit_routine(dref_emitter *e, int threads);

/* ---- Values and stores (emit_value.c) ---- */

dref_code dref_cuda_translate(dref_emitter *e, const dref_expr *expr);

/* An element, as an lvalue. If it is `checked`, it may be touched only while `fault` is clear. */
typedef struct dref_cuda_element {
    dref_code place; /* a quantised one has no address: these are then the arguments of read_run */
    dref_dtype stored;
    const char *guard; /* "if (...) " or "", to put before a statement that touches it */
} dref_cuda_element;

dref_cuda_element dref_cuda_emit_element(dref_emitter *e, const dref_access *access);
void dref_cuda_emit_put(dref_emitter *e, const dref_cuda_element *element, dref_code value);

/* Open lanes, and what to restore when they close. */
typedef struct dref_cuda_lanes {
    int width;
    int hoisted_count;
} dref_cuda_lanes;

/* Runs `width` steps of `index` from its present value, all of which evaluate `value`. */
dref_cuda_lanes dref_cuda_open_lanes(dref_emitter *e, int index, int width, const dref_expr *value);
void dref_cuda_close_lanes(dref_emitter *e, const dref_cuda_lanes *lanes);

/* The number of the current lane. */
static inline const char *dref_cuda_lane(int width)
{
    return width > 1 ? "lane" : "0";
}

/* Does the current stage's store, for `width` steps of its innermost loop. */
void dref_cuda_emit_store(dref_emitter *e, int width);

/* ---- Loops and reductions (emit_reduce.c) ---- */

/* The body of a loop. `emit` does `width` steps of it. */
typedef struct dref_cuda_body {
    const dref_expr *value;
    const dref_access *target; /* or NULL */
    void (*emit)(dref_emitter *e, const void *context, int width);
    const void *context;

    /* If set, this variable is all that a step changes, and steps go in whole batches, so that even
     * a few have their loads in flight together. A spare step repeats one and is then undone. */
    const char *batched_total;
    bool is_wide; /* one step already has loads enough in flight */
} dref_cuda_body;

/* The current stage's store. */
dref_cuda_body dref_cuda_store_body(const dref_emitter *e);

/* Runs through `nest` in order, if `shares` is NULL. Otherwise it runs the steps that fall to the
 * thread in `me`, by the word `shares`, and those of the innermost loop in packs of `width`. */
void dref_cuda_emit_loops(dref_emitter *e, dref_nest nest, const char *shares, int width,
                          const dref_cuda_body *body);

/* A whole reduction, by one thread. */
dref_code dref_cuda_emit_reduce(dref_emitter *e, const dref_expr *expr);

/* The C type of a reduction's totals, and the initialiser of one. */
dref_code dref_cuda_total_type(const dref_reduce *reduce);
dref_code dref_cuda_total_identity(const dref_reduce *reduce);

/* The reduction's value, from its finished total. */
dref_code dref_cuda_total_value(const dref_reduce *reduce, dref_code total);

/* Evaluates the current step of `reduce`, and combines it into `total`. */
void dref_cuda_emit_accumulate(dref_emitter *e, const dref_reduce *reduce, dref_code total);

/* The same for `width` steps of its innermost loop. */
void dref_cuda_emit_accumulate_along(dref_emitter *e, const dref_reduce *reduce, int width,
                                     dref_code total);

/* ---- Forms ---- */

void dref_cuda_emit_map(dref_emitter *e); /* emit_map.c; also the atomic one */
void dref_cuda_emit_scatter(dref_emitter *e);
void dref_cuda_emit_squares(dref_emitter *e);
void dref_cuda_emit_teams(dref_emitter *e);     /* emit_team.c; rows, columns and crews */
void dref_cuda_emit_tiles(dref_emitter *e);     /* emit_tile.c */
void dref_cuda_emit_attention(dref_emitter *e); /* emit_attention.c */

/* Adds a team member's share of an attention's keys to `means`, an array of `width` totals. */
void dref_cuda_emit_keys(dref_emitter *e, const char *means, int width);

#endif
