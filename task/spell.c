#include "task/spell.h"

#include <inttypes.h>

#include "task/lexer.h"
#include "task/number.h"

void dref_spell_span(const char *source, dref_span span, dref_bytes *text)
{
    for (uint32_t end = span.start;;) {
        dref_token token = dref_token_read(source, end);
        if (token.span.start >= dref_span_end(span))
            return;

        if (token.span.start > end)
            dref_bytes_append(text, " ", 1);
        dref_bytes_append(text, source + token.span.start, token.span.length);
        end = dref_span_end(token.span);
    }
}

/* From the loosest. */
enum {
    LOGIC = 1,
    COMPARISON,
    SUM,
    PRODUCT,
};

static const struct {
    const char *sign;
    int binding;
} infixes[DREF_OP_OR + 1] = {
    [DREF_OP_OR] = {"or", LOGIC},
    [DREF_OP_AND] = {"and", LOGIC},
    [DREF_OP_LESS] = {"<", COMPARISON},
    [DREF_OP_LESS_EQUAL] = {"<=", COMPARISON},
    [DREF_OP_EQUAL] = {"==", COMPARISON},
    [DREF_OP_NOT_EQUAL] = {"!=", COMPARISON},
    [DREF_OP_ADD] = {"+", SUM},
    [DREF_OP_SUBTRACT] = {"-", SUM},
    [DREF_OP_MULTIPLY] = {"*", PRODUCT},
    [DREF_OP_DIVIDE] = {"/", PRODUCT},
    [DREF_OP_FLOOR_DIVIDE] = {"//", PRODUCT},
    [DREF_OP_MODULO] = {"%", PRODUCT},
};

typedef struct speller {
    const dref_typed_task *typed;
    const char *index_prefix;
    dref_bytes *text;
} speller;

static void spell(const speller *s, const dref_expr *expr, int loosest);

static void spell_leaf(const speller *s, const dref_expr *expr)
{
    if (expr->op == DREF_OP_INDEX)
        dref_bytes_printf(s->text, "%s%d", s->index_prefix, expr->index);
    else if (expr->op == DREF_OP_PARAMETER)
        dref_bytes_printf(s->text, "%s", s->typed->parameters[expr->parameter].name);
    else if (dref_dtype_computes_float(expr->dtype))
        dref_bytes_printf(s->text, "%.17g", expr->constant.real);
    else
        dref_bytes_printf(s->text, "%" PRId64, expr->constant.integer);
}

static void spell_infix(const speller *s, const dref_expr *expr, int loosest)
{
    int binding = infixes[expr->op].binding;
    dref_bytes_printf(s->text, "%s", binding < loosest ? "(" : "");
    spell(s, expr->operands[0], binding < SUM ? binding + 1 : binding);
    dref_bytes_printf(s->text, " %s ", infixes[expr->op].sign);
    spell(s, expr->operands[1], binding + 1);
    dref_bytes_printf(s->text, "%s", binding < loosest ? ")" : "");
}

/* Whatever has brackets of its own. */
static void spell_call(const speller *s, const dref_expr *expr)
{
    static const char *const within_select[] = {"", " ? ", " : "};
    bool selects = expr->op == DREF_OP_SELECT;

    if (expr->op == DREF_OP_NEGATE)
        dref_bytes_printf(s->text, "-(");
    else if (expr->op == DREF_OP_CAST)
        dref_bytes_printf(s->text, "%s(", dref_dtype_name(expr->storage));
    else if (expr->op == DREF_OP_NOT)
        dref_bytes_printf(s->text, "(not ");
    else
        dref_bytes_printf(s->text, "%s(", selects ? "" : dref_op_name(expr->op));

    for (int i = 0; i < expr->operand_count && i < (int)DREF_COUNT(within_select); i++) {
        dref_bytes_printf(s->text, "%s", selects || i == 0 ? within_select[i] : ", ");
        spell(s, expr->operands[i], expr->op == DREF_OP_NOT ? COMPARISON : LOGIC);
    }
    dref_bytes_printf(s->text, ")");
}

/* An operator that binds more loosely than `loosest` is put in brackets. */
static void spell(const speller *s, const dref_expr *expr, int loosest)
{
    if (expr->operand_count == 0)
        spell_leaf(s, expr);
    else if (infixes[expr->op].sign)
        spell_infix(s, expr, loosest);
    else
        spell_call(s, expr);
}

void dref_spell_expr(const dref_typed_task *typed, const dref_expr *expr, const char *index_prefix,
                     dref_bytes *text)
{
    spell(&(speller){typed, index_prefix, text}, expr, LOGIC);
}
