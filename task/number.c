#include "task/number.h"

#include <math.h>

#include "common/half.h"
#include "common/quantised.h"

static dref_number integer(int64_t value)
{
    return (dref_number){.integer = value};
}

static dref_number natural(uint64_t value)
{
    return (dref_number){.natural = value};
}

static dref_number real(double value)
{
    return (dref_number){.real = value};
}

/* ---- Memory and conversions ---- */

dref_number dref_number_load(dref_dtype dtype, const void *array, int64_t at)
{
    switch (dtype) {
    case DREF_F16:
        return real(dref_f16_widen(((const uint16_t *)array)[at]));
    case DREF_BF16:
        return real(dref_bf16_widen(((const uint16_t *)array)[at]));
    case DREF_F32:
        return real(((const float *)array)[at]);
    case DREF_F64:
        return real(((const double *)array)[at]);
    case DREF_I8:
        return integer(((const int8_t *)array)[at]);
    case DREF_I16:
        return integer(((const int16_t *)array)[at]);
    case DREF_I32:
        return integer(((const int32_t *)array)[at]);
    case DREF_U8:
        return integer(((const uint8_t *)array)[at]);
    case DREF_U16:
        return integer(((const uint16_t *)array)[at]);
    case DREF_U32:
        return integer(((const uint32_t *)array)[at]);
    case DREF_BOOL:
        return integer(((const uint8_t *)array)[at] != 0);
    case DREF_Q8:
    case DREF_Q4:
        return real(dref_quantised_element(dtype, array, (size_t)at));
    default:
        return natural(((const uint64_t *)array)[at]);
    }
}

void dref_number_store(dref_dtype dtype, void *array, int64_t at, dref_number value)
{
    switch (dtype) {
    case DREF_F16:
        ((uint16_t *)array)[at] = dref_f16_narrow((float)value.real);
        break;
    case DREF_BF16:
        ((uint16_t *)array)[at] = dref_bf16_narrow((float)value.real);
        break;
    case DREF_F32:
        ((float *)array)[at] = (float)value.real;
        break;
    case DREF_F64:
        ((double *)array)[at] = value.real;
        break;
    case DREF_I8:
    case DREF_U8:
    case DREF_BOOL:
        ((uint8_t *)array)[at] = (uint8_t)value.natural;
        break;
    case DREF_I16:
    case DREF_U16:
        ((uint16_t *)array)[at] = (uint16_t)value.natural;
        break;
    case DREF_I32:
    case DREF_U32:
        ((uint32_t *)array)[at] = (uint32_t)value.natural;
        break;
    default:
        ((uint64_t *)array)[at] = value.natural;
    }
}

dref_number dref_number_cast(dref_number value, dref_dtype from, dref_dtype storage)
{
    /* A number holds an f32 as an f64, and a bool as an i64. */
    dref_dtype held = from == DREF_F32 ? DREF_F64 : from == DREF_BOOL ? DREF_I64 : from;
    if (held == storage)
        return value;
    if (held == DREF_F64 && storage == DREF_F32)
        return real((float)value.real);

    union {
        uint8_t byte;
        uint16_t half;
        uint32_t word;
        uint64_t wide;
        float single;
        double real;
    } stored = {.wide = 0};
    dref_convert(held, &value, storage, &stored, 1, NULL);
    return dref_number_load(storage, &stored, 0);
}

/* ---- Floats ---- */

