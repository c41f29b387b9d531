#include "worker/arithmetic.h"

#include <inttypes.h>
#include <string.h>

typedef enum operation {
    ADD,
    SUB,
    MUL,
    DIV,
    NEG,
    OTHER,
} operation;

static const char *const names[OTHER] = {"add", "sub", "mul", "div", "neg"};

static operation operation_of(const dref_command *command)
{
    operation found = ADD;
    while (found < OTHER && strcmp(command->function.name, names[found]) != 0)
        found++;
    return found;
}

/* NULL if the input is not a number. */
static const dref_scalar *number_of(const dref_step *step, size_t index)
{
    const dref_item *item = step->inputs[index];
    const dref_scalar *scalar = item ? &item->scalar : &step->command->inputs[index].scalar;
    dref_kind kind = item ? item->kind : scalar->kind;
    return kind == DREF_KIND_INT || kind == DREF_KIND_FLOAT ? scalar : NULL;
}

bool dref_is_arithmetic(const dref_step *step)
{
    const dref_command *command = step->command;
    bool has_register = false;
    for (size_t i = 0; i < command->input_count; i++) {
        if (!number_of(step, i))
            return false;
        has_register |= step->inputs[i] != NULL;
    }
    if (!has_register || !command->function.name || command->function.attr_count > 0 ||
        command->output_count != 1)
        return false;

    operation op = operation_of(command);
    return op != OTHER && command->input_count == (op == NEG ? 1 : 2);
}

static bool overflows(operation op, int64_t a, int64_t b, int64_t *out_result)
{
    switch (op) {
    case ADD:
        return __builtin_add_overflow(a, b, out_result);
    case SUB:
        return __builtin_sub_overflow(a, b, out_result);
    case MUL:
        return __builtin_mul_overflow(a, b, out_result);
    default:
        return __builtin_sub_overflow(0, a, out_result);
    }
}

static double on_reals(operation op, double a, double b)
{
    switch (op) {
    case ADD:
        return a + b;
    case SUB:
        return a - b;
    case MUL:
        return a * b;
    case DIV:
        return a / b;
    default:
        return -a;
    }
}

static double real_of(const dref_scalar *number)
{
    return number->kind == DREF_KIND_INT ? (double)number->integer : number->real;
}

dref_status dref_arithmetic_run(const dref_step *step, dref_item *out_result, dref_error *err)
{
    operation op = operation_of(step->command);
    const dref_scalar *a = number_of(step, 0);
    const dref_scalar *b = op == NEG ? a : number_of(step, 1);
    if (op == DIV || a->kind == DREF_KIND_FLOAT || b->kind == DREF_KIND_FLOAT) {
        dref_scalar real = {DREF_KIND_FLOAT, .real = on_reals(op, real_of(a), real_of(b))};
        return dref_item_init_scalar(out_result, NULL, &real, err);
    }

    int64_t integer;
    if (overflows(op, a->integer, b->integer, &integer))
        return dref_fail(err, DREF_OUT_OF_RANGE, "%s of %" PRId64 " overflows 64 bits", names[op],
                         a->integer);

    *out_result = dref_item_of_integer(integer);
    return DREF_OK;
}
