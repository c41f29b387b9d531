/* A typed task: what the interpreter runs and what generators read. Immutable.
 *
 * It is a list of statements, run in order. Each is a nest of loops around one store, whose value
 * is a tree of pure expressions; fusion may put one of them in several places. Names are resolved,
 * attrs and constants are folded, and every conversion is explicit. Sizes and scalars are
 * *parameters*, whose values only a binding knows.
 *
 * Arithmetic happens in five *compute dtypes*: bool, i64, u64, f32 and f64. A load widens to one
 * of them and a store narrows from it: integers wrap, and floats round to nearest. Only an
 * input can be quantised. Its rows are whole blocks (common/quantised.h), and a load gives f32. */
#ifndef DREF_TASK_IR_H
#define DREF_TASK_IR_H

#include "common/arena.h"
#include "task/task.h"

enum {
    DREF_MAX_LOOP_DEPTH = 32, /* indices in scope at once: a statement's and its reductions' */
    DREF_MAX_EXPR_HEIGHT = 256,
};

/* A value of a compute dtype. A bool is an `integer` of 0 or 1; an f32 is a `real` that is exact
 * in f32. */
typedef union dref_number {
    int64_t integer;
    uint64_t natural;
    double real;
} dref_number;

/* Unless a comment says otherwise, operands have the dtype of the result. Integers wrap. */
typedef enum dref_op {
    DREF_OP_CONSTANT,
    DREF_OP_PARAMETER,
    DREF_OP_INDEX, /* i64 */
    DREF_OP_LOAD,
    DREF_OP_REDUCE,
    DREF_OP_SELECT, /* bool ? a : b. The side not taken must neither touch memory nor fault. */
    DREF_OP_CAST,   /* converts any operand to `storage` as dref_convert does, and widens again */

    DREF_OP_NOT,   /* bool */
    DREF_OP_ISNAN, /* float to bool */
    DREF_OP_NEGATE,
    DREF_OP_ABS,

    /* One float. */
    DREF_OP_SQRT,
    DREF_OP_RSQRT,
    DREF_OP_EXP,
    DREF_OP_LOG,
    DREF_OP_SIN,
    DREF_OP_COS,
    DREF_OP_TANH,
    DREF_OP_ERF,
    DREF_OP_FLOOR,
    DREF_OP_CEIL,
    DREF_OP_ROUND,     /* ties to even */
    DREF_OP_SIGMOID,   /* 1 / (1 + exp(-x)) */
    DREF_OP_SILU,      /* x / (1 + exp(-x)) */
    DREF_OP_GELU,      /* x / 2 * (1 + erf(x / sqrt(2))) */
    DREF_OP_GELU_TANH, /* x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) */

    /* Two numbers, never bool. */
    DREF_OP_ADD,
    DREF_OP_SUBTRACT,
    DREF_OP_MULTIPLY,
    DREF_OP_DIVIDE,       /* floats */
    DREF_OP_POW,          /* floats */
    DREF_OP_FLOOR_DIVIDE, /* as NumPy's, for floats too; an integer divisor of 0 gives 0 */
    DREF_OP_MODULO,       /* likewise */
    DREF_OP_MAXIMUM,      /* NaN if either is */
    DREF_OP_MINIMUM,

    /* A score and a value, both floats. It is the body of a softmax_mean and stands nowhere else.
     * It has no value of its own: walk through it, but never evaluate, fold or hoist it whole. */
    DREF_OP_PAIR,

    /* Two numbers of one dtype, never bool, to bool. `a > b` is written as `b < a`. */
    DREF_OP_LESS,
    DREF_OP_LESS_EQUAL,
    DREF_OP_EQUAL,
    DREF_OP_NOT_EQUAL,

    /* Two bools. The second reads no tensor, so both may be evaluated; else it is a select. */
    DREF_OP_AND,
    DREF_OP_OR,
} dref_op;

