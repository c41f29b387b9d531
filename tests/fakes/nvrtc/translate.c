/* What macros cannot do.
 *
 *   __global__         inline, with a description of the kernel at the end of the program
 *   __launch_bounds__  goes into that description
 *   __shared__         static, since one block runs at a time
 *   extern __shared__  another name for the array fake_dynamic_shared
 *   asm(...)           a call of the prelude's function for that instruction */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "tests/fakes/nvrtc/build.h"

typedef struct translator {
    const char *cursor;
    const char *copied; /* all before this is dealt with */
    dref_bytes *out;
    dref_bytes ending;
    dref_bytes aliases;

    /* Seen so far in this declaration. */
    bool is_extern, is_static, has_c_linkage, is_kernel;
    dref_view bounds;
} translator;

static bool is(dref_view token, const char *text)
{
    return token.size == strlen(text) && memcmp(token.data, text, token.size) == 0;
}

static bool is_word(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

/* A word, a literal or one other character; empty at the end. Skips the preprocessor's lines. */
static dref_view scan(const char **cursor)
{
    const char *start = *cursor;
    while (isspace((unsigned char)*start) || *start == '#')
        start += *start == '#' ? strcspn(start, "\n") : 1;

    const char *end = start + (*start != '\0');
    if (is_word(*start)) {
        while (is_word(*end) || (*end == '\'' && isdigit((unsigned char)*start)))
            end++;
    } else if (*start == '"' || *start == '\'') {
        while (*end && *end != *start)
            end += *end == '\\' && end[1] ? 2 : 1;
        end += *end != '\0';
    }
    *cursor = end;
    return (dref_view){start, (size_t)(end - start)};
}

static dref_view peek(const char *cursor)
{
    return scan(&cursor);
}

/* What stands between the parenthesis that comes next and its match. */
static dref_view scan_parentheses(const char **cursor)
{
    dref_view token = scan(cursor);
    const char *start = *cursor;
    for (int depth = 1; depth > 0 && token.size;) {
        token = scan(cursor);
        depth += is(token, "(") - is(token, ")");
    }
    return (dref_view){start, token.data > start ? (size_t)(token.data - start) : 0};
}

/* Puts `text` in the place of all from `start` to `end`, keeping the count of lines. */
static void replace(translator *t, const char *start, const char *end, const char *text)
{
    dref_bytes_append(t->out, t->copied, (size_t)(start - t->copied));
    dref_bytes_append(t->out, text, strlen(text));
    for (; start < end; start++)
        dref_bytes_append(t->out, "\n", *start == '\n');
    t->copied = end;
}

static void translate_shared(translator *t, dref_view token)
{
    replace(t, token.data, t->cursor, t->is_extern || t->is_static ? "" : "static");
    if (!t->is_extern)
        return;

    const char *cursor = t->cursor;
    dref_view name = scan(&cursor);
    while (name.size && !is(peek(cursor), "["))
        name = scan(&cursor);
    dref_bytes_printf(&t->aliases, "__asm__(\".set %.*s, fake_dynamic_shared\");\n", (int)name.size,
                      name.data);
}

/* Copying a large constant structure for each thread would cost more than most kernels do. */
static void pass_by_reference(translator *t)
{
    const char *cursor = t->cursor;
    scan(&cursor);
    bool constant = is(scan(&cursor), "const");
    scan(&cursor);
    dref_view name = scan(&cursor);
    if (constant && is_word(*name.data) && is(scan(&cursor), ")"))
        replace(t, name.data, name.data, "&");
}

static void describe_kernel(translator *t, dref_view name)
{
    t->is_kernel = false;
    const char *cursor = t->cursor;
    scan_parentheses(&cursor);
    pass_by_reference(t);

    /* The real one would be found only under its mangled name. */
    if (!t->has_c_linkage || !is(peek(cursor), "{"))
        return;
    dref_bytes_printf(&t->ending,
                      "extern \"C\" __attribute__((visibility(\"default\"))) const fake_kernel "
                      "fake_kernel_%.*s = fake_entry<%.*s>::describe(%.*s);\n",
                      (int)name.size, name.data, (int)name.size, name.data, (int)t->bounds.size,
                      t->bounds.size ? t->bounds.data : "");
}

/* operands: (":" | "," | CONSTRAINT "(" EXPRESSION ")")* ")"
 * Appends the constraints' letters to `name` and the expressions to `arguments`. */
static int read_operands(translator *t, dref_bytes *name, dref_bytes *arguments)
{
    int count = 0;
    for (dref_view token; (token = scan(&t->cursor)).size && !is(token, ")");) {
        if (*token.data != '"' || !is(peek(t->cursor), "("))
            continue;
        dref_view value = scan_parentheses(&t->cursor);
        dref_bytes_append(name, token.data + token.size - 2, 1);
        dref_bytes_printf(arguments, "%s%.*s", count++ ? ", " : "", (int)value.size, value.data);
    }
    return count;
}

/* Whether `text` is " %0, %1;" and a closing quote, or the like for `count` operands. Braces, which
 * gather operands into vectors, are left for the real NVRTC to judge. */
static bool lists_operands_in_order(const char *text, int count)
{
    for (int i = 0; i < count; i++) {
        char expected[16];
        int length = snprintf(expected, sizeof expected, "%%%d", i);
        text += strspn(text, " {");
        if (strncmp(text, expected, (size_t)length) != 0)
            return false;

        text += length + (text[length] == '}');
        if (*text++ != (i + 1 < count ? ',' : ';'))
            return false;
    }
    return *text == '"';
}

static void translate_ptx(translator *t, dref_view keyword)
{
    if (is(peek(t->cursor), "volatile"))
        scan(&t->cursor);
    scan(&t->cursor);
    dref_view text = scan(&t->cursor);

    dref_bytes call = {0}, arguments = {0};
    dref_bytes_printf(&call, "fake_ptx_");
    const char *rest = text.data + (text.size > 0);
    for (; is_word(*rest) || *rest == '.'; rest++)
        dref_bytes_append(&call, *rest == '.' ? "_" : rest, 1);
    dref_bytes_printf(&call, "__");

    int count = read_operands(t, &call, &arguments);
    dref_bytes_printf(&call, "%s(%s)", lists_operands_in_order(rest, count) ? "" : "_in_that_form",
                      arguments.data ? arguments.data : "");
    replace(t, keyword.data, t->cursor, call.data ? call.data : "");
    dref_bytes_fini(&call);
    dref_bytes_fini(&arguments);
}

static void translate_token(translator *t, dref_view token)
{
    if (is(token, ";") || is(token, "{") || is(token, "}")) {
        t->is_extern = t->is_static = t->has_c_linkage = t->is_kernel = false;
        t->bounds = (dref_view){0};
    } else if (is(token, "extern")) {
        t->is_extern = true;
        t->has_c_linkage = is(peek(t->cursor), "\"C\"");
    } else if (is(token, "static")) {
        t->is_static = true;
    } else if (is(token, "__global__")) {
        t->is_kernel = true;
        replace(t, token.data, t->cursor, "inline");
    } else if (is(token, "__launch_bounds__")) {
        t->bounds = scan_parentheses(&t->cursor);
        replace(t, token.data, t->cursor, "");
    } else if (is(token, "__shared__")) {
        translate_shared(t, token);
    } else if (is(token, "asm")) {
        translate_ptx(t, token);
    } else if (t->is_kernel && is(peek(t->cursor), "(")) {
        describe_kernel(t, token);
    }
}

void fake_translate_source(const char *source, dref_bytes *out)
{
    translator t = {.cursor = source, .copied = source, .out = out};
    for (dref_view token; (token = scan(&t.cursor)).size;)
        translate_token(&t, token);

    dref_bytes_printf(out, "%s\n%s", t.copied, t.ending.data ? t.ending.data : "");
    if (t.aliases.size) {
        dref_bytes_printf(out,
                          "extern \"C\" { __attribute__((visibility(\"protected\"), aligned(16))) "
                          "char fake_dynamic_shared[FAKE_MAX_SHARED + FAKE_SHARED_GUARD]; }\n%s",
                          t.aliases.data);
    }
    dref_bytes_fini(&t.ending);
    dref_bytes_fini(&t.aliases);
}
