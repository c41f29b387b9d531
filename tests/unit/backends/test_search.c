/* The search and its winners, on the scripted driver. Each test has an empty cache. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/backends/scripted_driver.h"

#define TRIPLE "task triple(x: f32[N]) -> (y: f32[N]) { y[i] = 3 * x[i] }"
#define BUMP "task bump(x: f32[N]) -> (y: f32[N] shares x) { y[i] = x[i] + 1 }"
#define BEST "a=2,b=3"

static scripted_driver driver;
static dref_cache cache;
static dref_tune_options options;
static dref_tune_report report;
static dref_error err;

static void set_up(void)
{
    setenv("DREF_CACHE_DIR", rig_make_folder(), 1);
    dref_cache_init(&cache);
    options = (dref_tune_options){0};
    scripted_driver_init(&driver, TRIPLE, "f32[40]");
}

static void tear_down(void)
{
    scripted_driver_fini(&driver);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}

/* As a restarted worker would be. */
static void start_over(const char *task, const char *arguments)
{
    scripted_driver_fini(&driver);
    scripted_driver_init(&driver, task, arguments);
}

static dref_status tune(void)
{
    return dref_driver_tune(&driver.base, &cache, &options, &report, &err);
}

/* The report's row for a setting, or NULL. */
static const dref_candidate *row(const char *setting)
{
    for (int i = 0; i < report.count; i++) {
        const dref_candidate *candidate = &report.candidates[i];
        if (strcmp(dref_setting_format(&report.knobs, &candidate->setting).text, setting) == 0)
            return candidate;
    }
    return NULL;
}

static void assert_outcome(const char *setting, const char *outcome)
{
    ck_assert_msg(row(setting), "'%s' is not in the report", setting);
    ck_assert_str_eq(dref_outcome_name(row(setting)->outcome), outcome);
}

static void assert_tunes_to(const char *setting)
{
    ASSERT_OK(tune());
    dref_setting_text winner =
        dref_setting_format(&report.knobs, &report.candidates[report.winner].setting);
    ck_assert_str_eq(winner.text, setting);
    assert_outcome(setting, "won");
}

typedef struct listing {
    int count;
    char latest[1024];
} listing;

static void list_entry(void *context, const dref_cache_entry *entry)
{
    listing *list = context;
    list->count++;
    snprintf(list->latest, sizeof list->latest, "%s|%s|%s", entry->kind, entry->target,
             entry->about);
}

static listing list_cache(void)
{
    listing list = {0};
    ASSERT_OK(dref_cache_list(&cache, list_entry, &list, &err));
    return list;
}

/* ---- Settings ---- */

START_TEST(a_setting_is_read_and_written_as_text)
{
    static const char *const good[][2] = {
        {"", "default"}, {" default ", "default"}, {"a=0", "default"}, {" b = 3 , a=4", "a=4,b=3"}};
    static const char *const bad[][2] = {
        {"c=1", "there is no knob 'c'; this device has plain, a, b, idle"},
        {"a=3", "knob 'a' cannot be '3'; it takes 1, 2, 4"},
        {"a=", "cannot be ''"},
        {"a=1,a=2", "given twice"},
        {"a=1,", "has no '='"},
        {"plain", "'plain' has no '='"},
    };
    const dref_knobs *knobs = &driver.generator.knobs;
    dref_setting setting;
    for (size_t i = 0; i < DREF_COUNT(good); i++) {
        ASSERT_OK(dref_setting_parse(knobs, good[i][0], &setting, &err));
        dref_setting_text text = dref_setting_format(knobs, &setting);
        ck_assert_str_eq(text.text, good[i][1]);
    }
    for (size_t i = 0; i < DREF_COUNT(bad); i++)
        ASSERT_FAILS(dref_setting_parse(knobs, bad[i][0], &setting, &err), DREF_INVALID_ARGUMENT,
                     bad[i][1]);
}
END_TEST

/* ---- Where it goes ---- */

