/* Calls of built-ins, by name or by operator. */
#include "client/python/command.h"

#include <string.h>

static PyObject *call_builtin(dref_py_session *session, const char *name, PyObject *const *inputs,
                              size_t count, const dref_py_attrs *attrs, PyObject *out, PyObject *on)
{
    dref_py_command command;
    if (!dref_py_command_init(&command, session, out, on) ||
        !dref_py_command_add_all(&command, inputs, count))
        return dref_py_command_abandon(&command);

    dref_py_release_gil();
    dref_status status = dref_call(session->handle, name, command.args, count, attrs->items,
                                   attrs->count, &command.options, command.results, &command.err);
    dref_py_acquire_gil();
    return dref_py_command_finish(&command, status);
}

static bool has_list(PyObject *const *inputs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!dref_py_is_register(inputs[i]) &&
            (PyList_Check(inputs[i]) || PyTuple_Check(inputs[i])))
            return true;
    }
    return false;
}

/* A tuple of the inputs, with each list of registers replaced by its items. */
static PyObject *flatten(const char *name, PyObject *const *inputs, size_t count)
{
    PyObject *given = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; given && i < count; i++)
        PyTuple_SetItem(given, (Py_ssize_t)i, Py_NewRef(inputs[i]));
    return given ? PyObject_CallMethod(dref_py.host, "flatten_inputs", "sN", name, given) : NULL;
}

/* As call_builtin, for inputs as NumPy and torch spell them: in a list, or None if left out. */
static PyObject *call_by_name(dref_py_session *session, const char *name, PyObject *const *inputs,
                              size_t count, const dref_py_attrs *attrs, PyObject *out, PyObject *on)
{
    while (count > 0 && inputs[count - 1] == Py_None)
        count--;
    if (!has_list(inputs, count))
        return call_builtin(session, name, inputs, count, attrs, out, on);

    PyObject *flat = flatten(name, inputs, count);
    if (!flat)
        return NULL;

    /* One too many is enough for the call to be refused. */
    PyObject *items[DREF_MAX_ARGUMENTS + 1];
    size_t kept = 0;
    for (; kept <= DREF_MAX_ARGUMENTS && kept < (size_t)PyTuple_Size(flat); kept++)
        items[kept] = PyTuple_GetItem(flat, (Py_ssize_t)kept);

    PyObject *result = call_builtin(session, name, items, kept, attrs, out, on);
    Py_DECREF(flat);
    return result;
}

/* To NumPy and SciPy, axis=None flattens the input of these, which their default does not. */
static bool check_axis(const char *builtin, PyObject *keyword, PyObject *value)
{
    if (value != Py_None || PyUnicode_CompareWithASCIIString(keyword, "axis") != 0 ||
        (strcmp(builtin, "concat") != 0 && strcmp(builtin, "softmax") != 0))
        return true;

    dref_py_raise(DREF_INVALID_ARGUMENT,
                  "%s works along one axis, so axis cannot be None; reshape(-1) flattens a tensor",
                  builtin);
    return false;
}

PyObject *dref_py_call(dref_py_session *self, PyObject *const *args, Py_ssize_t count,
                       PyObject *keyword_names)
{
    if (count == 0)
        return PyErr_Format(PyExc_TypeError, "call() needs the name of a built-in");
    const char *name;
    if (!dref_py_to_text(args[0], &name))
        return NULL;

    PyObject *out = NULL, *on = NULL;
    dref_py_attrs attrs;
    attrs.count = 0;
    bool ok = true;
    for (Py_ssize_t i = 0; ok && keyword_names && i < PyTuple_Size(keyword_names); i++) {
        PyObject *keyword = PyTuple_GetItem(keyword_names, i);
        PyObject *value = args[count + i];
        ok = dref_py_take_option(keyword, value, &out, &on) ||
             (check_axis(name, keyword, value) && dref_py_attrs_add(&attrs, keyword, value));
    }

    PyObject *result =
        ok ? call_by_name(self, name, args + 1, (size_t)count - 1, &attrs, out, on) : NULL;
    dref_py_attrs_fini(&attrs);
    return result;
}

/* 1 if arithmetic with a register makes sense for it, 0 if not, or -1. */
static int is_operand(PyObject *object)
{
    if (dref_py_is_register(object) || PyLong_Check(object) || PyFloat_Check(object))
        return 1;

    PyObject *operand = PyObject_CallMethod(dref_py.host, "to_operand", "(O)", object);
    int answer = operand ? operand != Py_None : -1;
    Py_XDECREF(operand);
    return answer;
}

static const dref_py_attrs no_attrs;

PyObject *dref_py_operate(const char *builtin, PyObject *left, PyObject *right)
{
    bool reflected = !dref_py_is_register(left);
    int usable = is_operand(reflected ? left : right);
    if (usable <= 0)
        return usable < 0 ? NULL : Py_NewRef(Py_NotImplemented);

    dref_py_session *session = ((dref_py_register *)(reflected ? right : left))->session;
    return call_builtin(session, builtin, (PyObject *[]){left, right}, 2, &no_attrs, NULL, NULL);
}

PyObject *dref_py_negate(dref_py_register *self)
{
    return call_builtin(self->session, "neg", (PyObject *[]){&self->base}, 1, &no_attrs, NULL,
                        NULL);
}
