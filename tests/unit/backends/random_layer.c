/* In a form, @ and a letter stand for a further choice. The indices are g < G, r < R, i < M, j < N,
 * k < K and e < E. The lets p and d stand in for x and w, and t is their product. */
#include "tests/unit/backends/random_layer.h"

#include <string.h>

#include "tests/unit/support.h"

static const struct {
    const char *shape;
    const char *body;
} layers[RANDOM_LAYER_KINDS] = {
    {"G, R, M, N", "y[g, r, i, j] = @F(@D@B)"},
    {"G, R, M, N", "y[g, r, i, j] = silu(@D) * tanh(@D)"},
    {"G, R, N, M", "@T; y[g, r, j, i] = @F(t[g, r, i, j]@B)"},
    {"M, G, R, N", "@T; let a[g < G, r < R, i < M, j < N] = t[g, r, i, j]@B\n"
                   "    y[i, g, r, j] = @F(a[g, r, i, j])"},
    {"G, M, R * N", "@T; y[g, i, n] = @F(t[g, n // N, i, n % N])"},
    {"G, M, R * N", "@T; for g < G, i < M, r < R, j < N: y[g, i, r * N + j] = t[g, r, i, j]@B"},
    {"G, R, M, N", "for g < G, r < R, i < M, j < @N: y[g, r, i, j] += @F(@D)"},
    {"G, R, M, N", "@T; let top[g < G, r < R, i < M] = max(j < N: t[g, r, i, j])\n"
                   "    y[g, r, i, j] = t[g, r, i, j] - top[g, r, i]"},
    {"G, R, M, E", "@T; y[g, r, i, e] = sum(j < @N: tanh(t[g, r, i, j]) * @V) / 8"},
    {"G, R, M, N", "let scale[g < G, r < R, i < M] = rsqrt(sum(k < K: x[g, r, i, k] * @L) / 4 / "
                   "(K + 1) + 3)\n    y[g, r, i, j] = sum(k < K: @L * scale[g, r, i] * @W) / 8"},
    {"G, R, M, E", "y[g, r, i, e] = softmax_mean(j < N: @S, @V)"},
    {"G, R, M, E", "y[g, r, i, e] = softmax_mean(j < minimum(N, i + s): @S, v[g, j, e])"},
    {"G, R, M, E", "for g < G, r < R, i < M, e < E:\n"
                   "        y[g, r, i, e] += @F(softmax_mean(j < @N: @S, @V) + i / 64)"},
    {"M, G, E, R", "let a[g < G, r < R, i < M, e < E] = softmax_mean(j < @N: @S, @V)\n"
                   "    y[i, g, e, r] = @F(a[g, r, i, e])"},
    {"G, R, M, E", "@T; y[g, r, i, e] = softmax_mean(j < @N: t[g, r, i, j], @V)"},
    {"M, R, G * E", "for i < M, r < R, g < G, e < E:\n"
                    "        y[i, r, g * E + e] = softmax_mean(j < @N: @S, @V)"},
    {"G, R, M", "y[g, r, i] = softmax_mean(k < @K: 4 * @L, @L) + softmax_mean(j < @N: @S, b[j])"},
    {"G, R, N", "y[g, r, j] = softmax_mean(k < K: @W, @W) * softmax_mean(k < K, e < E: @W, @V)"},
};

static const char *const products[] = {"let t[g < G, r < R, i < M, j < N] = @D"};
static const char *const dots[] = {"(sum(k < @K: @L * @W) / 8)", "sum(k < @K: @W * 0.125 * @L)",
                                   "sum(k < @K: @L * @W / (7 + k % 2))"};
static const char *const depths[] = {"K", "K", "K", "K", "K - 3", "minimum(K, i + s)"};
static const char *const keys[] = {"N", "N - 1", "minimum(N, i + s)", "minimum(N, s + M - i - r)"};
static const char *const functions[] = {"", "", "gelu", "relu", "tanh", "f32"};
static const char *const biases[] = {"", " + b[j]", " * b[j] - i", " + (j < i ? b[j] : 1)"};

