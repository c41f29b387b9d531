#include "task/attr.h"

#include <string.h>

#include "task/port.h"

dref_status dref_attrs_differ(const char *owner, const dref_attr *attrs, size_t count,
                              dref_error *err)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (strcmp(attrs[earlier].name, attrs[i].name) == 0)
                return dref_fail(err, DREF_INVALID_ARGUMENT, "%s: attr '%s' is given twice", owner,
                                 attrs[i].name);
        }
    }
    return DREF_OK;
}

dref_status dref_attr_read(const char *owner, const dref_attr *attr, dref_kind kind,
                           dref_scalar *out_value, dref_error *err)
{
    dref_scalar value = attr->value;
    bool is_integer = value.kind == DREF_KIND_INT;

    if (value.kind == kind)
        *out_value = value;
    else if (is_integer && kind == DREF_KIND_FLOAT)
        *out_value = (dref_scalar){kind, .real = (double)value.integer};
    else if (is_integer && kind == DREF_KIND_BOOL && dref_dtype_holds(DREF_BOOL, value.integer))
        *out_value = (dref_scalar){kind, .boolean = value.integer};
    else
        return dref_fail(err, DREF_INVALID_ARGUMENT, "%s: attr '%s' must be %s %s, but is %s",
                         owner, attr->name, kind == DREF_KIND_INT ? "an" : "a",
                         dref_kind_name(kind),
                         dref_task_arg_format(&(dref_task_arg){.scalar = value}).text);
    return DREF_OK;
}
