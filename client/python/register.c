/* dref.Register: its lifetime, its operators, and the commands that derive one from another. */
#include "client/python/command.h"

/* ---- Lifetime ---- */

PyObject *dref_py_register_create(PyTypeObject *type, dref_py_session *session, dref_reg id)
{
    dref_py_register *self = (dref_py_register *)PyType_GenericAlloc(type, 0);
    if (!self) {
        dref_free(session->handle, id, NULL);
        return NULL;
    }

    self->session = (dref_py_session *)Py_NewRef(&session->base);
    self->id = id;
    self->held = true;
    return &self->base;
}

static dref_py_register *origin_of(dref_py_register *reg)
{
    return reg->origin ? reg->origin : reg;
}

dref_py_register *dref_py_register_holder(dref_py_register *reg)
{
    if (origin_of(reg)->held)
        return origin_of(reg);

    dref_py_raise(DREF_NOT_FOUND, "register %llu has been freed", (unsigned long long)reg->id);
    return NULL;
}

/* A free fails only if the session has ended, which freed the register too. */
void dref_py_register_give_up(dref_py_register *self)
{
    if (self->held)
        dref_free(self->session->handle, self->id, NULL);
    self->held = false;
}

void dref_py_register_dealloc(dref_py_register *self)
{
    dref_py_register_give_up(self);
    Py_XDECREF((PyObject *)self->origin);
    Py_DECREF(&self->session->base);
    dref_py_free_object(&self->base);
}

static PyObject *register_free(dref_py_register *self, PyObject *unused)
{
    (void)unused;
    dref_py_register_give_up(origin_of(self));
    Py_RETURN_NONE;
}

static PyObject *register_last(dref_py_register *self, PyObject *unused)
{
    (void)unused;
    dref_py_register *view = (dref_py_register *)PyType_GenericAlloc(dref_py.register_type, 0);
    if (!view)
        return NULL;

    view->session = (dref_py_session *)Py_NewRef(&self->session->base);
    view->id = self->id;
    view->origin = (dref_py_register *)Py_NewRef(&origin_of(self)->base);
    return &view->base;
}

static PyObject *register_keep(dref_py_register *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"name", NULL};
    PyObject *name;
    const char *text;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:keep", names, &name) ||
        !dref_py_to_text(name, &text) || !dref_py_register_holder(self))
        return NULL;

    dref_error err;
    dref_py_release_gil();
    dref_status status = dref_keep(self->session->handle, self->id, text, &err);
    dref_py_acquire_gil();
    return dref_py_check(status, &err) ? Py_NewRef(&self->base) : NULL;
}

/* ---- Writes ---- */

static PyObject *register_set(dref_py_register *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"a", "worker", NULL};
    PyObject *value, *worker = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|O:set", names, &value, &worker))
        return NULL;

    PyObject *on = worker == Py_None ? Py_NewRef(Py_None) : PyTuple_Pack(1, worker);
    PyObject *written = on ? dref_py_put_whole(self->session, value, &self->base, on) : NULL;
    Py_XDECREF(on);
    if (!written)
        return NULL;

    Py_DECREF(written);
    Py_RETURN_NONE;
}

static PyObject *register_rollback(dref_py_register *self, PyObject *unused)
{
    (void)unused;
    if (!dref_py_register_holder(self))
        return NULL;

    dref_error err;
    dref_py_release_gil();
    dref_status status = dref_rollback(self->session->handle, self->id, &err);
    dref_py_acquire_gil();
    return dref_py_check(status, &err) ? Py_NewRef(Py_None) : NULL;
}

/* ---- Derived registers ---- */

static bool derive(dref_py_command *command, dref_py_register *self, PyObject *out, PyObject *on)
{
    return dref_py_command_init(command, self->session, out, on) &&
           dref_py_command_add(command, &self->base);
}

static PyObject *register_copy(dref_py_register *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"out", "on", NULL};
    PyObject *out = NULL, *on = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$OO:copy", names, &out, &on))
        return NULL;

    dref_py_command command;
    if (!derive(&command, self, out, on))
        return dref_py_command_abandon(&command);

    dref_py_release_gil();
    dref_status status = dref_copy(self->session->handle, command.args[0], &command.options,
                                   command.results, &command.err);
    dref_py_acquire_gil();
    return dref_py_command_finish(&command, status);
}

