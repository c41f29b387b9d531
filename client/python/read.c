/* Reading a register: its value, now or later, its type and its claim. */
#include "client/python/binding.h"

/* `worker` and `concat` may be NULL. */
static bool to_read_options(dref_py_register *reg, PyObject *worker, PyObject *concat,
                            dref_read_options *out_options)
{
    *out_options = (dref_read_options){
        .concat = concat && concat != Py_None,
        .widen = true,
    };
    if ((worker && !dref_py_to_int(worker, &out_options->worker)) ||
        (out_options->concat && !dref_py_to_int(concat, &out_options->axis)))
        return false;

    if (out_options->concat && out_options->worker != 0) {
        dref_py_raise(DREF_INVALID_ARGUMENT, "give either worker= or concat=, not both");
        return false;
    }
    return dref_py_register_holder(reg) != NULL;
}

static dref_status get(dref_py_register *reg, const dref_read_options *options, double timeout,
                       dref_value *out_value, dref_error *err)
{
    dref_py_release_gil();
    dref_status status = dref_get(reg->session->handle, reg->id, options, timeout, out_value, err);
    dref_py_acquire_gil();
    return status;
}

/* A read that timed out, was interrupted or was sent to no worker may be tried again. */
static bool was_answered(const dref_py_register *reg, const dref_read_options *options,
                         dref_status status)
{
    bool refused = !options->concat && !dref_worker_name(reg->session->handle, options->worker);
    return !refused && status != DREF_TIMEOUT && status != DREF_CANCELLED;
}

PyObject *dref_py_get(dref_py_register *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"worker", "concat", "timeout", NULL};
    PyObject *worker = NULL, *concat = NULL, *timeout = Py_None;
    dref_read_options options;
    double seconds;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OOO:get", names, &worker, &concat,
                                     &timeout) ||
        !dref_py_to_timeout(timeout, &seconds) || !to_read_options(self, worker, concat, &options))
        return NULL;

    dref_value value;
    dref_error err;
    dref_status status = get(self, &options, seconds, &value, &err);
    if (self->origin && was_answered(self, &options, status))
        dref_py_register_give_up(self->origin);

    PyObject *adopted = dref_py_check(status, &err) ? dref_py_value_adopt(&value) : NULL;
    PyObject *result = adopted ? dref_py_value_present(adopted) : NULL;
    Py_XDECREF(adopted);
    return result;
}

/* ---- Types and claims ---- */

/* The type of the tensor on the first rank from `first` to `last` that holds anything. */
static bool get_type(dref_py_register *reg, int first, int last, dref_type *out_type)
{
    if (!dref_py_register_holder(reg))
        return false;

    for (int64_t rank = first; rank <= last; rank++) {
        dref_read_options options = {.worker = (int)rank, .type_only = true};
        dref_value value;
        dref_error err;
        if (!dref_py_check(get(reg, &options, DREF_FOREVER, &value, &err), &err))
            return false;

        dref_kind kind = value.kind;
        *out_type = value.type;
        dref_value_fini(&value);
        if (kind == DREF_KIND_TENSOR)
            return true;
        if (kind != DREF_KIND_ABSENT) {
            dref_py_raise(DREF_INVALID_ARGUMENT, "register %llu is of kind %s, not a tensor",
                          (unsigned long long)reg->id, dref_kind_name(kind));
            return false;
        }
    }

    dref_py_raise(DREF_ABSENT,
                  first == last ? "register %llu is absent on worker %d"
                                : "register %llu is absent on every worker",
                  (unsigned long long)reg->id, first);
    return false;
}

PyObject *dref_py_get_shape(dref_py_register *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"worker", NULL};
    PyObject *worker = NULL;
    int rank = 0;
    dref_type type;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:shape", names, &worker) ||
        (worker && !dref_py_to_int(worker, &rank)) || !get_type(self, rank, rank, &type))
        return NULL;
    return dref_py_from_shape(&type);
}

PyObject *dref_py_get_dtype(dref_py_register *self, void *closure)
{
    (void)closure;
    dref_type type;
    if (!get_type(self, 0, dref_num_workers(self->session->handle) - 1, &type))
        return NULL;
    return PyUnicode_FromString(dref_dtype_name(type.dtype));
}

