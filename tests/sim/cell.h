/* What the model allows one rank of one register to hold: one of some values, or a claim with one
 * of some causes. With no cause it must have a value, and with no value it must be claimed. */
#ifndef DREF_TESTS_SIM_CELL_H
#define DREF_TESTS_SIM_CELL_H

#include "tests/sim/history.h"

/* A cause is the failure of an op, by its number, or one of these. */
enum {
    SIM_CAUSE_LOSS = SIM_MAX_OPS + 1, /* plus the worker */
    SIM_CAUSE_POISON = SIM_CAUSE_LOSS + SIM_MAX_WORKERS,
    SIM_CAUSE_MEMORY,
    SIM_CAUSE_CANCEL,
    SIM_CAUSE_LINK,
    SIM_CAUSE_SPOILED,
    SIM_CAUSE_DEATH, /* of its client. No claim that anybody can read has this. */
    SIM_CAUSE_COUNT
};

typedef struct sim_causes {
    uint64_t words[(SIM_CAUSE_COUNT + 63) / 64];
} sim_causes;

void sim_causes_add(sim_causes *causes, int cause);
void sim_causes_merge(sim_causes *causes, const sim_causes *other);
bool sim_causes_have(const sim_causes *causes, int cause);
bool sim_causes_any(const sim_causes *causes);

/* There is more than one only after a rollback of what may or may not have been claimed. */
typedef struct sim_values {
    int count;
    bool is_open; /* the model has lost track, and allows any ramp */
    sim_content items[4];
} sim_values;

void sim_values_add(sim_values *values, sim_content content);
void sim_values_merge(sim_values *values, const sim_values *other);
bool sim_values_allow(const sim_values *values, sim_content content);

static inline bool sim_values_any(const sim_values *values)
{
    return values->count > 0 || values->is_open;
}

typedef struct sim_cell {
    sim_values values;
    sim_causes causes;
    sim_values kept;             /* what a rollback may bring back */
    bool surely_kept;            /* the op that has claimed it left a value untouched */
    const sim_op *writer;        /* the last op that wrote or claimed it here, or NULL */
    const sim_sight *claim_seen; /* since then, or NULL */

    const sim_life *life; /* that has it */
    const sim_op *stamp;  /* the last op to write it on any rank, as far as that life knew */
    bool is_inherited;    /* and not written since, on any rank */
} sim_cell;

/* It lasts until the next call. */
const char *sim_cell_text(const sim_cell *cell);

/* ---- effects.c ---- */

/* What an op gives, apart from faults, on each rank that takes part. */
typedef struct sim_effect {
    sim_cell outputs[SIM_MAX_WORKERS]; /* only their values and causes */
    unsigned codes;                    /* a bit for each code with which the op may fail */
    bool must_fail;
} sim_effect;

/* `inputs` has the op's two on each rank, and NULL for a rank that has not run it. */
void sim_effect_work_out(const sim_op *op, sim_cell *inputs[][2], sim_effect *out_effect);

#endif
