/* Calls: of built-ins by name or by operator, and of the functions that tasks become. */
#include "client/python/command.h"

#include <string.h>

typedef struct attr_list {
    size_t count;
    dref_attr items[DREF_MAX_ARGUMENTS];
    PyObject *owners[DREF_MAX_ARGUMENTS]; /* of the values, whose strings the items borrow */
} attr_list;

static void attr_list_fini(attr_list *attrs)
{
    for (size_t i = 0; i < attrs->count; i++)
        Py_DECREF(attrs->owners[i]);
}

/* None leaves the attr at its default. */
static bool add_attr(attr_list *attrs, PyObject *name, PyObject *value)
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

/* Whether a keyword is out= or on=, in which case its value is stored. */
static bool take_option(PyObject *name, PyObject *value, PyObject **out, PyObject **on)
{
    if (PyUnicode_CompareWithASCIIString(name, "out") == 0)
        *out = value;
    else if (PyUnicode_CompareWithASCIIString(name, "on") == 0)
        *on = value;
    else
        return false;
    return true;
}

static bool add_inputs(dref_py_command *command, PyObject *const *inputs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!dref_py_command_add(command, inputs[i]))
            return false;
    }
    return true;
}

/* ---- Built-ins ---- */

static PyObject *call_builtin(dref_py_session *session, const char *name, PyObject *const *inputs,
                              size_t count, const attr_list *attrs, PyObject *out, PyObject *on)
{
    dref_py_command command;
    if (!dref_py_command_init(&command, session, out, on) || !add_inputs(&command, inputs, count))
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
                              size_t count, const attr_list *attrs, PyObject *out, PyObject *on)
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
    attr_list attrs;
    attrs.count = 0;
    bool ok = true;
    for (Py_ssize_t i = 0; ok && keyword_names && i < PyTuple_Size(keyword_names); i++) {
        PyObject *keyword = PyTuple_GetItem(keyword_names, i);
        PyObject *value = args[count + i];
        ok = take_option(keyword, value, &out, &on) ||
             (check_axis(name, keyword, value) && add_attr(&attrs, keyword, value));
    }

    PyObject *result =
        ok ? call_by_name(self, name, args + 1, (size_t)count - 1, &attrs, out, on) : NULL;
    attr_list_fini(&attrs);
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

static const attr_list no_attrs;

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

/* ---- Functions ---- */

typedef struct function {
    dref_py_register reg;
    PyObject *name;
    PyObject *input_names; /* a tuple */
    size_t output_count;
    bool being_defined;
} function;

static bool describe(function *self)
{
    dref_function_info info;
    dref_error err;
    if (!dref_py_check(dref_describe(self->reg.session->handle, self->reg.id, &info, &err), &err))
        return false;

    PyObject *input_names = PyTuple_New((Py_ssize_t)info.input_count);
    for (size_t i = 0; input_names && i < info.input_count; i++) {
        PyObject *input = dref_py_from_text(info.input_names[i]);
        if (!input || PyTuple_SetItem(input_names, (Py_ssize_t)i, input) < 0)
            Py_CLEAR(input_names);
    }
    PyObject *name = input_names ? dref_py_from_text(info.name) : NULL;
    if (!name) {
        Py_XDECREF(input_names);
        return false;
    }

    Py_XDECREF(self->name);
    Py_XDECREF(self->input_names);
    self->name = name;
    self->input_names = input_names;
    self->output_count = info.output_count;
    return true;
}

static PyObject *define(dref_py_session *session, const char *text, const char *name,
                        const attr_list *attrs, PyObject *out, PyObject *on)
{
    dref_py_command command;
    if (!dref_py_command_init(&command, session, out, on))
        return dref_py_command_abandon(&command);
    command.result_type = dref_py.function_type;

    dref_py_release_gil();
    dref_status status = dref_define(session->handle, text, name, attrs->items, attrs->count,
                                     &command.options, command.results, &command.err);
    dref_py_acquire_gil();

    PyObject *result = dref_py_command_finish(&command, status);
    if (result && !describe((function *)result))
        Py_CLEAR(result);
    return result;
}

/* One at a time, since each definition frees the strings that the last is being described by. */
static PyObject *redefine(dref_py_session *session, const char *text, const char *name,
                          const attr_list *attrs, PyObject *out, PyObject *on)
{
    if (Py_TYPE(out) != dref_py.function_type) {
        dref_py_raise_type("out= of a task must be a function", out);
        return NULL;
    }

    function *target = (function *)out;
    if (target->being_defined) {
        dref_py_raise(DREF_INVALID_ARGUMENT, "another thread is defining %U again", target->name);
        return NULL;
    }

    target->being_defined = true;
    PyObject *result = define(session, text, name, attrs, out, on);
    target->being_defined = false;
    return result;
}

