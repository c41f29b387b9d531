/* Fusion chooses as it should, and changes neither a bit of a result nor a word of a failure. */
#include <stdio.h>
#include <string.h>

#include "task/identity.h"
#include "task/spell.h"
#include "tests/unit/task/dummy_call.h"

#define SIZES "M=3; K=4; H=2; D=5"
#define TASK(outputs, body)                                                                        \
    "task t(x: f32[M, K], w: f32[H * D, K], c: f32[H, D], ids: i32[M], s: f32, n: i64) -> "        \
    "(" outputs ") {\n" body "\n}"
#define SAME(body) TASK("y: f32[M, K]", body)
#define PRODUCT "let p[i < M, j < H * D] = sum(k < K: x[i, k] * w[j, k]); "
#define EXP "let a[i < M, k < K] = exp(x[i, k]); "
#define HEADS "let o[h < H, i < M, d < D] = sum(k < K: x[i, k] * w[h * D + d, k]); "
#define DOT(row) "sum(k < K: " row " * w[j, k])"

/* Each statement that is run, as its target: "p[i0, i1]; y[i1, i0]". */
static void write_targets(const dref_typed_task *typed, dref_bytes *text)
{
    for (int i = 0; i < typed->statement_count; i++) {
        const dref_access *target = &typed->statements[i].target;
        dref_bytes_printf(text, "%s%s[", i > 0 ? "; " : "", typed->tensors[target->tensor].name);
        for (int axis = 0; axis < target->rank; axis++) {
            dref_bytes_printf(text, "%s", axis > 0 ? ", " : "");
            if (target->subscripts[axis]->reads)
                dref_bytes_printf(text, "?");
            else
                dref_spell_expr(typed, target->subscripts[axis], "i", text);
        }
        dref_bytes_printf(text, "]");
    }
}

static void pin_all_stored(const char *text, char *pins, size_t capacity)
{
    size_t size = 0;
    pins[0] = '\0';
    for (const char *let = text; (let = strstr(let, "let "));) {
        let += strlen("let ");
        int length = (int)strcspn(let, "[ ");
        if (let[length] == '[')
            size +=
                (size_t)snprintf(pins + size, capacity - size, "@let:%.*s=stored;", length, let);
    }
}

static dref_status run(dummy_call *call, const char *text, const char *pins, const char *givens,
                       dref_error *err)
{
    *err = (dref_error){0};
    DREF_TRY(dummy_call_init(call, text, pins, givens, err));
    return dummy_call_run(call, err);
}

/* Holds the row against the same task with every let stored, unless a pin is refused. */
static dref_test_outcome run_beside_stored(const dref_test_row *row)
{
    char pins[1024];
    dummy_call fused;
    dummy_call stored;
    dref_error err;
    dref_error stored_err;
    pin_all_stored(row->subject, pins, sizeof pins);

    dref_test_outcome outcome = {.status = run(&fused, row->subject, row->attrs, row->args, &err)};
    run(&stored, row->subject, pins, row->args, &stored_err);
    if ((fused.task && strcmp(err.message, stored_err.message) != 0) ||
        (outcome.status == DREF_OK && !dummy_calls_agree(&fused, &stored))) {
        fprintf(stderr, "%s\nwith %s and %s\n", row->subject, row->args, row->attrs);
        ck_abort_msg("fused: '%s'; stored: '%s'", err.message, stored_err.message);
    }

    dref_bytes text = {0};
    if (outcome.status == DREF_OK)
        write_targets(fused.binding->typed, &text);
    else
        dref_bytes_printf(&text, "%s: %s", dref_status_name(outcome.status), err.message);
    snprintf(outcome.text, sizeof outcome.text, "%s", text.data);

    dref_bytes_fini(&text);
    dummy_call_fini(&fused);
    dummy_call_fini(&stored);
    return outcome;
}

