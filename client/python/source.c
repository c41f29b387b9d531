/* The line of the program that a command comes from. */
#include "client/python/command.h"

#include <string.h>

enum {
    KNOWN_PLACES = 256
};

/* Python finds a line by reading its function's table from the start, so answers are kept. */
typedef struct place {
    PyObject *code; /* held, so that its address is not reused and `file` lasts */
    long instruction;
    const char *file; /* NULL inside this package */
    int line;
} place;

static place known_places[KNOWN_PLACES];

/* The name lasts as long as the code. NULL if it is not valid text. */
static const char *file_of(PyObject *code)
{
    PyObject *name = PyObject_GetAttr(code, dref_py.co_filename);
    const char *file = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    Py_XDECREF(name);
    return file;
}

static bool is_in_package(const char *file)
{
    size_t length = (size_t)PyBytes_Size(dref_py.folder);
    return strncmp(file, PyBytes_AsString(dref_py.folder), length) == 0;
}

static bool find_place(PyFrameObject *frame, place *out_place)
{
    PyObject *last = PyObject_GetAttr((PyObject *)frame, dref_py.f_lasti);
    if (!last)
        return false;
    long instruction = PyLong_AsLong(last);
    Py_DECREF(last);

    /* Borrowed, since the frame is running it. */
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
    Py_DECREF(code);

    place *known = &known_places[((uintptr_t)code / 16 + (size_t)instruction / 2) % KNOWN_PLACES];
    if (known->code == code && known->instruction == instruction) {
        *out_place = *known;
        return true;
    }

    const char *file = file_of(code);
    if (!file)
        return false;

    PyObject *evicted = known->code;
    *out_place = *known = (place){Py_NewRef(code), instruction, is_in_package(file) ? NULL : file,
                                  PyFrame_GetLineNumber(frame)};
    Py_XDECREF(evicted);
    return true;
}

/* Borrowed, since a running frame keeps its callers alive. */
static PyFrameObject *caller_of(PyFrameObject *frame)
{
    PyObject *caller = PyObject_GetAttr((PyObject *)frame, dref_py.f_back);
    Py_XDECREF(caller);
    return caller == Py_None ? NULL : (PyFrameObject *)caller;
}

void dref_py_find_source(const char **out_file, int *out_line)
{
    place found;
    for (PyFrameObject *frame = PyEval_GetFrame(); frame && find_place(frame, &found);
         frame = caller_of(frame)) {
        if (found.file) {
            *out_file = found.file;
            *out_line = found.line;
            return;
        }
    }
    PyErr_Clear();
}