/* No reduction stops early, and floats may be combined in any order. Over nothing, max and min
 * give the lowest and highest value of their dtype (infinite for floats), and argmax and argmin 0.
 * A NaN wins max, min, argmax and argmin; the last two give the first winner's place in the order
 * of iteration.
 *
 * softmax_mean is sum(weight * value) / maximum(sum(weight), 1), where weight = exp(score - top),
 * and top is the highest score, or 0 if that is -inf. So no steps give 0, as do only scores of
 * -inf; a score of NaN or +inf gives NaN; and a value that is not finite tells, even at weight 0.
 */
typedef enum dref_reducer {
    DREF_REDUCER_SUM,
    DREF_REDUCER_PROD,
    DREF_REDUCER_MAX,
    DREF_REDUCER_MIN,
    DREF_REDUCER_ARGMAX, /* numbers to i64 */
    DREF_REDUCER_ARGMIN,
    DREF_REDUCER_ANY, /* bool */
    DREF_REDUCER_ALL,
    DREF_REDUCER_SOFTMAX_MEAN, /* its body is a DREF_OP_PAIR */
} dref_reducer;

static inline bool dref_reducer_gives_place(dref_reducer reducer)
{
    return reducer == DREF_REDUCER_ARGMAX || reducer == DREF_REDUCER_ARGMIN;
}

typedef struct dref_expr dref_expr;

/* A stretch of the task's text, in bytes. */
typedef struct dref_span {
    uint32_t start;
    uint32_t length;
} dref_span;

/* Runs `index` from 0 up to `bound`, an i64 that may be negative and may use outer indices. Only a
 * reduction's bound may read tensors. */
typedef struct dref_loop {
    const char *name;
    int index; /* its depth: a statement's loops count from 0, and a reduction's go on from there */
    const dref_expr *bound;
    bool independent; /* of a statement: steps that differ in this index write different elements */
} dref_loop;

/* One element of a tensor. Each subscript is an i64, and a *site* of a range check. */
typedef struct dref_access {
    int tensor;
    int rank;
    int first_site; /* subscript `axis` is site `first_site + axis` */
    const dref_expr *subscripts[DREF_MAX_RANK];
} dref_access;

typedef struct dref_reduce {
    dref_reducer reducer;
    int loop_count; /* at least 1, outermost first */
    const dref_loop *loops;
    const dref_expr *body;
} dref_reduce;

struct dref_expr {
    dref_op op;
    dref_dtype dtype; /* a compute dtype */
    uint32_t indices; /* a bit for each enclosing loop whose index it uses */
    bool reads;       /* it holds a load */
    bool reduces;     /* it holds a reduction */
    int height;
    int operand_count; /* 0 for the first five ops */
    const dref_expr *operands[3];
    union {
        dref_number constant;
        int parameter;
        int index;
        const dref_access *load;
        const dref_reduce *reduce;
        dref_dtype storage;
    };
};

/* True if `expr` has one value for a whole launch, which the host can work out cheaply. */
static inline bool dref_expr_is_uniform(const dref_expr *expr)
{
    return expr->indices == 0 && !expr->reads && !expr->reduces;
}

/* The two parts of a softmax_mean. */
static inline const dref_expr *dref_reduce_score(const dref_reduce *reduce)
{
    return reduce->body->operands[0];
}

static inline const dref_expr *dref_reduce_value(const dref_reduce *reduce)
{
    return reduce->body->operands[1];
}

/* Counts through an expression's operands, or subscripts, or a reduction's bounds and then its
 * body. NULL after the last. */
const dref_expr *dref_expr_part(const dref_expr *expr, int number);

bool dref_expr_reads(const dref_expr *expr, int tensor);
bool dref_expr_uses_parameter(const dref_expr *expr, int parameter);

/* True if the two have the same structure, sites apart. */
bool dref_expr_equal(const dref_expr *a, const dref_expr *b);

typedef enum dref_role {
    DREF_ROLE_INPUT,
    DREF_ROLE_OUTPUT,
    DREF_ROLE_LET, /* has a compute dtype, and is written by one statement before any read */
} dref_role;

typedef enum dref_let_place {
    DREF_LET_AUTO,    /* it has memory, and the schedule chooses between the last two */
    DREF_LET_INLINED, /* it has no memory: no statement writes or reads it */
    DREF_LET_SCRATCH, /* one kernel writes it and makes all reads of it */
    DREF_LET_STORED,  /* a kernel of its own writes all of it */
} dref_let_place;

