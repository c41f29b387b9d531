/* What the CPU's generator says of a setting, and that its kernels keep to it. */
#include <string.h>

#include "backends/cpu/generator.h"
#include "task/attr.h"
#include "tests/unit/backends/rig.h"

#define EXACT 0

static dref_generator *open_generator(const char *set, int threads)
{
    dref_error err;
    dref_generator *generator;
    ASSERT_OK(dref_cpu_generator_create(set, threads, &generator, &err));
    return generator;
}

static dref_setting setting_of(const dref_generator *generator, const char *text)
{
    dref_error err;
    dref_setting setting;
    ASSERT_OK(dref_setting_parse(&generator->knobs, text, &setting, &err));
    return setting;
}

static bound_call bind_call(const char *what, const char *arguments)
{
    call c;
    call_init(&c, what, FILL_NONE, "%s", arguments);
    return call_bind(&c);
}

#define SQUARES "f32[512, 512]; f32[512, 512]"

static const struct {
    const char *set;
    const char *what;
    const char *arguments;
    const char *setting;
    const char *expected;
} explained[] = {
    {"avx2", "matmul", SQUARES, "",
     "contraction; 4 threads, 4 parts; tiles of 6 x 16, avx2 vectors of 8 f32\n"},
    {"avx512", "matmul", SQUARES, "tile_rows=8,tile_vectors=3,split=1,thread_parts=2",
     "contraction; 4 threads, 8 parts; tiles of 8 x 48, avx512 vectors of 16 f32\n"},
    {"avx2", "matmul", SQUARES, "plain=1",
     "map; 4 threads, 32 parts; avx2 vectors of 8 f32, some values one at a time\n"},
    {"neon", "linear", "f32[1, 64]; q4[8, 64]", "",
     "contraction; 1 thread; matrix-vector, neon vectors of 4 f32\n"},
    {"avx2", "attention", "f64[4, 512, 8]; f64[4, 512, 8]; f64[4, 512, 8]", "",
     "attention; 4 threads, 4 parts; tiles of 6 x 8, avx2 vectors of 4 f64, "
     "some values one at a time\n"},
    {"avx2", "attention", "f32[1, 1, 64]; f32[1, 8192, 64]; f32[1, 8192, 64]", "",
     "attention; 4 threads, 4 parts; matrix-vector, avx2 vectors of 8 f32\n"},
    {"avx2", "attention", "f32[32, 1, 64]; f32[1, 800, 64]; f32[1, 800, 64]", "",
     "attention; 3 threads, 3 parts; tiles of 6 x 16, avx2 vectors of 8 f32\n"},
    {"avx2", "layer_norm", "f32[2, 8]", "", "map; 1 thread; avx2 vectors of 8 f32\n"},
    {"avx2", "sin", "f32[8]", "",
     "map; 1 thread; avx2 vectors of 8 f32, some values one at a time\n"},
    {"avx2", "task t(x: f32[N]) -> (y: bool[N]) { y[i] = x[i] < x[0] }", "f32[8]", "",
     "map; 1 thread; no vectors\n"},
};

START_TEST(kernels_are_explained)
{
    dref_error err;
    dref_bytes notes = {0};
    dref_bytes text = {0};
    dref_generator *generator = open_generator(explained[_i].set, 4);
    dref_setting setting = setting_of(generator, explained[_i].setting);
    bound_call bound = bind_call(explained[_i].what, explained[_i].arguments);

    ASSERT_OK(generator->ops->explain(generator, bound.binding, &setting, &notes, &err));
    for (size_t at = 0; at < notes.size; at += sizeof(dref_kernel_note)) {
        const dref_kernel_note *note = (const dref_kernel_note *)(notes.data + at);
        dref_bytes_printf(&text, "%s; %s; %s\n", note->form, note->launch, note->units);
    }
    ck_assert_str_eq(text.data, explained[_i].expected);

    dref_bytes_fini(&text);
    dref_bytes_fini(&notes);
    bound_call_fini(&bound);
    generator->ops->destroy(generator);
}
END_TEST

static const char *const admitted[][4] = {
    {"avx2", SQUARES, "tile_rows=8", "19 registers, and avx2 has 16"},
    {"avx512", SQUARES, "tile_rows=14,tile_vectors=2", NULL},
    {"avx2", SQUARES, "depth_block=512,column_block=512", NULL},
    {"avx2", "f64[9, 9]; f64[9, 9]", "depth_block=512,column_block=512", "needs 2048 KiB"},
    {"avx2", SQUARES, "tile_rows=8,plain=1", NULL},
};

