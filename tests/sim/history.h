/* What happened in a run: what clients asked and saw, which life of a worker ran each command, and
 * which faults met it. The model judges this afterwards, with hindsight. */
#ifndef DREF_TESTS_SIM_HISTORY_H
#define DREF_TESTS_SIM_HISTORY_H

#include "tests/sim/sim.h"

enum {
    SIM_MAX_OPS = 500,
    SIM_MAX_CONTROLLERS = 8,
    SIM_NAMES = 4,
    SIM_MAX_CAPTURES = 8,
};

/* Every tensor is a ramp of i32: element i is base + i * slope. A length of 0 is absence, and an
 * integer counts as a ramp of one. */
typedef struct sim_content {
    int length;
    uint32_t base;
    uint32_t slope;
    bool is_garbage;
} sim_content;

typedef struct sim_offer {
    struct sim_offer *next;
    const struct sim_register *reg;
} sim_offer;

/* One incarnation of a worker, from its welcome. */
typedef struct sim_life {
    int worker;
    const struct sim_process *process;
    int generation; /* of its controller, from 1 */
    const struct sim_life *previous;
    uint64_t began_at;
    uint64_t lost_at;  /* when the controller gave it up, or died */
    sim_offer *offers; /* that came with its join */
} sim_life;

typedef struct sim_lineup {
    int size;
    int workers[SIM_MAX_WORKERS];
    bool has_gpu;
    bool has_graphs;
} sim_lineup;

typedef struct sim_session {
    int number;
    int generation;
    const sim_lineup *lineup;
    uint64_t id;      /* the controller's for it; 0 until it is open */
    uint64_t died_at; /* when it ended without a goodbye */
    uint64_t closed_at;
} sim_session;

/* A register, under all the ids that controllers give it. */
typedef struct sim_register {
    int number;
    const struct sim_op *maker;
    unsigned names;      /* all that it has ever had */
    uint64_t unnamed_at; /* when it first lost one */
} sim_register;

typedef enum sim_verb {
    SIM_PUT, /* rank r gets `content`, with r added to its base */
    SIM_COPY,
    SIM_ADD,
    SIM_BUMP, /* adds `amount`, in place if it can; asserts that this is not the rank */
    SIM_TEST, /* gives one element: what sim_test_holds says of the input's first */
    SIM_EMIT, /* these two are only steps. Without an input they take `amount`. */
    SIM_STOP_IF,
    SIM_ALLREDUCE,
    SIM_REDUCE,
    SIM_BROADCAST,
    SIM_SEND, /* from `root` to `receiver` */
    SIM_BARRIER,
    SIM_DEFINE,
    SIM_READ,
    SIM_SYNC,
    SIM_ROLLBACK,
    SIM_CANCEL,
    SIM_RUN,
    SIM_CLOSING, /* the end of an iteration */
    SIM_SLICE, /* the end of a slice. It is not among the numbered ops, and has its run's number. */
    SIM_KEEP,
    SIM_OPEN,
    SIM_FORGET,
} sim_verb;

typedef enum sim_task {
    SIM_TASK_BUMP,
    SIM_TASK_TEST,
    SIM_TASK_COUNT
} sim_task;

static inline bool sim_test_holds(uint32_t first, int countdown)
{
    return countdown == 0 || first % 23 == 0;
}

/* A command on one rank. */
typedef struct sim_run {
    const sim_life *life;     /* NULL if none ran it */
    const sim_life *uploader; /* the one that took its first piece */
    uint64_t began_at;
    bool was_in_graph;
    bool was_halted;
    bool was_starved;
    bool faulted;         /* its kernel wrote garbage, and said so */
    bool was_aborted;     /* its work in a group of devices wrote garbage */
    dref_status shortage; /* the lack of memory that the worker reported */
    bool has_answered;    /* for a slice: it was finished */
    dref_status answer;
} sim_run;

/* What a client got from one rank. */
typedef struct sim_sight {
    uint64_t seen_at; /* 0 if nothing came */
    dref_status code;
    uint64_t root;
    int culprit;        /* the worker that an error names, or -1 */
    bool is_news;       /* of a loss, which has ended the wait */
    bool is_of_command; /* rather than the controller's own finding */
    sim_content content;
    uint64_t iterations; /* as the answer to a run has it */
} sim_sight;

