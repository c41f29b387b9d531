/* Neither a lack of memory nor any text may crash the compiler, or make it leak. */
#include <stdio.h>

#include "task/lexer.h"
#include "tests/unit/task/harness.h"
#include "tests/unit/task/steps.h"

static const struct {
    const char *text;
    const char *args;
} samples[] = {
    {"task linear(x: float[M, K], w: float[N, K], b: float[N]) -> (y: like(x)[M, N]) {\n"
     "    y[i, j] = gelu(sum(k < K: x[i, k] * w[j, k]) + b[j])\n"
     "}",
     "f32[2, 3]; bf16[4, 3]; f64[4]"},
    {"task append(c: f32[H, T], rows: f32[H, S], pos: i64) -> (out: f32[H, T] shares c) {\n"
     "    assert pos + S <= T, \"the cache is full\" # or nearly\n"
     "    for h < H, s < S: out[h, pos + s] += rows[h, s] * c[h, pos + s]\n"
     "}",
     "f32[2, 4]; f32[2, 2]; 1"},
    {"task mix(x: any[S, H * D], ids: int[S], n: int) -> (y: kind[S], z: bool[]) {\n"
     "    attr D = 2; attr kind = \"f16\"; attr eps = 1e-5\n"
     "    let half = H // 2\n"
     "    let a[i < S, j < i + n] = i > 0 and j < H ? x[i - 1, j % D] : -eps\n"
     "    let top = argmax(i < S, j < half: a[i, j])\n"
     "    y[i] = kind(x[ids[i], top % 2]) / maximum(max(j < ids[i]: a[i, j]), 1)\n"
     "    z[] = not any(i < S: isnan(y[i]) or kind == \"f32\")\n"
     "}",
     "i16[3, 4]; u8[3]; 1"},
};

/* ---- Running out of memory ---- */

static void fail_each_allocation(dref_test_outcome (*run)(const char *, const char *, const char *),
                                 const char *subject, const char *attrs, const char *args)
{
    for (unsigned nth = 1;; nth++) {
        dref_test_fail_allocation(nth);
        dref_test_outcome outcome = run(subject, attrs, args);
        bool injected = dref_test_allocation_failed();
        ck_assert_msg(outcome.status == (injected ? DREF_OUT_OF_MEMORY : DREF_OK), "%u: %s", nth,
                      outcome.text);
        if (!injected)
            return;
    }
}

/* The arena asks for memory only when a block is full. Padding moves that moment, so that in turn
 * it falls on every kind of request. */
START_TEST(each_allocation_may_fail)
{
    enum {
        MOST_TERMS = 220
    };
    const char *sample = samples[_i].text;
    int head = (int)(strchr(sample, '\n') + 1 - sample);

    for (int terms = 0; terms < MOST_TERMS; terms++) {
        char text[8192];
        FILE *stream = fmemopen(text, sizeof text, "w");
        fprintf(stream, "%.*s", head, sample);
        for (int term = 0; term < terms; term++)
            fputs("assert worker_rank\n", stream);
        fprintf(stream, "%s%*s", sample + head, terms % 7 * 16, "");
        fclose(stream);

        fail_each_allocation(dref_test_run_task, text, _i == 2 ? "kind=f32" : NULL,
                             samples[_i].args);
    }
}
END_TEST

START_TEST(each_allocation_of_a_built_in_may_fail)
{
    fail_each_allocation(dref_test_run_builtin, "attention", "causal=true",
                         "f32[2, 1, 2]; f32[1, 3, 2]; f32[1, 3, 2]; 1");
}
END_TEST

/* ---- Mutated text ---- */

enum {
    CAPACITY = 2048
};

static dref_span random_token(const char *text, uint64_t *random)
{
    dref_span chosen = {0};
    uint64_t seen = 0;
    for (dref_token token = dref_token_read(text, 0); token.kind != DREF_TOKEN_END;
         token = dref_token_read(text, dref_span_end(token.span))) {
        if (dref_test_random(random) % ++seen == 0)
            chosen = token.span;
    }
    return chosen;
}

/* Replaces a token with a byte, a few words or a token from elsewhere; or puts one before it. */
static void mutate(char *text, uint64_t *random)
{
    static const char *const words[] = {
        "",      "0",   "-1",   "9223372036854775807",
        "1e300", "nan", "true", "\"\"",
        "u64",   "q8",  "-",    "*",
        "//",    "[]",  "1 +",  "2 *",
        "not",   "i64", "any",
    };
    char insert[CAPACITY] = "";
    uint64_t choice = dref_test_random(random) % 8;
    dref_span source = random_token(text, random);

    if (choice == 0)
        insert[0] = (char)dref_test_random(random);
    else if (choice < 4)
        snprintf(insert, sizeof insert, "%s ", words[dref_test_random(random) % DREF_COUNT(words)]);
    else
        snprintf(insert, sizeof insert, "%.*s", (int)source.length, text + source.start);

    char mutated[3 * CAPACITY];
    dref_span target = random_token(text, random);
    snprintf(mutated, sizeof mutated, "%.*s%s%s", (int)target.start, text, insert,
             text + (dref_test_random(random) % 4 ? dref_span_end(target) : target.start));
    if (strlen(mutated) < CAPACITY)
        memcpy(text, mutated, strlen(mutated) + 1);
}

/* Takes `text` as far as it goes. True if it ran. */
static bool try_text(const char *text, const dref_task_arg *args, size_t count)
{
    dref_task *task = NULL;
    dref_typed_task *typed = NULL;
    dref_binding *binding = NULL;
    dref_error err;

    dref_status status = dref_task_create(text, NULL, NULL, 0, &task, &err);
    bool is_the_texts_fault = status == DREF_INVALID_ARGUMENT || status == DREF_ASSERTION;
    if (status != DREF_OK && (!is_the_texts_fault || !strstr(err.message, ", column ")))
        ck_abort_msg("%s\ngave: %s", text, err.message);

    bool runs = task && dref_typed_task_create(task, args, count, &typed, &err) == DREF_OK &&
                dref_binding_create(typed, args, count, 0, 1, &binding, &err) == DREF_OK &&
                dref_test_is_small(binding);
    if (runs)
        dref_test_interpret(binding, &err);

    dref_binding_destroy(binding);
    dref_typed_task_destroy(typed);
    dref_task_destroy(task);
    return runs;
}

START_TEST(mutated_text_runs_or_is_refused_with_a_place)
{
    dref_task_arg args[DREF_MAX_ARGUMENTS];
    size_t count = dref_test_parse_args(samples[_i].args, args);
    uint64_t random = dref_test_seed();
    int rounds = dref_test_scale(4000, 25000);
    int runs = 0;

    /* A mutant that runs is mutated further, so the text drifts far from its sample. */
    char parent[CAPACITY];
    for (int round = 0; round < rounds; round++) {
        if (round % 1000 == 0)
            snprintf(parent, sizeof parent, "%s", samples[_i].text);

        char text[CAPACITY];
        memcpy(text, parent, sizeof text);
        do
            mutate(text, &random);
        while (dref_test_random(&random) % 4 == 0);

        if (try_text(text, args, count)) {
            memcpy(parent, text, sizeof parent);
            runs++;
        }
    }
    ck_assert_int_gt(runs, rounds / 100);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("task robustness", &tests);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, DREF_COUNT(samples));
    tcase_add_test(tests, each_allocation_of_a_built_in_may_fail);
    tcase_add_loop_test(tests, mutated_text_runs_or_is_refused_with_a_place, 0,
                        DREF_COUNT(samples));
    return suite;
}