START_TEST(it_climbs_one_knob_at_a_time_and_compiles_each_candidate_once)
{
    assert_tunes_to(BEST);
    ck_assert(report.complete && !report.from_cache);
    ck_assert_ptr_eq(row("default"), &report.candidates[0]);
    ck_assert_int_eq(row("default")->time_ns, 10 * DREF_MILLISECOND);
    ck_assert_int_eq(row(BEST)->time_ns, 5 * DREF_MILLISECOND);
    ck_assert_uint_eq(report.peak_memory, 40 * sizeof(float));

    /* The default; three values of a; three of b; and a's other three beside the new b. */
    ck_assert_int_eq(report.count, 10);
    ck_assert_int_eq(driver.compiles, 10);
    ck_assert(!row("a=4,b=1") && !row("idle=1") && !row("plain=1"));
}
END_TEST

/* No single step from the default is better. */
static int64_t cost_with_a_far_valley(scripted_driver *self, const dref_setting *setting)
{
    (void)self;
    int a = setting->values[KNOB_A];
    int b = setting->values[KNOB_B];
    return (a == 4 && b > 0 ? 8 - b : 10 + (a || b)) * DREF_MILLISECOND;
}

START_TEST(a_seed_leads_where_no_single_knob_does)
{
    driver.cost_ns = cost_with_a_far_valley;
    driver.seeds[0] = _i ? "a=4,b=1" : NULL;
    assert_tunes_to(_i ? "a=4,b=3" : "default");
}
END_TEST

/* All are alike, on a device that gets quicker with every run and is often disturbed. */
static int64_t cost_of_equals(scripted_driver *self, const dref_setting *setting)
{
    (void)setting;
    uint64_t state = (uint64_t)self->runs + (uint64_t)self->threads * 1000;
    uint64_t noise = dref_test_random(&state);
    int64_t us = 10000 - 4 * self->runs + (int64_t)(noise % 300) + (noise % 7 == 0 ? 8000 : 0);
    return us * DREF_MICROSECOND;
}

START_TEST(drift_and_noise_make_no_winner)
{
    driver.cost_ns = cost_of_equals;
    for (driver.threads = 1; driver.threads <= 20; driver.threads++) {
        driver.runs = 0;
        assert_tunes_to("default");
    }
}
END_TEST

static int64_t cost_of_a_near_tie(scripted_driver *self, const dref_setting *setting)
{
    (void)self;
    static const int64_t us_by_a[] = {10000, 9750, 13000, 0, 30000};
    return us_by_a[setting->values[KNOB_A]] * DREF_MICROSECOND;
}

START_TEST(near_ties_are_retimed_and_a_slight_lead_does_not_beat_the_default)
{
    driver.cost_ns = cost_of_a_near_tie;
    assert_tunes_to("default");
    ck_assert_int_eq(row("a=4")->sample_count, 1);
    ck_assert_int_eq(row("a=2")->sample_count, 3);
    ck_assert_int_gt(row("a=1")->sample_count, 3);
}
END_TEST

START_TEST(it_keeps_to_its_budget_and_a_larger_one_searches_further)
{
    options.budget_ns = 700 * DREF_MILLISECOND;
    assert_tunes_to("a=2");
    ck_assert(!report.complete);
    ck_assert_int_le(driver.clock_ns, options.budget_ns * 21 / 20 + 20 * DREF_MILLISECOND);
    ck_assert_int_eq(report.elapsed_ns, driver.clock_ns);

    assert_tunes_to("a=2");
    ck_assert(report.from_cache);

    options.budget_ns = 0;
    assert_tunes_to(BEST);
    ck_assert_ptr_eq(row("a=2"), &report.candidates[1]);
}
END_TEST

static int64_t cost_in_seconds(scripted_driver *self, const dref_setting *setting)
{
    (void)self;
    return (1000 - 50 * setting->values[KNOB_A]) * DREF_MILLISECOND;
}

START_TEST(it_keeps_to_its_budget_where_a_launch_is_long)
{
    driver.cost_ns = cost_in_seconds;
    for (int seconds = 2; seconds <= 60; seconds++) {
        options =
            (dref_tune_options){.budget_ns = seconds * DREF_SECOND, .again = (uint64_t)seconds};
        ASSERT_OK(dref_cache_clear(&cache, &(size_t){0}, &(uint64_t){0}, &err));
        ASSERT_OK(tune());
        ck_assert_int_le(report.elapsed_ns, options.budget_ns * 21 / 20);
    }
    assert_outcome("a=4", "won");
}
END_TEST

