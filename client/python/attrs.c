/* Keywords as attrs. */
#include "client/python/binding.h"

void dref_py_attrs_fini(dref_py_attrs *attrs)
{
    for (size_t i = 0; i < attrs->count; i++)
        Py_DECREF(attrs->owners[i]);
}

bool dref_py_attrs_add(dref_py_attrs *attrs, PyObject *name, PyObject *value)
{
    if (value == Py_None)
        return true;
    if (attrs->count == DREF_MAX_ARGUMENTS) {
        dref_py_raise(DREF_LIMIT_EXCEEDED, "a function has at most %d attrs", DREF_MAX_ARGUMENTS);
        return false;
    }

    PyObject *scalar = dref_py_is_scalar(value)
                           ? Py_NewRef(value)
                           : PyObject_CallMethod(dref_py.host, "to_attr", "OO", name, value);
    if (!scalar)
        return false;

    dref_attr *attr = &attrs->items[attrs->count];
    attrs->owners[attrs->count++] = scalar;
    return dref_py_to_text(name, &attr->name) && dref_py_to_scalar(scalar, &attr->value);
}

bool dref_py_attrs_add_all(dref_py_attrs *attrs, PyObject *dict)
{
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &value);) {
        if (!dref_py_attrs_add(attrs, name, value))
            return false;
    }
    return true;
}
