/* How a call ends badly: with a dref.Error, or with what a signal handler raised during a wait. */
#include "client/python/binding.h"

/* PyGILState_Ensure would find the same state, but it crashes a daemon thread that wakes up after
 * the interpreter has ended. */
static _Thread_local PyThreadState *waiting_state;

void dref_py_release_gil(void)
{
    waiting_state = PyEval_SaveThread();
}

void dref_py_acquire_gil(void)
{
    PyEval_RestoreThread(waiting_state);
}

static bool handler_raised(void *context)
{
    (void)context;
    dref_py_acquire_gil();
    bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    dref_py_release_gil();
    return raised;
}

const dref_interrupt dref_py_interrupt = {.check = handler_raised};

static PyObject *text_or_none(const char *text)
{
    return *text ? dref_py_from_text(text) : Py_NewRef(Py_None);
}

static PyObject *number_or_none(bool known, uint64_t number)
{
    return known ? PyLong_FromUnsignedLongLong(number) : Py_NewRef(Py_None);
}

PyObject *dref_py_error_create(const dref_error *err)
{
    return PyObject_CallFunction(
        dref_py.error_class, "sNNNNNINNNN", dref_status_name(err->code),
        dref_py_from_text(err->message), number_or_none(err->worker >= 0, (uint64_t)err->worker),
        text_or_none(err->worker_name), number_or_none(err->root != 0, err->root),
        number_or_none(err->root != 0, err->sequence), err->depth, text_or_none(err->command),
        text_or_none(err->source), number_or_none(err->in_program, err->iteration),
        number_or_none(err->in_program, err->step));
}

/* Takes `error` over, and accepts the NULL of a failure to make it. */
static void raise_error(PyObject *error)
{
    if (error)
        PyErr_SetObject(dref_py.error_class, error);
    Py_XDECREF(error);
}

bool dref_py_check(dref_status status, const dref_error *err)
{
    if (status != DREF_OK && !PyErr_Occurred())
        raise_error(dref_py_error_create(err));
    return status == DREF_OK;
}

void dref_py_raise(dref_status code, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *message = PyUnicode_FromFormatV(format, values);
    va_end(values);

    raise_error(PyObject_CallFunction(dref_py.error_class, "sN", dref_status_name(code), message));
}

void dref_py_raise_type(const char *expectation, PyObject *given)
{
    PyObject *name = PyType_GetName(Py_TYPE(given));
    if (name)
        PyErr_Format(PyExc_TypeError, "%s, not %U", expectation, name);
    Py_XDECREF(name);
}