static const dref_test_row rows[] = {
    /* Prologues. */
    {SAME("let a[i < M, k < K] = x[i, k] * s; y[i, k] = a[i, k] + a[0, k]"), SIZES,
     .expected = "y[i0, i1]"},
    {SAME("let a[i < M, k < K] = exp(x[i, k]); y[i, k] = a[i, k] * a[i, k]"), SIZES,
     .expected = "y[i0, i1]"},
    {SAME("let a[i < M, k < K] = exp(x[i, k]); y[i, k] = a[i, k] + a[0, k]"), SIZES,
     .expected = "a[i0, i1]; y[i0, i1]"},
    {TASK("y: f32[M]", "let a[i < M, k < K] = exp(x[i, k]); y[i] = sum(k < K: a[i, k])"), SIZES,
     .expected = "y[i0]"},
    {TASK("y: f32[M, D]", "let a[i < M, k < K] = gelu(x[i, k]); y[i, j] = " DOT("a[i, k]")), SIZES,
     .expected = "a[i0, i1]; y[i0, i1]"},
    {TASK("y: f32[M, D]", "let a[i < M, k < K] = x[i, k // 2] / s; y[i, j] = " DOT("a[i, k]")),
     SIZES, .expected = "y[i0, i1]"},
    {SAME("let a[i < M, k < K + 2] = 1 <= k and k <= K ? x[i, k - 1] : 0\n"
          "y[i, k] = sum(r < 3: a[i, k + r] * w[0, r])"),
     SIZES, .expected = "a[i0, i1]; y[i0, i1]"},
    {TASK("y: f32[M, D, K]", "let a[i < M, k < K + 2] = 1 <= k and k <= K ? x[i, k - 1] : 0\n"
                             "y[i, j, k] = sum(r < 3: a[i, k + r] * w[j, r])"),
     SIZES, .expected = "y[i0, i1, i2]"},
    {SAME("let a[i < M, k < K - i] = x[i, k + i] + 1; y[i, k] = a[i, k]"), SIZES,
     .expected = "y[i0, i1]"},
    {SAME("let back[k < K] = K - 1 - k; for i < M, k < K: y[i, back[k]] = x[i, k]"), SIZES,
     .expected = "y[i0, K - 1 - i1]"},
    {SAME("let unused[i < M] = max(k < K: x[i, k]); y[i, k] = 1"), SIZES, .expected = "y[i0, i1]"},

    /* Cheap lets that would be worked out many times, an element at a time. */
    {TASK("y: f32[M, M]", "let a[k < K, i < M] = x[i, k]; y[i, j] = max(k < K: x[i, k] + a[k, j])"),
     SIZES, .expected = "a[i0, i1]; y[i0, i1]"},
    {SAME("let a[i < M, k < K + 2] = x[i, k % K]; y[i, k] = sum(r < 3: a[i, k + r] * w[0, r])"),
     SIZES, .expected = "a[i0, i1]; y[i0, i1]"},
    {SAME("let a[k < K] = w[0, K - 1 - k]; y[i, k] = x[i, k] * a[k]"), SIZES,
     .expected = "a[i0]; y[i0, i1]"},
    {SAME("let a[i < M, k < K] = x[i, k] / s; y[i, k] = max(r < M: a[r, k] + x[i, k])"), SIZES,
     .expected = "a[i0, i1]; y[i0, i1]"},
    {SAME("let a[i < M, k < K] = x[i, k] * s; y[i, k] = max(r < M: a[r, k] + x[i, k])"), SIZES,
     .expected = "y[i0, i1]"},

    /* Costly lets that would lose their vectors. */
    {TASK("y: i64[M]", EXP "y[i] = argmax(k < K: a[i, k])"), SIZES, .expected = "a[i0, i1]; y[i0]"},
    {TASK("y: f32[M]", EXP "for i < M, k < K: y[i] += a[i, k]"), SIZES,
     .expected = "a[i0, i1]; y[i0]"},
    {SAME(EXP "y[i, k] = f32(f64(a[i, k]) * i)"), SIZES, .expected = "a[i0, i1]; y[i0, i1]"},
    {TASK("y: f32[M]", EXP "y[i] = max(k < 2: a[i, k])"), SIZES, .expected = "a[i0, i1]; y[i0]"},
    {TASK("y: f16[M, K]", EXP "y[i, k] = a[i, k] > 1 ? a[i, k] : 0"), SIZES,
     .expected = "y[i0, i1]"},

    /* Chains whose copies would multiply. */
    {SAME("let a[i < M, k < K] = exp(x[i, k]); let b[i < M, k < K] = a[i, k] * a[i, k]\n"
          "y[i, k] = b[i, k] * b[i, k]"),
     SIZES, .expected = "b[i0, i1]; y[i0, i1]"},
    {SAME("let a[k < K] = k * 77 + k // 8; let b[k < K] = a[k] * 77 + a[k] // 8\n"
          "let e[k < K] = b[k] * 77 + b[k] // 8; y[i, k] = e[k] * 77 + e[k] // 8"),
     SIZES, .expected = "e[i0]; y[i0, i1]"},
    {TASK("y: f32[M, H * D]", PRODUCT "let g[i < M, j < H * D] = tanh(p[i, j]) * exp(p[i, j])\n"
                                      "y[i, j] = g[i, j] * g[i, j]"),
     SIZES, .expected = "g[i0, i1]; y[i0, i1]"},

    /* Epilogues. */
    {TASK("y: f32[H * D, M]",
          "let a[i < M, k < K] = x[i, k] * s\n"
          "let p[i < M, j < H * D] = " DOT(
              "a[i, k]") "\n"
                         "let b[i < M, j < H * D] = p[i, j] + w[j, 0]\n"
                         "let g[i < M, j < H * D] = gelu(b[i, j]); y[j, i] = g[i, j]"),
     SIZES, .expected = "y[i1, i0]"},
    {TASK("y: f32[H, M, D]", PRODUCT "y[h, i, d] = p[i, h * D + d] + c[h, d]"), SIZES,
     .expected = "y[i1, i0, i2]"},
    {TASK("y: f32[M, H * D]", HEADS "y[i, j] = o[j // D, i, j % D] * j"), SIZES,
     .expected = "y[i1, i0 * D + i2]"},
    {TASK("y: f32[M, H * D // 2, 2]", PRODUCT "y[i, a, b] = p[i, a * 2 + b]"), SIZES,
     .expected = "p[i0, i1]; y[i0, i1, i2]"},
    {TASK("y: f32[M, H, 2]",
          "let p[i < M, j < 2 * H] = " DOT("x[i, k]") "\n"
                                                      "y[i, a, b] = p[i, a * 2 + b]"),
     SIZES, .expected = "y[i0, i1 // 2, i1 % 2]"},
    {TASK("y: f32[M, H * D]", PRODUCT "y[i, j] = p[i, j] > 0 ? p[i, j] : p[i, j] * s"), SIZES,
     .expected = "y[i0, i1]"},
    {TASK("y: f32[M, D]", PRODUCT "let q[i < M, j < D] = sum(k < K: x[i, k] * w[j + D, k])\n"
                                  "y[i, j] = silu(p[i, j]) * q[i, j]"),
     SIZES, .expected = "y[i0, i1]"},
    {TASK("y: f32[M, K]",
          "let score[i < M, j < i + 1] = " DOT(
              "x[i, k]") "\n"
                         "y[i, e] = softmax_mean(j < i + 1: score[i, j] * s, w[j, e])"),
     SIZES, .expected = "y[i0, i1]"},
    {TASK("y: f32[H, M, D]", HEADS "let flat[i < M, j < H * D] = o[j // D, i, j % D]\n"
                                   "y[h, i, d] = flat[i, h * D + d]"),
     SIZES, .expected = "y[i0, i1, i2]"},

    /* Reductions that would be repeated, or lose their schedule. */
    {SAME("let top[i < M] = max(k < K: x[i, k]); y[i, k] = x[i, k] - top[i]"), SIZES,
     .expected = "top[i0]; y[i0, i1]"},
    {TASK("y: f32[M]", "let a[i < M] = max(k < K: x[i, k]); y[i] = a[i] * a[i]"), SIZES,
     .expected = "a[i0]; y[i0]"},
    {TASK("y: f32[M, D]", PRODUCT "y[i, j] = j < i ? p[i, j] : 0"), SIZES,
     .expected = "p[i0, i1]; y[i0, i1]"},
    {TASK("y: f32[M, D]", PRODUCT "y[i, j] = p[i, j] - max(k < K: x[i, k])"), SIZES,
     .expected = "p[i0, i1]; y[i0, i1]"},
    {TASK("y: f32[M, D]", PRODUCT "for i < M, j < D: y[ids[i], j] += p[i, j]"), SIZES,
     .expected = "p[i0, i1]; y[?, i1]"},

    /* Range checks. */
    {SAME("let e[i < M, k < K] = w[ids[i], k]; y[i, k] = e[i, k] + 1"), SIZES,
     .expected = "y[i0, i1]"},
    {SAME("let e[i < M, k < K] = w[ids[i], k]; y[i, k] = e[0, k]"), SIZES,
     .expected = "e[i0, i1]; y[i0, i1]"},
    {SAME("let a[i < M] = i; y[i, k] = a[ids[i]]"), SIZES, .expected = "a[i0]; y[i0, i1]"},
    {SAME("let a[i < M] = i; y[i, k] = a[i + n]"), SIZES "; n=1",
     .expected = "out_of_range: t: index 3 is out of range for axis 0, of size 3, in a[i + n]..."},
    {SAME("let a[i < M] = i; y[i, k] = k > 1 ? a[i + n] : 0"), SIZES "; n=1",
     .expected = "out_of_range: ...in a[i + n]..."},
    {SAME("let a[i < M] = i > 1 ? x[i + n, 0] : 0; y[i, k] = a[0]"), SIZES "; n=1",
     .expected = "out_of_range: ...in x[i + n, 0]..."},
    {SAME("let a[i < M] = i > 1 ? x[i + n, 0] : 0; y[i, k] = a[0]"), SIZES "; n=0",
     .expected = "y[i0, i1]"},
    {SAME("let a[i < M] = x[i * i - i * i, 0]; y[i, k] = a[0]"), SIZES,
     .expected = "a[i0]; y[i0, i1]"},
    {TASK("y: f32[D]", "let a[j < H * D] = c[j // D, j % D]; y[d] = a[n * D + d]"),
     "M=3; K=4; H=2; D=4; n=4611686018427387904", .expected = "y[i0]"},

    /* Pins. */
    {SAME("let a[i < M] = i; y[i, k] = a[i]"), SIZES, "a[i0]; y[i0, i1]", "@let:a=scratch"},
    {SAME("let a[i < M] = i; y[i, k] = a[i]"), SIZES, "y[i0, i1]", "@let:a=auto"},
    {SAME("let top[i < M] = max(k < K: x[i, k]); y[i, k] = sum(j < M: top[j]) - top[i]"), SIZES,
     "y[i0, i1]", "@let:top=inlined"},
    {SAME("let a[i < M] = i; y[i, k] = a[ids[i]]"), SIZES,
     "unsupported: line 2, column 5: 'a' cannot be inlined: it is read at subscripts...",
     "@let:a=inlined"},
    {SAME("let e[i < M, k < K] = w[ids[i], k]; y[i, k] = e[0, k]"), SIZES,
     "unsupported: ...'e' cannot be inlined: it has subscripts that come from a tensor...",
     "@let:e=inlined"},
    {SAME("y[i, k] = x[i, k]; let a[i < M] = y[i, 0]; y[i, k] = y[i, k] - a[i]"), SIZES,
     "unsupported: ...'a' cannot be inlined: it reads an output...", "@let:a=inlined"},
    {SAME("let half = K // 2; y[i, k] = half"), SIZES,
     "unsupported: ...'half' cannot be stored: it is one number...", "@let:half=stored"},
    {SAME("y[i, k] = 0"), SIZES, "invalid_argument: t has no let 'a'", "@let:a=stored"},
    {SAME("let a[i < M] = i; y[i, k] = a[i]"), SIZES,
     "invalid_argument: t: let 'a' can be inlined, ...but not the string \"fast\"", "@let:a=fast"},

    /* An assertion on constants needs no call. */
    {SAME("attr r = 3; assert r % 2 == 0, \"r is odd\"; y[i, k] = 0"), SIZES,
     .expected = "assertion: line 2, column 20: t: r is odd: r % 2 == 0 is false, with r = 3..."},
};

