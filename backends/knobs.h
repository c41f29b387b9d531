/* The choices that a generator leaves open, and a setting of them.
 *
 * A setting changes how fast a kernel is, and the order in which floats add up; nothing else. Users
 * and the cache know it by its text, such as "tile_rows=4,depth_block=256", so the names of knobs
 * and their values are public. */
#ifndef DREF_BACKENDS_KNOBS_H
#define DREF_BACKENDS_KNOBS_H

#include "common/status.h"

enum {
    DREF_MAX_KNOBS = 16,
    DREF_MAX_KNOB_VALUES = 8,

    /* Every generator's first knob. Set to 1, it asks for loops with no tiles and no library. */
    DREF_KNOB_PLAIN = 0,
};

typedef struct dref_knob {
    const char *name;
    const char *meaning;
    int32_t values[DREF_MAX_KNOB_VALUES]; /* rising, up to the first 0 */
} dref_knob;

typedef struct dref_knobs {
    int count;
    const dref_knob *items;
} dref_knobs;

/* One value for each knob. 0 leaves it to the generator, so all zeros are the default. */
typedef struct dref_setting {
    int32_t values[DREF_MAX_KNOBS];
} dref_setting;

typedef struct dref_setting_text {
    char text[512];
} dref_setting_text;

/* Reads "name=value,...", in which spaces are allowed; "default" and "" are the default. A name or
 * a value that `knobs` lacks is `invalid_argument`, and the message lists those that there are. */
dref_status dref_setting_parse(const dref_knobs *knobs, const char *text, dref_setting *out_setting,
                               dref_error *err);

/* Writes the knobs that are not 0, or "default". */
dref_setting_text dref_setting_format(const dref_knobs *knobs, const dref_setting *setting);

bool dref_setting_equal(const dref_setting *a, const dref_setting *b);

#endif
