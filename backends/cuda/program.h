/* How a task's stages are dealt out to a GPU's threads. Like the schedule that it is made from, a
 * program depends on no size and no scalar, and needs no device.
 *
 * A *routine* is one __global__ function. It spreads some of its statement's loops, its *box*, over
 * the grid; one step of those is an *item*. A *pass* is a run of stages that one launch does. */
#ifndef DREF_BACKENDS_CUDA_PROGRAM_H
#define DREF_BACKENDS_CUDA_PROGRAM_H

#include "backends/cuda/capacity.h"
#include "backends/cuda/tile.h"
#include "backends/generator.h"
#include "common/bytes.h"

enum {
    DREF_CUDA_MAX_JOINED = 8, /* stages in a routine */
    DREF_CUDA_MAX_TOTALS = 8, /* reductions that a routine's teams share */
    DREF_CUDA_MAX_GUARDS = 4,
};

typedef enum dref_cuda_form {
    DREF_CUDA_MAP,     /* a thread for each item, which runs the other loops in order */
    DREF_CUDA_ATOMIC,  /* a map over all loops, of a statement that adds integers */
    DREF_CUDA_SCATTER, /* each element has an owner, which picks its steps out of the other loops */
    DREF_CUDA_SQUARES, /* a map that transposes through shared memory */
    DREF_CUDA_ROWS,    /* a team for each item, side by side along the reductions */
    DREF_CUDA_COLUMNS, /* the same, but neighbouring threads have neighbouring items */
    DREF_CUDA_TILES,   /* a block for each tile of a contraction */
    DREF_CUDA_CREWS,   /* columns of an attention, where neighbours share each score too */
    DREF_CUDA_ATTENTION, /* a block for each tile of one */
} dref_cuda_form;

/* A reduction that a team works out together. Every item evaluates it, unless its stage has a loop
 * beyond the box, and that has no steps. */
typedef struct dref_cuda_total {
    const dref_stage *stage;
    const dref_expr *expr;
} dref_cuda_total;

typedef enum dref_cuda_source {
    DREF_CUDA_FROM_TENSOR,   /* the address of tensor `number` */
    DREF_CUDA_FROM_EXPR,     /* the value of `expr`, which is uniform */
    DREF_CUDA_FROM_GEOMETRY, /* the word at byte `number` of a dref_cuda_geometry */
} dref_cuda_source;

/* A member of the structure that is a routine's one parameter. */
typedef struct dref_cuda_argument {
    dref_cuda_source source;
    size_t number;
    const dref_expr *expr;
    bool divides; /* it is a dref_divisor of that value, and not one word */
    bool spilled; /* it lies in a second structure, in device memory */
} dref_cuda_argument;

/* An access that moves `width` elements at once, which the host must find aligned. */
typedef struct dref_cuda_packed_access {
    const dref_access *access;
    int index; /* that the lanes step through */

    /* It is made only if each of these uniform conditions has the value beside it. */
    int guard_count;
    const dref_expr *guards[DREF_CUDA_MAX_GUARDS];
    bool sides[DREF_CUDA_MAX_GUARDS];
} dref_cuda_packed_access;

typedef struct dref_cuda_routine {
    dref_cuda_form form;
    int number; /* it is called routineN */
    const dref_stage *stages;
    int stage_count;
    dref_nest box;       /* the slowest loop first. Its bounds use no other indices than its own */
    dref_nest rest;      /* the first statement's other loops, in their order */
    int width;           /* elements in a pack; 1 if it has none */
    int results;         /* of rows: the steps of the statement's last loop that make one item */
    int threads;         /* in a block of a map; the fewest in a block of teams */
    int most_threads;    /* in a block of teams */
    int resident_blocks; /* or 0; the compiler may use the registers that so many leave */
    int team_threads;    /* 0 leaves it to each launch */
    dref_cuda_tile tile; /* all zeros if it has none */
    int total_count;
    dref_cuda_total totals[DREF_CUDA_MAX_TOTALS];

    /* The generator fills these. */
    dref_bytes arguments; /* of dref_cuda_argument */
    dref_bytes packs;     /* of dref_cuda_packed_access */
    size_t spilled_size;
} dref_cuda_routine;

typedef struct dref_cuda_pass {
    dref_cuda_routine *plain; /* serves every launch */
    dref_cuda_routine *tiled; /* or NULL; squares or tiles, for a launch that fills them */
    bool always_tiled;        /* and for any other */
    int library_rank;         /* of the cuBLASLt algorithm that it is offered to; 0 if it is not */
} dref_cuda_pass;

typedef struct dref_cuda_program {
    dref_schedule schedule;
    int pass_count;
    dref_cuda_pass *passes;
    int routine_count;
    dref_cuda_routine *routines;

    /* Set before generating: only addresses stay in a parameter, so that a graph can keep that. */
    bool spills_all;
} dref_cuda_program;

/* `task` must outlive the program. With `checks_all` it checks every subscript, and so serves every
 * binding. Call `fini` after a failure too. */
dref_status dref_cuda_program_init(dref_cuda_program *program, const dref_typed_task *task,
                                   const dref_setting *setting, bool checks_all, dref_error *err);

/* The same, and it must fit a card. On failure, `out_phase` says which went wrong. */
dref_status dref_cuda_program_fit(dref_cuda_program *program, const dref_typed_task *task,
                                  const dref_setting *setting, bool checks_all,
                                  const dref_cuda_limits *limits, dref_phase *out_phase,
                                  dref_error *err);
void dref_cuda_program_fini(dref_cuda_program *program);

/* The loop of a stage that lies beyond the box of its team's routine, or NULL. */
const dref_loop *dref_cuda_team_loop(const dref_cuda_routine *routine, const dref_stage *stage);

/* True if the neighbouring threads of a team's routine have neighbouring items. */
static inline bool dref_cuda_runs_across(const dref_cuda_routine *routine)
{
    return routine->form == DREF_CUDA_COLUMNS || routine->form == DREF_CUDA_CREWS;
}

/* True if a team could have several results, all from one reading of the left factor. */
bool dref_cuda_can_share_vector(const dref_cuda_routine *routine);

/* True if a scatter's owners are chosen by this subscript of its target. */
bool dref_cuda_is_key(const dref_cuda_routine *routine, const dref_expr *subscript);

#endif
