/* Seeded random tasks, for comparing compiled code with the interpreter. */
#ifndef DREF_TESTS_BACKENDS_RANDOM_TASK_H
#define DREF_TESTS_BACKENDS_RANDOM_TASK_H

#include "common/bytes.h"

typedef enum random_grade {
    /* Only operations whose results are fixed to the bit, for any inputs. */
    RANDOM_EXACT,
    /* Also float sums and functions such as tanh, where small errors stay small: never in a
     * condition, a subscript or a cast. For tame inputs. */
    RANDOM_SMOOTH,
} random_grade;

/* The task takes a[M, N], b[N, M], c[N], of these dtypes, then ids: i32[N] and s: i64. */
typedef struct random_task {
    dref_bytes text;
    const char *dtypes[3];
} random_task;

void random_task_init(random_task *task, random_grade grade, uint64_t *random);
void random_task_fini(random_task *task);

#endif