PyObject *dref_py_define(dref_py_session *self, PyObject *args)
{
    PyObject *source, *attr_values, *out, *on;
    const char *text, *name;
    if (!PyArg_ParseTuple(args, "OzO!OO:task", &source, &name, &PyDict_Type, &attr_values, &out,
                          &on) ||
        !dref_py_to_text(source, &text))
        return NULL;

    attr_list attrs = {0};
    PyObject *key, *value;
    bool ok = true;
    for (Py_ssize_t position = 0; ok && PyDict_Next(attr_values, &position, &key, &value);)
        ok = add_attr(&attrs, key, value);

    PyObject *result =
        ok ? (out == Py_None ? define : redefine)(self, text, name, &attrs, out, on) : NULL;
    attr_list_fini(&attrs);
    return result;
}

/* The arguments of one call, borrowed, with the inputs in the task's order. */
typedef struct bound_call {
    size_t count;
    PyObject *inputs[DREF_MAX_ARGUMENTS];
    PyObject *out;
    PyObject *on;
} bound_call;

static bool bind_keyword(const function *self, bound_call *call, PyObject *name, PyObject *value)
{
    if (take_option(name, value, &call->out, &call->on))
        return true;

    for (size_t i = 0; i < call->count; i++) {
        if (PyUnicode_Compare(PyTuple_GetItem(self->input_names, (Py_ssize_t)i), name) != 0)
            continue;
        if (call->inputs[i]) {
            dref_py_raise(DREF_INVALID_ARGUMENT, "%U got the input %R twice", self->name, name);
            return false;
        }
        call->inputs[i] = value;
        return true;
    }
    dref_py_raise(DREF_INVALID_ARGUMENT, "%U has no input %R; its inputs are %R", self->name, name,
                  self->input_names);
    return false;
}

static bool bind_call(const function *self, PyObject *args, PyObject *keywords, bound_call *call)
{
    size_t given = (size_t)PyTuple_Size(args);
    call->count = (size_t)PyTuple_Size(self->input_names);
    call->out = call->on = NULL;
    for (size_t i = 0; i < call->count; i++)
        call->inputs[i] = i < given ? PyTuple_GetItem(args, (Py_ssize_t)i) : NULL;

    if (keywords && !PyArg_ValidateKeywordArguments(keywords))
        return false;

    PyObject *name, *value;
    for (Py_ssize_t position = 0; keywords && PyDict_Next(keywords, &position, &name, &value);) {
        if (!bind_keyword(self, call, name, value))
            return false;
    }

    size_t bound = given;
    for (size_t i = given; i < call->count; i++)
        bound += call->inputs[i] != NULL;
    if (bound != call->count)
        dref_py_raise(DREF_INVALID_ARGUMENT, "%U takes %zu inputs, %R, but got %zu", self->name,
                      call->count, self->input_names, bound);
    return bound == call->count;
}

static PyObject *function_call(function *self, PyObject *args, PyObject *keywords)
{
    bound_call call;
    if (!dref_py_register_holder(&self->reg) || !bind_call(self, args, keywords, &call))
        return NULL;

    dref_py_session *session = self->reg.session;
    dref_py_command command;
    if (!dref_py_command_init(&command, session, NULL, call.on) ||
        !dref_py_command_set_outputs(&command, self->output_count, call.out) ||
        !add_inputs(&command, call.inputs, call.count))
        return dref_py_command_abandon(&command);

    dref_py_release_gil();
    dref_status status =
        dref_apply(session->handle, self->reg.id, command.args, command.arg_count, &command.options,
                   command.results, command.result_count, &command.err);
    dref_py_acquire_gil();
    return dref_py_command_finish(&command, status);
}

static PyObject *function_name(function *self, void *closure)
{
    (void)closure;
    return Py_NewRef(self->name);
}

static PyObject *function_repr(function *self)
{
    return PyUnicode_FromFormat("<dref.Function %U%R>", self->name, self->input_names);
}

/* True, as any Python function is, where other registers refuse to say. */
static int function_bool(function *self)
{
    (void)self;
    return 1;
}

static void function_dealloc(function *self)
{
    Py_XDECREF(self->name);
    Py_XDECREF(self->input_names);
    dref_py_register_dealloc(&self->reg);
}

static PyGetSetDef function_properties[] = {
    {.name = "name", .get = (getter)function_name, .doc = "The task's name."},
    {0},
};

static PyType_Slot function_slots[] = {
    {Py_tp_doc, "A register that holds a task. Call it with the task's inputs, in order or by\n"
                "name, for a register or a tuple of them."},
    {Py_tp_call, function_call},
    {Py_tp_repr, function_repr},
    {Py_nb_bool, function_bool},
    {Py_tp_getset, function_properties},
    {Py_tp_dealloc, function_dealloc},
    {0},
};

PyType_Spec dref_py_function_spec = {
    .name = "dref.Function",
    .basicsize = sizeof(function),
    .flags = DREF_PY_TYPE_FLAGS,
    .slots = function_slots,
};
