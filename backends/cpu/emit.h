/* The parts of the C generator.
 *
 * Beside the names that backends/emit.h gives, p3 is a parameter, t3 a tensor and s3_1 the size of
 * its axis 1.
 *
 * At most one loop at a time steps by whole vectors. Its *lanes* have one dtype. What does not
 * vary across them is worked out once, and what has no vector form is worked out lane by lane, so
 * every task has a translation. */
#ifndef DREF_BACKENDS_CPU_EMIT_H
#define DREF_BACKENDS_CPU_EMIT_H

#include "backends/cpu/generate.h"
#include "backends/emit.h"

typedef struct dref_lanes {
    int index;        /* whose variable holds its value in lane 0 */
    dref_dtype dtype; /* f32, f64 or i64 */
    const char *type; /* "f32x" and so on */
    dref_code count;  /* of lanes that lie within the loop's bound */
    dref_code active; /* in a side of a select, the mask of lanes that take it; else empty */
} dref_lanes;

/* What a nest of loops evaluates at each step. */
typedef struct dref_loop_body {
    const dref_expr *value;
    const dref_access *target; /* or NULL */
    dref_dtype lanes;          /* DREF_NO_DTYPE if the innermost loop steps by one */
    int turns; /* if above 1, neighbouring vectors may have each value of `turn` below it; else 0 */
} dref_loop_body;

/* An open loop, and what to restore when it closes. */
typedef struct dref_range {
    dref_lanes lanes;
    dref_code end;
    int turns;
    size_t body_start; /* in the function's text */
    int vector_loops;  /* opened so far, this one included */
    uint32_t scope;
    int hoisted_count;
} dref_range;

/* An open walk through part of a nest. */
typedef struct dref_walk {
    dref_nest nest;
    dref_range range;
    dref_code step; /* the number of the current step, or of lane 0's */
    dref_code at;
    dref_code start;
    dref_code end;
    dref_code sizes[DREF_MAX_LOOP_DEPTH];
    uint32_t scope;
    int hoisted_count;
} dref_walk;

typedef struct dref_cpu_emitter {
    dref_emitter base;
    dref_vector_use use; /* of the statement being written */

    /* Of the function being written. */
    bool *uses_parameter;
    bool *uses_tensor;
    const dref_contraction *contraction; /* that it has a window on */
    int vector_loops;
    bool gathers_image; /* the last of those reads a contraction's padded operand */
    bool *fetched;      /* the tensors whose next rows it asks for */
    bool has_sums;      /* the contraction's terms are in memory, at sum0 and so on */
} dref_cpu_emitter;

static inline dref_cpu_emitter *dref_cpu_emitter_of(dref_emitter *e)
{
    return (dref_cpu_emitter *)e;
}

/* ---- Functions (emit_function.c) ---- */

/* Ends the function whose body has been written, giving it this name and these parameters after
 * its frame. */
void dref_emit_function(dref_emitter *e, const char *name, const char *parameters);

/* ---- Loops (emit_loop.c) ---- */

/* The C type of vectors of `dtype`, or NULL if there are none. */
const char *dref_vector_type(dref_dtype dtype);

/* Runs `index` over [start, end). If there is a `body`, it is evaluated at every step, and its
 * parts that do not change are worked out first. */
dref_range dref_emit_range(dref_emitter *e, int index, dref_code start, dref_code end,
                           const dref_loop_body *body);
void dref_emit_range_end(dref_emitter *e, const dref_range *range);

/* Runs through the lanes in use one at a time, numbered by `lane`. The result is for `_end`. */
uint32_t dref_emit_each_lane(dref_emitter *e, const dref_lanes *lanes);
void dref_emit_each_lane_end(dref_emitter *e, uint32_t scope);

/* Runs through steps [first, last) of `nest`, of which there is at least one. */
void dref_emit_walk(dref_emitter *e, dref_nest nest, dref_code first, dref_code last,
                    const dref_loop_body *body, dref_walk *out_walk);
void dref_emit_walk_end(dref_emitter *e, const dref_walk *walk);

/* ---- Single values (emit_scalar.c) ---- */

dref_code dref_cpu_translate(dref_emitter *e, const dref_expr *expr);
void dref_emit_scalar_store(dref_emitter *e, const dref_access *target, dref_code value);

/* The number of the contraction's term that `expr` is, where its sums are in memory; else -1. */
int dref_emit_term_number(dref_emitter *e, const dref_expr *expr);

/* The subscripts of `access`, and a pointer to its element. Those of the first `checked_axes` are
 * checked if the schedule says so. */
typedef struct dref_element {
    dref_code address; /* or to its block, if it is quantised */
    dref_code tensor;
    dref_code offset; /* in elements */
    dref_code last;   /* the subscript of the last axis, and that axis's size */
    dref_code last_size;
} dref_element;

dref_element dref_emit_element(dref_emitter *e, const dref_access *access, int checked_axes);

/* ---- Vectors (emit_vector.c) ---- */

/* `expr` has the lanes' dtype. */
dref_code dref_emit_vector(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes);

/* `target` is contiguous in the lanes' index. */
void dref_emit_vector_store(dref_emitter *e, const dref_access *target, dref_code value,
                            const dref_lanes *lanes);

/* True if a load of `stored` can be converted to the lanes' dtype as it is made; and making it,
 * from `element` on and with no check. */
bool dref_loads_as(dref_dtype stored, const dref_lanes *lanes);
dref_code dref_emit_fetch(dref_emitter *e, dref_dtype stored, const dref_element *element,
                          const dref_lanes *lanes);

/* A vector, or a mask if `expr` is a bool, for what has no vector form. */
dref_code dref_emit_lane_by_lane(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes);

/* ---- Masks and selects (emit_select.c) ---- */

static inline dref_code dref_mask_type(const dref_lanes *lanes)
{
    return dref_code_format("%s_mask", lanes->type);
}

dref_code dref_emit_mask(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes);
dref_code dref_emit_vector_select(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes);

/* ---- Reductions (emit_reduce.c) ---- */

dref_code dref_emit_reduce(dref_emitter *e, const dref_expr *expr);

/* Whether each lane should run its own reduction, all in step; and doing so. */
bool dref_reduce_suits_lanes(const dref_expr *expr, const dref_lanes *lanes);
dref_code dref_emit_reduce_in_lanes(dref_emitter *e, const dref_expr *expr,
                                    const dref_lanes *lanes);

/* ---- Statements (emit_stage.c) ---- */

/* A statement's store, with `+=` spelled out. It points into itself. */
typedef struct dref_store {
    dref_stored_value room;
    dref_loop_body body;
} dref_store;

void dref_store_init(dref_store *store, const dref_statement *statement);
void dref_emit_store(dref_emitter *e, const dref_loop_body *body, const dref_lanes *lanes);

/* Writes the functions of stage `number`: stageN_map, or those below. */
void dref_emit_stage(dref_emitter *e, int number);

/* ---- Windows (emit_window.c) ---- */

/* Both write stageN_leftT, stageN_rightT and stageN_finish. Attention has no stageN_left1, and has
 * stageN_score. */
void dref_emit_contraction(dref_emitter *e, int stage);
void dref_emit_attention(dref_emitter *e, int stage);

#endif