START_TEST(lets_are_placed_by_their_worth_and_their_pins)
{
    dref_test_outcome outcome = run_beside_stored(&rows[_i]);
    dref_test_expect(&rows[_i], &outcome);
}
END_TEST

/* ---- Random chains of lets ---- */

#define PICK(list) (list)[dref_test_random(random) % DREF_COUNT(list)]

/* Every let is [H, D, K] in some order and grouping, so any of these can follow any other of its
 * shape. `@` is the tensor before. Some leave their range, by the scalar n. */
static const struct link {
    char from;
    char to;
    const char *text;
} links[] = {
    {'3', '3', "[a < H, b < D, k < K] = @[a, b, k] * s + c[a, b]"},
    {'3', '3', "[a < H, b < D, k < K] = tanh(@[a, b, k]) * @[a, b, k]"},
    {'3', '3', "[a < H, b < D, k < K] = sum(r < D: @[a, r, k] * c[a, (r + b) % D])"},
    {'3', '3', "[a < H, b < D, k < K] = sum(r < K: @[a, b, r] * w[0, k])"},
    {'3', '3', "[a < H, b < D, k < K] = k > 0 ? @[a, b, k - n] : @[0, 0, 0]"},
    {'3', '3', "[a < H, b < D, k < K - b] = @[a, b, k + b]"},
    {'3', '3', "[a < H, b < D, k < K] = @[a, b, K - 1 - k] - max(r < k: @[a, b, r]) > 0 ? s : 2"},
    {'3', 'T', "[k < K, a < H, b < D] = @[a, b, k]"},
    {'3', '2', "[j < H * D, k < K] = @[j // D, j % D, k] + j"},
    {'3', '1', "[j < H * D * K] = @[j // (K * D), j // K % D, j % K]"},
    {'T', '3', "[a < H, b < D, k < K] = exp(-abs(@[k, a, b]))"},
    {'T', '2', "[j < D * H, k < K] = @[k, j % H, j // H]"},
    {'2', '2', "[j < H * D, k < K] = sum(r < K: @[j, r] * x[k % M, r])"},
    {'2', '2', "[j < H * D, k < K] = @[j, k] + x[ids[0], k]"},
    {'2', '2', "[j < H * D, k < K] = @[j, k] + (j == 1 ? x[M - n, k] : 0)"},
    {'2', '3', "[a < H, b < D, k < K] = @[a * D + b, k]"},
    {'2', '3', "[a < H, b < D, k < K] = @[b * H + a, k] * a"},
    {'2', 'T', "[k < K, a < H, b < D] = @[((k * H + a) * D + b) // K, ((k * H + a) * D + b) % K]"},
    {'1', '3', "[a < H, b < D, k < K] = @[(a * D + b) * K + k]"},
    {'1', '2', "[j < H * D, k < K] = @[k * H * D + j]"},
};

