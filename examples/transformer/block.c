/* A tensor-parallel transformer block, checked against one worker, and a failure that passes
 * through an allreduce while other work goes on.
 *
 *     dref run -n 2 -- build/programs/examples/transformer/block
 *
 * Each worker holds some of the attention heads and some of the hidden units. It computes their
 * share of the output, and an allreduce adds the shares up. Only reads wait for the workers. */
#include <dref.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    VOCABULARY = 100,
    TOKENS = 16,
    HEAD = 32,
    WIDTH = 8 * HEAD,
    HIDDEN = 4 * WIDTH,
};

#define TOLERANCE 1e-4

/* Two operators of our own. H is found from the weights, so it is this worker's share of heads. */
static const char TASKS[] =
    "task to_heads(x: f32[S, W], w: f32[H * D, W]) -> (y: f32[H, S, D]) {\n"
    "    attr D = 64\n"
    "    y[h, s, d] = sum(k < W: x[s, k] * w[h * D + d, k])\n"
    "}\n"
    "task from_heads(x: f32[H, S, D], w: f32[W, H * D]) -> (y: f32[S, W]) {\n"
    "    y[s, j] = sum(h < H, d < D: x[h, s, d] * w[j, h * D + d])\n"
    "}\n";

typedef struct model {
    dref_session *session;
    dref_reg to_heads, from_heads;
    dref_reg table, query, key, value, output, up, down;
} model;

static dref_error err;

static void check(dref_status status)
{
    if (status != DREF_OK) {
        fprintf(stderr, "block: %s: %s\n", dref_status_name(status), err.message);
        exit(EXIT_FAILURE);
    }
}

/* ---- Commands. Each returns at once, with the register that will hold the result. ---- */

#define ARGS(...) (dref_arg[]){__VA_ARGS__}, sizeof((dref_arg[]){__VA_ARGS__}) / sizeof(dref_arg)
#define CALL(m, name, ...) call(m, &(dref_options){DREF_HERE}, name, ARGS(__VA_ARGS__), NULL)

static dref_reg call(const model *m, const dref_options *where, const char *name,
                     const dref_arg *args, size_t count, const dref_attr *attr)
{
    dref_reg result;
    check(dref_call(m->session, name, args, count, attr, attr ? 1 : 0, where, &result, &err));
    return result;
}

static dref_reg project(const model *m, dref_reg task, dref_arg x, dref_reg weight)
{
    dref_reg result;
    check(dref_apply(m->session, task, ARGS(x, DREF_REG(weight)), NULL, &result, 1, &err));
    return result;
}

/* DREF_LAST gives a register up, so the workers free it as soon as it has been used. */
static dref_reg add_shares(const model *m, dref_reg x, dref_reg share)
{
    dref_reg total;
    check(dref_allreduce(m->session, DREF_LAST(share), DREF_SUM, NULL, &total, &err));
    return CALL(m, "add", DREF_LAST(x), DREF_LAST(total));
}

static dref_reg put_tokens(const model *m, const int32_t *tokens, const dref_options *where)
{
    dref_value ids = {
        .kind = DREF_KIND_TENSOR, .type = {DREF_I32, 1, {TOKENS}}, .data = (void *)tokens};
    dref_reg result;
    check(dref_put(m->session, &ids, NULL, where, &result, &err));
    return result;
}

/* ---- The model ---- */

static dref_reg put_weight(const model *m, int rows, int columns, const dref_split *shard)
{
    static float elements[HIDDEN * WIDTH];
    for (int i = 0; i < rows * columns; i++)
        elements[i] = (float)((2 * drand48() - 1) * sqrt(3.0 / columns));

    dref_value matrix = {
        .kind = DREF_KIND_TENSOR, .type = {DREF_F32, 2, {rows, columns}}, .data = elements};
    dref_reg result;
    check(dref_put(m->session, &matrix, &(dref_placement){.shard = shard}, NULL, &result, &err));
    return result;
}

static model create_model(const dref_session_options *options)
{
    model m = {0};
    check(dref_connect(options, &m.session, &err));

    dref_attr head = {"D", {.kind = DREF_KIND_INT, .integer = HEAD}};
    check(dref_define(m.session, TASKS, "to_heads", &head, 1, NULL, &m.to_heads, &err));
    check(dref_define(m.session, TASKS, "from_heads", NULL, 0, NULL, &m.from_heads, &err));

    const dref_split rows = {.axis = 0, .unit = HEAD};
    const dref_split columns = {.axis = 1, .unit = HEAD};
    srand48(1);
    m.table = put_weight(&m, VOCABULARY, WIDTH, NULL);
    m.query = put_weight(&m, WIDTH, WIDTH, &rows);
    m.key = put_weight(&m, WIDTH, WIDTH, &rows);
    m.value = put_weight(&m, WIDTH, WIDTH, &rows);
    m.output = put_weight(&m, WIDTH, WIDTH, &columns);
    m.up = put_weight(&m, HIDDEN, WIDTH, &rows);
    m.down = put_weight(&m, WIDTH, HIDDEN, &columns);
    return m;
}

