/* Which schedule a call gets, and the tuner on the CPU backend, whose entries these tests wrap in
 * order to watch and to break them. Each test has an empty cache. */
#include <stdlib.h>
#include <string.h>

#include "backends/tune/ledger.h"
#include "backends/tune/tune.h"
#include "common/text.h"
#include "common/type.h"
#include "task/attr.h"
#include "task/interpreter.h"
#include "tests/unit/backends/rig.h"

#define TRIPLE "task triple(x: f32[N]) -> (y: f32[N]) { y[i] = 3 * x[i] }"

static const dref_setting plain = {.values[DREF_KNOB_PLAIN] = 1};
static const dref_setting usual;

static rig r;
static call c;
static dref_error err;
static dref_tune_report report;

/* ---- The wrapped backend ---- */

static const dref_backend_ops *real;
static dref_backend_ops wrapped;

static struct {
    const dref_setting *unbuildable; /* or NULL */
    bool nothing_builds;
    bool launches_fail;
    int spoiled_from; /* the first launch whose last element is wrong, from 1; or 0 */

    int launches;
    dref_setting latest; /* that was compiled */
} script;

static dref_status compile(dref_backend *backend, const dref_typed_task *task,
                           const dref_setting *setting, dref_kernel **out_kernel,
                           dref_phase *out_phase, dref_error *failure)
{
    *out_phase = DREF_PHASE_COMPILE;
    if (script.nothing_builds ||
        (script.unbuildable && dref_setting_equal(setting, script.unbuildable) &&
         strcmp(task->name, "probe") != 0))
        return dref_fail(failure, DREF_COMPILE_FAILED, "no build of %d",
                         setting->values[DREF_KNOB_PLAIN]);

    script.latest = *setting;
    return real->compile(backend, task, setting, out_kernel, out_phase, failure);
}

static dref_status launch(dref_backend *backend, dref_kernel *kernel, const dref_binding *binding,
                          const dref_launch_memory *memory, dref_error *failure)
{
    if (script.launches_fail)
        return dref_fail(failure, DREF_KERNEL_FAILED, "no launch");

    DREF_TRY(real->launch(backend, kernel, binding, memory, failure));
    if (++script.launches >= script.spoiled_from && script.spoiled_from) {
        size_t count = dref_type_elements(&binding->types[binding->typed->first_output]);
        ((float *)memory->outputs[0])[count - 1] += 100;
    }
    return DREF_OK;
}

/* The default, and the plain schedule as a seed. */
static dref_status search_space(dref_generator *generator, const dref_binding *binding,
                                dref_search_space *out_space, dref_error *failure)
{
    (void)generator;
    (void)binding;
    (void)failure;
    *out_space = (dref_search_space){.seed_count = 1, .seeds = {plain}};
    return DREF_OK;
}

static void open_worker(void)
{
    static dref_generator_ops generator;
    r = rig_open(-1, 1);
    real = r.backend->ops;
    wrapped = *real;
    wrapped.compile = compile;
    wrapped.launch = launch;
    r.backend->ops = &wrapped;

    generator = *r.backend->generator->ops;
    generator.search_space = search_space;
    r.backend->generator->ops = &generator;
}

static void set_up(void)
{
    setenv("DREF_CACHE_DIR", rig_make_folder(), 1);
    memset(&script, 0, sizeof script);
    open_worker();
    call_init(&c, TRIPLE, FILL_TAME, "f32[40]");
}

static void tear_down(void)
{
    call_fini(&c);
    rig_close(&r);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}

/* ---- Tuning it ---- */

static struct {
    void *memory;
    size_t size;
} slots[DREF_FORK_SLOTS];

static void clear_slot(int slot)
{
    if (slots[slot].memory)
        guarded_release(slots[slot].memory, slots[slot].size);
    slots[slot].memory = NULL;
}

static dref_status put(void *context, int slot, size_t size, dref_memory **out_memory,
                       dref_error *failure)
{
    (void)context;
    (void)failure;
    clear_slot(slot);
    slots[slot].size = size;
    *out_memory = slots[slot].memory = guarded_alloc(size);
    return DREF_OK;
}

static void drop(void *context)
{
    (void)context;
    for (int slot = 0; slot < DREF_FORK_SLOTS; slot++)
        clear_slot(slot);
}

