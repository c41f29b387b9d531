/* Task text: parsed, checked, bound, turned into source for each device, and interpreted if that is
 * quick. Bytes after a NUL choose the arguments, which are made to fit the signature. */
#include <string.h>

#include "backends/cpu/generate.h"
#include "common/map.h"
#include "common/type.h"
#include "task/interpreter.h"
#include "task/number.h"
#include "task/syntax.h"
#include "tests/fuzz/target.h"
#include "tests/unit/task/steps.h"

#ifdef DREF_WITH_CUDA
#include "backends/cuda/generate.h"
#endif

/* ---- Arguments ---- */

/* One name always gets the same choice, so a symbol has one size. */
static size_t choose(dref_view choices, const char *name, size_t count)
{
    return choices.size
               ? (uint8_t)choices.data[dref_hash(0, name, strlen(name)) % choices.size] % count
               : 0;
}

static int64_t choose_number(dref_view choices, const char *name)
{
    static const int64_t numbers[] = {2,       1,         0,         3,         4,  5,        7,
                                      1 << 20, 1LL << 31, 1LL << 32, INT64_MAX, -1, INT64_MIN};
    return numbers[choose(choices, name, DREF_COUNT(numbers))];
}

static uint64_t size_of(const dref_syntax *syntax, const dref_node *node, dref_view choices)
{
    if (node->kind == DREF_NODE_LITERAL)
        return node->literal.kind == DREF_KIND_INT ? (uint64_t)node->literal.integer : 1;
    if (node->kind == DREF_NODE_NAME) {
        const dref_clause *attr = dref_syntax_attr(syntax, node->name);
        return attr ? size_of(syntax, attr->value, choices)
                    : (uint64_t)choose_number(choices, node->name);
    }
    if (node->kind != DREF_NODE_OPERATOR || node->child_count != 2)
        return 1;

    uint64_t a = size_of(syntax, node->children, choices);
    uint64_t b = size_of(syntax, node->children->next, choices);
    return node->op == DREF_OP_MULTIPLY ? a * b : node->op == DREF_OP_SUBTRACT ? a - b : a + b;
}

static dref_dtype choose_dtype(const dref_port *port, dref_view choices)
{
    dref_dtype suitable[DREF_Q4] = {0};
    size_t count = 0;
    for (dref_dtype dtype = 1; dtype <= DREF_Q4; dtype++) {
        if (dref_dtype_is(dtype, port->classes))
            suitable[count++] = dtype;
    }
    REQUIRE(count > 0);
    return suitable[choose(choices, port->name->name, count)];
}

static bool make_args(const dref_syntax *syntax, dref_view choices, dref_task_arg *out_args)
{
    for (int i = 0; i < syntax->input_count; i++) {
        const dref_port *port = &syntax->inputs[i];
        if (!port->is_tensor) {
            out_args[i] = (dref_task_arg){
                .scalar = {DREF_KIND_INT, .integer = choose_number(choices, port->name->name)}};
            continue;
        }

        dref_type type = {.dtype = port->dtype
                                       ? port->dtype
                                       : choose_dtype(&syntax->inputs[port->source], choices)};
        for (const dref_node *size = port->name->children; size; size = size->next)
            type.shape[type.rank++] = (int64_t)size_of(syntax, size, choices);

        size_t bytes;
        if (dref_type_size(&type, &bytes, NULL) != DREF_OK)
            return false;
        out_args[i] = (dref_task_arg){type, {.kind = DREF_KIND_TENSOR}};
    }
    return true;
}

/* ---- Generating ---- */

static void generate(const dref_typed_task *typed)
{
    dref_bytes source = {0};
    dref_cpu_recipe recipe;
    dref_phase phase;
    dref_error err;
    if (dref_cpu_recipe_init(&recipe, typed, dref_cpu_target_at(0), &(dref_setting){0}, &phase,
                             &err) == DREF_OK)
        dref_cpu_generate(&recipe, &source, NULL, &err);
    dref_cpu_recipe_fini(&recipe);

#ifdef DREF_WITH_CUDA
    dref_cuda_program program = {0};
    dref_bytes_truncate(&source, 0);
    if (dref_cuda_program_init(&program, typed, &(dref_setting){0}, false, &err) == DREF_OK)
        dref_cuda_generate(&program, &source, &err);
    dref_cuda_program_fini(&program);
#endif
    dref_bytes_fini(&source);
}

/* ---- Interpreting ---- */

/* Exactly its size, so that ASan sees any access beyond it. */
static void *make_tensor(const dref_type *type)
{
    void *data = malloc(DREF_MAX_OF(dref_type_bytes(type), 1));
    REQUIRE(data);
    if (dref_dtype_is(type->dtype, DREF_CLASS_QUANTISED))
        return memset(data, 1, dref_type_bytes(type));

    for (int64_t i = 0; i < (int64_t)dref_type_elements(type); i++)
        dref_number_store(type->dtype, data, i,
                          dref_number_cast((dref_number){.integer = i % 3}, DREF_I64, type->dtype));
    return data;
}