static dref_reg forward(const model *m, dref_reg ids)
{
    const dref_attr causal = {"causal", {.kind = DREF_KIND_BOOL, .boolean = true}};
    dref_reg x = CALL(m, "embedding", DREF_REG(m->table), DREF_REG(ids));

    dref_reg h = CALL(m, "layer_norm", DREF_REG(x));
    dref_reg q = project(m, m->to_heads, DREF_REG(h), m->query);
    dref_reg k = project(m, m->to_heads, DREF_REG(h), m->key);
    dref_reg v = project(m, m->to_heads, DREF_LAST(h), m->value);
    h = call(m, NULL, "attention", ARGS(DREF_LAST(q), DREF_LAST(k), DREF_LAST(v)), &causal);
    x = add_shares(m, x, project(m, m->from_heads, DREF_LAST(h), m->output));

    h = CALL(m, "layer_norm", DREF_REG(x));
    h = CALL(m, "linear", DREF_LAST(h), DREF_REG(m->up));
    h = CALL(m, "gelu", DREF_LAST(h));
    return add_shares(m, x, CALL(m, "linear", DREF_LAST(h), DREF_REG(m->down)));
}

/* ---- The demonstration ---- */

static void compare(const char *what, const model *m, dref_reg y, const dref_value *expected)
{
    dref_value got;
    check(dref_get(m->session, y, &(dref_read_options){.last = true}, DREF_FOREVER, &got, &err));

    double worst = 0;
    for (int i = 0; i < TOKENS * WIDTH && !isnan(worst); i++) {
        double difference = fabsf(((float *)got.data)[i] - ((float *)expected->data)[i]);
        worst = difference <= worst ? worst : difference;
    }
    printf("%s: %s, within %.1e of one worker's result\n", what, dref_type_format(&got.type).text,
           worst);
    dref_value_fini(&got);

    if (!(worst <= TOLERANCE)) {
        fprintf(stderr, "block: the results differ by more than %g\n", TOLERANCE);
        exit(EXIT_FAILURE);
    }
}

static void show_a_failure(const model *m, const int32_t *tokens, const dref_value *expected)
{
    const int last = dref_num_workers(m->session) - 1;
    const int32_t bad_tokens[TOKENS] = {[3] = VOCABULARY + 23};
    printf("\nTwo requests. In the second, worker %d alone gets a token that does not exist.\n",
           last);

    /* On a GPU a bad index is found late, and claims what was queued behind it too. Work that was
     * queued before it, or after it is known, is safe on any device. */
    dref_reg first = forward(m, put_tokens(m, tokens, NULL));
    dref_reg ids = put_tokens(m, tokens, NULL);
    put_tokens(m, bad_tokens, &(dref_options){.out = ids, .on = &last, .on_count = 1});
    dref_reg second = forward(m, ids);

    /* Worker 0 did nothing wrong, but the allreduce has told it why there is no result. */
    dref_value unused;
    if (dref_get(m->session, second, NULL, DREF_FOREVER, &unused, &err) != DREF_OUT_OF_RANGE) {
        fputs("block: the bad token was not reported\n", stderr);
        exit(EXIT_FAILURE);
    }
    printf("Second request, read from worker 0: %s: %s\n", dref_status_name(err.code), err.message);
    printf("  '%s' (%s) failed on worker %d; the claim has depth %u\n", err.command, err.source,
           err.worker, err.depth);
    compare("First request", m, first, expected);

    put_tokens(m, tokens, &(dref_options){.out = ids});
    compare("Second request, mended and sent again", m, forward(m, ids), expected);
}

int main(void)
{
    int32_t tokens[TOKENS];
    for (int i = 0; i < TOKENS; i++)
        tokens[i] = i * i % VOCABULARY;

    model all = create_model(NULL);
    const char *first_worker = dref_worker_name(all.session, 0);
    model one = create_model(&(dref_session_options){.workers = &first_worker, .worker_count = 1});
    printf("A transformer block of %d heads and %d hidden units, on %d workers.\n", WIDTH / HEAD,
           HIDDEN, dref_num_workers(all.session));

    dref_value expected;
    dref_reg y = forward(&one, put_tokens(&one, tokens, NULL));
    check(dref_get(one.session, y, NULL, DREF_FOREVER, &expected, &err));
    dref_close(one.session);

    compare("Output", &all, forward(&all, put_tokens(&all, tokens, NULL)), &expected);
    show_a_failure(&all, tokens, &expected);

    check(dref_sync(all.session, DREF_FOREVER, &err));
    dref_value_fini(&expected);
    dref_close(all.session);
    return EXIT_SUCCESS;
}