static dref_plan_request request(void)
{
    dref_plan_request made = {.args = c.args, .arg_count = c.arg_count, .num_workers = 1};
    if (!strchr(c.what, '(')) {
        made.builtin = c.what;
        made.attrs = c.attrs;
        made.attr_count = c.attr_count;
    } else if (!r.function) {
        ASSERT_OK(dref_function_create(r.library, c.what, NULL, c.attrs, c.attr_count, &r.function,
                                       &err));
    }
    made.function = r.function;
    return made;
}

static dref_status tune(uint64_t again)
{
    dref_plan_request made = request();
    dref_tune_options options = {.again = again, .budget_ns = 1000 * DREF_SECOND};
    return dref_library_tune(r.library, &made, (dref_memory *const *)c.data,
                             (dref_fork){put, drop, NULL}, &options, &report, &err);
}

static dref_status plan(const dref_plan **out_plan)
{
    dref_plan_request made = request();
    return dref_library_plan(r.library, &made, out_plan, &err);
}

static bool wants_tuning(void)
{
    const dref_plan *made;
    ASSERT_OK(plan(&made));
    return made->wants_tuning;
}

static const char *chooser(void)
{
    dref_plan_request made = request();
    dref_binding *binding;
    dref_choice choice;
    ASSERT_OK(dref_library_bind(r.library, &made, &binding, &choice, &err));
    dref_binding_destroy(binding);
    return dref_chooser_name(choice.chooser);
}

/* As another process would, whose search `setting` had won. */
static void cache_winner(dref_setting setting)
{
    dref_cache cache;
    dref_winner_slot slot;
    bound_call bound = call_bind(&c);
    dref_cache_init(&cache);
    ASSERT_OK(dref_winner_slot_init(&slot, &cache, dref_backend_identity(r.backend), bound.binding,
                                    &err));
    dref_winner_slot_write(&slot, &(dref_winner){.setting = setting, .complete = true});
    dref_winner_slot_fini(&slot);
    bound_call_fini(&bound);
}

static void pin(const char *schedule)
{
    static dref_attr attr;
    attr = (dref_attr){DREF_SCHEDULE_PIN, {DREF_KIND_STRING, .string = schedule}};
    c.attrs = &attr;
    c.attr_count = 1;
}

static void restart(void)
{
    rig_close(&r);
    open_worker();
}

/* ---- Who chose ---- */

START_TEST(a_cached_winner_is_used_in_its_bucket_and_costs_a_repeated_call_nothing)
{
    cache_winner(plain);
    ck_assert(!wants_tuning());
    ck_assert(dref_setting_equal(&script.latest, &plain));

    long allocations = dref_test_total_allocations();
    ck_assert(!wants_tuning());
    ck_assert_int_eq(dref_test_total_allocations(), allocations);

    for (int64_t size = 33; size <= 128; size++) {
        c.args[0].type.shape[0] = size;
        ck_assert_str_eq(chooser(), size <= 64 ? "tuned" : "default");
    }
    c.args[0].type.shape[0] = 40;
}
END_TEST

START_TEST(a_running_worker_takes_up_what_another_process_has_tuned)
{
    dref_ledger *ledger = dref_library_ledger(r.library);
    ck_assert(!wants_tuning());

    /* Between reviews, no file is read. */
    ledger->review_ns = INT64_MAX;
    cache_winner(plain);
    ck_assert(!wants_tuning());
    ck_assert_str_eq(chooser(), "default");

    ledger->review_ns = 0;
    ck_assert(!wants_tuning());
    ck_assert(dref_setting_equal(&script.latest, &plain));

    dref_setting better;
    ASSERT_OK(dref_setting_parse(&r.backend->generator->knobs, "thread_parts=2", &better, &err));
    cache_winner(better);
    ledger->review_ns = 0;
    ck_assert(!wants_tuning());
    ck_assert(dref_setting_equal(&script.latest, &better));
}
END_TEST

START_TEST(without_a_compiler_a_winner_that_lacks_its_binary_gives_way_to_the_default)
{
    call_fini(&c);
    call_init(&c, "matmul", FILL_TAME, "f32[24, 24]; f32[24, 24]");
    ck_assert(!wants_tuning());
    cache_winner(plain);

    char path[8192];
    dref_text_format(path, sizeof path, "%s", getenv("PATH"));
    setenv("PATH", "/nowhere", 1);
    unsetenv("DREF_CC");
    restart();
    setenv("PATH", path, 1);

    ck_assert_str_eq(chooser(), "tuned");
    ck_assert(!wants_tuning());
    ck_assert_str_eq(chooser(), "default");
    ck_assert_int_eq(rig_compare(&r, &c, 0), DREF_OK);
}
END_TEST

