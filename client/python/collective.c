/* The one entry under all of a session's collectives. */
#include "client/python/command.h"

#include <string.h>

static bool to_kind(const char *name, dref_collective_kind *out_kind)
{
    for (*out_kind = DREF_ALLREDUCE; *out_kind <= DREF_BARRIER; ++*out_kind) {
        if (strcmp(name, dref_collective_name(*out_kind)) == 0)
            return true;
    }
    dref_py_raise(DREF_NOT_FOUND, "there is no collective '%s'", name);
    return false;
}

static void free_groups(dref_collective *collective)
{
    for (size_t i = 0; i < collective->group_count; i++)
        PyMem_Free((void *)collective->groups[i].ranks);
    PyMem_Free((void *)collective->groups);
}

static bool to_group(PyObject *object, dref_collective_kind kind, dref_group *out_group)
{
    PyObject *members =
        dref_py_to_tuple(object, kind == DREF_SEND ? "each of pairs= must be two ranks, (from, to)"
                                                   : "each of groups= must be a list of ranks");
    int ranks[DREF_MAX_WORKERS];
    bool ok = members && dref_py_to_ranks(members, ranks, &out_group->count);
    Py_XDECREF(members);
    if (!ok)
        return false;

    int *copy = PyMem_Calloc(out_group->count, sizeof *copy);
    if (!copy) {
        PyErr_NoMemory();
        return false;
    }
    out_group->ranks = memcpy(copy, ranks, out_group->count * sizeof *copy);
    return true;
}

/* Leaves the caller to free the groups. */
static bool fill_groups(dref_collective *collective, PyObject *lists)
{
    Py_ssize_t count = PyTuple_Size(lists);
    /* To libdref, no groups would mean one group of everyone. */
    if (count == 0 && collective->kind != DREF_SEND) {
        dref_py_raise(DREF_INVALID_ARGUMENT, "groups= is empty; None stands for one of all ranks");
        return false;
    }

    dref_group *groups = PyMem_Calloc((size_t)count, sizeof *groups);
    if (!groups) {
        PyErr_NoMemory();
        return false;
    }
    collective->groups = groups;
    collective->group_count = (size_t)count;

    for (Py_ssize_t i = 0; i < count; i++) {
        if (!to_group(PyTuple_GetItem(lists, i), collective->kind, &groups[i]))
            return false;
    }
    return true;
}

static bool set_groups(dref_collective *collective, PyObject *object)
{
    if (object == Py_None)
        return true;

    PyObject *lists = dref_py_to_tuple(
        object, collective->kind == DREF_SEND ? "pairs= must be a list such as [(0, 1)]"
                                              : "groups= must be a list such as [[0, 1], [2, 3]]");
    bool ok = lists && fill_groups(collective, lists);
    Py_XDECREF(lists);
    return ok;
}

static PyObject *collect(dref_py_session *session, const dref_collective *collective,
                         PyObject *input, PyObject *out, PyObject *on)
{
    bool has_data = collective->kind != DREF_BARRIER;
    dref_py_command command;
    if (!dref_py_command_init(&command, session, out, on) ||
        (has_data && !dref_py_command_add(&command, input)))
        return dref_py_command_abandon(&command);
    command.result_count = has_data;

    dref_arg arg = has_data ? command.args[0] : (dref_arg){0};
    dref_py_release_gil();
    dref_status status = dref_collect(session->handle, collective, arg, &command.options,
                                      command.results, &command.err);
    dref_py_acquire_gil();
    return dref_py_command_finish(&command, status);
}

PyObject *dref_py_collect(dref_py_session *self, PyObject *args)
{
    const char *kind, *op_name;
    PyObject *input, *op, *root, *axis, *groups, *out, *on;
    dref_collective collective = {0};
    dref_error err;
    bool ok =
        PyArg_ParseTuple(args, "sOOOOOOO", &kind, &input, &op, &root, &axis, &groups, &out, &on) &&
        to_kind(kind, &collective.kind) && dref_py_to_text(op, &op_name) &&
        dref_py_check(dref_reduction_parse(op_name, &collective.op, &err), &err) &&
        dref_py_to_int(root, &collective.root) && dref_py_to_int(axis, &collective.axis) &&
        set_groups(&collective, groups);

    PyObject *result = ok ? collect(self, &collective, input, out, on) : NULL;
    free_groups(&collective);
    return result;
}