START_TEST(a_short_search_does_not_lose_an_earlier_winner)
{
    assert_tunes_to(BEST);
    options = (dref_tune_options){.budget_ns = 1, .again = 1};
    assert_tunes_to(BEST);
    ck_assert(!report.from_cache);
}
END_TEST

/* All others are 5% slower than the default, on a host that takes up to twice as long. */
static int64_t cost_under_load(scripted_driver *self, const dref_setting *setting)
{
    uint64_t state = (uint64_t)self->runs + (uint64_t)self->threads * 1000;
    int64_t ms = dref_setting_equal(setting, &(dref_setting){0}) ? 200 : 210;
    return ms * (1000 + (int64_t)(dref_test_random(&state) % 1000)) * DREF_MICROSECOND;
}

START_TEST(load_seldom_makes_a_slower_candidate_win)
{
    int false_wins = 0;
    driver.cost_ns = cost_under_load;
    for (driver.threads = 1; driver.threads <= 300; driver.threads++) {
        driver.runs = 0;
        ASSERT_OK(tune());
        false_wins += report.winner != 0;
    }
    ck_assert_int_le(false_wins, 3);
}
END_TEST

/* The host is four times as slow once the second knob is reached. */
static int64_t cost_on_a_host_that_gets_busy(scripted_driver *self, const dref_setting *setting)
{
    int64_t ms = setting->values[KNOB_A] == 2 ? 8 : 10;
    return ms * (self->compiles > 4 ? 4 : 1) * DREF_MILLISECOND;
}

START_TEST(a_speed_is_beside_the_default_in_the_same_race)
{
    driver.cost_ns = cost_on_a_host_that_gets_busy;
    assert_tunes_to("a=2");
    ck_assert_int_eq(row("default")->time_ns, 4 * row("a=1")->time_ns);
    ck_assert(row("default")->speed == 1 && row("a=1")->speed == 1);
    ck_assert(row("a=2")->speed == 1.25 && row("a=2,b=1")->speed == 1.25);

    assert_tunes_to("a=2");
    ck_assert(report.from_cache && row("a=2")->speed == 1.25);
}
END_TEST

START_TEST(the_least_budget_tries_only_the_default)
{
    options.budget_ns = 1;
    assert_tunes_to("default");
    assert_outcome("a=1", "untried");
    ck_assert_int_eq(driver.runs, 1);
}
END_TEST

static bool count_down(void *context)
{
    return --*(int *)context < 0;
}

START_TEST(it_may_be_cancelled_at_every_step_and_then_caches_nothing)
{
    start_over(BUMP, "f32[40]");
    float before[40];
    memcpy(before, driver.call.data[0], sizeof before);

    int steps = 0;
    for (int left = 0;; left = ++steps) {
        options = (dref_tune_options){.is_cancelled = count_down, .context = &left};
        if (tune() == DREF_OK)
            break;
        ASSERT_FAILS(err.code, DREF_CANCELLED, "cancelled");
        ck_assert(left == -1 && report.winner == -1 && !report.complete);
        ck_assert_int_eq(driver.live_kernels, 0);
        ck_assert_int_eq(list_cache().count, 0);
    }
    ck_assert_int_gt(steps, 30);
    ck_assert_mem_eq(driver.call.data[0], before, sizeof before);
}
END_TEST

static void count_outcomes(void *context, const dref_tune_report *so_far)
{
    int known = 0;
    for (int i = 0; i < so_far->count; i++)
        known += so_far->candidates[i].outcome != DREF_OUTCOME_UNTRIED;
    ck_assert_int_eq(known, ++*(int *)context);
    ck_assert_int_eq(so_far->elapsed_ns, driver.clock_ns);
}

START_TEST(progress_is_told_for_each_candidate)
{
    int told = 0;
    options = (dref_tune_options){.progress = count_outcomes, .context = &told};
    driver.mishaps[0] = (mishap){"a=4", DREF_PHASE_LIMITS, .cause = DREF_LIMIT_EXCEEDED};
    assert_tunes_to(BEST);
    ck_assert_int_eq(told, report.count);
}
END_TEST

/* ---- Checking ---- */