static PyObject *register_reshape(dref_py_register *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"out", "on", NULL};
    PyObject *out = NULL, *on = NULL;
    PyObject *no_args = PyTuple_New(0);
    bool ok =
        no_args && PyArg_ParseTupleAndKeywords(no_args, keywords, "|$OO:reshape", names, &out, &on);
    Py_XDECREF(no_args);

    dref_type type;
    if (!ok || !dref_py_to_shape(PyTuple_Size(args) == 1 ? PyTuple_GetItem(args, 0) : args, &type))
        return NULL;

    dref_py_command command;
    if (!derive(&command, self, out, on))
        return dref_py_command_abandon(&command);

    dref_py_release_gil();
    dref_status status =
        dref_reshape(self->session->handle, command.args[0], type.shape, (size_t)type.rank,
                     &command.options, command.results, &command.err);
    dref_py_acquire_gil();
    return dref_py_command_finish(&command, status);
}

static PyObject *register_astype(dref_py_register *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"dtype", "out", "on", NULL};
    PyObject *name, *out = NULL, *on = NULL;
    dref_dtype dtype;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|$OO:astype", names, &name, &out, &on) ||
        !dref_py_to_dtype(name, &dtype))
        return NULL;

    dref_py_command command;
    if (!derive(&command, self, out, on))
        return dref_py_command_abandon(&command);

    dref_py_release_gil();
    dref_status status = dref_astype(self->session->handle, command.args[0], dtype,
                                     &command.options, command.results, &command.err);
    dref_py_acquire_gil();
    return dref_py_command_finish(&command, status);
}

static PyObject *register_slice(dref_py_register *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"axis", "start", "stop", "out", "on", NULL};
    PyObject *along, *from = Py_None, *to = Py_None, *out = NULL, *on = NULL;
    int axis;
    int64_t start = 0, stop = INT64_MAX;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|OO$OO:slice", names, &along, &from, &to,
                                     &out, &on) ||
        !dref_py_to_int(along, &axis) || (from != Py_None && !dref_py_to_int64(from, &start)) ||
        (to != Py_None && !dref_py_to_int64(to, &stop)))
        return NULL;

    dref_py_command command;
    if (!derive(&command, self, out, on))
        return dref_py_command_abandon(&command);

    dref_py_release_gil();
    dref_status status = dref_slice(self->session->handle, command.args[0], axis, start, stop,
                                    &command.options, command.results, &command.err);
    dref_py_acquire_gil();
    return dref_py_command_finish(&command, status);
}

/* ---- Operators ---- */

