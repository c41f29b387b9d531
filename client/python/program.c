/* Programs and their runs; dref.Program and dref.Run wrap these. */
#include "client/python/command.h"

typedef struct listing {
    PyObject base;
    dref_py_session *session; /* must outlive the program */
    dref_program *program;
    size_t emit_count;
} listing;

typedef struct running {
    PyObject base;
    PyObject *session;
    dref_run *run;
    size_t emit_count;
} running;

/* ---- Recording ---- */

static PyObject *wrap_parameters(dref_py_session *session, const dref_reg *ids, Py_ssize_t count)
{
    PyObject *parameters = PyTuple_New(count);
    for (Py_ssize_t i = 0; parameters && i < count; i++) {
        PyObject *parameter = dref_py_register_create(dref_py.register_type, session, ids[i]);
        if (!parameter || PyTuple_SetItem(parameters, i, parameter) < 0)
            Py_CLEAR(parameters);
    }
    return parameters;
}

PyObject *dref_py_record(dref_py_session *session, PyObject *argument)
{
    int count;
    if (!dref_py_to_int(argument, &count))
        return NULL;

    listing *self = (listing *)PyType_GenericAlloc(dref_py.listing_type, 0);
    if (!self)
        return NULL;
    self->session = (dref_py_session *)Py_NewRef(&session->base);

    dref_reg ids[DREF_MAX_PARAMETERS];
    dref_error err;
    if (dref_py_check(dref_record_begin(session->handle, (size_t)count, ids, &self->program, &err),
                      &err))
        return Py_BuildValue("NN", self, wrap_parameters(session, ids, count));

    Py_DECREF(&self->base);
    return NULL;
}

typedef dref_status closer(dref_program *, dref_arg, const dref_options *, dref_error *);

static PyObject *add_closer(listing *self, closer *add, PyObject *input, PyObject *on)
{
    dref_py_command command;
    if (!dref_py_is_register(input)) {
        dref_py_raise_type(add == dref_emit ? "emit takes a register" : "stop_if takes a register",
                           input);
        return NULL;
    }
    if (!dref_py_command_init(&command, self->session, NULL, on) ||
        !dref_py_command_add(&command, input))
        return dref_py_command_abandon(&command);

    command.result_count = 0;
    dref_status status = add(self->program, command.args[0], &command.options, &command.err);
    self->emit_count += status == DREF_OK && add == dref_emit;
    return dref_py_command_finish(&command, status);
}

static PyObject *listing_emit(listing *self, PyObject *value)
{
    return add_closer(self, dref_emit, value, NULL);
}

static PyObject *listing_stop_if(listing *self, PyObject *args)
{
    PyObject *condition, *on;
    if (!PyArg_ParseTuple(args, "OO:stop_if", &condition, &on))
        return NULL;
    return add_closer(self, dref_stop_if, condition, on);
}

static PyObject *listing_end(listing *self, PyObject *unused)
{
    (void)unused;
    dref_error err;
    dref_py_release_gil();
    dref_status status = dref_record_end(self->program, &err);
    dref_py_acquire_gil();
    return dref_py_check(status, &err) ? Py_NewRef(Py_None) : NULL;
}

static void listing_dealloc(listing *self)
{
    dref_program_destroy(self->program);
    Py_DECREF(&self->session->base);
    dref_py_free_object(&self->base);
}

/* ---- Runs ---- */

static bool to_integers(PyObject *tuple, int64_t out_values[DREF_MAX_PARAMETERS], size_t *out_count)
{
    *out_count = 0;
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple) && i < DREF_MAX_PARAMETERS; i++) {
        if (!dref_py_to_int64(PyTuple_GetItem(tuple, i), &out_values[(*out_count)++]))
            return false;
    }
    return true;
}

static PyObject *listing_run(listing *self, PyObject *args)
{
    int64_t values[DREF_MAX_PARAMETERS], steps[DREF_MAX_PARAMETERS] = {0};
    dref_run_options options = {.values = values, .steps = steps, .widen = true};
    PyObject *repeat, *given_values, *given_steps;
    int64_t count = 0;
    size_t step_count;
    if (!PyArg_ParseTuple(args, "OO!O!:run", &repeat, &PyTuple_Type, &given_values, &PyTuple_Type,
                          &given_steps) ||
        (repeat != Py_None && !dref_py_to_int64(repeat, &count)) ||
        !to_integers(given_values, values, &options.parameter_count) ||
        !to_integers(given_steps, steps, &step_count))
        return NULL;
    if (count < 0) {
        dref_py_raise(DREF_INVALID_ARGUMENT, "repeat must be at least 0, not %S", repeat);
        return NULL;
    }

    running *made = (running *)PyType_GenericAlloc(dref_py.running_type, 0);
    if (!made)
        return NULL;
    made->session = Py_NewRef(&self->session->base);
    made->emit_count = self->emit_count;

    dref_error err;
    dref_py_find_source(&options.file, &options.line);
    dref_py_release_gil();
    dref_status status =
        dref_program_run(self->program, repeat == Py_None ? DREF_UNTIL_STOPPED : (uint64_t)count,
                         &options, &made->run, &err);
    dref_py_acquire_gil();
    if (!dref_py_check(status, &err))
        Py_CLEAR(made);
    return (PyObject *)made;
}

