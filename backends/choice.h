/* The schedule that a call gets, and who chose it, which decides what its failure means. */
#ifndef DREF_BACKENDS_CHOICE_H
#define DREF_BACKENDS_CHOICE_H

#include "backends/knobs.h"

typedef enum dref_chooser {
    DREF_CHOOSER_DEFAULT,  /* the generator's hint. If it fails, the plain schedule serves */
    DREF_CHOOSER_FALLBACK, /* that plain schedule */
    DREF_CHOOSER_CACHE,    /* an earlier search. If it fails, the call is tuned again */
    DREF_CHOOSER_USER,     /* a pin. If it fails, so does the call */
} dref_chooser;

typedef struct dref_choice {
    dref_chooser chooser;
    dref_setting setting;
} dref_choice;

/* "default", "fallback", "tuned" or "pinned". */
const char *dref_chooser_name(dref_chooser chooser);

#endif
