#include "task/attr.h"

#include <errno.h>
#include <stdlib.h>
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

static bool parse_list(const char *text, dref_attr_list *list)
{
    const char *separators = " ,()[]";

    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        char *end;
        errno = 0;
        int64_t item = strtoll(text, &end, 10);
        if (errno != 0 || end != text + strcspn(text, separators) || list->count == DREF_MAX_RANK)
            return false;

        list->items[list->count++] = item;
        text = end;
    }
    return true;
}

dref_status dref_attr_read_list(const char *owner, const dref_attr *attr, dref_attr_list *out_list,
                                dref_error *err)
{
    dref_scalar value = attr->value;
    if (value.kind == DREF_KIND_INT) {
        *out_list = (dref_attr_list){1, {value.integer}};
        return DREF_OK;
    }

    *out_list = (dref_attr_list){0};
    if (value.kind == DREF_KIND_STRING && parse_list(value.string, out_list))
        return DREF_OK;
    return dref_fail(err, DREF_INVALID_ARGUMENT,
                     "%s: attr '%s' must be an int or a list of up to %d ints, but is %s", owner,
                     attr->name, DREF_MAX_RANK,
                     dref_task_arg_format(&(dref_task_arg){.scalar = value}).text);
}
