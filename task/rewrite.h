/* Copies an expression into another nest of loops, with other expressions for its indices. */
#ifndef DREF_TASK_REWRITE_H
#define DREF_TASK_REWRITE_H

#include "task/build.h"

enum {
    DREF_MAX_SHARED_REDUCTIONS = 4
};

typedef struct dref_rewrite {
    dref_compilation *compilation;
    const dref_expr *indices[DREF_MAX_LOOP_DEPTH]; /* what each becomes; none holds a reduction */

    /* Optional. Is asked about each part that is not uniform, and gives its copy or NULL. */
    const dref_expr *(*replace)(struct dref_rewrite *rewrite, const dref_expr *expr);
    void *context;

    int outer_depth; /* loops around the whole copy */
    int depth;       /* those around the part at hand, which `loops` has from `outer_depth` on */
    const dref_loop *loops[DREF_MAX_LOOP_DEPTH];
    bool too_deep; /* the copy needs too many loops, and is of no use */

    /* An outermost reduction that stands in several places stays one expression. */
    int shared_count;
    const dref_expr *shared[DREF_MAX_SHARED_REDUCTIONS][2];
} dref_rewrite;

/* The copy will stand within `depth` loops. At first, each of their indices becomes itself. */
void dref_rewrite_init(dref_rewrite *rewrite, dref_compilation *compilation, int depth);

/* Loads keep their sites. */
const dref_expr *dref_rewrite_expr(dref_rewrite *rewrite, const dref_expr *expr);
dref_access dref_rewrite_access(dref_rewrite *rewrite, const dref_access *access);

/* The nodes of `expr`, counting a shared part wherever it stands; or any number above `limit`. */
int dref_expr_size(const dref_expr *expr, int limit);

/* That of its highest expression. */
int dref_statement_height(const dref_statement *statement);

#endif
