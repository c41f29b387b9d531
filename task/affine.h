/* What can be known of an integer expression inside a nest of loops, without running them.
 *
 * An expression is summed up as a *form*: a multiple of each index, plus some number of an
 * interval. Machine arithmetic wraps, so the two are equal only modulo 2^64; but where the form's
 * own range fits in i64 they are equal outright. Every answer is sound, and may be loose. */
#ifndef DREF_TASK_AFFINE_H
#define DREF_TASK_AFFINE_H

#include "task/binding.h"

enum {
    DREF_MAX_FACTS = 16
};

typedef struct dref_interval {
    int64_t low;
    int64_t high;
} dref_interval;

typedef struct dref_form {
    int64_t slopes[DREF_MAX_LOOP_DEPTH];
    dref_interval offset;
} dref_form;

/* The loops and guards around an expression. To leave some, restore `depth` and `fact_count`. */
typedef struct dref_domain {
    const dref_binding *binding;
    const dref_interval *contents; /* or NULL: for each tensor, the range of its integers */
    int fuel; /* steps left, after which nothing more is known: nested selects cost exponentially */
    int depth;
    const dref_loop *loops[DREF_MAX_LOOP_DEPTH];
    dref_form lasts[DREF_MAX_LOOP_DEPTH]; /* each index's last value */
    int fact_count;
    dref_form facts[DREF_MAX_FACTS]; /* none of these is negative */
} dref_domain;

/* Starts outside every loop. */
void dref_domain_init(dref_domain *domain, const dref_binding *binding);

/* Enters `loop`, whose index is `depth`. False if it certainly has no steps. */
bool dref_domain_enter(dref_domain *domain, const dref_loop *loop);

/* Notes what follows from the bool `condition` having this value. */
void dref_domain_assume(dref_domain *domain, const dref_expr *condition, bool value);

/* Of an i64 expression. */
dref_form dref_domain_form(dref_domain *domain, const dref_expr *expr);

/* Bounds on the machine value of an expression with this form. */
dref_interval dref_domain_range(const dref_domain *domain, const dref_form *form);

#endif