START_TEST(a_wrong_candidate_cannot_win)
{
    start_over(_i % 2 ? BUMP : TRIPLE, "f32[40]");
    driver.mishaps[0] =
        (mishap){BEST, .flaw = _i / 2 ? FLAW_UNWRITTEN : FLAW_ONE_ELEMENT, .error = 0.001f};
    assert_tunes_to("a=2,b=2");
    assert_outcome(BEST, "wrong");
    ck_assert_ptr_nonnull(
        strstr(row(BEST)->message, _i / 2 ? "element 0 of 'y'" : "element 39 of 'y'"));
}
END_TEST

START_TEST(rounding_is_not_wrong)
{
    driver.mishaps[0] = (mishap){BEST, .flaw = FLAW_ONE_ELEMENT, .error = 1e-5f};
    assert_tunes_to(BEST);
}
END_TEST

static void fill_input(size_t first, size_t end, float value)
{
    for (size_t i = first; i < end; i++)
        ((float *)driver.call.data[0])[i] = value;
}

/* The last element is a small one, in a row of large ones or not. */
START_TEST(rounding_goes_by_the_size_of_an_elements_neighbours)
{
    start_over("task t(x: f32[M, N]) -> (y: f32[M, N]) { y[i, j] = x[i, j] }", "f32[100, 10]");
    fill_input(0, 1000, 1);
    fill_input(_i ? 990 : 980, _i ? 999 : 989, 1e4f);
    driver.mishaps[0] = (mishap){BEST, .flaw = FLAW_ONE_ELEMENT, .error = 0.05f};
    assert_tunes_to(_i ? BEST : "a=2,b=2");
}
END_TEST

START_TEST(rounding_goes_by_the_size_of_large_results_but_not_of_masks)
{
    fill_input(0, 20, 1e12f);
    fill_input(20, 39, _i ? 2e12f : -1e12f);
    driver.mishaps[0] = (mishap){BEST, .flaw = FLAW_ONE_ELEMENT, .error = 1e5f};
    assert_tunes_to(_i ? BEST : "a=2,b=2");
}
END_TEST

START_TEST(rounding_goes_by_the_narrowest_float_on_the_way)
{
    start_over("task t(x: f32[N]) -> (y: f32[N]) { y[i] = f32(bf16(3 * x[i])) }", "f32[40]");
    fill_input(1, 40, 1);
    driver.mishaps[0] = (mishap){BEST, .flaw = FLAW_ONE_ELEMENT, .error = _i ? 0x1p-6f : 0.5f};
    assert_tunes_to(_i ? BEST : "a=2,b=2");
}
END_TEST

START_TEST(a_constant_input_is_checked_with_made_up_values)
{
    const float constant = (const float[]){0, 1, NAN}[_i];
    fill_input(0, 40, constant);
    driver.mishaps[0] = (mishap){BEST, .flaw = FLAW_MISPLACED};
    assert_tunes_to("a=2,b=2");
    ck_assert_mem_eq((const float *)driver.call.data[0] + 39, &constant, sizeof constant);
}
END_TEST

START_TEST(made_up_values_that_are_bad_subscripts_give_way_to_the_real_ones)
{
    start_over("task t(x: f32[N]) -> (y: f32[N]) { y[i] = x[i64(x[i] * N)] }", "f32[40]");
    fill_input(0, 40, 0.5f);
    assert_tunes_to(BEST);
}
END_TEST

/* The first sums to NaN, and the second to nothing but the default's rounding. */
START_TEST(arguments_that_can_check_nothing_give_way_to_made_up_ones)
{
    start_over("task t(x: f32[N]) -> (y: f32[N]) { y[i] = sum(k < N: x[k]) + x[i] * x[0] }",
               "f32[40]");
    fill_input(0, 40, 0);
    fill_input(1, 2, 100);
    fill_input(2, 3, _i ? -100 : NAN);
    driver.mishaps[0] = (mishap){"default", .flaw = FLAW_ONE_ELEMENT, .error = 1e-6f};
    driver.mishaps[1] = (mishap){BEST, .flaw = FLAW_MISPLACED};
    assert_tunes_to("a=2,b=2");
    assert_outcome(BEST, "wrong");
}
END_TEST