static double float_modulo(double a, double b)
{
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

/* floor(a / b) would be wrong where the quotient rounds up to an integer, as in 1 // 0.1. */
static double float_floor_divide(double a, double b)
{
    if (b == 0)
        return a / b;

    double rest = fmod(a, b);
    double quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    return quotient == 0 ? copysign(0, a / b) : nearbyint(quotient);
}

static double float_function(dref_op op, double x)
{
    const double cubic_weight = 0.044715;

    switch (op) {
    case DREF_OP_NEGATE:
        return -x;
    case DREF_OP_ABS:
        return fabs(x);
    case DREF_OP_SQRT:
        return sqrt(x);
    case DREF_OP_RSQRT:
        return 1 / sqrt(x);
    case DREF_OP_EXP:
        return exp(x);
    case DREF_OP_LOG:
        return log(x);
    case DREF_OP_SIN:
        return sin(x);
    case DREF_OP_COS:
        return cos(x);
    case DREF_OP_TANH:
        return tanh(x);
    case DREF_OP_ERF:
        return erf(x);
    case DREF_OP_FLOOR:
        return floor(x);
    case DREF_OP_CEIL:
        return ceil(x);
    case DREF_OP_ROUND:
        return nearbyint(x);
    case DREF_OP_SIGMOID:
        return 1 / (1 + exp(-x));
    case DREF_OP_SILU:
        return x / (1 + exp(-x));
    case DREF_OP_GELU:
        return x / 2 * erfc(-x * M_SQRT1_2);
    case DREF_OP_GELU_TANH:
    default:
        return x / 2 * (1 + tanh(M_2_SQRTPI * M_SQRT1_2 * (x + cubic_weight * x * x * x)));
    }
}

static double float_arithmetic(dref_op op, double a, double b)
{
    switch (op) {
    case DREF_OP_ADD:
        return a + b;
    case DREF_OP_SUBTRACT:
        return a - b;
    case DREF_OP_MULTIPLY:
        return a * b;
    case DREF_OP_DIVIDE:
        return a / b;
    case DREF_OP_POW:
        return pow(a, b);
    case DREF_OP_FLOOR_DIVIDE:
        return float_floor_divide(a, b);
    case DREF_OP_MODULO:
        return float_modulo(a, b);
    case DREF_OP_MAXIMUM:
        return a > b || isnan(a) ? a : b;
    case DREF_OP_MINIMUM:
        return a < b || isnan(a) ? a : b;
    default:
        return float_function(op, a);
    }
}

/* An f32 result is worked out in f64 and rounded, which for + - * / and sqrt is exactly f32's. */
static dref_number apply_to_floats(dref_op op, dref_dtype dtype, double a, double b)
{
    switch (op) {
    case DREF_OP_ISNAN:
        return integer(isnan(a) != 0);
    case DREF_OP_LESS:
        return integer(a < b);
    case DREF_OP_LESS_EQUAL:
        return integer(a <= b);
    case DREF_OP_EQUAL:
        return integer(a == b);
    case DREF_OP_NOT_EQUAL:
        return integer(a != b);
    default: {
        double result = float_arithmetic(op, a, b);
        return real(dtype == DREF_F32 ? (float)result : result);
    }
    }
}

/* ---- Integers ---- */

static dref_number integer_divide(dref_op op, bool is_signed, dref_number a, dref_number b)
{
    bool quotient = op == DREF_OP_FLOOR_DIVIDE;
    if (b.natural == 0)
        return integer(0);
    if (!is_signed)
        return natural(quotient ? a.natural / b.natural : a.natural % b.natural);
    if (b.integer == -1)
        return natural(quotient ? -a.natural : 0);

    int64_t rest = a.integer % b.integer;
    bool rounded_up = rest != 0 && (rest < 0) != (b.integer < 0);
    if (quotient)
        return integer(a.integer / b.integer - rounded_up);
    return integer(rounded_up ? rest + b.integer : rest);
}

static dref_number apply_to_integers(dref_op op, bool is_signed, dref_number a, dref_number b)
{
    bool less = is_signed ? a.integer < b.integer : a.natural < b.natural;

    switch (op) {
    case DREF_OP_NOT:
        return integer(!a.natural);
    case DREF_OP_NEGATE:
        return natural(-a.natural);
    case DREF_OP_ABS:
        return natural(is_signed && a.integer < 0 ? -a.natural : a.natural);
    case DREF_OP_ADD:
        return natural(a.natural + b.natural);
    case DREF_OP_SUBTRACT:
        return natural(a.natural - b.natural);
    case DREF_OP_MULTIPLY:
        return natural(a.natural * b.natural);
    case DREF_OP_MAXIMUM:
        return less ? b : a;
    case DREF_OP_MINIMUM:
        return less ? a : b;
    case DREF_OP_LESS:
        return integer(less);
    case DREF_OP_LESS_EQUAL:
        return integer(less || a.natural == b.natural);
    case DREF_OP_EQUAL:
        return integer(a.natural == b.natural);
    case DREF_OP_NOT_EQUAL:
        return integer(a.natural != b.natural);
    case DREF_OP_AND:
        return integer(a.natural && b.natural);
    case DREF_OP_OR:
        return integer(a.natural || b.natural);
    case DREF_OP_FLOOR_DIVIDE:
    case DREF_OP_MODULO:
    default:
        return integer_divide(op, is_signed, a, b);
    }
}

dref_number dref_number_apply(dref_op op, dref_dtype dtype, dref_number a, dref_number b)
{
    if (dref_dtype_computes_float(dtype))
        return apply_to_floats(op, dtype, a.real, b.real);
    return apply_to_integers(op, dtype != DREF_U64, a, b);
}

/* ---- Reductions ---- */

dref_number dref_reducer_identity(dref_reducer reducer, dref_dtype dtype)
{
    bool is_float = dref_dtype_computes_float(dtype);
    switch (reducer) {
    case DREF_REDUCER_SUM:
    case DREF_REDUCER_SOFTMAX_MEAN:
    case DREF_REDUCER_ANY:
        return is_float ? real(0) : integer(0);
    case DREF_REDUCER_PROD:
    case DREF_REDUCER_ALL:
        return is_float ? real(1) : integer(1);
    case DREF_REDUCER_MAX:
    case DREF_REDUCER_ARGMAX:
        return is_float ? real(-INFINITY) : integer(dtype == DREF_U64 ? 0 : INT64_MIN);
    default:
        return is_float ? real(INFINITY) : natural(dtype == DREF_U64 ? UINT64_MAX : INT64_MAX);
    }
}

/* ---- Expressions ---- */

static bool wraps(dref_op op, int64_t a, int64_t b)
{
    int64_t result;

    switch (op) {
    case DREF_OP_ADD:
        return __builtin_add_overflow(a, b, &result);
    case DREF_OP_SUBTRACT:
        return __builtin_sub_overflow(a, b, &result);
    case DREF_OP_MULTIPLY:
        return __builtin_mul_overflow(a, b, &result);
    case DREF_OP_FLOOR_DIVIDE:
        return a == INT64_MIN && b == -1;
    case DREF_OP_NEGATE:
    case DREF_OP_ABS:
        return a == INT64_MIN;
    default:
        return false;
    }
}

dref_number dref_expr_evaluate(const dref_expr *expr, dref_point *point)
{
    if (expr->op == DREF_OP_CONSTANT)
        return expr->constant;
    if (expr->op == DREF_OP_PARAMETER) {
        point->overflowed |= point->wrapped && point->wrapped[expr->parameter];
        return point->parameters[expr->parameter];
    }
    if (expr->op == DREF_OP_INDEX)
        return integer(point->indices[expr->index]);

    dref_dtype dtype = expr->operands[0]->dtype;
    dref_number a = dref_expr_evaluate(expr->operands[0], point);
    if (expr->op == DREF_OP_SELECT)
        return dref_expr_evaluate(expr->operands[a.integer ? 1 : 2], point);
    if (expr->op == DREF_OP_CAST)
        return dref_number_cast(a, dtype, expr->storage);
    if ((expr->op == DREF_OP_AND && !a.integer) || (expr->op == DREF_OP_OR && a.integer))
        return a;

    dref_number b = expr->operand_count == 2 ? dref_expr_evaluate(expr->operands[1], point) : a;
    point->overflowed |= dtype == DREF_I64 && wraps(expr->op, a.integer, b.integer);
    return dref_number_apply(expr->op, dtype, a, b);
}
