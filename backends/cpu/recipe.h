/* The CPU's knobs, and what a setting of them comes to. */
#ifndef DREF_BACKENDS_CPU_RECIPE_H
#define DREF_BACKENDS_CPU_RECIPE_H

#include "backends/cpu/target.h"
#include "backends/generator.h"
#include "backends/schedule.h"

typedef enum dref_cpu_knob {
    DREF_CPU_KNOB_TILE_ROWS = DREF_KNOB_PLAIN + 1,
    DREF_CPU_KNOB_TILE_VECTORS,
    DREF_CPU_KNOB_STREAMS,
    DREF_CPU_KNOB_DEPTH_BLOCK,
    DREF_CPU_KNOB_COLUMN_BLOCK,
    DREF_CPU_KNOB_ROW_BLOCK,
    DREF_CPU_KNOB_QUERY_BLOCK,
    DREF_CPU_KNOB_KEY_BLOCK,
    DREF_CPU_KNOB_SPLIT,
    DREF_CPU_KNOB_THREAD_PARTS,
    DREF_CPU_KNOB_STORES,
    DREF_CPU_KNOB_COUNT,
} dref_cpu_knob;

typedef enum dref_split_side {
    DREF_SPLIT_LONGER,
    DREF_SPLIT_ROWS,
    DREF_SPLIT_COLUMNS,
} dref_split_side;

typedef enum dref_store_path {
    DREF_STORES_BY_SIZE,
    DREF_STORES_CACHED,
    DREF_STORES_BYPASS,
} dref_store_path;

/* A setting, with the target's defaults filled in. */
typedef struct dref_cpu_choices {
    /* These shape the code. */
    bool plain;
    int tile_rows;
    int tile_vectors;
    int streams;

    /* These only steer a launch, so settings that differ in nothing else share a binary. */
    int depth_block;
    int query_block;
    int key_block;
    int column_block; /* 0 leaves these three to each launch */
    int row_block;
    int thread_parts;
    dref_split_side split;
    dref_store_path stores;
    int slab_size; /* bytes that stay in the second-level cache */
} dref_cpu_choices;

dref_knobs dref_cpu_knobs(void);

/* How a task is to be run on one target. */
typedef struct dref_cpu_recipe {
    const dref_cpu_target *target;
    dref_cpu_choices choices;
    dref_schedule schedule;
} dref_cpu_recipe;

/* Takes `task` through the phases of transform and limits. It and `target` must outlive the recipe.
 * Call `fini` after a failure too. */
dref_status dref_cpu_recipe_init(dref_cpu_recipe *recipe, const dref_typed_task *task,
                                 const dref_cpu_target *target, const dref_setting *setting,
                                 dref_phase *out_phase, dref_error *err);
void dref_cpu_recipe_fini(dref_cpu_recipe *recipe);

/* How many statements, from `first` on, run as one kernel. */
int dref_cpu_recipe_joined(const dref_cpu_recipe *recipe, int first);

/* True for a map that fills an output in order and in whole vectors, without reading it. */
bool dref_stage_can_bypass(const dref_schedule *schedule, const dref_stage *stage);

/* Queries times keys, and weights times values. */
typedef struct dref_attention_products {
    dref_contraction scoring;
    dref_contraction averaging;
} dref_attention_products;

dref_attention_products dref_attention_products_of(const dref_attention *attention);

#endif