START_TEST(results_that_are_always_nan_end_the_search)
{
    start_over("task t(x: f32[N]) -> (y: f32[N]) { y[i] = sqrt(-1 - abs(x[i])) }", "f32[40]");
    ASSERT_FAILS(tune(), DREF_MISMATCH, "all NaN");
    ck_assert_int_eq(list_cache().count, 0);
}
END_TEST

START_TEST(a_nan_that_is_never_written_is_noticed)
{
    fill_input(0, 1, NAN);
    driver.mishaps[0] = (mishap){BEST, .flaw = FLAW_UNWRITTEN};
    assert_tunes_to("a=2,b=2");
    ck_assert_ptr_nonnull(strstr(row(BEST)->message, "element 0 of 'y' is 0, not "));
}
END_TEST

START_TEST(a_default_that_differs_from_the_interpreter_ends_the_search)
{
    driver.mishaps[0] = (mishap){"default", .flaw = FLAW_ONE_ELEMENT, .error = 1};
    ASSERT_FAILS(tune(), DREF_MISMATCH, "differs from the interpreter: element 39");
    ck_assert_int_eq(driver.compiles, 1);
    ck_assert_int_eq(list_cache().count, 0);
}
END_TEST

START_TEST(arguments_that_fault_in_the_interpreter_compile_nothing)
{
    start_over("task t(x: f32[N]) -> (y: f32[N]) { y[i] = x[i64(x[i]) + 99] }", "f32[40]");
    ASSERT_FAILS(tune(), DREF_OUT_OF_RANGE, "out of range");
    ck_assert_int_eq(driver.compiles, 0);
}
END_TEST

/* ---- Failures. `_i` is a phase ---- */

START_TEST(a_candidate_that_fails_is_skipped)
{
    dref_phase phase = (dref_phase)_i;
    bool wrote = phase >= DREF_PHASE_LAUNCH;
    driver.mishaps[0] = (mishap){BEST, phase, .cause = DREF_KERNEL_FAILED};
    assert_tunes_to("a=2,b=2");

    const dref_candidate *failed = row(BEST);
    assert_outcome(BEST, phase <= DREF_PHASE_LIMITS ? "dropped" : "failed");
    ck_assert(failed->phase == phase && failed->cause == DREF_KERNEL_FAILED);
    ck_assert(failed->may_have_written == wrote);
    ck_assert_ptr_nonnull(strstr(failed->message, dref_phase_name(phase)));

    ck_assert_int_eq(driver.compiles, report.count - (phase <= DREF_PHASE_LIMITS));
    ck_assert_int_eq(driver.forks, 1 + wrote);
    ck_assert_int_eq(driver.relinks, wrote ? 6 : 0);
}
END_TEST

START_TEST(a_candidate_that_fails_at_any_later_sample_cannot_win)
{
    for (int spared = 1; spared < 16; spared++) {
        options.again = (uint64_t)spared;
        driver.mishaps[0] = (mishap){BEST, (dref_phase)_i, DREF_KERNEL_FAILED, .spared = spared};
        ASSERT_OK(tune());
        assert_outcome(BEST, "failed");
        ck_assert_int_ge(report.winner, 0);
    }
}
END_TEST

START_TEST(a_dead_context_poisons_the_device_with_the_first_cause)
{
    driver.mishaps[0] =
        (mishap){"a=2", (dref_phase)_i, DREF_KERNEL_FAILED, .culprit = DREF_CULPRIT_DEVICE};
    ASSERT_FAILS(tune(), DREF_KERNEL_FAILED, "a=2 broke");
    ck_assert_str_eq(driver.poison.message, err.message);
    ck_assert_int_eq(list_cache().count, 0);
}
END_TEST

START_TEST(a_default_that_cannot_be_built_gives_way_and_one_that_cannot_run_ends_it)
{
    driver.seeds[0] = "a=1";
    driver.mishaps[0] = (mishap){"default", (dref_phase)_i, .cause = DREF_KERNEL_FAILED};
    if (_i < DREF_PHASE_PREFLIGHT) {
        assert_tunes_to(BEST);
        assert_outcome("plain=1", "timed");
    } else {
        ASSERT_FAILS(tune(), DREF_KERNEL_FAILED, "default broke");
        ck_assert_int_eq(driver.compiles, 1);
        ck_assert_int_eq(list_cache().count, 0);
    }
}
END_TEST