#define OPERATOR(builtin)                                                                          \
    static PyObject *operate_##builtin(PyObject *left, PyObject *right)                            \
    {                                                                                              \
        return dref_py_operate(#builtin, left, right);                                             \
    }

OPERATOR(add)
OPERATOR(sub)
OPERATOR(mul)
OPERATOR(div)
OPERATOR(matmul)
OPERATOR(add_inplace)
OPERATOR(sub_inplace)
OPERATOR(mul_inplace)
OPERATOR(div_inplace)

/* ---- Conversions, which are refused: each would hide a wait, and the choice of a worker ---- */

static int register_bool(dref_py_register *self)
{
    (void)self;
    PyErr_SetString(PyExc_TypeError, "a register is neither true nor false; use .get() for its "
                                     "value, or compare it with 'is None'");
    return -1;
}

static PyObject *register_array(dref_py_register *self, PyObject *args, PyObject *keywords)
{
    (void)self;
    (void)args;
    (void)keywords;
    return PyErr_Format(PyExc_TypeError, "a register is not an array; use .get() for its value");
}

/* ---- The type ---- */

static PyObject *register_id(dref_py_register *self, void *closure)
{
    (void)closure;
    return PyLong_FromUnsignedLongLong(self->id);
}

static PyObject *register_session(dref_py_register *self, void *closure)
{
    (void)closure;
    return Py_NewRef(&self->session->base);
}

/* Never waits, so that a debugger may call it. */
static PyObject *register_repr(dref_py_register *self)
{
    const char *state = !origin_of(self)->held ? ", freed" : self->origin ? ", last use" : "";
    return PyUnicode_FromFormat("<dref.Register %llu%s>", (unsigned long long)self->id, state);
}

static PyGetSetDef properties[] = {
    {.name = "id", .get = (getter)register_id, .doc = "The cluster's number for the register."},
    {.name = "session", .get = (getter)register_session, .doc = "Its session, kept alive by it."},
    {.name = "dtype",
     .get = (getter)dref_py_get_dtype,
     .doc = "Waits for the dtype, such as \"f32\", on the first worker that has a value."},
    {0},
};

static PyMethodDef methods[] = {
    {"get", DREF_PY_METHOD(dref_py_get), DREF_PY_KEYWORDS,
     "get($self, worker=0, concat=None, timeout=None)\n--\n\n"
     "Waits for one worker's value, or for all parts joined along the axis `concat`.\n"
     "Raises the claim, if there is one. bf16 and quantised tensors come as f32."},
    {"get_async", DREF_PY_METHOD(dref_py_get_async), DREF_PY_KEYWORDS,
     "get_async($self, worker=0, concat=None)\n--\n\n"
     "Starts a read of the value as it is after all commands so far."},
    {"shape", DREF_PY_METHOD(dref_py_get_shape), DREF_PY_KEYWORDS,
     "shape($self, worker=0)\n--\n\nWaits for the shape of one worker's tensor."},
    {"error", DREF_PY_METHOD(dref_py_get_error), DREF_PY_KEYWORDS,
     "error($self, worker=None, timeout=None)\n--\n\n"
     "Waits, and returns the claim on one worker, the earliest on any, or None."},
    {"set", DREF_PY_METHOD(register_set), DREF_PY_KEYWORDS,
     "set($self, a, worker=None)\n--\n\nWrites one worker's value, or everyone's."},
    {"rollback", DREF_PY_METHOD(register_rollback), METH_NOARGS,
     "rollback($self, /)\n--\n\nBrings back the value under a claim, or raises `mismatch`."},
    {"copy", DREF_PY_METHOD(register_copy), DREF_PY_KEYWORDS,
     "copy($self, *, out=None, on=None)\n--\n\n"
     "The same value, which shares the buffer until either is written in place."},
    {"reshape", DREF_PY_METHOD(register_reshape), DREF_PY_KEYWORDS,
     "reshape($self, *sizes, out=None, on=None)\n--\n\n"
     "As copy, with another shape. One size may be -1, which each worker solves for itself."},
    {"astype", DREF_PY_METHOD(register_astype), DREF_PY_KEYWORDS,
     "astype($self, dtype, *, out=None, on=None)\n--\n\nThe elements in another dtype."},
    {"slice", DREF_PY_METHOD(register_slice), DREF_PY_KEYWORDS,
     "slice($self, axis, start=None, stop=None, *, out=None, on=None)\n--\n\n"
     "[start:stop] along one axis of each worker's tensor."},
    {"keep", DREF_PY_METHOD(register_keep), DREF_PY_KEYWORDS,
     "keep($self, name)\n--\n\nNames the register, so that it outlives the session. Returns it."},
    {"free", DREF_PY_METHOD(register_free), METH_NOARGS,
     "free($self, /)\n--\n\nGives the register up now, as dropping the last reference would."},
    {"last", DREF_PY_METHOD(register_last), METH_NOARGS,
     "last($self, /)\n--\n\nThe register, to be given up by the command or read that uses it."},
    {"__array__", DREF_PY_METHOD(register_array), DREF_PY_KEYWORDS,
     "__array__($self, /, *args, **keywords)\n--\n\nRaises TypeError: use get()."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A slot on each worker of a session, for a value or for the claim in its place."},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {Py_tp_repr, register_repr},
    {Py_tp_dealloc, dref_py_register_dealloc},
    {Py_nb_bool, register_bool},
    {Py_nb_negative, dref_py_negate},
    {Py_nb_add, operate_add},
    {Py_nb_subtract, operate_sub},
    {Py_nb_multiply, operate_mul},
    {Py_nb_true_divide, operate_div},
    {Py_nb_matrix_multiply, operate_matmul},
    {Py_nb_inplace_add, operate_add_inplace},
    {Py_nb_inplace_subtract, operate_sub_inplace},
    {Py_nb_inplace_multiply, operate_mul_inplace},
    {Py_nb_inplace_true_divide, operate_div_inplace},
    {0},
};

PyType_Spec dref_py_register_spec = {
    .name = "dref.Register",
    .basicsize = sizeof(dref_py_register),
    .flags = DREF_PY_TYPE_FLAGS | Py_TPFLAGS_BASETYPE,
    .slots = slots,
};
