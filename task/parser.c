/* Recursive descent, one function a rule. After a failure every token reads as the end of the
 * text, so each rule returns at once; nodes are never NULL. */
#include <string.h>

#include "task/lexer.h"
#include "task/syntax.h"

typedef struct parser {
    dref_compilation *compilation;
    dref_token token;
    uint32_t previous_end;
    int nesting;
    int node_count;
    int subscript_count;
    dref_node spare; /* stands in when memory has run out */
} parser;

/* ---- Tokens ---- */

static bool failed(const parser *p)
{
    return p->compilation->status != DREF_OK;
}

static void advance(parser *p)
{
    p->previous_end = dref_span_end(p->token.span);
    p->token = dref_token_read(p->compilation->text, p->previous_end);
    if (p->token.kind == DREF_TOKEN_INVALID)
        dref_compilation_fail(p->compilation, p->token.span, "%s", p->token.problem);
}

static bool at_kind(const parser *p, dref_token_kind kind)
{
    return (failed(p) ? DREF_TOKEN_END : p->token.kind) == kind;
}

static bool at(const parser *p, const char *spelling)
{
    return !failed(p) && dref_token_is(p->compilation->text, &p->token, spelling);
}

static bool accept(parser *p, const char *spelling)
{
    if (!at(p, spelling))
        return false;
    advance(p);
    return true;
}

static void fail_expecting(parser *p, const char *quote, const char *what)
{
    if (p->token.kind == DREF_TOKEN_END)
        dref_compilation_fail(p->compilation, (dref_span){p->previous_end, 0},
                              "expected %s%s%s, but the text ends", quote, what, quote);
    else if (p->token.kind == DREF_TOKEN_STRAY)
        dref_compilation_fail(p->compilation, p->token.span,
                              "unexpected character; expected %s%s%s", quote, what, quote);
    else
        dref_compilation_fail(p->compilation, p->token.span, "expected %s%s%s, but found '%s'",
                              quote, what, quote,
                              dref_source_excerpt(p->compilation->text, p->token.span).text);
}

static void expect(parser *p, const char *spelling)
{
    if (!accept(p, spelling))
        fail_expecting(p, "'", spelling);
}

/* ---- Nodes ---- */

static dref_node *begin(parser *p, dref_node_kind kind)
{
    if (++p->node_count > DREF_MAX_NODES)
        dref_compilation_fail(p->compilation, p->token.span, "a task has at most %d terms",
                              DREF_MAX_NODES);

    dref_node *node = dref_compilation_alloc(p->compilation, 1, sizeof *node);
    if (!node)
        node = &p->spare;
    *node = (dref_node){.kind = kind, .span = p->token.span, .name = ""};
    return node;
}

static dref_node *finish(parser *p, dref_node *node)
{
    node->span.length = p->previous_end - node->span.start;
    return node;
}

static void check_nesting(parser *p, int levels, dref_span span)
{
    if (levels > DREF_MAX_NESTING)
        dref_compilation_fail(p->compilation, span,
                              "an expression nests at most %d deep; name a part with 'let'",
                              DREF_MAX_NESTING);
}

static void adopt(parser *p, dref_node *node, dref_node *child)
{
    node->height = DREF_MAX_OF(node->height, child->height + 1);
    check_nesting(p, node->height, child->span);
    if (++node->child_count > DREF_MAX_ARGUMENTS)
        dref_compilation_fail(p->compilation, child->span, "a list has at most %d items",
                              DREF_MAX_ARGUMENTS);
    if (failed(p))
        return;

    dref_node **link = &node->children;
    while (*link)
        link = &(*link)->next;
    *link = child;
}

static dref_node *combine(parser *p, dref_op op, dref_node *first, dref_node *second)
{
    dref_node *node = begin(p, DREF_NODE_OPERATOR);
    node->op = op;
    node->span.start = DREF_MIN_OF(first->span.start, second->span.start);
    adopt(p, node, first);
    adopt(p, node, second);
    return finish(p, node);
}

/* Parses `rule`, which leads back to its caller, with the depth of the recursion bounded. */
static dref_node *nested(parser *p, dref_node *(*rule)(parser *))
{
    check_nesting(p, ++p->nesting, p->token.span);
    dref_node *node = failed(p) ? &p->spare : rule(p);
    p->nesting--;
    return node;
}