START_TEST(a_broken_toolchain_ends_it_at_once)
{
    driver.mishaps[0] = (mishap){_i ? "a=1" : "default", DREF_PHASE_COMPILE, DREF_COMPILE_FAILED,
                                 .culprit = DREF_CULPRIT_TOOLCHAIN};
    ASSERT_FAILS(tune(), DREF_COMPILE_FAILED, "broke in compile");
    ck_assert_int_eq(driver.compiles, 1 + _i);
    ck_assert_int_eq(list_cache().count, 0);
}
END_TEST

START_TEST(forks_are_not_spoiled_for_ever)
{
    static const char *const victims[] = {"a=1", "a=2", "a=4", "b=1", "b=2"};
    for (size_t i = 0; i < DREF_COUNT(victims); i++)
        driver.mishaps[i] = (mishap){victims[i], DREF_PHASE_SYNC, .cause = DREF_KERNEL_FAILED};
    ASSERT_FAILS(tune(), DREF_KERNEL_FAILED, "b=1 broke");
    assert_outcome("default", "untried");
    ck_assert_int_eq(list_cache().count, 0);
}
END_TEST

START_TEST(every_allocation_may_fail)
{
    for (unsigned nth = 1;; nth++) {
        options.again = nth;
        long before = dref_test_live_allocations();
        dref_test_fail_allocation(nth);
        dref_status status = tune();
        bool injected = dref_test_allocation_failed();
        dref_test_fail_allocation(0);

        /* The disk cache does without memory that it cannot get. */
        ck_assert(status == DREF_OK || (injected && status == DREF_OUT_OF_MEMORY));
        ck_assert_int_eq(dref_test_live_allocations(), before);
        ck_assert_int_eq(driver.live_kernels, 0);
        if (!injected)
            break;
    }
}
END_TEST

/* ---- Winners ---- */

START_TEST(a_winner_serves_its_structure_and_bucket_on_its_device)
{
    assert_tunes_to(BEST);
    ck_assert_str_eq(list_cache().latest, "winner|test:script|triple f32[40], 1 thread: " BEST);

    start_over("task other(v: f32[L]) -> (w: f32[L]) { w[k] = 3 * v[k] }", "f32[64]");
    assert_tunes_to(BEST);
    ck_assert(report.from_cache && report.complete);
    ck_assert(driver.compiles == 0 && driver.runs == 0 && driver.relinks == 1);
    ck_assert_int_eq(row("default")->time_ns, 10 * DREF_MILLISECOND);

    for (int change = 0; change < 8; change++) {
        start_over(change == 0 ? BUMP : TRIPLE, change == 1   ? "f32[65]"
                                                : change == 2 ? "f32[32]"
                                                              : "f32[40]");
        driver.threads += change == 3;
        driver.generator.version += change == 4;
        driver.generator.compiler += change == 5;
        driver.generator.hardware[0] = change == 6 ? 'M' : 'm';
        driver.generator.target[0] = change == 7 ? 'T' : 't';
        assert_tunes_to(BEST);
        ck_assert_msg(!report.from_cache, "change %d found a winner", change);
    }
}
END_TEST

START_TEST(a_new_search_can_be_asked_for_and_is_made_once)
{
    assert_tunes_to(BEST);
    options.again = 7;
    driver.cost_ns = cost_with_a_far_valley;
    assert_tunes_to("default");
    assert_tunes_to("default");
    ck_assert(report.from_cache);
}
END_TEST

START_TEST(a_winner_that_no_longer_links_is_sought_again)
{
    assert_tunes_to(BEST);
    driver.mishaps[0] = (mishap){BEST, DREF_PHASE_LINK, .cause = DREF_COMPILE_FAILED};
    assert_tunes_to("a=2,b=2");
}
END_TEST

