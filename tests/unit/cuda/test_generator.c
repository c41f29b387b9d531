/* What the generator refuses, proposes, explains and builds. Most of it needs no card. */
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/copy.h"
#include "backends/cuda/generator.h"
#include "backends/cuda/knobs.h"
#include "tests/unit/cuda/card.h"

#define KNOB(name) (UINT32_C(1) << DREF_CUDA_KNOB_##name)
#define TEAM_KNOBS (KNOB(BLOCK_THREADS) | KNOB(TEAM_THREADS) | KNOB(VECTOR_WIDTH))
#define FMA_KNOBS (DREF_CUDA_TILE_KNOBS & ~KNOB(TENSOR_CORES))

#define HALVES "bf16[1024, 768]; bf16[3072, 768]"
#define PREFILL "bf16[12, 2048, 64]; bf16[12, 2048, 64]; bf16[12, 2048, 64]"
#define DECODE "bf16[32, 1, 128]; bf16[8, 4096, 128]; bf16[8, 4096, 128]; 4095"

typedef struct desk {
    dref_generator *generator;
    bound_call call;
    dref_setting setting;
} desk;

static desk desk_open(int arch, const char *what, const char *arguments, const char *setting)
{
    dref_error err;
    desk d;
    call c;
    call_init(&c, what, FILL_NONE, "%s", arguments);
    d.call = call_bind(&c);
    ASSERT_OK(dref_cuda_generator_create(arch, &d.generator, &err));
    ASSERT_OK(dref_setting_parse(&d.generator->knobs, setting, &d.setting, &err));
    return d;
}

static void desk_close(desk *d)
{
    d->generator->ops->destroy(d->generator);
    bound_call_fini(&d->call);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}

/* ---- Admitting ---- */

static const struct {
    int arch;
    dref_phase phase;
    const char *arguments; /* of linear */
    const char *setting;
    const char *message; /* or NULL, if it is admitted */
} verdicts[] = {
    {90, DREF_PHASE_TRANSFORM, HALVES, "cublaslt=2,tile_rows=32", "only one of"},
    {90, DREF_PHASE_TRANSFORM, HALVES, "plain=1,tensor_cores=1", "only one of"},
    {90, DREF_PHASE_TRANSFORM, HALVES, "tile_rows=16,thread_rows=8", "thread_rows=4 at most"},
    {90, DREF_PHASE_TRANSFORM, HALVES, "tensor_cores=1,tile_depth=8", "tile_depth=16 at least"},
    {75, DREF_PHASE_LIMITS, HALVES, "tensor_cores=1", "needs sm_80"},
    {80, DREF_PHASE_LIMITS, HALVES, "tensor_cores=1", NULL},
    {90, DREF_PHASE_LIMITS, "f64[9, 9]; f64[9, 9]", "tile_rows=128,tile_columns=128,tile_depth=32",
     "registers in each of 1024 threads, which have 64"},
    {75, DREF_PHASE_LIMITS, "f64[9, 9]; f64[9, 9]",
     "tile_rows=128,tile_columns=128,tile_depth=32,thread_rows=16", "a block has 65536"},
    {80, DREF_PHASE_LIMITS, "f64[9, 9]; f64[9, 9]",
     "tile_rows=128,tile_columns=128,tile_depth=32,thread_rows=16", NULL},
};

START_TEST(a_setting_is_refused_in_its_phase)
{
    dref_error err;
    dref_phase phase;
    desk d = desk_open(verdicts[_i].arch, "linear", verdicts[_i].arguments, verdicts[_i].setting);
    dref_status status =
        d.generator->ops->admit(d.generator, d.call.binding, &d.setting, &phase, &err);

    if (verdicts[_i].message) {
        bool exceeds = verdicts[_i].phase == DREF_PHASE_LIMITS;
        ASSERT_FAILS(status, exceeds ? DREF_LIMIT_EXCEEDED : DREF_UNSUPPORTED,
                     verdicts[_i].message);
        ck_assert_int_eq(phase, verdicts[_i].phase);
    } else {
        ASSERT_OK(status);
    }
    desk_close(&d);
}
END_TEST

/* ---- Searching ---- */

static const struct {
    const char *what;
    const char *arguments;
    uint32_t knobs;
    int seed_count;
} spaces[] = {
    {"gelu", "f32[4096]", KNOB(BLOCK_THREADS) | KNOB(VECTOR_WIDTH), 0},
    {"gelu", "f32[0]", 0, 0},
    {"softmax", "f32[4096, 1024]", TEAM_KNOBS, 2},
    {"linear", HALVES, KNOB(CUBLASLT) | DREF_CUDA_TILE_KNOBS, 6},
    {"linear", "f32[1024, 768]; q8[3072, 768]", FMA_KNOBS, 3},
    {"linear", "f32[1, 768]; q8[3072, 768]", TEAM_KNOBS | KNOB(TEAM_COLUMNS), 2},
    {"attention", PREFILL, FMA_KNOBS, 3},
};

