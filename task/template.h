/* The texts of the built-ins (task/builtins/NAME.task), and how they are filled in.
 *
 *   $hole        the hole's text
 *   $hole{part}  `part`, as many times as the hole's count; in it, @ counts from 0 and ^ from 1
 *
 * Parts do not nest. Comments are left out. */
#ifndef DREF_TASK_TEMPLATE_H
#define DREF_TASK_TEMPLATE_H

#include "common/bytes.h"

typedef enum dref_template {
    DREF_TEMPLATE_ATTENTION,
    DREF_TEMPLATE_BINARY,
    DREF_TEMPLATE_BINARY_INPLACE,
    DREF_TEMPLATE_BINARY_SCALAR,
    DREF_TEMPLATE_CONCAT,
    DREF_TEMPLATE_CONV2D,
    DREF_TEMPLATE_EMBEDDING,
    DREF_TEMPLATE_LAYER_NORM,
    DREF_TEMPLATE_LINEAR,
    DREF_TEMPLATE_MATMUL,
    DREF_TEMPLATE_MATMUL_VECTOR,
    DREF_TEMPLATE_QUANTISE,
    DREF_TEMPLATE_REDUCE,
    DREF_TEMPLATE_RMS_NORM,
    DREF_TEMPLATE_ROPE,
    DREF_TEMPLATE_SOFTMAX,
    DREF_TEMPLATE_TRANSPOSE,
    DREF_TEMPLATE_UNARY,
} dref_template;

/* Its text is always dref's own, never a caller's. */
typedef struct dref_hole {
    const char *name;
    const char *text;
    int count;
} dref_hole;

/* Appends the template to `text`. Every hole that it names is among `holes`. */
void dref_template_fill(dref_template template, const dref_hole *holes, size_t hole_count,
                        dref_bytes *text);

typedef struct dref_literal {
    char text[32];
} dref_literal;

/* Literals that read back as exactly these values. The float is finite. */
dref_literal dref_literal_integer(int64_t value);
dref_literal dref_literal_float(double value);

#endif
