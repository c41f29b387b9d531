/* Task text as tokens. */
#ifndef DREF_TASK_LEXER_H
#define DREF_TASK_LEXER_H

#include "task/source.h"

enum {
    DREF_MAX_IDENTIFIER = 63
};

typedef enum dref_token_kind {
    DREF_TOKEN_END,
    DREF_TOKEN_NAME,
    DREF_TOKEN_KEYWORD,
    DREF_TOKEN_PUNCTUATION,
    DREF_TOKEN_INTEGER,
    DREF_TOKEN_FLOAT,
    DREF_TOKEN_STRING, /* with its quotes; a backslash escapes a quote or a backslash */
    DREF_TOKEN_STRAY,  /* a character that starts no token */
    DREF_TOKEN_INVALID,
} dref_token_kind;

typedef struct dref_token {
    dref_token_kind kind;
    dref_span span;
    bool starts_line;
    const char *problem; /* of an invalid token */
} dref_token;

/* The first token at or after byte `offset` of `text`. */
dref_token dref_token_read(const char *text, uint32_t offset);

bool dref_token_is(const char *text, const dref_token *token, const char *spelling);

/* The value of an integer, float or string token, made negative if `negated` is set. */
dref_scalar dref_token_value(dref_compilation *compilation, const dref_token *token, bool negated);

static inline uint32_t dref_span_end(dref_span span)
{
    return span.start + span.length;
}

#endif