START_TEST(a_cached_winner_that_fails_is_tuned_again)
{
    cache_winner(plain);
    if (_i == 0) {
        script.unbuildable = &plain;
    } else {
        const dref_plan *made;
        ASSERT_OK(plan(&made));
        script.launches_fail = true;
        ASSERT_FAILS(dref_plan_launch(made, NULL, &err), DREF_KERNEL_FAILED, "no launch");
        script.launches_fail = false;
    }
    ck_assert(wants_tuning());
    ck_assert_str_eq(chooser(), "default");

    ASSERT_OK(tune(0));
    ck_assert(!report.from_cache && !wants_tuning());
    ck_assert_str_eq(chooser(), "tuned");
}
END_TEST

START_TEST(a_default_that_fails_falls_back_to_the_plain_schedule)
{
    const dref_plan *made;
    script.nothing_builds = true;
    ASSERT_FAILS(plan(&made), DREF_COMPILE_FAILED, "no build of 0");
    ck_assert_str_eq(chooser(), "default");

    script.nothing_builds = false;
    script.unbuildable = &usual;
    ASSERT_OK(plan(&made));
    ck_assert_str_eq(chooser(), "fallback");
    ck_assert(dref_setting_equal(&script.latest, &plain));
}
END_TEST

START_TEST(a_default_that_fails_in_two_launches_running_gives_way)
{
    static const bool fails[] = {true, false, true, true};
    for (size_t i = 0; i < DREF_COUNT(fails); i++) {
        result got;
        ck_assert(dref_setting_equal(&script.latest, &usual));
        script.launches_fail = fails[i];
        ck_assert_int_eq(rig_run(&r, &c, &got, &err), fails[i] ? DREF_KERNEL_FAILED : DREF_OK);
        result_fini(&got);
    }

    result got;
    script.launches_fail = false;
    ASSERT_OK(rig_run(&r, &c, &got, &err));
    ck_assert_float_eq(((float *)got.data[0])[1], 3 * ((float *)c.data[0])[1]);
    result_fini(&got);
    ck_assert(dref_setting_equal(&script.latest, &plain));
}
END_TEST

START_TEST(a_pin_overrides_the_cache_and_its_failure_is_an_error)
{
    const dref_plan *made;
    cache_winner(plain);
    c.what = _i ? "relu" : TRIPLE;
    pin("default");
    script.unbuildable = &usual;
    ASSERT_FAILS(plan(&made), DREF_COMPILE_FAILED,
                 "the pinned schedule 'default' fails in phase compile");
    ck_assert_str_eq(chooser(), "pinned");
    ASSERT_FAILS(tune(0), DREF_INVALID_ARGUMENT, "pinned");

    restart();
    pin("speed=11");
    ASSERT_FAILS(plan(&made), DREF_INVALID_ARGUMENT,
                 "the pinned schedule: there is no knob 'speed'");
}
END_TEST

START_TEST(a_first_use_asks_for_one_search_even_if_that_fails)
{
    dref_library_tune_first_use(r.library);
    ck_assert(wants_tuning());
    script.launches_fail = _i;
    ck_assert_int_eq(tune(0), _i ? DREF_KERNEL_FAILED : DREF_OK);
    ck_assert(!wants_tuning());

    restart();
    dref_library_tune_first_use(r.library);
    ck_assert(wants_tuning() == _i);
    ck_assert_uint_eq(r.backend->compiles, 0);
}
END_TEST

/* ---- The driver ---- */

START_TEST(a_probe_tells_a_broken_toolchain_from_a_broken_candidate)
{
    script.unbuildable = &plain;
    ASSERT_OK(tune(1));
    ck_assert_int_eq(report.candidates[1].outcome, DREF_OUTCOME_FAILED);

    script.nothing_builds = true;
    ASSERT_FAILS(tune(2), DREF_COMPILE_FAILED, "no build of 0");
    ck_assert_int_eq(report.count, 1);
}
END_TEST

START_TEST(a_call_too_large_to_interpret_is_checked_too)
{
    call_fini(&c);
    call_init(&c, "linear", FILL_TAME, "f32[100, 200]; f32[150, 200]");
    script.spoiled_from = 1;
    ASSERT_FAILS(tune(0), DREF_MISMATCH, "element 14999 of");

    script.spoiled_from = script.launches + 2;
    ASSERT_OK(tune(0));
    ck_assert_int_eq(report.candidates[1].outcome, DREF_OUTCOME_WRONG);
}
END_TEST

