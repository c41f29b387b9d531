/* A grammar is lists of forms, in which @ and a letter stand for a further choice. */
#include "tests/unit/backends/random_task.h"

#include <string.h>

#include "tests/unit/support.h"

enum {
    STATEMENTS = 4,
    DEPTH = 3,
};

typedef struct writer {
    dref_bytes *text;
    uint64_t *random;
    random_grade grade;
    /* The indices in scope are named i0, i1... below M and j0, j1... below N. */
    int rows;
    int columns;
} writer;

/* @i and @j: an index below M and N. @I and @J: a new one. @x: an exact number. @c: a condition.
 * @s: a smooth f32. @v: a value of the task's grade. */
static const char *const leaves[] = {
    "a[@i, @j]",
    "a[@i, @j]",
    "a[@i, @j]",
    "a[@i, @j]",
    "b[@j, @i]",
    "c[@j]",
    "c[@j]",
    "c[N - 1 - @j]",
    "a[@i, 0]",
    "c[(@j + s) % N]",
    "@i",
    "@j",
    "s",
    "worker_rank",
    "3",
    "-0.5",
    "f32(1.25)",
    "c[ids[@j] % N]",
    "ids[@j]",
    "a[@i // 2, @j]",
    "(j0 + s < N and 0 <= j0 + s ? c[j0 + s] : 7)",
    "(j0 > 0 ? a[@i, j0 - 1] : b[0, @i])",
};

static const char *const exact_forms[] = {
    "(@x + @x)",
    "(@x - @x)",
    "(@x * @x)",
    "(@x * @x + @x)",
    "(@x / @x)",
    "(@x // @x)",
    "(@x % @x)",
    "(-@x)",
    "abs(@x)",
    "sqrt(@x)",
    "floor(@x)",
    "ceil(@x)",
    "round(@x)",
    "relu(@x)",
    "maximum(@x, @x)",
    "minimum(@x, @x)",
    "(@c ? @x : @x)",
    "(@c ? @x : @x)",
    "f32(@c)",
    "i64(@c)",
    "f16(@x)",
    "bf16(@x)",
    "f32(@x)",
    "f64(@x)",
    "i8(@x)",
    "u16(@x)",
    "i32(@x)",
    "i64(@x)",
    "u64(@x)",
    "max(@J < N: @x)",
    "min(@I < M: @x)",
    "argmax(@J < N: @x)",
    "argmin(@I < M, @J < N: @x)",
    "sum(@J < N: i64(@x))",
    "prod(@I < M: i64(@x))",
    "max(@J < minimum(N, i0 + s): @x)",
    "min(@J < ids[0] % N: @x)",
};

static const char *const conditions[] = {
    "(@x < @x)",  "(@x >= @x)",   "(@x == @x)",      "(@x != @x)",      "isnan(@x)",
    "(@j <= @i)", "(@j + s > 2)", "(not @c)",        "(@c and @c)",     "(@c or @c)",
    "bool(@x)",   "(s > 0)",      "any(@J < N: @c)", "all(@I < M: @c)",
};

static const char *const smooth_leaves[] = {
    "f32(a[@i, @j])", "f32(a[@i, @j])", "f32(b[@j, @i])", "f32(c[@j])", "f32(0.75)", "f32(@j) / N",
};

static const char *const smooth_forms[] = {
    "(@s + @s)",
    "(@s - @s)",
    "(@s * tanh(@s))",
    "(@s / (2 + sin(@s)))",
    "exp(-abs(@s))",
    "log(1 + abs(@s))",
    "rsqrt(1 + abs(@s))",
    "erf(@s)",
    "cos(@s)",
    "sigmoid(@s)",
    "silu(@s)",
    "gelu(@s)",
    "gelu_tanh(@s)",
    "pow(2, erf(@s))",
    "(@c ? @s : @s)",
    "f32(tanh(f64(@s)))",
    "(sum(@J < N: @s) / N)",
    "(sum(@I < M: @s) / M)",
    "(sum(@I < M: @s * @s) / (8 * M))",
    "(sum(@I < M, @J < N: @s) / (M * N))",
    "prod(@I < minimum(M, 3): tanh(@s))",
    "softmax_mean(@J < N: @s, @s)",
    "softmax_mean(@I < minimum(M, j0 + s): @c ? @s : -inf, @s)",
};