static char write_link(dref_bytes *text, int number, char shape, uint64_t *random)
{
    const struct link *link;
    do
        link = &PICK(links);
    while (link->from != shape);

    dref_bytes_printf(text, "let t%d", number);
    for (const char *at = link->text; *at; at++) {
        if (*at != '@')
            dref_bytes_append(text, at, 1);
        else if (number == 0)
            dref_bytes_printf(text, "w");
        else
            dref_bytes_printf(text, "t%d", number - 1);
    }
    dref_bytes_printf(text, "\n");
    return link->to;
}

START_TEST(no_placement_changes_a_chain)
{
    static const char *const places[] = {"auto", "auto", "auto", "inlined", "stored"};
    static const char *const sizes[] = {SIZES, "M=1; K=3; H=3; D=1", "M=2; K=0; H=2; D=2"};
    uint64_t state = dref_test_seed();
    uint64_t *random = &state;
    int fused = 0;
    int rounds = dref_test_scale(300, 20000);

    for (int round = 0; round < rounds; round++) {
        dref_bytes body = {0};
        dref_bytes pins = {0};
        int count = 0;
        for (char shape = '2'; count < 2 || shape != '2' || dref_test_random(random) % 2; count++) {
            if (count == 12)
                break;
            shape = write_link(&body, count, shape, random);
            dref_bytes_printf(&pins, "@let:t%d=%s;", count, PICK(places));
        }

        char text[4096];
        char givens[64];
        snprintf(text, sizeof text, TASK("y: f32[K, H * D]", "%sy[k, j] = t%d[j, k]"), body.data,
                 count - 1);
        snprintf(givens, sizeof givens, "%s; n=%d", PICK(sizes), dref_test_random(random) % 8 > 0);
        if (count < 12) {
            dref_test_outcome outcome =
                run_beside_stored(&(dref_test_row){text, givens, .attrs = pins.data});
            fused += outcome.status == DREF_OK && strncmp(outcome.text, "t0", 2) != 0;
        }
        dref_bytes_fini(&body);
        dref_bytes_fini(&pins);
    }
    ck_assert_int_gt(fused, rounds / 10);
}
END_TEST