START_TEST(a_search_has_the_knobs_that_matter)
{
    dref_error err;
    dref_search_space space;
    desk d = desk_open(90, spaces[_i].what, spaces[_i].arguments, "");
    ASSERT_OK(d.generator->ops->search_space(d.generator, d.call.binding, &space, &err));
    ck_assert_uint_eq(space.knobs, spaces[_i].knobs);
    ck_assert_int_eq(space.seed_count, spaces[_i].seed_count);
    desk_close(&d);
}
END_TEST

/* ---- Explaining ---- */

#define FUSED                                                                                      \
    "task t(x: f32[M, K], w: float[N, K], b: f32[N]) -> (y: f32[N, M]) {\n"                        \
    "    let scaled[i < M, k < K] = x[i, k] * 0.5\n"                                               \
    "    let product[i < M, j < N] = sum(k < K: scaled[i, k] * w[j, k])\n"                         \
    "    let active[i < M, j < N] = gelu(product[i, j] + b[j])\n"                                  \
    "    y[j, i] = active[i, j]\n}"
#define FMA_TILES "vectors of 4, tiles of 64 x 64 x 16, f32 FMA\n"

static const char *const explanations[][4] = {
    {"gelu", "bf16[16384]", "", "map: grid 8, block 256: vectors of 8\n"},
    {"gelu", "bf16[16384]", "block_threads=64,vector_width=4",
     "map: grid 64, block 64: vectors of 4\n"},
    {"gelu", "bf16[16384]", "plain=1", "map: grid 64, block 256: single elements\n"},
    {"softmax", "f32[4096, 1024]", "team_threads=128",
     "reduction: grid 2048, block 256: vectors of 4, teams of 128\n"},
    {"linear", HALVES, "cublaslt=2", "contraction: the library's grid: cuBLASLt, algorithm 2\n"},
    {"linear", HALVES, "tile_rows=64", "contraction: grid 768, block 128: " FMA_TILES},
    {"linear", HALVES, "tensor_cores=1,tile_rows=128",
     "contraction: grid 384, block 256: vectors of 4, tiles of 128 x 64 x 16, bf16 on tensor cores "
     "(mma.sync)\n"},
    {"linear", "f32[1024, 768]; bf16[3072, 768]", "tensor_cores=1",
     "contraction: grid 768, block 128: " FMA_TILES},
    {FUSED, "f32[1024, 768]; f32[3072, 768]; f32[3072]", "",
     "contraction: grid 768, block 128: " FMA_TILES},
    {FUSED, "f32[1024, 768]; q4[3072, 768]; f32[3072]", "",
     "contraction: grid 768, block 128: " FMA_TILES},
    {"conv2d", "f32[1, 64, 58, 58]; f32[64, 64, 3, 3]", "",
     "contraction: grid 56, block 128: single elements, tiles of 64 x 64 x 16, f32 FMA\n"},
    {"attention", PREFILL, "", "attention: grid 384, block 256: " FMA_TILES},
    {"attention", DECODE, "",
     "attention: grid 512, block 256: vectors of 8, teams of 16, in 16 parts\n"
     "attention: grid 32, block 256: finishes the sums of the launch before\n"},
};

START_TEST(each_launch_is_explained)
{
    dref_error err;
    dref_bytes notes = {0};
    dref_bytes text = {0};
    dref_bytes source = {0};
    desk d = desk_open(90, explanations[_i][0], explanations[_i][1], explanations[_i][2]);
    const dref_generator_ops *ops = d.generator->ops;
    ASSERT_OK(ops->explain(d.generator, d.call.binding, &d.setting, &notes, &err));
    ASSERT_OK(ops->emit(d.generator, d.call.binding->typed, &d.setting, &source, &err));

    const dref_kernel_note *note = (const dref_kernel_note *)notes.data;
    for (size_t i = 0; i < notes.size / sizeof *note; i++)
        dref_bytes_printf(&text, "%s: %s: %s\n", note[i].form, note[i].launch, note[i].units);
    ck_assert_str_eq(text.data, explanations[_i][3]);
    ck_assert(!strstr(text.data, "mma.sync") == !strstr(source.data, "typedef mma_tile"));

    dref_bytes_fini(&source);
    dref_bytes_fini(&text);
    dref_bytes_fini(&notes);
    desk_close(&d);
}
END_TEST