/* ---- Expressions ---- */

static dref_node *expression(parser *p);
static dref_node *sum(parser *p);

static dref_node *name(parser *p, const char *what)
{
    dref_node *node = begin(p, DREF_NODE_NAME);
    if (!at_kind(p, DREF_TOKEN_NAME)) {
        fail_expecting(p, "", what);
        return node;
    }
    node->name = dref_compilation_copy(p->compilation, p->token.span);
    advance(p);
    return node;
}

static void close_list(parser *p, const char *closer)
{
    if (!accept(p, closer))
        fail_expecting(p, "", *closer == ')' ? "',' or ')'" : "',' or ']'");
}

/* list = (item ("," item)* ","?)? closer */
static void list(parser *p, dref_node *node, dref_node *(*item)(parser *), const char *closer)
{
    while (!at(p, closer)) {
        adopt(p, node, nested(p, item));
        if (!accept(p, ","))
            break;
    }
    close_list(p, closer);
}

/* range = name "<" sum */
static dref_node *range(parser *p)
{
    dref_node *node = name(p, "an index and its bound, as in 'i < N'");
    node->kind = DREF_NODE_RANGE;
    if (!accept(p, "<"))
        fail_expecting(p, "", "'<' and the bound of the index");
    adopt(p, node, sum(p));
    return node;
}

/* ranges = range ("," range)* ":" */
static void ranges(parser *p, dref_node *node)
{
    do
        adopt(p, node, nested(p, range));
    while (accept(p, ","));
    if (!accept(p, ":"))
        fail_expecting(p, "", "':', or ',' and another index");
}

static bool at_number(const parser *p)
{
    return at_kind(p, DREF_TOKEN_INTEGER) || at_kind(p, DREF_TOKEN_FLOAT);
}

static bool at_literal(const parser *p)
{
    return at_number(p) || at_kind(p, DREF_TOKEN_STRING) || at(p, "true") || at(p, "false");
}

/* literal = "-"? number | string | "true" | "false" */
static dref_node *literal(parser *p)
{
    dref_node *node = begin(p, DREF_NODE_LITERAL);
    bool negated = accept(p, "-");

    if (negated ? !at_number(p) : !at_literal(p))
        fail_expecting(p, "", negated ? "a number" : "a number, a string, 'true' or 'false'");
    else if (at_kind(p, DREF_TOKEN_KEYWORD))
        node->literal = (dref_scalar){DREF_KIND_BOOL, .boolean = at(p, "true")};
    else
        node->literal = dref_token_value(p->compilation, &p->token, negated);
    advance(p);
    return finish(p, node);
}

/* element = name "[" list(expression) "]" */
static dref_node *element(parser *p, dref_node *node)
{
    node->kind = DREF_NODE_ELEMENT;
    expect(p, "[");
    list(p, node, expression, "]");
    p->subscript_count += node->child_count;
    return finish(p, node);
}

static bool at_range(const parser *p)
{
    const char *text = p->compilation->text;
    dref_token next = dref_token_read(text, dref_span_end(p->token.span));
    return at_kind(p, DREF_TOKEN_NAME) && dref_token_is(text, &next, "<");
}

/* Python's max and min also take two values, which would be misread here as a bad range. */
static void check_extreme(parser *p, const dref_node *node)
{
    if (at_range(p))
        return;

    dref_compilation_fail(
        p->compilation, node->span,
        "'%s' is a reduction, as in %s(i < N: x[i]); for two values, write %s(a, b)", node->name,
        node->name, node->reducer == DREF_REDUCER_MAX ? "maximum" : "minimum");
}

/* pair = expression "," expression */
static dref_node *pair(parser *p)
{
    dref_node *score = expression(p);
    if (!accept(p, ","))
        fail_expecting(p, "", "',' and the value that this score weighs");
    return combine(p, DREF_OP_PAIR, score, expression(p));
}

/* reduction = reducer "(" ranges expression ")" | "softmax_mean" "(" ranges pair ")" */
static dref_node *reduction(parser *p, dref_node *node, dref_reducer reducer)
{
    node->kind = DREF_NODE_REDUCE;
    node->reducer = reducer;
    if (reducer == DREF_REDUCER_MAX || reducer == DREF_REDUCER_MIN)
        check_extreme(p, node);
    ranges(p, node);
    adopt(p, node, nested(p, reducer == DREF_REDUCER_SOFTMAX_MEAN ? pair : expression));
    expect(p, ")");
    return finish(p, node);
}

