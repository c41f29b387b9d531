#include "task/template.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char *const templates[] = {
    [DREF_TEMPLATE_ATTENTION] =
        (const char[]){
#include "task/builtins/attention.task.inc"
            0},
    [DREF_TEMPLATE_BINARY] =
        (const char[]){
#include "task/builtins/binary.task.inc"
            0},
    [DREF_TEMPLATE_BINARY_INPLACE] =
        (const char[]){
#include "task/builtins/binary_inplace.task.inc"
            0},
    [DREF_TEMPLATE_BINARY_SCALAR] =
        (const char[]){
#include "task/builtins/binary_scalar.task.inc"
            0},
    [DREF_TEMPLATE_CONCAT] =
        (const char[]){
#include "task/builtins/concat.task.inc"
            0},
    [DREF_TEMPLATE_CONV2D] =
        (const char[]){
#include "task/builtins/conv2d.task.inc"
            0},
    [DREF_TEMPLATE_EMBEDDING] =
        (const char[]){
#include "task/builtins/embedding.task.inc"
            0},
    [DREF_TEMPLATE_LAYER_NORM] =
        (const char[]){
#include "task/builtins/layer_norm.task.inc"
            0},
    [DREF_TEMPLATE_LINEAR] =
        (const char[]){
#include "task/builtins/linear.task.inc"
            0},
    [DREF_TEMPLATE_MATMUL] =
        (const char[]){
#include "task/builtins/matmul.task.inc"
            0},
    [DREF_TEMPLATE_MATMUL_VECTOR] =
        (const char[]){
#include "task/builtins/matmul_vector.task.inc"
            0},
    [DREF_TEMPLATE_QUANTISE] =
        (const char[]){
#include "task/builtins/quantise.task.inc"
            0},
    [DREF_TEMPLATE_REDUCE] =
        (const char[]){
#include "task/builtins/reduce.task.inc"
            0},
    [DREF_TEMPLATE_RMS_NORM] =
        (const char[]){
#include "task/builtins/rms_norm.task.inc"
            0},
    [DREF_TEMPLATE_ROPE] =
        (const char[]){
#include "task/builtins/rope.task.inc"
            0},
    [DREF_TEMPLATE_SOFTMAX] =
        (const char[]){
#include "task/builtins/softmax.task.inc"
            0},
    [DREF_TEMPLATE_TRANSPOSE] =
        (const char[]){
#include "task/builtins/transpose.task.inc"
            0},
    [DREF_TEMPLATE_UNARY] =
        (const char[]){
#include "task/builtins/unary.task.inc"
            0},
};

typedef struct filler {
    const dref_hole *holes;
    size_t hole_count;
    dref_bytes *text;
} filler;

/* An unknown hole leaves a mark that no task can hold, so it surfaces as an error in the text. */
static const dref_hole *find_hole(const filler *f, const char *name, size_t length)
{
    static const dref_hole unknown = {.text = "$"};

    for (const dref_hole *hole = f->holes; hole < f->holes + f->hole_count; hole++) {
        if (strncmp(hole->name, name, length) == 0 && hole->name[length] == '\0')
            return hole;
    }
    return &unknown;
}

static void append_count(dref_bytes *text, int count)
{
    if (count >= 10)
        append_count(text, count / 10);
    dref_bytes_append(text, &"0123456789"[count % 10], 1);
}

static void fill(const filler *f, const char *at, const char *marks, int round);

/* `at` follows a dollar sign. Returns what follows the hole. */
static const char *fill_hole(const filler *f, const char *at)
{
    size_t length = strspn(at, "abcdefghijklmnopqrstuvwxyz_");
    const dref_hole *hole = find_hole(f, at, length);
    at += length;

    if (*at != '{') {
        dref_bytes_append(f->text, hole->text, strlen(hole->text));
        return at;
    }
    for (int round = 0; round < hole->count; round++)
        fill(f, at + 1, "$@^}", round);
    return strchr(at, '}') + 1;
}

/* Copies up to the end, or up to a closing brace if that is among `marks`. */
static void fill(const filler *f, const char *at, const char *marks, int round)
{
    for (;;) {
        size_t plain = strcspn(at, marks);
        dref_bytes_append(f->text, at, plain);
        at += plain;

        char mark = *at++;
        if (mark == '$')
            at = fill_hole(f, at);
        else if (mark == '#')
            at += strcspn(at, "\n");
        else if (mark == '@' || mark == '^')
            append_count(f->text, round + (mark == '^'));
        else
            return;
    }
}

void dref_template_fill(dref_template template, const dref_hole *holes, size_t hole_count,
                        dref_bytes *text)
{
    fill(&(filler){holes, hole_count, text}, templates[template], "$#", 0);
}

dref_literal dref_literal_integer(int64_t value)
{
    dref_literal literal;
    snprintf(literal.text, sizeof literal.text, "%" PRId64, value);
    return literal;
}

dref_literal dref_literal_float(double value)
{
    dref_literal literal;
    snprintf(literal.text, sizeof literal.text, "%.16e", value);
    return literal;
}
