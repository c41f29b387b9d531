/* The parts of the C generator.
 *
 * An expression becomes a run of C statements that leave its value in a variable. In generated
 * code p3 is a parameter, t3 a tensor, s3_1 the size of its axis 1, k3 an index and v3 any other
 * value. Nothing of the user's text is in it: no name, no message and no comment.
 *
 * At most one loop at a time steps by whole vectors. Its *lanes* have one dtype. What does not
 * vary across them is worked out once, and what has no vector form is worked out lane by lane, so
 * every task has a translation. */
#ifndef DREF_BACKENDS_CPU_EMIT_H
#define DREF_BACKENDS_CPU_EMIT_H

#include "backends/access.h"
#include "backends/schedule.h"
#include "common/bytes.h"

enum {
    DREF_MAX_HOISTED = 128,
    DREF_MAX_SOURCE = 512 << 10,
};

/* A short C expression without side effects. */
typedef struct dref_code {
    char text[96];
} dref_code;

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
} dref_loop_body;

/* An open loop, and what to restore when it closes. */
typedef struct dref_range {
    dref_lanes lanes;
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

typedef struct dref_emitter {
    const dref_schedule *schedule;
    const dref_stage *stage;
    dref_bytes functions;   /* those that are finished */
    uint32_t vector_dtypes; /* a bit for each that any function has vectors of */

    /* The function being written. */
    dref_bytes body;
    int indent;
    int variable_count;
    bool *uses_parameter;
    bool *uses_tensor;
    bool has_sums;  /* the contraction's terms are in memory, at sum0 and so on */
    uint32_t scope; /* the indices that have one value here */
    int hoisted_count;
    struct {
        const dref_expr *expr;
        dref_code code;
    } hoisted[DREF_MAX_HOISTED];
} dref_emitter;

/* ---- Text (emit_text.c) ---- */

dref_code dref_code_format(const char *format, ...) DREF_PRINTF(1);

/* The C type of a dtype's elements, which also starts the names of its operations. */
static inline const char *dref_c_type(dref_dtype dtype)
{
    return dref_dtype_name(dtype);
}

/* The 16-bit floats are stored as integers, so every load and store of one converts. */
static inline bool dref_dtype_is_half(dref_dtype dtype)
{
    return dtype == DREF_F16 || dtype == DREF_BF16;
}

/* Writes a line. A brace at its start or end changes the indentation. */
void dref_emit_line(dref_emitter *e, const char *format, ...) DREF_PRINTF(2);

/* Declares a new variable with this initial value. */
dref_code dref_emit_variable(dref_emitter *e, const char *type, const char *format, ...)
    DREF_PRINTF(3);

/* Ends the function whose body has been written, giving it this name and these parameters after
 * its frame. */
void dref_emit_function(dref_emitter *e, const char *name, const char *parameters);

/* True once there is more text than is worth compiling. Nothing more need then be written. */
bool dref_emitter_is_full(const dref_emitter *e);

/* ---- Loops (emit_loop.c) ---- */

/* The C type of vectors of `dtype`, or NULL if there are none. */
const char *dref_vector_type(dref_dtype dtype);

/* Runs `index` over [start, end). If there is a `body`, it is evaluated at every step, and its
 * parts that do not change are worked out first. */
dref_range dref_emit_range(dref_emitter *e, int index, dref_code start, dref_code end,
                           const dref_loop_body *body);
void dref_emit_range_end(dref_emitter *e, const dref_range *range);

/* Opens a block that is skipped if one of the loops has no steps anywhere in the launch. The other
 * axes of an empty tensor may be vast, so loops around an empty one are never begun. */
void dref_emit_unless_empty(dref_emitter *e, dref_nest nest);

/* Runs through the lanes in use one at a time, numbered by `lane`. The result is for `_end`. */
uint32_t dref_emit_each_lane(dref_emitter *e, const dref_lanes *lanes);
void dref_emit_each_lane_end(dref_emitter *e, uint32_t scope);

/* Runs through steps [first, last) of `nest`, of which there is at least one. */
void dref_emit_walk(dref_emitter *e, dref_nest nest, dref_code first, dref_code last,
                    const dref_loop_body *body, dref_walk *out_walk);
void dref_emit_walk_end(dref_emitter *e, const dref_walk *walk);

/* ---- Single values (emit_scalar.c) ---- */

dref_code dref_emit_scalar(dref_emitter *e, const dref_expr *expr);
dref_code dref_emit_constant(dref_dtype dtype, dref_number value);
void dref_emit_scalar_store(dref_emitter *e, const dref_access *target, dref_code value);

/* C's spelling of an op of two operands, or NULL if it has none. */
const char *dref_c_operator(dref_op op);

/* The number of the contraction's term that `expr` is, where its sums are in memory; else -1. */
int dref_emit_term_number(const dref_emitter *e, const dref_expr *expr);

/* The subscripts of `access`, and a pointer to its element. Those of the first `checked_axes` are
 * checked if the schedule says so. */
typedef struct dref_element {
    dref_code address;
    dref_code last; /* the subscript of the last axis, and that axis's size */
    dref_code last_size;
} dref_element;

dref_element dref_emit_element(dref_emitter *e, const dref_access *access, int checked_axes);

/* ---- Vectors (emit_vector.c) ---- */

/* `expr` has the lanes' dtype. */
dref_code dref_emit_vector(dref_emitter *e, const dref_expr *expr, const dref_lanes *lanes);

/* `target` is contiguous in the lanes' index. */
void dref_emit_vector_store(dref_emitter *e, const dref_access *target, dref_code value,
                            const dref_lanes *lanes);

/* ---- Reductions (emit_reduce.c) ---- */

dref_code dref_emit_reduce(dref_emitter *e, const dref_expr *expr);

/* Whether each lane should run its own reduction, all in step; and doing so. */
bool dref_reduce_suits_lanes(const dref_expr *expr, const dref_lanes *lanes);
dref_code dref_emit_reduce_in_lanes(dref_emitter *e, const dref_expr *expr,
                                    const dref_lanes *lanes);

/* ---- Statements (emit_stage.c) ---- */

/* Writes the functions of stage `number`: stageN_map, or stageN_leftT, stageN_rightT and
 * stageN_finish. */
void dref_emit_stage(dref_emitter *e, int number);

#endif
