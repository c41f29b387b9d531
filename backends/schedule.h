/* What each statement of a task is, for any device's generator: a contraction, an attention or a
 * map, and which of its loops may run in parallel. A schedule depends on no size and no scalar. */
#ifndef DREF_BACKENDS_SCHEDULE_H
#define DREF_BACKENDS_SCHEDULE_H

#include "task/ir.h"

enum {
    DREF_MAX_TERMS = 4
};

/* Loops that are counted through as one, outermost first. If there are several, their bounds do
 * not use one another. None at all make one step. */
typedef struct dref_nest {
    int count;
    const dref_loop *loops;
} dref_nest;

/* The set of its indices, as in dref_expr. */
uint32_t dref_nest_indices(dref_nest nest);

/* True if all its bounds are uniform. */
bool dref_nest_is_uniform(dref_nest nest);

static inline dref_nest dref_statement_nest(const dref_statement *statement)
{
    return (dref_nest){statement->loop_count, statement->loops};
}

static inline dref_nest dref_reduce_nest(const dref_reduce *reduce)
{
    return (dref_nest){reduce->loop_count, reduce->loops};
}

/* The index of its innermost loop. */
static inline int dref_reduce_index(const dref_reduce *reduce)
{
    return reduce->loops[reduce->loop_count - 1].index;
}

/* sum(depth: left * right), where only `left` varies by row and only `right` by column.
 *
 * Either may be any expression: that is a prologue, such as a scale, a convolution's padded window
 * or a quantised load, and is worked out as a block is packed. A quantised `right` is `in_place`
 * only if its last subscript is a bare index, so that each of its runs starts a block. A run may
 * end within a block, all of which can be read. */
typedef struct dref_dot {
    const dref_expr *sum; /* as it stands in the statement's value */
    const dref_expr *left;
    const dref_expr *right;
    dref_nest depth;
    bool along_depth; /* `right` is contiguous in the depth, and not in the columns */
    bool in_place;    /* `right` is a strided matrix in a tensor, and needs no check within it */
} dref_dot;

/* Which extent may differ from row to row, as under a causal mask. */
typedef enum dref_ragged {
    DREF_RAGGED_NONE,
    DREF_RAGGED_COLUMNS,
    DREF_RAGGED_DEPTH,
} dref_ragged;

/* A batch of matrix products. The statement's value, given the sums, is their epilogue. */
typedef struct dref_contraction {
    dref_dtype dtype; /* f32 or f64 */
    dref_nest batch;
    dref_nest rows;
    dref_nest columns; /* the statement's innermost loop */
    dref_ragged ragged;
    bool transposes; /* the target is contiguous in the last row loop, and columns are not ragged */
    int term_count;
    dref_dot terms[DREF_MAX_TERMS];
} dref_contraction;

/* A batch of softmax_mean(key: score, value), where the score is the same for every column and is
 * made from a dot product, and the value is the same for every row. It can run in tiles of rows and
 * keys, keeping a top score and a sum of weights for each row. The statement's value, given the
 * mean, is the epilogue. Heads that share their keys are rows, if a loop of their own counts them.
 *
 * Only what the statement itself would evaluate is known to be in range: nothing if there are no
 * rows or columns, no query of a row without keys, no key or value beyond the longest of the rows
 * at hand, and no `score` beyond a row's own keys. Nor may a value beyond them reach that row's
 * mean, even at weight 0, since it may be NaN. */
typedef struct dref_attention {
    dref_dtype dtype; /* f32 or f64, of both products and the score */
    dref_nest batch;
    dref_nest rows;
    dref_nest columns; /* the statement's innermost loop, with a uniform bound */
    dref_nest keys; /* one loop, whose bound reads no tensor; it may use the batch and the rows */
    bool ragged;    /* it does use the rows, as a causal bound does. It need not rise with them */

    /* Queries (`left`) times keys (`right`), over a uniform depth. Its columns are `keys`.
     * Its `sum` may be f32 where its factors are f64. */
    dref_dot scores;
    /* Given `scores.sum`: a scale, a mask, a bias or a cap. The sum may lie in a side of a select,
     * but can then be worked out for every row and key all the same. */
    const dref_expr *score;
    /* Weights times values (`right`), over `keys`. Its `sum` is the softmax_mean, its `left` NULL.
     */
    dref_dot mean;
} dref_attention;

typedef struct dref_stage {
    const dref_statement *statement;
    const dref_contraction *contraction; /* or NULL, for a map */
    const dref_attention
        *attention; /* or NULL. It is a map too, never joined, and may run as one */

    /* Of a map: its leading loops, as far as their steps may run in any order. */
    dref_nest parallel;
    /* This map shares its first loop with the stages back to the last that is not joined, and each
     * step of that loop needs only the same step of them. They can take turns on a few rows. */
    bool joined;
    bool alone; /* it writes a let that is pinned as stored, and joins no other */
    /* This map's loads jump with its innermost loop, and are contiguous in another. Then `parallel`
     * is all loops but the innermost, with that other one last. The two are walked in squares. */
    bool transposes;
} dref_stage;

typedef struct dref_schedule {
    const dref_typed_task *task;
    dref_stage *stages; /* one for each statement */
    bool *checked;      /* one for each site: the kernel checks it as it runs */
    dref_arena arena;
} dref_schedule;

/* `task` must outlive the schedule. Call `fini` after a failure too. */
dref_status dref_schedule_init(dref_schedule *schedule, const dref_typed_task *task,
                               dref_error *err);
void dref_schedule_fini(dref_schedule *schedule);

/* Makes every stage a map that runs by itself, with its loops as they were written. */
void dref_schedule_make_plain(dref_schedule *schedule);

/* True if two maps run through the same first `depth` loops, in any order, and each step of those
 * needs only the same step of the other map. */
bool dref_stages_share_rows(const dref_stage *a, const dref_stage *b, int depth);

/* True if neighbouring steps of `index` can make `access` together, with no check between them. */
bool dref_schedule_can_pack(const dref_schedule *schedule, const dref_access *access, int index);

#endif