/* True if ranges follow, and not a comparison: there is a colon that no "?" has asked for. */
static bool at_ranges(const parser *p)
{
    const char *text = p->compilation->text;
    int brackets = 0;
    int selects = 0;
    if (!at_range(p))
        return false;

    for (dref_token t = p->token;
         t.kind != DREF_TOKEN_END && t.kind != DREF_TOKEN_INVALID && brackets >= 0 && selects >= 0;
         t = dref_token_read(text, dref_span_end(t.span))) {
        brackets += dref_token_is(text, &t, "(") || dref_token_is(text, &t, "[");
        brackets -= dref_token_is(text, &t, ")") || dref_token_is(text, &t, "]");
        if (brackets == 0)
            selects += dref_token_is(text, &t, "?") - dref_token_is(text, &t, ":");
    }
    return selects < 0;
}

static void refuse_reduction(parser *p, const dref_node *node)
{
    dref_name_list names = {""};
    for (dref_reducer reducer = DREF_REDUCER_SUM; reducer <= DREF_REDUCER_SOFTMAX_MEAN; reducer++)
        dref_name_list_add(&names, dref_reducer_name(reducer));
    dref_compilation_fail(p->compilation, node->span, "unknown reduction '%s'; expected one of %s",
                          node->name, names.text);
}

/* call = reduction | name "(" list(expression) ")"
 * Without ranges, softmax_mean is a name like any other: a string attr may have it, and cast. */
static dref_node *call(parser *p, dref_node *node)
{
    for (dref_reducer reducer = DREF_REDUCER_SUM; reducer <= DREF_REDUCER_SOFTMAX_MEAN; reducer++) {
        if (strcmp(node->name, dref_reducer_name(reducer)) == 0 &&
            (reducer != DREF_REDUCER_SOFTMAX_MEAN || at_ranges(p)))
            return reduction(p, node, reducer);
    }
    if (at_ranges(p))
        refuse_reduction(p, node);

    node->kind = DREF_NODE_CALL;
    list(p, node, expression, ")");
    return finish(p, node);
}

/* primary = literal | "(" expression ")" | element | call | name */
static dref_node *primary(parser *p)
{
    if (at_literal(p))
        return literal(p);

    uint32_t start = p->token.span.start;
    if (accept(p, "(")) {
        dref_node *inner = nested(p, expression);
        expect(p, ")");
        inner->span.start = start;
        return finish(p, inner);
    }

    dref_node *node = name(p, "an expression");
    if (at(p, "["))
        return element(p, node);
    return accept(p, "(") ? call(p, node) : node;
}

static dref_node *prefixed(parser *p, dref_op op, dref_node *(*operand)(parser *))
{
    dref_node *node = begin(p, DREF_NODE_OPERATOR);
    node->op = op;
    advance(p);
    adopt(p, node, nested(p, operand));
    return finish(p, node);
}

/* factor = "-" factor | primary */
static dref_node *factor(parser *p)
{
    if (!at(p, "-"))
        return primary(p);

    /* The lowest integer can only be written with its sign. */
    dref_token next = dref_token_read(p->compilation->text, dref_span_end(p->token.span));
    return next.kind == DREF_TOKEN_INTEGER ? literal(p) : prefixed(p, DREF_OP_NEGATE, factor);
}

typedef struct infix {
    const char *spelling; /* NULL ends a table */
    dref_op op;
    bool swapped;
} infix;

static const infix *accept_infix(parser *p, const infix *table)
{
    for (; table->spelling; table++) {
        if (accept(p, table->spelling))
            return table;
    }
    return NULL;
}

/* chain = operand (infix operand)* */
static dref_node *chain(parser *p, const infix *table, dref_node *(*operand)(parser *))
{
    dref_node *node = operand(p);
    for (const infix *found; (found = accept_infix(p, table));)
        node = combine(p, found->op, node, operand(p));
    return node;
}

