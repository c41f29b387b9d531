/* Reading the attrs that a caller gives to a task or a built-in. `owner` is its name. */
#ifndef DREF_TASK_ATTR_H
#define DREF_TASK_ATTR_H

#include "common/status.h"

/* A *pin* travels as an attr, but says how a task is to be run and not what it computes. Its name
 * starts with '@', as no attr's can. */
static inline bool dref_attr_is_pin(const dref_attr *attr)
{
    return attr->name[0] == '@';
}

/* The pin whose value is a setting of a generator's knobs. */
#define DREF_SCHEDULE_PIN "@schedule"

/* Checks that no attr is given twice. */
dref_status dref_attrs_differ(const char *owner, const dref_attr *attrs, size_t count,
                              dref_error *err);

/* Gives the value of `attr` as one of `kind`. An integer serves as a float, and 0 or 1 as a bool.
 */
dref_status dref_attr_read(const char *owner, const dref_attr *attr, dref_kind kind,
                           dref_scalar *out_value, dref_error *err);

typedef struct dref_attr_list {
    int count;
    int64_t items[DREF_MAX_RANK];
} dref_attr_list;

/* Gives the value of `attr` as a list: one integer, or a string such as "1,0,2", "(1, -1)", "". */
dref_status dref_attr_read_list(const char *owner, const dref_attr *attr, dref_attr_list *out_list,
                                dref_error *err);

#endif
