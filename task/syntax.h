/* A task as it was written: the parser's result. Lists are linked through `next`. */
#ifndef DREF_TASK_SYNTAX_H
#define DREF_TASK_SYNTAX_H

#include "task/source.h"

/* These bound the time, stack and memory that any text can cost. */
enum {
    DREF_MAX_STATEMENTS = 256, /* in a task */
    DREF_MAX_NODES = 16384,    /* likewise */
    DREF_MAX_NESTING = 128,    /* levels of an expression */
    DREF_MAX_TENSORS = 2 * DREF_MAX_ARGUMENTS + DREF_MAX_STATEMENTS,
};

typedef enum dref_node_kind {
    DREF_NODE_LITERAL,
    DREF_NODE_NAME,
    DREF_NODE_ELEMENT,  /* name[children] */
    DREF_NODE_CALL,     /* name(children) */
    DREF_NODE_REDUCE,   /* its children are ranges, and then the body */
    DREF_NODE_RANGE,    /* name < child */
    DREF_NODE_OPERATOR, /* `op` on one to three children */
} dref_node_kind;

typedef struct dref_node {
    dref_node_kind kind;
    dref_span span;
    int height;
    const char *name;
    dref_scalar literal;
    dref_op op;
    dref_reducer reducer;
    int child_count;
    struct dref_node *children;
    struct dref_node *next;
} dref_node;

/* An input or an output. */
typedef struct dref_port {
    dref_node *name;    /* with the sizes as its children */
    dref_node *element; /* a dtype, a class or an attr; or the argument of `like` */
    dref_node *shares;  /* or NULL */
    bool like;
    bool is_tensor;
    dref_span type_span;

    /* Set by dref_ports_resolve. */
    dref_dtype dtype; /* or DREF_NO_DTYPE: it is that of input `source`, which may be this one */
    int source;
    bool is_output;
    unsigned classes; /* if it is its own source, what the argument may be */
    int shared_input; /* or -1 */
} dref_port;

typedef enum dref_clause_kind {
    DREF_CLAUSE_ATTR,     /* attr target = value */
    DREF_CLAUSE_ASSERT,   /* assert value, message */
    DREF_CLAUSE_LET,      /* let target[ranges] = value */
    DREF_CLAUSE_EQUATION, /* target = value */
    DREF_CLAUSE_FOR,      /* for ranges: target = value */
} dref_clause_kind;

/* A statement of a task's body. */
typedef struct dref_clause {
    dref_clause_kind kind;
    dref_node *ranges; /* they are its children */
    dref_node *target;
    dref_node *value;
    const char *message;
    bool adds;
    dref_let_place place; /* of a let, if the caller has pinned it */
    struct dref_clause *next;
} dref_clause;

typedef struct dref_syntax {
    dref_node *name;
    int input_count;
    int output_count;
    dref_port *inputs;
    dref_port *outputs;
    int clause_count;
    dref_clause *clauses;
    int subscript_count; /* in all of its elements and lets */
    struct dref_syntax *next;
} dref_syntax;

/* Parses every task of the text; there is at least one. NULL after a failure. */
dref_syntax *dref_syntax_parse(dref_compilation *compilation);

/* The attr `name` of a task, or NULL. */
dref_clause *dref_syntax_attr(const dref_syntax *syntax, const char *name);

struct dref_task {
    const char *text;
    const dref_syntax *syntax; /* with the caller's attrs in place of the defaults */
    dref_signature signature;
    dref_arena arena;
};

#endif