/* product = factor (("*" | "/" | "//" | "%") factor)* */
static dref_node *product(parser *p)
{
    static const infix table[] = {{"*", .op = DREF_OP_MULTIPLY},
                                  {"/", .op = DREF_OP_DIVIDE},
                                  {"//", .op = DREF_OP_FLOOR_DIVIDE},
                                  {"%", .op = DREF_OP_MODULO},
                                  {0}};
    return chain(p, table, factor);
}

/* sum = product (("+" | "-") product)* */
static dref_node *sum(parser *p)
{
    static const infix table[] = {{"+", .op = DREF_OP_ADD}, {"-", .op = DREF_OP_SUBTRACT}, {0}};
    return chain(p, table, product);
}

/* comparison = sum (("<" | "<=" | ">" | ">=" | "==" | "!=") sum)? */
static dref_node *comparison(parser *p)
{
    static const infix table[] = {{"<", DREF_OP_LESS, false},
                                  {"<=", DREF_OP_LESS_EQUAL, false},
                                  {">", DREF_OP_LESS, true},
                                  {">=", DREF_OP_LESS_EQUAL, true},
                                  {"==", DREF_OP_EQUAL, false},
                                  {"!=", DREF_OP_NOT_EQUAL, false},
                                  {0}};
    dref_node *left = sum(p);
    const infix *found = accept_infix(p, table);
    if (!found)
        return left;

    dref_node *right = sum(p);
    dref_node *node =
        found->swapped ? combine(p, found->op, right, left) : combine(p, found->op, left, right);
    dref_span after = p->token.span;
    if (accept_infix(p, table))
        dref_compilation_fail(p->compilation, after,
                              "comparisons do not chain; join them with 'and'");
    return node;
}

/* negation = "not" negation | comparison */
static dref_node *negation(parser *p)
{
    return at(p, "not") ? prefixed(p, DREF_OP_NOT, negation) : comparison(p);
}

/* conjunction = negation ("and" negation)* */
static dref_node *conjunction(parser *p)
{
    static const infix table[] = {{"and", .op = DREF_OP_AND}, {0}};
    return chain(p, table, negation);
}

/* disjunction = conjunction ("or" conjunction)* */
static dref_node *disjunction(parser *p)
{
    static const infix table[] = {{"or", .op = DREF_OP_OR}, {0}};
    return chain(p, table, conjunction);
}

/* expression = disjunction ("?" expression ":" expression)? */
static dref_node *expression(parser *p)
{
    dref_node *condition = disjunction(p);
    if (!accept(p, "?"))
        return condition;

    dref_node *node = combine(p, DREF_OP_SELECT, condition, nested(p, expression));
    expect(p, ":");
    adopt(p, node, nested(p, expression));
    return finish(p, node);
}

/* ---- Statements ---- */

/* attr = "attr" name "=" literal */
static void attr(parser *p, dref_clause *clause)
{
    clause->kind = DREF_CLAUSE_ATTR;
    clause->target = name(p, "the name of the attr");
    expect(p, "=");
    clause->value = literal(p);
}

/* assertion = "assert" expression ("," string)? */
static void assertion(parser *p, dref_clause *clause)
{
    clause->kind = DREF_CLAUSE_ASSERT;
    clause->value = expression(p);
    if (!accept(p, ","))
        return;

    if (at_kind(p, DREF_TOKEN_STRING))
        clause->message = literal(p)->literal.string;
    else
        fail_expecting(p, "", "a message in double quotes");
}

/* let = "let" name ("[" list(range) "]")? "=" expression */
static void let(parser *p, dref_clause *clause)
{
    clause->kind = DREF_CLAUSE_LET;
    clause->target = clause->ranges = name(p, "a name");
    if (accept(p, "["))
        list(p, clause->ranges, range, "]");
    p->subscript_count += clause->ranges->child_count;
    expect(p, "=");
    clause->value = expression(p);
}

/* store = element "=" expression | "for" ranges element ("=" | "+=") expression */
static void store(parser *p, dref_clause *clause)
{
    clause->kind = accept(p, "for") ? DREF_CLAUSE_FOR : DREF_CLAUSE_EQUATION;
    if (clause->kind == DREF_CLAUSE_FOR) {
        clause->ranges = begin(p, DREF_NODE_NAME);
        ranges(p, clause->ranges);
    }
    clause->target = element(p, name(p, clause->ranges ? "an output" : "a statement or '}'"));

    if (at(p, "+=") && clause->kind != DREF_CLAUSE_FOR)
        dref_compilation_fail(p->compilation, p->token.span, "only a 'for' statement can add");
    clause->adds = accept(p, "+=");
    if (!clause->adds)
        expect(p, "=");
    clause->value = expression(p);
}

