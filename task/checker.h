/* The checker turns syntax into a typed task, in one pass. It runs once on trial dtypes when a task
 * is created, to find every mistake in the text, and again for the dtypes of real arguments.
 *
 *   checker.c           names in scope
 *   check_signature.c   sizes, and the order in which symbols are solved
 *   check_statement.c   statements
 *   check_expression.c  expressions and promotion */
#ifndef DREF_TASK_CHECKER_H
#define DREF_TASK_CHECKER_H

#include "task/build.h"
#include "task/syntax.h"

/* A checked expression. A weak one yields to its partner's dtype, as a Python number does in
 * NumPy: a weak f64 to f32, and a weak i64 to u64. */
typedef struct dref_term {
    const dref_expr *expr;
    bool weak;
} dref_term;

typedef enum dref_meaning {
    DREF_MEANS_VALUE,
    DREF_MEANS_STRING,
    DREF_MEANS_TENSOR,
} dref_meaning;

/* A name in scope. */
typedef struct dref_entry {
    const char *name;
    dref_meaning meaning;
    dref_term term; /* a value; of a tensor, only `weak` is set */
    const char *string;
    int tensor;
    int shared_by; /* of an input: the tensor of the output that shares it, or -1 */
    bool is_let;
    bool is_shared; /* of an output */
    bool written;   /* of an output: by an earlier statement */
    struct dref_entry *outer;
} dref_entry;

typedef struct dref_checker {
    dref_compilation compilation;
    const dref_syntax *syntax;
    dref_typed_task *typed;
    dref_entry *scope; /* the newest name */
    dref_entry spare;  /* stands in when memory has run out */

    bool declares_symbols; /* in the sizes of inputs */
    int depth;             /* loops around the expression at hand */
    uint32_t data_bounds;  /* those whose bound depends on what a tensor holds */
    int guards;            /* sides of selects around it */

    int target;                       /* the output being written, or -1 */
    const dref_access *target_access; /* NULL while its own subscripts are checked */
    bool target_has_value;
} dref_checker;

#define dref_checker_fail(checker, node, ...)                                                      \
    dref_compilation_fail(&(checker)->compilation, (node)->span, __VA_ARGS__)

static inline bool dref_checker_failed(const dref_checker *checker)
{
    return checker->compilation.status != DREF_OK;
}

/* Checks `task` for these arguments, whose count is right, or for trial dtypes if `args` is NULL.
 */
dref_status dref_check_task(const dref_task *task, const dref_task_arg *args,
                            dref_typed_task **out_typed, dref_error *err);

/* NULL if there is no such name. */
dref_entry *dref_checker_find(const dref_checker *checker, const char *name);

/* The names in scope that have this meaning, the newest first. */
dref_name_list dref_checker_list(const dref_checker *checker, dref_meaning meaning);

/* Brings the name of `node` into scope; it must be new. Never NULL. */
dref_entry *dref_checker_declare(dref_checker *checker, const dref_node *node,
                                 dref_meaning meaning);

const dref_expr *dref_checker_add_parameter(dref_checker *checker, dref_parameter parameter);

/* Declares a tensor with the name of `node`, and an axis for each of its children. The caller sets
 * the sizes. */
dref_entry *dref_checker_add_tensor(dref_checker *checker, const dref_node *node, dref_role role,
                                    int position, dref_dtype dtype);

/* Brings the index that `node` names into scope, for a loop up to `bound`. To end a loop, restore
 * `scope` and `depth`. */
dref_loop dref_checker_open_loop(dref_checker *checker, const dref_node *node,
                                 const dref_expr *bound);

/* Gives each subscript of `access` a site. */
void dref_checker_add_sites(dref_checker *checker, dref_access *access, const dref_node *node);

void dref_check_signature(dref_checker *checker, const dref_task_arg *args);
void dref_check_body(dref_checker *checker);

dref_term dref_check_literal(dref_checker *checker, dref_scalar literal);
dref_term dref_check_expression(dref_checker *checker, const dref_node *node);
const dref_expr *dref_check_condition(dref_checker *checker, const dref_node *node);

/* Checks an expression that must be an integer, as `what` must, and gives it as an i64. */
const dref_expr *dref_check_integer(dref_checker *checker, const dref_node *node, const char *what);

/* True if the element `node` has a subscript for each axis of `tensor`; else it fails. */
bool dref_check_rank(dref_checker *checker, const dref_node *node, int tensor);

/* The element `node` of `tensor`. */
dref_access dref_check_access(dref_checker *checker, const dref_node *node, int tensor);

/* True if values of a tensor or scalar of `dtype` are weak: they are integers that fit in u64. */
static inline bool dref_dtype_is_weak(dref_dtype dtype)
{
    return dtype == DREF_U8 || dtype == DREF_U16 || dtype == DREF_U32;
}

#endif