/* Ends all the values, even if it fails. */
static PyObject *present_all(dref_value *values, size_t count)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; i < count; i++) {
        PyObject *adopted = tuple ? dref_py_value_adopt(&values[i]) : NULL;
        PyObject *item = adopted ? dref_py_value_present(adopted) : NULL;
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(tuple);
        Py_XDECREF(adopted);
        dref_value_fini(&values[i]);
    }
    return tuple;
}

/* Gives a tuple of the next iteration's values, or None at the end. */
static PyObject *running_next(running *self, PyObject *timeout)
{
    double seconds;
    if (!dref_py_to_timeout(timeout, &seconds))
        return NULL;

    dref_value *values = PyMem_Calloc(self->emit_count, sizeof *values);
    if (!values)
        return PyErr_NoMemory();

    bool ended;
    dref_error err;
    dref_py_release_gil();
    dref_status status = dref_run_next(self->run, seconds, values, self->emit_count, &ended, &err);
    dref_py_acquire_gil();

    PyObject *result = NULL;
    if (dref_py_check(status, &err))
        result = ended ? Py_NewRef(Py_None) : present_all(values, self->emit_count);
    PyMem_Free(values);
    return result;
}

static PyObject *running_wait(running *self, PyObject *timeout)
{
    double seconds;
    if (!dref_py_to_timeout(timeout, &seconds))
        return NULL;

    uint64_t iterations;
    dref_error err;
    dref_py_release_gil();
    dref_status status = dref_run_wait(self->run, seconds, &iterations, &err);
    dref_py_acquire_gil();
    return dref_py_check(status, &err) ? PyLong_FromUnsignedLongLong(iterations) : NULL;
}

static PyObject *running_done(running *self, PyObject *unused)
{
    (void)unused;
    return PyBool_FromLong(dref_run_done(self->run));
}

static PyObject *running_cancel(running *self, PyObject *unused)
{
    (void)unused;
    dref_error err;
    return dref_py_check(dref_run_cancel(self->run, &err), &err) ? Py_NewRef(Py_None) : NULL;
}

static void running_dealloc(running *self)
{
    dref_run_destroy(self->run);
    Py_DECREF(self->session);
    dref_py_free_object(&self->base);
}

/* ---- The types ---- */

static PyMethodDef listing_methods[] = {
    {"emit", DREF_PY_METHOD(listing_emit), METH_O, NULL},
    {"stop_if", DREF_PY_METHOD(listing_stop_if), METH_VARARGS, NULL},
    {"end", DREF_PY_METHOD(listing_end), METH_NOARGS, NULL},
    {"run", DREF_PY_METHOD(listing_run), METH_VARARGS, NULL},
    {0},
};

static PyType_Slot listing_slots[] = {
    {Py_tp_methods, listing_methods},
    {Py_tp_dealloc, listing_dealloc},
    {0},
};

PyType_Spec dref_py_listing_spec = {
    .name = "dref._dref.Listing",
    .basicsize = sizeof(listing),
    .flags = DREF_PY_TYPE_FLAGS,
    .slots = listing_slots,
};

static PyMethodDef running_methods[] = {
    {"next", DREF_PY_METHOD(running_next), METH_O, NULL},
    {"wait", DREF_PY_METHOD(running_wait), METH_O, NULL},
    {"done", DREF_PY_METHOD(running_done), METH_NOARGS, NULL},
    {"cancel", DREF_PY_METHOD(running_cancel), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot running_slots[] = {
    {Py_tp_methods, running_methods},
    {Py_tp_dealloc, running_dealloc},
    {0},
};

PyType_Spec dref_py_running_spec = {
    .name = "dref._dref.Running",
    .basicsize = sizeof(running),
    .flags = DREF_PY_TYPE_FLAGS,
    .slots = running_slots,
};