/* statement = (attr | assertion | let | store) (";" | the end of the line | before "}") */
static void statement(parser *p, dref_clause *clause)
{
    if (accept(p, "attr"))
        attr(p, clause);
    else if (accept(p, "assert"))
        assertion(p, clause);
    else if (accept(p, "let"))
        let(p, clause);
    else
        store(p, clause);

    if (!accept(p, ";") && !p->token.starts_line && !at(p, "}"))
        fail_expecting(p, "", "an operator, a new line or '}'");
}

/* body = "{" statement* "}" */
static void body(parser *p, dref_syntax *syntax)
{
    expect(p, "{");
    for (dref_clause **link = &syntax->clauses; !accept(p, "}"); link = &(*link)->next) {
        if (++syntax->clause_count > DREF_MAX_STATEMENTS)
            dref_compilation_fail(p->compilation, p->token.span, "a task has at most %d statements",
                                  DREF_MAX_STATEMENTS);
        *link = dref_compilation_alloc(p->compilation, 1, sizeof **link);
        if (!*link || failed(p))
            return;
        statement(p, *link);
    }
}

/* ---- Tasks ---- */

/* port = name ":" (name | "like" "(" name ")") ("[" list(expression) "]")? ("shares" name)? */
static dref_port port(parser *p)
{
    dref_port result = {.name = name(p, "a name")};
    expect(p, ":");

    result.type_span.start = p->token.span.start;
    result.like = accept(p, "like");
    if (result.like)
        expect(p, "(");
    result.element = name(p, result.like ? "an input" : "a dtype");
    if (result.like)
        expect(p, ")");

    result.is_tensor = accept(p, "[");
    if (result.is_tensor)
        list(p, result.name, expression, "]");
    result.type_span.length = p->previous_end - result.type_span.start;

    if (accept(p, "shares"))
        result.shares = name(p, "an input");
    return result;
}

/* ports = "(" list(port) ")" */
static dref_port *ports(parser *p, int *out_count)
{
    dref_port found[DREF_MAX_ARGUMENTS];
    int count = 0;

    expect(p, "(");
    while (!at(p, ")")) {
        if (count == DREF_MAX_ARGUMENTS) {
            dref_compilation_fail(p->compilation, p->token.span,
                                  "a task has at most %d inputs, and as many outputs", count);
            break;
        }
        found[count++] = port(p);
        if (!accept(p, ","))
            break;
    }
    close_list(p, ")");

    dref_port *kept = dref_compilation_alloc(p->compilation, (size_t)count, sizeof *kept);
    *out_count = count;
    return kept ? memcpy(kept, found, (size_t)count * sizeof *kept) : NULL;
}

/* task = "task" name ports "->" ports body */
static void task(parser *p, dref_syntax *syntax)
{
    p->node_count = 0;
    p->subscript_count = 0;

    expect(p, "task");
    syntax->name = name(p, "the name of the task");
    syntax->inputs = ports(p, &syntax->input_count);
    expect(p, "->");
    syntax->outputs = ports(p, &syntax->output_count);
    body(p, syntax);
    syntax->subscript_count = p->subscript_count;
}

/* text = task+ */
dref_syntax *dref_syntax_parse(dref_compilation *compilation)
{
    parser p = {.compilation = compilation};
    dref_syntax *first = NULL;
    dref_syntax **link = &first;

    advance(&p);
    do {
        *link = dref_compilation_alloc(compilation, 1, sizeof **link);
        if (!*link)
            break;
        task(&p, *link);
        link = &(*link)->next;
    } while (!at_kind(&p, DREF_TOKEN_END));
    return failed(&p) ? NULL : first;
}

dref_clause *dref_syntax_attr(const dref_syntax *syntax, const char *name)
{
    for (dref_clause *clause = syntax->clauses; clause; clause = clause->next) {
        if (clause->kind == DREF_CLAUSE_ATTR && strcmp(clause->target->name, name) == 0)
            return clause;
    }
    return NULL;
}