/* ---- Limits ---- */

START_TEST(a_chain_that_doubles_is_fused_only_in_parts)
{
    dref_bytes text = {0};
    dref_bytes_printf(&text, "task t(x: f32[N]) -> (y: f32[N]) {\nlet t0[i < N] = %s\n",
                      _i ? "N" : "x[i]");
    for (int i = 1; i < 250; i++)
        dref_bytes_printf(&text, "let t%d[i < N] = t%d[i] * sin(t%d[i])\n", i, i - 1, i - 1);
    dref_bytes_printf(&text, "y[i] = t249[i] }");

    dref_error err;
    dummy_call call;
    ASSERT_OK(run(&call, text.data, NULL, "N=2", &err));
    ck_assert_int_gt(call.typed->statement_count, 25);
    ck_assert_int_le(call.typed->statement_count, 250 / 2);
    dummy_call_fini(&call);
    dref_bytes_fini(&text);
}
END_TEST

START_TEST(fusing_survives_any_failed_allocation)
{
    dref_bytes text = {0};
    dref_bytes_printf(&text, "%s",
                      TASK("y: f32[M, H * D]", HEADS "let t0[h < H, i < M, d < D] = "
                                                     "o[h, i, d]"));
    text.size -= strlen("}");
    for (int i = 1; i < 40; i++)
        dref_bytes_printf(&text, "let t%d[h < H, i < M, d < D] = t%d[h, i, d] + 1\n", i, i - 1);
    dref_bytes_printf(&text, "y[i, j] = t39[j // D, i, j %% D] }");
    long live = dref_test_live_allocations();

    for (unsigned nth = 1, injected = true; injected; nth++) {
        dref_error err;
        dummy_call call;
        dref_test_fail_allocation(nth);
        dref_status status = run(&call, text.data, NULL, SIZES, &err);
        injected = dref_test_allocation_failed();
        ck_assert_int_eq(status, injected ? DREF_OUT_OF_MEMORY : DREF_OK);
        dummy_call_fini(&call);
        ck_assert_int_eq(dref_test_live_allocations(), live);
    }
    dref_bytes_fini(&text);
}
END_TEST