START_TEST(what_exceeds_the_hardware_is_refused)
{
    dref_error err;
    dref_phase phase;
    const char *const *row = admitted[_i];
    dref_generator *generator = open_generator(row[0], 1);
    dref_setting setting = setting_of(generator, row[2]);
    bound_call bound = bind_call("matmul", row[1]);

    dref_status status = generator->ops->admit(generator, bound.binding, &setting, &phase, &err);
    if (row[3]) {
        ASSERT_FAILS(status, DREF_LIMIT_EXCEEDED, row[3]);
        ck_assert_int_eq(phase, DREF_PHASE_LIMITS);
    } else {
        ASSERT_OK(status);
    }
    bound_call_fini(&bound);
    generator->ops->destroy(generator);
}
END_TEST

static void check_pinned(rig *r, const char *what, const char *schedule, double tolerance,
                         const char *arguments)
{
    dref_attr pin = {DREF_SCHEDULE_PIN, {DREF_KIND_STRING, .string = schedule}};
    call c;
    call_init(&c, what, FILL_TAME, "%s", arguments);
    c.attrs = &pin;
    c.attr_count = 1;
    ck_assert_int_eq(rig_compare(r, &c, tolerance), DREF_OK);
    call_fini(&c);
}

START_TEST(settings_that_only_steer_a_launch_share_a_binary)
{
    static const char *const schedules[] = {
        "depth_block=64,column_block=64,row_block=64,split=1",
        "depth_block=512,column_block=512,split=2,thread_parts=32",
        "depth_block=192,column_block=1024,row_block=2048",
    };
    rig r = rig_open(-1, 3);
    for (size_t i = 0; i < DREF_COUNT(schedules); i++) {
        check_pinned(&r, "matmul", schedules[i], EXACT, "f32[70, 530]; f32[530, 70]");
        check_pinned(&r, "matmul", schedules[i], EXACT, "f32[5, 200]; f32[200, 1100]");
    }
    ck_assert_uint_eq(r.backend->compiles, 1);
    rig_close(&r);
}
END_TEST

/* Guarded memory ends on a page, so only rows of whole vectors start on one. */
START_TEST(stores_past_the_caches_agree)
{
    rig r = rig_open(-1, 2);
    check_pinned(&r, "rms_norm", "stores=2", 1e-6, "f32[300, 1024]");
    check_pinned(&r, "rms_norm", "stores=2", 1e-6, "f32[300, 1027]");
    check_pinned(&r, "abs", "stores=2", EXACT, "f64[300000]");
    check_pinned(&r, "abs", "stores=2", EXACT, "f64[300001]");
    rig_close(&r);
}
END_TEST

/* Only a host with AVX-512 can run its instructions, but any x86-64 can assemble them. */
START_TEST(the_widest_instructions_assemble)
{
#ifdef __x86_64__
    dref_error err;
    dref_generator *generator = open_generator("avx512", 1);
    bound_call bound = bind_call("attention", "f32[9, 32]; q4[9, 32]; q8[9, 32]");
    ASSERT_OK(generator->ops->build(generator, bound.typed, &(dref_setting){0}, &err));
    bound_call_fini(&bound);
    generator->ops->destroy(generator);
#endif
}
END_TEST

START_TEST(an_unknown_instruction_set_is_refused)
{
    dref_error err;
    dref_generator *generator;
    ASSERT_FAILS(dref_cpu_generator_create("sse9", 1, &generator, &err), DREF_INVALID_ARGUMENT,
                 "avx512, avx2, neon or generic");
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("CPU generator", &tests);
    tcase_add_loop_test(tests, kernels_are_explained, 0, DREF_COUNT(explained));
    tcase_add_loop_test(tests, what_exceeds_the_hardware_is_refused, 0, DREF_COUNT(admitted));
    tcase_add_test(tests, settings_that_only_steer_a_launch_share_a_binary);
    tcase_add_test(tests, stores_past_the_caches_agree);
    tcase_add_test(tests, the_widest_instructions_assemble);
    tcase_add_test(tests, an_unknown_instruction_set_is_refused);
    return suite;
}