/* The first is what release 0.1 writes, which must stay valid, and the second a later release's. */
START_TEST(a_winner_that_cannot_be_read_is_a_miss)
{
    static const char *const values[] = {"words\na=4\n5 6 10000000000 1 0\n",
                                         "words\na=4\n5 6 7 1 0 8\nmore\n",
                                         "",
                                         "words\na=4",
                                         "words\na=4\n5 6\n",
                                         "words\nc=1\n5 6 7 1 0\n",
                                         "words\na=3\n5 6 7 1 0\n"};
    dref_winner_slot slot;
    ASSERT_OK(dref_winner_slot_init(&slot, &cache, driver.base.ops->identity(&driver.base),
                                    driver.base.binding, &err));
    dref_cache_slot_write(&slot.entry, (dref_view){values[_i], strlen(values[_i])}, NULL);
    dref_winner_slot_fini(&slot);
    assert_tunes_to(_i < 2 ? "a=4" : BEST);
}
END_TEST

START_TEST(without_a_compiler_any_compilers_winner_serves_and_a_miss_is_refused)
{
    driver.generator.compiler = DREF_ANY_COMPILER;
    ASSERT_FAILS(tune(), DREF_UNSUPPORTED, "needs a compiler");
    driver.generator.compiler = 5;
    assert_tunes_to(BEST);
    driver.generator.compiler = DREF_ANY_COMPILER;
    assert_tunes_to(BEST);
}
END_TEST

START_TEST(a_cache_that_cannot_be_made_still_gives_a_winner)
{
    setenv("DREF_CACHE_DIR", "/dev/null/below-a-file", 1);
    dref_cache_init(&cache);
    cache.warned = true;
    assert_tunes_to(BEST);
}
END_TEST

static void dawdle(void *context, const dref_tune_report *so_far)
{
    (void)context;
    (void)so_far;
    usleep(5000);
}

START_TEST(like_workers_search_once_between_them)
{
    enum {
        WORKERS = 3
    };
    options = (dref_tune_options){.progress = dawdle, .again = (uint64_t)_i};
    for (int i = 0; i < WORKERS; i++) {
        if (check_fork() == 0) {
            assert_tunes_to(BEST);
            _exit(!report.from_cache);
        }
    }

    int searches = 0;
    for (int i = 0, status; i < WORKERS; i++) {
        ck_assert(wait(&status) > 0 && WIFEXITED(status));
        searches += WEXITSTATUS(status);
    }
    ck_assert_int_eq(searches, 1);
}
END_TEST

START_TEST(a_wait_for_a_stuck_worker_can_be_cancelled_and_has_an_end)
{
    dref_winner_slot stuck;
    ASSERT_OK(dref_winner_slot_init(&stuck, &cache, driver.base.ops->identity(&driver.base),
                                    driver.base.binding, &err));
    ck_assert(dref_cache_slot_take(&stuck.entry, 0));

    options = (dref_tune_options){.is_cancelled = count_down, .context = &(int){0}};
    ASSERT_FAILS(tune(), DREF_CANCELLED, "cancelled");

    options = (dref_tune_options){.budget_ns = 1};
    cache.patience_ns = 0;
    assert_tunes_to("default");
    dref_winner_slot_fini(&stuck);
}
END_TEST

/* ---- Measuring ---- */

START_TEST(measuring_times_one_schedule_and_caches_nothing)
{
    dref_choice choice = {DREF_CHOOSER_USER, {.values[KNOB_A] = 4}};
    options.measure_only = true;
    ASSERT_OK(dref_driver_measure(&driver.base, &choice, &options, &report, &err));
    ck_assert(report.count == 1 && report.winner == 0 && report.chooser == DREF_CHOOSER_USER);
    ck_assert_int_eq(row("a=4")->time_ns, 12 * DREF_MILLISECOND);
    ck_assert_int_eq(row("a=4")->sample_count, 84);
    ck_assert_int_eq(list_cache().count, 0);

    for (dref_phase phase = 0; phase <= DREF_PHASE_SYNC; phase++) {
        driver.mishaps[0] = (mishap){"a=4", phase, .cause = DREF_KERNEL_FAILED};
        ASSERT_FAILS(dref_driver_measure(&driver.base, &choice, &options, &report, &err),
                     DREF_KERNEL_FAILED, dref_phase_name(phase));
    }
}
END_TEST

