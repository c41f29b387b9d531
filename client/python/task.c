/* What dref.Task is made from. */
#include "client/python/binding.h"

static PyObject *describe(const char *text, const char *name, const dref_py_attrs *attrs)
{
    dref_task_info *info;
    dref_error err;
    if (!dref_py_check(dref_task_info_create(text, name, attrs->items, attrs->count, &info, &err),
                       &err))
        return NULL;

    PyObject *json = dref_py_from_text(info->json);
    dref_task_info_destroy(info);
    return json;
}

PyObject *dref_py_describe_task(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *source, *attr_values;
    const char *text, *name;
    if (!PyArg_ParseTuple(args, "OzO!:Task", &source, &name, &PyDict_Type, &attr_values) ||
        !dref_py_to_text(source, &text))
        return NULL;

    dref_py_attrs attrs = {0};
    PyObject *json =
        dref_py_attrs_add_all(&attrs, attr_values) ? describe(text, name, &attrs) : NULL;
    dref_py_attrs_fini(&attrs);
    return json;
}
