/* Tuning one call: from the cache if it can be, else by a search whose winner goes there. These
 * block. They fill `out_report` after a failure too, as far as they came, and then cache nothing.
 */
#ifndef DREF_BACKENDS_TUNE_TUNE_H
#define DREF_BACKENDS_TUNE_TUNE_H

#include "backends/function.h"
#include "backends/tune/device_driver.h"
#include "backends/tune/report.h"

/* Empties a report, for a search that has not begun. */
void dref_tune_report_init(dref_tune_report *report, const dref_tune_options *options);

/* Processes that share `cache` and have like devices search once between them: the others wait for
 * the first, and take its winner. The driver's device has a generator. */
dref_status dref_driver_tune(dref_driver *driver, dref_cache *cache,
                             const dref_tune_options *options, dref_tune_report *out_report,
                             dref_error *err);

/* Times one schedule, and checks nothing. */
dref_status dref_driver_measure(dref_driver *driver, const dref_choice *choice,
                                const dref_tune_options *options, dref_tune_report *out_report,
                                dref_error *err);

/* One or the other, as `options` say, for a call on the library's device, which must be as
 * dref_device_driver_init needs it. Later plans use the winner. */
dref_status dref_library_tune(dref_library *library, const dref_plan_request *call,
                              dref_memory *const *inputs, dref_fork fork,
                              const dref_tune_options *options, dref_tune_report *out_report,
                              dref_error *err);

#endif