/* ---- Identity ---- */

static bool have_one_identity(const char *a, const char *b, const char *attrs, const char *givens)
{
    dref_error err;
    dummy_call calls[2];
    dref_bytes keys[2] = {0};
    ASSERT_OK(dummy_call_init(&calls[0], a, NULL, "N=2", &err));
    ASSERT_OK(dummy_call_init(&calls[1], b, attrs, givens, &err));

    for (int i = 0; i < 2; i++) {
        dref_typed_task_identify(calls[i].typed, &keys[i]);
        dummy_call_fini(&calls[i]);
    }
    bool same = keys[0].size == keys[1].size && !memcmp(keys[0].data, keys[1].data, keys[0].size);
    dref_bytes_fini(&keys[0]);
    dref_bytes_fini(&keys[1]);
    return same;
}

START_TEST(identity_is_structure_and_not_names_or_sizes)
{
#define SCALED(value)                                                                              \
    "task t(x: float[N]) -> (y: f32[N]) { attr a = 2; let b[i < N] = " value "; y[i] = b[i] }"
    const char *text = SCALED("x[i] * a");
    const char *renamed = "task u(p: float[L]) -> (q: f32[L]) {\n assert L > 1 # why not\n"
                          "let r[k < L] = p[k] * 2\n q[k] = r[k] }";

    ck_assert(have_one_identity(text, renamed, NULL, "L=9"));
    ck_assert(!have_one_identity(text, text, "a=3", "N=2"));
    ck_assert(!have_one_identity(text, text, "@let:b=stored", "N=2"));
    ck_assert(!have_one_identity(text, text, NULL, "N=2; x=f16"));
    ck_assert(!have_one_identity(text, SCALED("x[i] + a"), NULL, "N=2"));
    ck_assert(!have_one_identity(text, SCALED("x[0] * a"), NULL, "N=2"));
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("task fusion", &tests);
    tcase_add_loop_test(tests, lets_are_placed_by_their_worth_and_their_pins, 0, DREF_COUNT(rows));
    tcase_add_test(tests, no_placement_changes_a_chain);
    tcase_add_loop_test(tests, a_chain_that_doubles_is_fused_only_in_parts, 0, 2);
    tcase_add_test(tests, fusing_survives_any_failed_allocation);
    tcase_add_test(tests, identity_is_structure_and_not_names_or_sizes);
    return suite;
}
