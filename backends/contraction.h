/* Recognising matrix products and attention among a task's statements. */
#ifndef DREF_BACKENDS_CONTRACTION_H
#define DREF_BACKENDS_CONTRACTION_H

#include "backends/schedule.h"

/* Sets the stage's `attention` or `contraction`, if its statement is one.
 * False when memory has run out. */
bool dref_contraction_find(dref_schedule *schedule, dref_stage *stage);

#endif