START_TEST(every_allocation_of_an_explanation_may_fail)
{
    desk d = desk_open(90, "attention", DECODE, "");
    long live = dref_test_live_allocations();

    for (unsigned nth = 1;; nth++) {
        dref_error err;
        dref_bytes notes = {0};
        dref_test_fail_allocation(nth);
        dref_status status =
            d.generator->ops->explain(d.generator, d.call.binding, &d.setting, &notes, &err);
        bool injected = dref_test_allocation_failed();
        dref_test_fail_allocation(0);

        dref_bytes_fini(&notes);
        ck_assert_int_eq(status, injected ? DREF_OUT_OF_MEMORY : DREF_OK);
        ck_assert_int_eq(dref_test_live_allocations(), live);
        if (!injected)
            break;
    }
    desk_close(&d);
}
END_TEST

/* ---- Building and compiling ---- */

/* With a shift of 1, a launch cannot prove the guarded subscript, and needs the form that checks
 * it. */
START_TEST(a_build_leaves_a_card_nothing_to_compile)
{
    const char *text = "task t(x: f32[N], s: i64) -> (y: f32[N]) { y[i] = s < 9 ? x[i + s] : 0 }";
    dref_error err;
    setenv("DREF_CACHE_DIR", rig_make_folder(), 1);
    dref_backend *probe = card_open("cuda:0");
    int arch = dref_cuda_device_of(probe)->limits.arch;
    card_close(probe);

    desk d = desk_open(arch, text, "f32[40]; 0", "");
    ASSERT_OK(d.generator->ops->build(d.generator, d.call.typed, &d.setting, &err));
    desk_close(&d);

    rig r = rig_open_chosen(0, 1);
    for (int shift = 0; shift <= 1; shift++) {
        call c;
        call_init(&c, text, FILL_TAME, "f32[40]; %d", shift);
        ck_assert_int_eq(rig_compare(&r, &c, 0), shift ? DREF_OUT_OF_RANGE : DREF_OK);
        call_fini(&c);
    }
    ASSERT_OK(dref_cuda_copier_prepare(dref_cuda_device_of(r.backend), &err));
    ck_assert_uint_eq(r.backend->compiles, 0);
    rig_close(&r);
}
END_TEST

static const struct {
    const char *setting;
    const char *rules;
    dref_phase phase;
} failures[] = {
    {"tile_rows=16,thread_rows=16", NULL, DREF_PHASE_TRANSFORM},
    {"tile_rows=128,tile_columns=128,tile_depth=32", NULL, DREF_PHASE_LIMITS},
    {"plain=1", "nvrtcCompileProgram:1:6", DREF_PHASE_COMPILE},
    {"plain=1", "cuModuleLoadData:1:2", DREF_PHASE_LINK},
    {"plain=1", "cuModuleGetFunction:1:500", DREF_PHASE_LINK},
};

START_TEST(a_compile_says_how_far_it_came)
{
    if (failures[_i].rules && !dref_test_on_fakes("fail a call"))
        return;

    dref_error err;
    dref_phase phase;
    dref_kernel *kernel;
    setenv("DREF_CACHE_DIR", rig_make_folder(), 1);
    desk d = desk_open(90, "linear", "f64[9, 9]; f64[9, 9]", failures[_i].setting);
    dref_backend *backend = card_open("cuda:0");

    dref_test_fake_fail(failures[_i].rules);
    ck_assert(backend->ops->compile(backend, d.call.typed, &d.setting, &kernel, &phase, &err));
    ck_assert_int_eq(phase, failures[_i].phase);
    ck_assert(!backend->poisoned);
    dref_backend_destroy(backend);
    desk_close(&d);
}
END_TEST

/* Only the partial means of a decode, which do not grow with the cache. */
START_TEST(attention_keeps_no_scores)
{
    static const char *const calls[] = {
        PREFILL, "bf16[32, 1, 128]; bf16[8, 1048576, 128]; bf16[8, 1048576, 128]; 1048575"};
    dref_error err;
    const dref_plan *plan;
    call c;
    call_init(&c, "attention", FILL_NONE, "%s", calls[_i]);
    rig r = rig_open_chosen(1, 1);
    ASSERT_OK(rig_plan(&r, &c, &plan, &err));
    ck_assert_uint_le(plan->scratch_size, _i == 0 ? 0 : 4 << 20);
    rig_close(&r);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("cuda generator", &tests);
    tcase_add_loop_test(tests, a_setting_is_refused_in_its_phase, 0, DREF_COUNT(verdicts));
    tcase_add_loop_test(tests, a_search_has_the_knobs_that_matter, 0, DREF_COUNT(spaces));
    tcase_add_loop_test(tests, each_launch_is_explained, 0, DREF_COUNT(explanations));
    tcase_add_test(tests, every_allocation_of_an_explanation_may_fail);
    tcase_add_test(tests, a_build_leaves_a_card_nothing_to_compile);
    tcase_add_loop_test(tests, a_compile_says_how_far_it_came, 0, DREF_COUNT(failures));
    tcase_add_loop_test(tests, attention_keeps_no_scores, 0, 2);
    return suite;
}
