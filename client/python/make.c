/* Commands that make a register from nothing, from host values or from a file. */
#include "client/python/command.h"

typedef struct layout {
    dref_placement placement;
    dref_split split;
    int64_t sizes[DREF_MAX_WORKERS];
} layout;

static bool set_sizes(layout *self, PyObject *object)
{
    PyObject *sizes = dref_py_to_tuple(object, "sizes= must be a list of sizes, one for each rank");
    if (!sizes)
        return false;

    Py_ssize_t count = PyTuple_Size(sizes);
    bool ok = count <= DREF_MAX_WORKERS;
    if (!ok)
        dref_py_raise(DREF_INVALID_ARGUMENT, "sizes= has %zd parts, but a session has at most %d",
                      count, DREF_MAX_WORKERS);
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = dref_py_to_int64(PyTuple_GetItem(sizes, i), &self->sizes[i]);

    self->split.sizes = self->sizes;
    self->split.size_count = (size_t)count;
    Py_DECREF(sizes);
    return ok;
}

/* `split` is None, or (axis, unit, sections, sizes or None). A `dtype` of None converts nothing. */
static bool layout_init(layout *self, PyObject *split, PyObject *dtype)
{
    self->placement = (dref_placement){0};
    if (dtype != Py_None && !dref_py_to_dtype(dtype, &self->placement.dtype))
        return false;
    if (split == Py_None)
        return true;

    self->split = (dref_split){0};
    self->placement.shard = &self->split;
    PyObject *axis, *unit, *sections, *sizes;
    return PyArg_UnpackTuple(split, "shard", 4, 4, &axis, &unit, &sections, &sizes) &&
           dref_py_to_int(axis, &self->split.axis) && dref_py_to_int64(unit, &self->split.unit) &&
           dref_py_to_int64(sections, &self->split.sections) &&
           (sizes == Py_None || set_sizes(self, sizes));
}

static PyObject *put(dref_py_session *session, PyObject *object, const dref_placement *placement,
                     PyObject *out, PyObject *on)
{
    dref_py_command command;
    dref_value value;
    Py_buffer view = {0};
    bool as_tensor = placement->dtype != DREF_NO_DTYPE;
    if (!dref_py_command_init(&command, session, out, on) ||
        !dref_py_value_lend(object, as_tensor, &value, &view)) {
        PyBuffer_Release(&view);
        return dref_py_command_abandon(&command);
    }

    dref_py_release_gil();
    dref_status status = dref_put(session->handle, &value, placement, &command.options,
                                  command.results, &command.err);
    dref_py_acquire_gil();
    PyBuffer_Release(&view);
    return dref_py_command_finish(&command, status);
}

PyObject *dref_py_put_whole(dref_py_session *session, PyObject *object, PyObject *out, PyObject *on)
{
    return put(session, object, &(dref_placement){0}, out, on);
}

PyObject *dref_py_put(dref_py_session *self, PyObject *args)
{
    PyObject *object, *split, *dtype, *out, *on;
    layout parts;
    if (!PyArg_ParseTuple(args, "OOOOO:put", &object, &split, &dtype, &out, &on) ||
        !layout_init(&parts, split, dtype))
        return NULL;
    return put(self, object, &parts.placement, out, on);
}

/* Leaves the caller to release the views. */
static PyObject *put_each(dref_py_session *session, PyObject *objects, dref_value *values,
                          Py_buffer *views, PyObject *out, PyObject *on)
{
    Py_ssize_t count = PyTuple_Size(objects);
    dref_py_command command;
    bool ok = dref_py_command_init(&command, session, out, on);
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = dref_py_value_lend(PyTuple_GetItem(objects, i), false, &values[i], &views[i]);
    if (!ok)
        return dref_py_command_abandon(&command);

    dref_py_release_gil();
    dref_status status = dref_put_each(session->handle, values, (size_t)count, &command.options,
                                       command.results, &command.err);
    dref_py_acquire_gil();
    return dref_py_command_finish(&command, status);
}

PyObject *dref_py_put_each(dref_py_session *self, PyObject *args)
{
    PyObject *objects, *out, *on;
    if (!PyArg_ParseTuple(args, "O!OO:put_each", &PyTuple_Type, &objects, &out, &on))
        return NULL;

    size_t count = (size_t)PyTuple_Size(objects);
    dref_value *values = PyMem_Calloc(count, sizeof *values);
    Py_buffer *views = PyMem_Calloc(count, sizeof *views);
    PyObject *result =
        values && views ? put_each(self, objects, values, views, out, on) : PyErr_NoMemory();

    for (size_t i = 0; views && i < count; i++)
        PyBuffer_Release(&views[i]);
    PyMem_Free(views);
    PyMem_Free(values);
    return result;
}

PyObject *dref_py_allocate(dref_py_session *self, PyObject *args)
{
    int zero;
    PyObject *shape, *dtype, *split, *out, *on;
    layout parts;
    dref_type type = {0};
    if (!PyArg_ParseTuple(args, "pOOOOO", &zero, &shape, &dtype, &split, &out, &on) ||
        !layout_init(&parts, split, Py_None) || !dref_py_to_dtype(dtype, &type.dtype) ||
        !dref_py_to_shape(shape, &type))
        return NULL;

    dref_py_command command;
    if (!dref_py_command_init(&command, self, out, on))
        return dref_py_command_abandon(&command);

    dref_py_release_gil();
    dref_status status =
        (zero ? dref_zeros : dref_empty)(self->handle, &type, parts.placement.shard,
                                         &command.options, command.results, &command.err);
    dref_py_acquire_gil();
    return dref_py_command_finish(&command, status);
}

PyObject *dref_py_load(dref_py_session *self, PyObject *args)
{
    const char *path, *key;
    PyObject *split, *dtype, *out, *on;
    layout parts;
    if (!PyArg_ParseTuple(args, "yzOOOO:load", &path, &key, &split, &dtype, &out, &on) ||
        !layout_init(&parts, split, dtype))
        return NULL;

    dref_py_command command;
    if (!dref_py_command_init(&command, self, out, on))
        return dref_py_command_abandon(&command);

    dref_py_release_gil();
    dref_status status = dref_load(self->handle, path, key, &parts.placement, &command.options,
                                   command.results, &command.err);
    dref_py_acquire_gil();
    return dref_py_command_finish(&command, status);
}
