#include "backends/tune/tune.h"

#include "backends/tune/ledger.h"
#include "backends/tune/search.h"
#include "task/binding.h"

enum {
    WAIT_STEP_NS = 100 * DREF_MILLISECOND,
    LEAST_MEASURED_SAMPLES = 3,
    MOST_MEASURED_SAMPLES = 512,
};

void dref_tune_report_init(dref_tune_report *report, const dref_tune_options *options)
{
    int64_t usual_ns = options->measure_only ? DREF_BENCH_BUDGET_NS : DREF_TUNE_BUDGET_NS;
    *report = (dref_tune_report){
        .budget_ns = options->budget_ns > 0 ? options->budget_ns : usual_ns, .winner = -1};
}

static void begin(dref_trials *trials, dref_driver *driver, const dref_tune_options *options,
                  dref_tune_report *report)
{
    const dref_generator *generator = driver->ops->identity(driver).generator;
    dref_tune_report_init(report, options);
    if (generator)
        report->knobs = generator->knobs;
    *trials = (dref_trials){.driver = driver,
                            .options = options,
                            .report = report,
                            .start_ns = driver->ops->now_ns(driver)};
}

/* ---- Winners from the cache ---- */

/* The other process may be stopped, so the wait has an end. */
static dref_status await_turn(dref_trials *trials, dref_winner_slot *slot, dref_error *err)
{
    int64_t waited_ns = 0;
    while (!dref_cache_slot_take(&slot->entry, WAIT_STEP_NS) &&
           (waited_ns += WAIT_STEP_NS) - slot->entry.cache->patience_ns <
               trials->report->budget_ns) {
        DREF_TRY(dref_trials_check_cancel(trials, err));
        dref_trials_tell(trials);
    }
    return DREF_OK;
}

/* True if a search of our own could add nothing to the one that found `stored`. */
static bool suffices(const dref_trials *trials, const dref_winner *stored)
{
    if (trials->options->again)
        return stored->again == trials->options->again;
    return stored->complete || stored->budget_ns >= trials->report->budget_ns;
}

static bool still_links(dref_driver *driver, const dref_setting *setting)
{
    dref_phase phase;
    dref_kernel *kernel;
    if (driver->ops->limits(driver, setting, &phase, NULL) != DREF_OK ||
        driver->ops->relink(driver, setting, &kernel, &phase, NULL) != DREF_OK)
        return false;

    driver->ops->release(driver, kernel);
    return true;
}

static int report_time(dref_trials *trials, const dref_setting *setting, int64_t time_ns,
                       int64_t default_ns)
{
    int index = dref_trials_find(trials, setting);
    if (time_ns > 0)
        trials->report->candidates[index] =
            (dref_candidate){.setting = *setting,
                             .outcome = DREF_OUTCOME_TIMED,
                             .time_ns = time_ns,
                             .speed = (double)default_ns / (double)time_ns};
    return index;
}

static void report_stored(dref_trials *trials, const dref_winner *stored)
{
    dref_tune_report *report = trials->report;
    report_time(trials, &(dref_setting){0}, stored->default_ns, stored->default_ns);
    report->winner = report_time(trials, &stored->setting, stored->time_ns, stored->default_ns);
    report->candidates[report->winner].outcome = DREF_OUTCOME_WON;
    report->complete = stored->complete;
    report->from_cache = true;
}

/* ---- Tuning ---- */

static void store_winner(const dref_trials *trials, const dref_winner_slot *slot)
{
    const dref_tune_report *report = trials->report;
    const dref_candidate *best = &report->candidates[report->winner];
    dref_winner_slot_write(slot, &(dref_winner){.setting = best->setting,
                                                .time_ns = best->time_ns,
                                                .default_ns = report->candidates[0].time_ns,
                                                .budget_ns = report->budget_ns,
                                                .complete = report->complete,
                                                .again = trials->options->again});
}

static dref_status tune_in_slot(dref_trials *trials, dref_winner_slot *slot, dref_error *err)
{
    dref_driver *driver = trials->driver;
    bool can_compile = slot->device.generator->compiler != DREF_ANY_COMPILER;
    DREF_TRY(await_turn(trials, slot, err));

    dref_winner stored;
    bool usable = dref_winner_slot_read(slot, &stored) && still_links(driver, &stored.setting);
    if (usable && (suffices(trials, &stored) || !can_compile)) {
        report_stored(trials, &stored);
        return DREF_OK;
    }
    if (!can_compile)
        return dref_fail(err, DREF_UNSUPPORTED,
                         "the cache has no winner for this call, and a search needs a compiler");

    trials->start_ns = driver->ops->now_ns(driver);
    DREF_TRY(dref_search(trials, usable ? &stored.setting : NULL, err));
    store_winner(trials, slot);
    return DREF_OK;
}