typedef struct sim_op {
    int number; /* from 1. Its commands carry this as their line, and as their request. */
    sim_verb verb;
    const sim_session *session;
    unsigned on;
    sim_register *inputs[2];
    sim_register *output;
    const struct sim_op *definition;
    sim_content content;
    int amount;
    int root;
    int receiver;
    int name;
    sim_task task; /* that it defines or calls */
    int parameter; /* or 0: which of its program's, from 1, gives `amount` */

    struct sim_loop *loop; /* NULL unless it is a run, or part of one */
    uint64_t iteration;    /* a slice's first */
    int step;
    uint64_t count; /* a slice's iterations */
    bool is_last;
    struct sim_op *earlier_slice;

    uint64_t issued_at;
    uint64_t settled_at; /* when a later sync had been answered by every rank */
    uint64_t heard_at;   /* when the client was told that it had failed */
    uint64_t sequence;   /* 0 until a worker runs it */
    sim_run runs[SIM_MAX_WORKERS];
    sim_sight sights[SIM_MAX_WORKERS];
} sim_op;

typedef struct sim_capture {
    uint64_t id;
    sim_register *reg;
    unsigned writers;
} sim_capture;

/* What the model needs to know of a program, beside its steps. */
typedef struct sim_outline {
    int step_count;
    int emit_count;
    bool may_stop;
    int capture_count;
    sim_capture captures[SIM_MAX_CAPTURES];
} sim_outline;

/* A run of a program, unrolled. The RUN is followed by an op for each step and for the closing of
 * each iteration that may be reached, though only those that a worker reaches have happened. */
typedef struct sim_loop {
    const sim_outline *outline;
    sim_op *run;
    uint64_t repeat;
    uint64_t length; /* iterations that have ops */
    sim_op *latest_slice;
    uint64_t cancelled_at; /* when its client first steered it so */
    int emitted;           /* values that have come */
} sim_loop;

typedef struct sim_history {
    sim_op *ops[SIM_MAX_OPS + 1];
    int op_count;
    int unrolled_count; /* among them */
    int slice_count;
    int register_count;
    int session_count;
    const sim_life *lives[SIM_MAX_WORKERS]; /* the latest of each */

    int generation;
    uint64_t ended_at[SIM_MAX_CONTROLLERS + 1]; /* by generation */
    uint64_t quiet_at;                          /* when all was over */
    unsigned poisoned_workers;
    bool has_starved_worker;
    bool has_starved_controller;
    struct sim_trouble *troubles;
} sim_history;

extern sim_history sim_past;

void sim_history_begin(void);
sim_op *sim_op_add(const sim_session *session, sim_verb verb);

/* The op with this number, or the one at this place in the order; or NULL. */
sim_op *sim_op_numbered(uint64_t number);
sim_op *sim_op_placed(uint64_t sequence);

/* `step` may be the step count, for the closing. */
static inline sim_op *sim_loop_op(const sim_loop *loop, uint64_t iteration, int step)
{
    return sim_past
        .ops[loop->run->number + 1 + (int)iteration * (loop->outline->step_count + 1) + step];
}

static inline bool sim_op_is_on(const sim_op *op, int rank)
{
    return op->on >> rank & 1;
}

/* Whether a command fails with this code by what it is, and not by what befalls the cluster. */
static inline bool sim_is_commands_own(dref_status code)
{
    return code == DREF_ASSERTION || code == DREF_OUT_OF_RANGE || code == DREF_ABSENT ||
           code == DREF_INVALID_ARGUMENT || code == DREF_MISMATCH;
}

/* As in "#12 s1: r4 = add(r2, r3) on 0 2". It lasts until the next call. */
const char *sim_op_text(const sim_op *op);

/* Notes that a worker has just found a link or a group broken; and says whether any did in a time.
 */
void sim_trouble_note(void);
bool sim_trouble_between(uint64_t first, uint64_t last);

/* Whether the life must have inherited the register: it was named, written and synced under the
 * last controller, and nothing has happened to it since, up to `moment`. */
bool sim_is_durable(const sim_register *reg, const sim_life *heir, uint64_t moment);

#endif
