/* Running the stages that are attention. */
#ifndef DREF_BACKENDS_CPU_RUN_ATTENTION_H
#define DREF_BACKENDS_CPU_RUN_ATTENTION_H

#include "backends/cpu/block.h"

enum {
    /* So few rows gain nothing from tiles, and without them threads can share the rows out. */
    DREF_DECODING_MAX_ROWS = 2 * DREF_MATVEC_MAX_ROWS
};

/* An attention in one launch, and how it is cut up. It points into itself. */
typedef struct dref_attention_job {
    dref_attention_products products;
    dref_product scoring;
    dref_product averaging; /* its batches, rows and parts are the job's */
    int64_t key_block;
    int64_t key_shares; /* of each block of rows; if more than 1, each share is a part */
    dref_cpu_thread *threads;
} dref_attention_job;

/* Sets all of the job but its code and threads. It has no parts if there is nothing to do. */
void dref_cpu_cut_attention(const dref_cpu_launch *launch, const dref_attention *attention,
                            dref_attention_job *out_job);

dref_status dref_cpu_run_attention(const dref_cpu_launch *launch, const dref_attention *attention,
                                   const dref_stage_code *code, dref_error *err);

#endif
