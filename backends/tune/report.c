#include "backends/tune/report.h"

const char *dref_outcome_name(dref_outcome outcome)
{
    static const char *const names[] = {
        [DREF_OUTCOME_UNTRIED] = "untried", [DREF_OUTCOME_TIMED] = "timed",
        [DREF_OUTCOME_WON] = "won",         [DREF_OUTCOME_WRONG] = "wrong",
        [DREF_OUTCOME_DROPPED] = "dropped", [DREF_OUTCOME_FAILED] = "failed",
    };
    return names[outcome];
}
