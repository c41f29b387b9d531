/* The interpreter checks every subscript, so it can judge the prover on random ones. */
#include <stdio.h>

#include "tests/unit/task/harness.h"

#define PICK(random, choices) (choices)[dref_test_random(random) % DREF_COUNT(choices)]

/* In a pattern, E stands for an integer expression and C for a condition. */
static const char *const leaves[] = {"i", "i", "i", "j", "j", "n", "N", "0", "1", "2", "-1"};
static const char *const integers[] = {
    "(E + E)",     "(E + E)", "(E - E)",   "(E - E)",   "(E * E)",       "(2 * E)",
    "(E // E)",    "(E % E)", "(-E)",      "abs(E)",    "minimum(E, E)", "maximum(E, E)",
    "(C ? E : E)", "i64(C)",  "(E * big)", "(E + big)",
};
static const char *const conditions[] = {"E < E",  "E <= E",    "E > E",    "E >= E", "E == E",
                                         "E != E", "(C and C)", "(C or C)", "(not C)"};

static void expand(FILE *stream, const char *pattern, int depth, uint64_t *random)
{
    for (; *pattern; pattern++) {
        if (*pattern == 'C')
            expand(stream, depth > 0 ? PICK(random, conditions) : "E < E", depth - 1, random);
        else if (*pattern != 'E')
            fputc(*pattern, stream);
        else if (depth > 0 && dref_test_random(random) % 3 != 0)
            expand(stream, PICK(random, integers), depth - 1, random);
        else
            fputs(PICK(random, leaves), stream);
    }
}

typedef struct snippet {
    char text[1024];
} snippet;

static snippet generate(const char *pattern, int depth, uint64_t *random)
{
    snippet result = {""};
    FILE *stream = fmemopen(result.text, sizeof result.text, "w");
    expand(stream, pattern, depth, random);
    fclose(stream);
    return result;
}

static dref_test_outcome run(const char *bound, const char *guard, const char *subscript,
                             const char *args)
{
    char text[4096];
    snprintf(text, sizeof text,
             "task t(x: i32[N], n: i64, big: i64) -> (y: i32[4]) {\n"
             "    y[i] = sum(j < %s: %s%sx[%s]%s)\n"
             "}",
             bound, guard, *guard ? " ? " : "", subscript, *guard ? " : 0" : "");

    dref_test_outcome outcome = dref_test_run_task(text, NULL, args);
    bool refused = strncmp(outcome.text, "bind: ", 6) == 0;
    if ((outcome.status != DREF_OK && outcome.status != DREF_OUT_OF_RANGE) ||
        (outcome.proved && outcome.status != DREF_OK) || (refused && *guard))
        ck_abort_msg("seed %d: %s\non %s: %s", (int)dref_test_seed(), text, args, outcome.text);
    return outcome;
}

START_TEST(proofs_and_refusals_agree_with_running)
{
    static const char *const bounds[] = {"N",     "n",     "i",         "i + n",
                                         "N - i", "i % 2", "3 - i * i", "minimum(i + big, 3)"};
    static const char *const bigs[] = {"9223372036854775807", "-9223372036854775808",
                                       "4611686018427387904", "9223372036854775805", "3"};
    uint64_t random = dref_test_seed();
    int rounds = dref_test_scale(4000, 40000);
    int proofs = 0;
    int refusals = 0;

    for (int round = 0; round < rounds; round++) {
        char args[64];
        int size = (int)(dref_test_random(&random) % 9);
        int n = (int)(dref_test_random(&random) % 7) - 2;
        snprintf(args, sizeof args, "i32[%d]; %d; %s", size, n, PICK(&random, bigs));
        const char *bound = PICK(&random, bounds);
        snippet subscript = generate("E", 3, &random);

        /* A guard that is always true turns a refusal into a run, which must then fail too. */
        dref_test_outcome bare = run(bound, "", subscript.text, args);
        dref_test_outcome forced = run(bound, "true", subscript.text, args);
        if (bare.status != forced.status)
            ck_abort_msg("j < %s: x[%s] on %s: %s", bound, subscript.text, args, bare.text);
        proofs += bare.proved;
        refusals += bare.text[0] == 'b';

        run(bound, generate("C", 3, &random).text, subscript.text, args);
    }
    ck_assert_int_gt(proofs, rounds / 5);
    ck_assert_int_gt(refusals, rounds / 5);
}
END_TEST

START_TEST(nested_conditions_do_not_take_exponential_time)
{
    char text[4096];
    FILE *stream = fmemopen(text, sizeof text, "w");
    fputs("task t(x: i32[2]) -> (y: i32[2]) { y[i] = x[", stream);
    for (int level = 0; level < 50; level++)
        fputs("(", stream);
    fputs("i", stream);
    for (int level = 0; level < 50; level++)
        fputs(" == 0 ? 0 : i)", stream);
    fputs("] }", stream);
    fclose(stream);

    ck_assert_str_eq(dref_test_run_task(text, NULL, "i32[2] 5 6").text, "i32[2] 5 6");
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("task prover", &tests);
    tcase_add_test(tests, proofs_and_refusals_agree_with_running);
    tcase_add_test(tests, nested_conditions_do_not_take_exponential_time);
    return suite;
}
