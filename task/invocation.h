/* What the built-ins share. Each has a *rule*, which checks one call in the caller's own terms,
 * merges axes, and fills in a template.
 *
 *   builtin.c              the table
 *   invocation.c           the helpers below
 *   builtin_elementwise.c  functions, operators, astype and matmul: all that promotes or broadcasts
 *   builtin_axes.c         reductions, softmax, transpose and concat
 *   builtin_network.c      the layers of neural networks */
#ifndef DREF_TASK_INVOCATION_H
#define DREF_TASK_INVOCATION_H

#include "common/type.h"
#include "task/attr.h"
#include "task/builtin.h"
#include "task/template.h"

/* When a rule runs, the count and kinds of its arguments and attrs are right, float attrs are
 * finite, and the instance's `args` are a copy of those `given`. A view of a quantised one must
 * keep its blocks whole along the last axis. */
typedef struct dref_invocation {
    const char *name;
    const char *infix; /* its spelling in the task language, if it is written between operands */
    bool in_place;
    const dref_attr *attrs;
    size_t attr_count;
    const dref_task_arg *given;
    const dref_task_arg *args; /* the same, but quantised tensors pass for f32 */
    size_t arg_count;
    dref_instance *instance;
    dref_error *err;
} dref_invocation;

typedef dref_status dref_rule(const dref_invocation *call);

dref_rule dref_rule_astype, dref_rule_float_function, dref_rule_exact_function, dref_rule_isnan,
    dref_rule_neg, dref_rule_binary, dref_rule_pow, dref_rule_matmul;
dref_rule dref_rule_sum, dref_rule_extreme, dref_rule_place, dref_rule_softmax, dref_rule_transpose,
    dref_rule_concat;
dref_rule dref_rule_linear, dref_rule_layer_norm, dref_rule_rms_norm, dref_rule_embedding,
    dref_rule_rope, dref_rule_attention, dref_rule_conv2d;

/* Fails with `invalid_argument`, giving the built-in, its arguments and then these words. */
#define dref_invocation_refuse(call, ...)                                                          \
    (dref_invocation_set_error(call, DREF_INVALID_ARGUMENT, __VA_ARGS__), DREF_INVALID_ARGUMENT)

void dref_invocation_set_error(const dref_invocation *call, dref_status code, const char *format,
                               ...) DREF_PRINTF(3);

/* An attr's value, or `fallback` if the caller did not give it. */
bool dref_invocation_has(const dref_invocation *call, const char *name);
int64_t dref_invocation_integer(const dref_invocation *call, const char *name, int64_t fallback);
double dref_invocation_float(const dref_invocation *call, const char *name, double fallback);
bool dref_invocation_flag(const dref_invocation *call, const char *name);
const char *dref_invocation_string(const dref_invocation *call, const char *name);
dref_attr_list dref_invocation_list(const dref_invocation *call, const char *name,
                                    int64_t fallback);

/* The attr `dtype`; without it, `*dtype` stays. */
dref_status dref_invocation_dtype(const dref_invocation *call, dref_dtype *dtype);

/* Resolves an axis of the first input. A tensor of rank 0 counts as having one. */
dref_status dref_invocation_axis(const dref_invocation *call, int64_t axis, int *out_axis);

/* Checks that every tensor among the inputs holds floats. */
dref_status dref_invocation_need_floats(const dref_invocation *call);

/* Sets the output, and checks that it is not too large. After that no product of its sizes can
 * overflow. */
dref_status dref_invocation_set_output(const dref_invocation *call, const dref_type *type);

/* Whether the output, once set, has no elements. Its other axes may then be vast, so a rule whose
 * task has lets shows it no rows, and they take no memory. */
bool dref_invocation_is_empty(const dref_invocation *call);

/* Has the task see input `index` with this shape. */
#define dref_invocation_view(call, index, ...)                                                     \
    dref_invocation_set_view(call, index, (const int64_t[]){__VA_ARGS__},                          \
                             sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

void dref_invocation_set_view(const dref_invocation *call, size_t index, const int64_t *shape,
                              size_t rank);

/* Writes the instance's text from a template and these holes. */
#define dref_invocation_fill(call, template, ...)                                                  \
    dref_invocation_set_text(call, template, (const dref_hole[]){__VA_ARGS__},                     \
                             sizeof((const dref_hole[]){__VA_ARGS__}) / sizeof(dref_hole))

dref_status dref_invocation_set_text(const dref_invocation *call, dref_template template,
                                     const dref_hole *holes, size_t hole_count);

/* The product of the sizes of axes `first` to `end - 1`, of those that there are. */
int64_t dref_type_span(const dref_type *type, int first, int end);

/* NumPy's result_type. bf16 stands where f16 does, and the two together give f32. */
dref_dtype dref_dtype_promote(dref_dtype a, dref_dtype b);

#endif