/* None is any worker, which -1 must not also mean. */
static bool to_rank_or_any(PyObject *worker, int *out_rank)
{
    *out_rank = DREF_ANY_WORKER;
    if (worker == Py_None)
        return true;
    if (!dref_py_to_int(worker, out_rank))
        return false;

    if (*out_rank < 0)
        dref_py_raise(DREF_INVALID_ARGUMENT, "there is no rank %d", *out_rank);
    return *out_rank >= 0;
}

PyObject *dref_py_get_error(dref_py_register *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"worker", "timeout", NULL};
    PyObject *worker = Py_None, *timeout = Py_None;
    int rank;
    double seconds;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OO:error", names, &worker, &timeout) ||
        !to_rank_or_any(worker, &rank) || !dref_py_to_timeout(timeout, &seconds) ||
        !dref_py_register_holder(self))
        return NULL;

    dref_error claim, err;
    dref_py_release_gil();
    dref_status status =
        dref_get_claim(self->session->handle, self->id, rank, seconds, &claim, &err);
    dref_py_acquire_gil();
    if (!dref_py_check(status, &err))
        return NULL;
    return claim.code == DREF_OK ? Py_NewRef(Py_None) : dref_py_error_create(&claim);
}

/* ---- Reads that are waited for later; dref.Future wraps one ---- */

typedef struct pending_read {
    PyObject base;
    PyObject *session; /* must outlive the future */
    dref_future *future;
    PyObject *adopted; /* its value, once libdref has handed that over */
} pending_read;

PyObject *dref_py_get_async(dref_py_register *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"worker", "concat", NULL};
    PyObject *worker = NULL, *concat = NULL;
    dref_read_options options;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OO:get_async", names, &worker, &concat) ||
        !to_read_options(self, worker, concat, &options))
        return NULL;

    pending_read *read = (pending_read *)PyType_GenericAlloc(dref_py.read_type, 0);
    if (!read)
        return NULL;
    read->session = Py_NewRef(&self->session->base);

    dref_error err;
    dref_py_release_gil();
    dref_status status =
        dref_get_async(self->session->handle, self->id, &options, &read->future, &err);
    dref_py_acquire_gil();
    if (!dref_py_check(status, &err)) {
        Py_DECREF(&read->base);
        return NULL;
    }

    if (self->origin)
        dref_py_register_give_up(self->origin);
    return PyObject_CallFunction(dref_py.future_class, "(N)", read);
}

static PyObject *read_done(pending_read *self, PyObject *unused)
{
    (void)unused;
    return PyBool_FromLong(dref_future_done(self->future));
}

static bool take_value(pending_read *self, PyObject *timeout)
{
    double seconds;
    if (!dref_py_to_timeout(timeout, &seconds))
        return false;

    dref_value value;
    dref_error err;
    dref_py_release_gil();
    dref_status status = dref_future_wait(self->future, seconds, &value, &err);
    dref_py_acquire_gil();
    if (!dref_py_check(status, &err))
        return false;

    self->adopted = dref_py_value_adopt(&value);
    return self->adopted != NULL;
}

static PyObject *read_wait(pending_read *self, PyObject *timeout)
{
    if (!self->adopted && !take_value(self, timeout))
        return NULL;
    return dref_py_value_present(self->adopted);
}

static void read_dealloc(pending_read *self)
{
    Py_XDECREF(self->adopted);
    dref_future_destroy(self->future);
    Py_DECREF(self->session);
    dref_py_free_object(&self->base);
}

static PyMethodDef read_methods[] = {
    {"done", DREF_PY_METHOD(read_done), METH_NOARGS, NULL},
    {"wait", DREF_PY_METHOD(read_wait), METH_O, NULL},
    {0},
};

static PyType_Slot read_slots[] = {
    {Py_tp_methods, read_methods},
    {Py_tp_dealloc, read_dealloc},
    {0},
};

PyType_Spec dref_py_read_spec = {
    .name = "dref._dref.Read",
    .basicsize = sizeof(pending_read),
    .flags = DREF_PY_TYPE_FLAGS,
    .slots = read_slots,
};