/* # stands for the statement's number. */
static const char *const statements[] = {
    "y#[i0, j0] = @v",
    "y#[i0, j0] = @v",
    "y#[i0, j0] = @v",
    "let t#[i0 < M, j0 < N] = @v\n    y#[i0, j0] = t#[i0, j0] - t#[i0, N - 1]",
    "for i0 < M, j0 < minimum(N, i0 + s): y#[i0, j0] = @v",
    "for j0 < N, i0 < M: y#[i0, j0] = @v",
    "for i0 < M, j0 < N: y#[i0 // 2, j0] += @v",
    "for i0 < M, j0 < N: y#[i0, ids[j0] % N] = @v",
};

static const char *const dtypes[] = {"f32", "f32", "f32", "f32", "f32", "f16", "bf16", "f64",
                                     "i8",  "u8",  "i32", "i64", "u32", "u64", "bool"};

#define PICK(w, array) ((array)[dref_test_random((w)->random) % DREF_COUNT(array)])

static void expand(writer w, const char *form, int depth, int number);

static void choose(writer *w, char kind, int depth)
{
    bool stops = depth <= 0 || dref_test_random(w->random) % 8 == 0;
    if (kind == 'v')
        kind = w->grade == RANDOM_EXACT ? 'x' : 's';

    if (kind == 'c')
        expand(*w, depth < 0 ? "(@j < 5)" : PICK(w, conditions), depth - 1, 0);
    else if (kind == 'x')
        expand(*w, stops ? PICK(w, leaves) : PICK(w, exact_forms), depth - 1, 0);
    else
        expand(*w, stops ? PICK(w, smooth_leaves) : PICK(w, smooth_forms), depth - 1, 0);
}

/* The newest index is the likeliest, as it is in real tasks. */
static int some_index(const writer *w, int count)
{
    uint64_t bits = dref_test_random(w->random);
    return bits % 3 ? count - 1 : (int)(bits / 3 % (uint64_t)count);
}

static void expand(writer w, const char *form, int depth, int number)
{
    for (; *form; form++) {
        if (*form == '#')
            dref_bytes_printf(w.text, "%d", number);
        else if (*form != '@')
            dref_bytes_append(w.text, form, 1);
        else if (*++form == 'i' || *form == 'j')
            dref_bytes_printf(w.text, "%c%d", *form,
                              some_index(&w, *form == 'i' ? w.rows : w.columns));
        else if (*form == 'I')
            dref_bytes_printf(w.text, "i%d", w.rows++);
        else if (*form == 'J')
            dref_bytes_printf(w.text, "j%d", w.columns++);
        else
            choose(&w, *form, depth);
    }
}

void random_task_init(random_task *task, random_grade grade, uint64_t *random)
{
    *task = (random_task){0};
    writer w = {.text = &task->text, .random = random, .grade = grade, .rows = 1, .columns = 1};
    for (size_t i = 0; i < DREF_COUNT(task->dtypes); i++)
        task->dtypes[i] = PICK(&w, dtypes);

    dref_bytes_printf(w.text,
                      "task t(a: any[M, N], b: any[N, M], c: any[N], ids: i32[N], s: i64) -> (");
    const char *forms[STATEMENTS];
    for (int i = 0; i < STATEMENTS; i++) {
        forms[i] = PICK(&w, statements);
        const char *dtype = PICK(&w, dtypes);
        if (grade == RANDOM_SMOOTH || (strstr(forms[i], "+=") && strcmp(dtype, "bool") == 0))
            dtype = "f32";
        dref_bytes_printf(w.text, "%sy%d: %s[M, N]", i > 0 ? ", " : "", i, dtype);
    }
    dref_bytes_printf(w.text, ") {");

    for (int i = 0; i < STATEMENTS; i++) {
        dref_bytes_printf(w.text, "\n    ");
        expand(w, forms[i], DEPTH, i);
    }
    dref_bytes_printf(w.text, "\n}");
    ck_assert(!task->text.failed);
}

void random_task_fini(random_task *task)
{
    dref_bytes_fini(&task->text);
}