static bool interpret(const dref_binding *binding)
{
    const dref_typed_task *typed = binding->typed;
    void *inputs[DREF_MAX_ARGUMENTS] = {0};
    void *outputs[DREF_MAX_ARGUMENTS] = {0};
    void *made[2 * DREF_MAX_ARGUMENTS];
    int count = 0;
    for (; count < typed->tensor_count && typed->tensors[count].role != DREF_ROLE_LET; count++) {
        const dref_tensor *tensor = &typed->tensors[count];
        made[count] = make_tensor(&binding->types[count]);
        (tensor->role == DREF_ROLE_INPUT ? inputs : outputs)[tensor->position] = made[count];
    }

    dref_error err;
    void *scratch = calloc(DREF_MAX_OF(binding->scratch_size, 1), 1);
    dref_status status = dref_interpret(binding, inputs, outputs, scratch, &err);

    /* Kernels leave out the checks that the prover calls needless. The interpreter makes all. */
    bool any_checked = false;
    for (int site = 0; site < typed->site_count; site++)
        any_checked |= binding->checked[site];
    REQUIRE(status == DREF_OK || any_checked);

    free(scratch);
    for (int i = 0; i < count; i++)
        free(made[i]);
    return status == DREF_OK;
}

static bool call(const dref_task *task, dref_view choices)
{
    dref_task_arg args[DREF_MAX_ARGUMENTS];
    size_t count = (size_t)task->syntax->input_count;
    dref_typed_task *typed;
    dref_error err;
    if (!make_args(task->syntax, choices, args) ||
        dref_typed_task_create(task, args, count, &typed, &err) != DREF_OK)
        return false;

    dref_binding *binding = NULL;
    bool is_bound = dref_binding_create(typed, args, count, 1, 2, &binding, &err) == DREF_OK;
    if (is_bound)
        generate(typed);
    bool ran = is_bound && dref_test_is_small(binding) && interpret(binding);

    dref_binding_destroy(binding);
    dref_typed_task_destroy(typed);
    return ran;
}

bool fuzz_run(dref_view input)
{
    char *text = strndup(input.data, input.size);
    REQUIRE(text);
    size_t used = DREF_MIN_OF(strlen(text) + 1, input.size);

    dref_task *task;
    dref_error err;
    bool ran = dref_task_create(text, NULL, NULL, 0, &task, &err) == DREF_OK &&
               call(task, (dref_view){input.data + used, input.size - used});

    dref_task_destroy(task);
    free(text);
    return ran;
}

void fuzz_make_seeds(fuzz_sink *take)
{
    static const char *const samples[] = {
        "task f(x: float[M, K], w: float[N, K], b: float[N]) -> (y: like(x)[M, N]) {\n"
        " y[i, j] = gelu(sum(k < K: x[i, k] * w[j, k]) + b[j])\n}",

        "task f(x: f32[M, D], g: float[D]) -> (y: f32[M, D]) {\n attr eps = 1e-5\n"
        " let s[i < M] = rsqrt(sum(d < D: x[i, d] * x[i, d]) / D + eps)\n"
        " y[i, d] = x[i, d] * s[i] * g[d]\n}",

        "task f(c: f32[H, 2 * T], r: f32[H, S], p: i64) -> (o: f32[H, 2 * T] shares c) {\n"
        " assert p + S <= 2 * T, \"full\" # or nearly\n"
        " for h < H, s < S: o[h, p + s] += r[h, s] * c[h, p + s]\n}",

        "task f(t: any[V, D], ids: int[N]) -> (y: f64[N, D], g: f32[V]) {\n"
        " y[n, d] = t[ids[n], d]\n for n < N: g[ids[n]] += 1\n}",

        "task f(q: f32[S, H * D], k: like(q)[S, H * D]) -> (y: kind[H, S]) {\n"
        " attr D = 2; attr kind = \"f16\"\n"
        " let a[h < H, i < S, j < i + 1] = sum(d < D: q[i, h * D + d] * k[j, h * D + d])\n"
        " y[h, i] = max(j < i + 1: a[h, i, j])\n}",

        "task f(x: int[N], n: int) -> (y: i64[N + 1], z: bool[]) {\n let half = N // 2\n"
        " y[i] = i > 0 and i - 1 < N ? x[(i - 1) % N] : minimum(half, -n) + worker_rank\n"
        " z[] = not any(i < N: x[argmax(j < x[i]: j)] == 1 or isnan(f32(x[i])))\n}",

        "task f(q: float[H, S, D], k: float[T, D], p: i64) -> (y: like(q)[H, S, D]) {\n"
        " y[h, i, e] = softmax_mean(j < minimum(p + i + 1, T):\n"
        "  j != i ? sum(d < D: q[h, i, d] * k[j, d]) * rsqrt(D) : -inf, k[j, e])\n}",

        "task f(x: float[M, 32], w: q4[N, 32], b: q8[32 * N]) -> (y: like(w)[M, N]) {\n"
        " y[i, j] = sum(k < 32: x[i, k] * w[j, k]) + softmax_mean(k < 2, n < N: b[n + k], n)\n}",

        "task f(x: f32[A, B]) -> (y: u8[B, A]) { y[j, i] = u8(x[i, j]) }",
    };

    for (size_t i = 0; i < DREF_COUNT(samples); i++) {
        dref_bytes seed = {0};
        dref_bytes_printf(&seed, "%s", samples[i]);
        dref_bytes_append(&seed, (const char[9]){0}, 9);
        take(dref_bytes_view(&seed));
        dref_bytes_fini(&seed);
    }
}