dref_status dref_driver_tune(dref_driver *driver, dref_cache *cache,
                             const dref_tune_options *options, dref_tune_report *out_report,
                             dref_error *err)
{
    dref_trials trials;
    begin(&trials, driver, options, out_report);
    out_report->chooser = DREF_CHOOSER_CACHE;

    dref_winner_slot slot;
    DREF_TRY(
        dref_winner_slot_init(&slot, cache, driver->ops->identity(driver), driver->binding, err));
    dref_status status = tune_in_slot(&trials, &slot, err);
    dref_winner_slot_fini(&slot);

    dref_trials_elapsed(&trials);
    out_report->complete &= status == DREF_OK;
    return status;
}

/* ---- Measuring ---- */

static dref_status take_samples(dref_trials *trials, int index, dref_error *err)
{
    int64_t samples[MOST_MEASURED_SAMPLES];
    DREF_TRY(dref_trials_enter(trials, index, err));

    int64_t end_ns = dref_trials_elapsed(trials) + trials->report->budget_ns;
    for (int count = 0; dref_trials_is_fit(trials, index);) {
        if (count > 0)
            dref_trials_record(trials, index, samples, count);
        if (count == MOST_MEASURED_SAMPLES ||
            (count >= LEAST_MEASURED_SAMPLES && dref_trials_elapsed(trials) >= end_ns))
            return DREF_OK;
        DREF_TRY(dref_trials_sample(trials, index, &samples[count++], err));
    }
    return dref_error_copy(err, &trials->failure.cause);
}

dref_status dref_driver_measure(dref_driver *driver, const dref_choice *choice,
                                const dref_tune_options *options, dref_tune_report *out_report,
                                dref_error *err)
{
    dref_trials trials;
    begin(&trials, driver, options, out_report);
    out_report->chooser = choice->chooser;

    int index = dref_trials_find(&trials, &choice->setting);
    dref_status status = take_samples(&trials, index, err);
    dref_trials_drop(&trials);
    dref_trials_elapsed(&trials);
    DREF_TRY(status);

    out_report->winner = index;
    out_report->candidates[index].outcome = DREF_OUTCOME_WON;
    out_report->complete = true;
    return DREF_OK;
}

/* ---- For a library ---- */

static dref_status tune_and_settle(dref_ledger *ledger, dref_driver *driver,
                                   const dref_choice *choice, const dref_tune_options *options,
                                   dref_tune_report *report, dref_error *err)
{
    const dref_binding *binding = driver->binding;
    if (!ledger->backend->generator)
        return dref_fail(err, DREF_UNSUPPORTED,
                         "this worker interprets, so it has nothing to tune");
    if (choice->chooser == DREF_CHOOSER_USER)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "%s has a pinned schedule, so a winner would not be used",
                         binding->typed->name);

    uint64_t structure;
    dref_record *record;
    DREF_TRY(dref_ledger_identify(binding->typed, &structure, err));
    DREF_TRY(dref_ledger_find(ledger, structure, binding, &record, err));

    dref_status status = dref_driver_tune(driver, &ledger->cache, options, report, err);
    if (status != DREF_CANCELLED)
        dref_ledger_settle(ledger, record,
                           status == DREF_OK ? &report->candidates[report->winner].setting : NULL);
    return status;
}

dref_status dref_library_tune(dref_library *library, const dref_plan_request *call,
                              dref_memory *const *inputs, dref_fork fork,
                              const dref_tune_options *options, dref_tune_report *out_report,
                              dref_error *err)
{
    dref_tune_report_init(out_report, options);

    /* Only planning finds out whether a call falls back. */
    const dref_plan *plan;
    if (options->measure_only)
        DREF_TRY(dref_library_plan(library, call, &plan, err));

    dref_binding *binding;
    dref_choice choice;
    DREF_TRY(dref_library_bind(library, call, &binding, &choice, err));

    dref_ledger *ledger = dref_library_ledger(library);
    dref_device_driver driver;
    dref_device_driver_init(&driver, ledger->backend, binding, inputs, fork);
    ledger->backend->interruption = (dref_interruption){options->is_cancelled, options->context};
    dref_status status =
        options->measure_only
            ? dref_driver_measure(&driver.base, &choice, options, out_report, err)
            : tune_and_settle(ledger, &driver.base, &choice, options, out_report, err);
    ledger->backend->interruption = (dref_interruption){0};
    dref_binding_destroy(binding);
    return status;
}
