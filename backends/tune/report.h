/* What a search is asked, and what it tells. */
#ifndef DREF_BACKENDS_TUNE_REPORT_H
#define DREF_BACKENDS_TUNE_REPORT_H

#include "backends/choice.h"
#include "backends/generator.h"
#include "common/clock.h"

enum {
    DREF_MAX_CANDIDATES = 128
};

#define DREF_TUNE_BUDGET_NS (10 * DREF_SECOND)
#define DREF_BENCH_BUDGET_NS DREF_SECOND

typedef enum dref_outcome {
    DREF_OUTCOME_UNTRIED, /* the search ended first */
    DREF_OUTCOME_TIMED,   /* its output was right, and it has a time */
    DREF_OUTCOME_WON,     /* likewise, and calls will use it */
    DREF_OUTCOME_WRONG,   /* its output was not the task's */
    DREF_OUTCOME_DROPPED, /* refused before compiling */
    DREF_OUTCOME_FAILED,
} dref_outcome;

/* "untried", "timed", "won", "wrong", "dropped" or "failed". */
const char *dref_outcome_name(dref_outcome outcome);

typedef struct dref_candidate {
    dref_setting setting;
    dref_outcome outcome;

    /* Of one launch: the lower quartile of the latest samples (the median, if it was only
     * measured), and the least. 0 without samples. */
    int64_t time_ns;
    int64_t least_ns;
    int sample_count;

    /* As a multiple of the baseline's in the same race, or 0. Times from different races cannot be
     * compared, as a host's load changes. */
    double speed;

    /* If it was dropped or has failed. A wrong one has only the message. */
    dref_phase phase;
    dref_status cause;
    bool may_have_written;
    char message[256];
} dref_candidate;

/* Too large for a small stack. */
typedef struct dref_tune_report {
    dref_knobs knobs;     /* for dref_setting_format; they last for ever */
    dref_chooser chooser; /* of the winner */
    bool from_cache;      /* nothing was run: the candidates are a search's default and winner */
    bool complete;        /* the search had nothing left to try, and was not ended by its budget */
    int64_t budget_ns;
    int64_t elapsed_ns;
    uint64_t peak_memory; /* the device memory that it took, beside the arguments */

    int winner; /* the index of a candidate, or -1 */
    int count;
    dref_candidate candidates[DREF_MAX_CANDIDATES]; /* in the order of trial; a search's first is
                                                       the default */
} dref_tune_report;

typedef struct dref_tune_options {
    int64_t budget_ns; /* 0 for the usual one. The default schedule is tried, however small it is */
    bool measure_only; /* time the schedule that a call would use, as the only candidate */

    /* Or 0: search though the cache has a winner. Workers that give one number search once. */
    uint64_t again;

    /* Either may be NULL. The first is asked between any two steps, and during a compile. The
     * second is called whenever a candidate has got an outcome, and now and then while another
     * worker searches. */
    bool (*is_cancelled)(void *context);
    void (*progress)(void *context, const dref_tune_report *so_far);
    void *context;
} dref_tune_options;

#endif