static const char *const lefts[] = {
    "x[g, r, i, k]", "x[g, r, i, k]",          "x[g, r, i, k]",
    "p[g, r, i, k]", "(x[g, r, i, k] * c[k])", "(k < K - s ? x[g, r, i, (k + s) % K] : 0)",
};

static const char *const rights[] = {
    "w[g, j, k]",         "w[g, j, k]",          "w[g, j, k]",
    "u[g, k, j]",         "u[g, k, j]",          "d[g, j, k]",
    "w[0, N - 1 - j, k]", "w[g, ids[j] % N, k]", "(j > 0 ? u[g, k, j - 1] : 0)",
};

static const char *const values[] = {
    "v[g, j, e]",
    "v[g, j, e]",
    "v[g, j, e]",
    "(v[g, j, e] * b[j])",
    "v[0, N - 1 - j, E - 1 - e]",
    "v[g, ids[j] % N, e]",
    "(v[g, j, e] + r)",
    "b[j]",
    "(e / 8)",
};

static const char *const scores[] = {
    "@D",
    "@D * 3",
    "@D * f64(3)",
    "@D + (j - i) / 16",
    "5 * tanh(@D / 5)",
    "(@D + (j % 3 == i % 4 or j < s ? -inf : b[j]))",
    "(j <= i + s ? sum(k < K: x[g, r, i, k] * w[g, j, k]) / 8 : -inf)",
    "@D + tanh(@D)",
    "sum(k < K: u[g, k, j]) / 8",
    "sum(k < K // 4, l < 4: x[g, r, i, 4 * k + l] * w[g, j, 4 * k + l]) / 8",
    "(ids[j] > 1 ? @D : -inf)",
};

static const char *const prologues[][2] = {
    {"p[g, r, i, k]", "let p[g < G, r < R, i < M, k < K] = maximum(x[g, r, i, k], c[k]) / 2"},
    {"d[g, j, k]", "let d[g < G, j < N, k < K] = w[g, j, k] * b[j] * c[k // 32] / 2"},
};

#define CHOICE(letter, forms)                                                                      \
    {                                                                                              \
        letter, forms, DREF_COUNT(forms)                                                           \
    }

static const struct {
    char letter;
    const char *const *forms;
    size_t count;
} layer_choices[] = {
    CHOICE('T', products), CHOICE('D', dots),      CHOICE('K', depths), CHOICE('N', keys),
    CHOICE('B', biases),   CHOICE('F', functions), CHOICE('L', lefts),  CHOICE('W', rights),
    CHOICE('V', values),   CHOICE('S', scores),
};

static void expand_layer(dref_bytes *text, const char *form, uint64_t *random)
{
    for (; *form; form++) {
        if (*form != '@') {
            dref_bytes_append(text, form, 1);
            continue;
        }

        size_t i = 0;
        for (form++; layer_choices[i].letter != *form;)
            i++;
        expand_layer(text,
                     layer_choices[i].forms[dref_test_random(random) % layer_choices[i].count],
                     random);
    }
}

void random_layer_write(dref_bytes *text, int kind, uint64_t *random)
{
    dref_bytes body = {0};
    expand_layer(&body, layers[kind].body, random);
    ck_assert(body.data && !body.failed);

    dref_bytes_printf(text,
                      "task t(x: float[G, R, M, K], w: float[G, N, K], u: float[G, K, N], "
                      "v: float[G, N, E],\n       b: float[N], c: float[K], ids: i32[N], s: i64) "
                      "-> (y: f32[%s]) {\n",
                      layers[kind].shape);
    for (size_t i = 0; i < DREF_COUNT(prologues); i++) {
        if (strstr(body.data, prologues[i][0]))
            dref_bytes_printf(text, "    %s\n", prologues[i][1]);
    }
    dref_bytes_printf(text, "    %s\n}", body.data);
    dref_bytes_fini(&body);
    ck_assert(!text->failed);
}