/* `drawn` is whether the interpreter can sample it at all. */
START_TEST(a_sample_has_the_elements_of_the_whole)
{
    static const struct {
        const char *what;
        const char *arguments;
        bool drawn;
    } cases[] = {
        {"softmax", "f32[30, 20]", true},
        {"layer_norm", "f32[30, 20]", true},
        {"task t(x: f32[M, M]) -> (y: f32[M, M]) {\n"
         "    let s[i < M, j < i + 1] = sum(k < M: x[i, k] * x[j, k])\n"
         "    for i < M, j < M: y[j, i] = s[i, j] + s[j, i]\n}",
         "f32[24, 24]", true},
        {"task t(x: f32[N]) -> (y: f32[N] shares x) { y[i] = x[i] + 1 }", "f32[600]", true},
        {"task t(x: f32[N]) -> (y: f32[2]) { for i < N: y[i % 2] += x[i] }", "f32[600]", false},
    };
    enum {
        ELEMENTS = 600,
        STEPS = 5000
    };
    call_fini(&c);
    call_init(&c, cases[_i].what, FILL_TAME, "%s", cases[_i].arguments);
    bound_call bound = call_bind(&c);
    void *scratch = guarded_alloc(bound.binding->scratch_size);

    float whole[ELEMENTS] = {0}, sample[ELEMENTS] = {0};
    uint8_t known[ELEMENTS] = {0};
    memcpy(whole, c.data[0], dref_type_bytes(&c.args[0].type));
    memcpy(sample, whole, sizeof sample);
    ASSERT_OK(dref_interpret_sample(bound.binding, c.data, (void *[]){sample}, scratch, STEPS,
                                    (uint8_t *[]){known}, &err));
    ASSERT_OK(dref_interpret(bound.binding, c.data, (void *[]){whole}, scratch, &err));

    int count = 0;
    for (int i = 0; i < ELEMENTS; i++) {
        count += known[i];
        ck_assert(!known[i] || sample[i] == whole[i]);
    }
    ck_assert(cases[_i].drawn ? count > 5 && count < ELEMENTS : count == 0);
    ASSERT_FAILS(
        dref_interpret_within(bound.binding, c.data, (void *[]){whole}, scratch, 100, &err),
        DREF_TIMEOUT, "too large");

    guarded_release(scratch, bound.binding->scratch_size);
    bound_call_fini(&bound);
}
END_TEST

START_TEST(every_allocation_may_fail)
{
    for (unsigned nth = 1;; nth++) {
        restart();
        dref_plan_request made = request();
        dref_tune_options options = {.again = nth, .budget_ns = 1};
        dref_test_fail_allocation(nth);
        dref_status status =
            dref_library_tune(r.library, &made, (dref_memory *const *)c.data,
                              (dref_fork){put, drop, NULL}, &options, &report, &err);
        bool injected = dref_test_allocation_failed();
        dref_test_fail_allocation(0);

        ck_assert(status == DREF_OK || (injected && status == DREF_OUT_OF_MEMORY));
        ck_assert(status != DREF_OK || report.winner == 0);
        if (!injected)
            break;
    }
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("choices", &tests);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_cached_winner_is_used_in_its_bucket_and_costs_a_repeated_call_nothing);
    tcase_add_test(tests, a_running_worker_takes_up_what_another_process_has_tuned);
    tcase_add_test(tests,
                   without_a_compiler_a_winner_that_lacks_its_binary_gives_way_to_the_default);
    tcase_add_loop_test(tests, a_cached_winner_that_fails_is_tuned_again, 0, 2);
    tcase_add_test(tests, a_default_that_fails_falls_back_to_the_plain_schedule);
    tcase_add_test(tests, a_default_that_fails_in_two_launches_running_gives_way);
    tcase_add_loop_test(tests, a_pin_overrides_the_cache_and_its_failure_is_an_error, 0, 2);
    tcase_add_loop_test(tests, a_first_use_asks_for_one_search_even_if_that_fails, 0, 2);
    tcase_add_test(tests, a_probe_tells_a_broken_toolchain_from_a_broken_candidate);
    tcase_add_test(tests, a_call_too_large_to_interpret_is_checked_too);
    tcase_add_loop_test(tests, a_sample_has_the_elements_of_the_whole, 0, 5);
    tcase_add_test(tests, every_allocation_may_fail);
    return suite;
}