/* A dense, row-major tensor. No access names an input that an output shares: reads of it are
 * reads of that output. A statement reads its own target only at the element that it writes. */
typedef struct dref_tensor {
    const char *name;
    dref_role role;
    int position; /* among the call's inputs (scalars count) or outputs, or among the lets */
    dref_dtype dtype;
    int rank;
    const dref_expr *sizes[DREF_MAX_RANK]; /* uniform i64 */
    bool zeroed; /* statements may leave gaps, so it is filled with zeros before the first */
    dref_let_place place;
    dref_span span;
} dref_tensor;

typedef enum dref_origin {
    DREF_ORIGIN_SYMBOL, /* solved from the inputs' shapes */
    DREF_ORIGIN_SCALAR, /* input `position` */
    DREF_ORIGIN_WORKER_RANK,
    DREF_ORIGIN_NUM_WORKERS,
    DREF_ORIGIN_LET,    /* `definition`, which is uniform */
    DREF_ORIGIN_EXTENT, /* the largest bound of a let's loop that uses outer indices */
} dref_origin;

typedef struct dref_parameter {
    const char *name;
    dref_origin origin;
    dref_dtype dtype; /* a compute dtype */
    int position;
    dref_dtype storage; /* a scalar's declared dtype */
    const dref_expr *definition;
    dref_span span; /* a symbol's first use */
} dref_parameter;

/* `target = value` or `target += value`, for each step of the loops in order. */
typedef struct dref_statement {
    int loop_count; /* outermost first; may be 0 */
    const dref_loop *loops;
    dref_access target;
    const dref_expr *value; /* of the target's compute dtype */
    bool adds;              /* the target is not bool; each sum is narrowed as it is stored */
    bool plain;             /* subscript k is index k, for all k, and it does not add */
} dref_statement;

bool dref_statement_reads(const dref_statement *statement, int tensor);

typedef struct dref_site {
    int tensor;
    int axis;
    bool guarded;   /* it lies in a side of a select */
    bool from_data; /* its value, or the bound of an index that it uses, is read from a tensor */
    dref_span span;
} dref_site;

typedef struct dref_assertion {
    const dref_expr *condition; /* a uniform bool */
    const char *message;        /* or NULL */
    dref_span span;
} dref_assertion;

/* One step in solving for the symbols: the size of this axis of an input gives this parameter. */
typedef struct dref_solution {
    int tensor;
    int axis;
    int parameter;
} dref_solution;

/* Names are ASCII identifiers, but may be keywords of C and need not be distinct. */
typedef struct dref_typed_task {
    const dref_task *task;
    const char *name;

    int tensor_count; /* tensor inputs, then outputs, then lets */
    dref_tensor *tensors;
    int first_output;
    int parameter_count;
    dref_parameter *parameters;
    int statement_count;
    dref_statement *statements;
    int site_count;
    dref_site *sites;

    /* Only binding needs these. */
    int solution_count;
    dref_solution *solutions;
    int assertion_count;
    dref_assertion *assertions;

    /* If lets were inlined: the task as it was written, with the same tensors, parameters and
     * sites; and for each site, whether a launch must prove it to do without those lets. */
    const struct dref_typed_task *written;
    const bool *needs_proof;
    const struct dref_typed_task *fused; /* of a `written`: the task that has it */

    dref_arena arena;
} dref_typed_task;

/* Types and fuses `task`, which must outlive the result. Of `args`, only the count, kinds, dtypes
 * and ranks are looked at, and the result depends on the tensors' dtypes alone. An argument that
 * does not suit is `invalid_argument`; a quantised output is `unsupported`. */
dref_status dref_typed_task_create(const dref_task *task, const dref_task_arg *args,
                                   size_t arg_count, dref_typed_task **out_typed, dref_error *err);
void dref_typed_task_destroy(dref_typed_task *typed);

/* The compute dtype that holds every value of `dtype`. */
dref_dtype dref_dtype_widened(dref_dtype dtype);

/* Lower-case words, such as "floor_divide" and "argmax". */
const char *dref_op_name(dref_op op);
const char *dref_reducer_name(dref_reducer reducer);

#endif