Suite *dref_test_suite(void)
{
    enum {
        PHASES = DREF_PHASE_SYNC + 1
    };
    TCase *tests;
    Suite *suite = rig_suite_create("search", &tests);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_setting_is_read_and_written_as_text);
    tcase_add_test(tests, it_climbs_one_knob_at_a_time_and_compiles_each_candidate_once);
    tcase_add_loop_test(tests, a_seed_leads_where_no_single_knob_does, 0, 2);
    tcase_add_test(tests, drift_and_noise_make_no_winner);
    tcase_add_test(tests, near_ties_are_retimed_and_a_slight_lead_does_not_beat_the_default);
    tcase_add_test(tests, it_keeps_to_its_budget_and_a_larger_one_searches_further);
    tcase_add_test(tests, it_keeps_to_its_budget_where_a_launch_is_long);
    tcase_add_test(tests, a_short_search_does_not_lose_an_earlier_winner);
    tcase_add_test(tests, load_seldom_makes_a_slower_candidate_win);
    tcase_add_test(tests, a_speed_is_beside_the_default_in_the_same_race);
    tcase_add_test(tests, the_least_budget_tries_only_the_default);
    tcase_add_test(tests, it_may_be_cancelled_at_every_step_and_then_caches_nothing);
    tcase_add_test(tests, progress_is_told_for_each_candidate);
    tcase_add_loop_test(tests, a_wrong_candidate_cannot_win, 0, 4);
    tcase_add_test(tests, rounding_is_not_wrong);
    tcase_add_loop_test(tests, rounding_goes_by_the_size_of_an_elements_neighbours, 0, 2);
    tcase_add_loop_test(tests, rounding_goes_by_the_size_of_large_results_but_not_of_masks, 0, 2);
    tcase_add_loop_test(tests, rounding_goes_by_the_narrowest_float_on_the_way, 0, 2);
    tcase_add_loop_test(tests, a_constant_input_is_checked_with_made_up_values, 0, 3);
    tcase_add_test(tests, made_up_values_that_are_bad_subscripts_give_way_to_the_real_ones);
    tcase_add_loop_test(tests, arguments_that_can_check_nothing_give_way_to_made_up_ones, 0, 2);
    tcase_add_test(tests, results_that_are_always_nan_end_the_search);
    tcase_add_test(tests, a_nan_that_is_never_written_is_noticed);
    tcase_add_test(tests, a_default_that_differs_from_the_interpreter_ends_the_search);
    tcase_add_test(tests, arguments_that_fault_in_the_interpreter_compile_nothing);
    tcase_add_loop_test(tests, a_candidate_that_fails_is_skipped, 0, PHASES);
    tcase_add_loop_test(tests, a_candidate_that_fails_at_any_later_sample_cannot_win,
                        DREF_PHASE_PREFLIGHT, PHASES);
    tcase_add_loop_test(tests, a_dead_context_poisons_the_device_with_the_first_cause,
                        DREF_PHASE_LINK, PHASES);
    tcase_add_loop_test(
        tests, a_default_that_cannot_be_built_gives_way_and_one_that_cannot_run_ends_it, 0, PHASES);
    tcase_add_loop_test(tests, a_broken_toolchain_ends_it_at_once, 0, 2);
    tcase_add_test(tests, forks_are_not_spoiled_for_ever);
    tcase_add_test(tests, every_allocation_may_fail);
    tcase_add_test(tests, a_winner_serves_its_structure_and_bucket_on_its_device);
    tcase_add_test(tests, a_new_search_can_be_asked_for_and_is_made_once);
    tcase_add_test(tests, a_winner_that_no_longer_links_is_sought_again);
    tcase_add_loop_test(tests, a_winner_that_cannot_be_read_is_a_miss, 0, 7);
    tcase_add_test(tests, without_a_compiler_any_compilers_winner_serves_and_a_miss_is_refused);
    tcase_add_test(tests, a_cache_that_cannot_be_made_still_gives_a_winner);
    tcase_add_loop_test(tests, like_workers_search_once_between_them, 0, 2);
    tcase_add_test(tests, a_wait_for_a_stuck_worker_can_be_cancelled_and_has_an_end);
    tcase_add_test(tests, measuring_times_one_schedule_and_caches_nothing);
    return suite;
}
