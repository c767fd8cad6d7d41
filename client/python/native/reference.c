#include "calls.h"
#include "methods.h"

#include <gstage/reference.h>

static PyObject *make_with(gstage_reader *reader, PyObject *tuple, const char **names) {
    Py_ssize_t count = PyTuple_Size(tuple);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &names[i]))
            return NULL;
    void *made = NULL;
    size_t size = 0;
    WITHOUT_GIL(reader, gstage_reference_make(reader, names, (size_t)count, &made, &size, &error));
    PyObject *bytes =
        status ? raise_error(&error) : PyBytes_FromStringAndSize(made, (Py_ssize_t)size);
    free(made);
    return bytes;
}

static PyObject *reference_make(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    PyObject *tuple;
    if (!PyArg_ParseTuple(arguments, "O&O!", parse_handle, &reader, &PyTuple_Type, &tuple))
        return NULL;
    const char **names = (const char **)calloc((size_t)PyTuple_Size(tuple) + 1, sizeof *names);
    PyObject *bytes = names ? make_with(reader, tuple, names) : PyErr_NoMemory();
    free((void *)names);
    return bytes;
}

static PyObject *reference_reader_open(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader_options options = {.interrupt = check_signals};
    if (!PyArg_ParseTuple(arguments, "di", &options.timeout, &options.threads))
        return NULL;
    gstage_reader *reader = NULL;
    WITHOUT_GIL(NULL, gstage_reference_reader_open(&options, &reader, &error));
    return status ? raise_error(&error) : PyLong_FromVoidPtr(reader);
}

/* Returns the number of the step's attributes. */
static PyObject *reference_open(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    const char *reference;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "O&y#", parse_handle, &reader, &reference, &size))
        return NULL;
    gstage_step step = {0};
    WITHOUT_GIL(reader, gstage_reference_open(reader, reference, (size_t)size, &step, &error));
    return status ? raise_error(&error) : PyLong_FromSize_t(step.attribute_count);
}

static PyObject *recorded_digest(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "O&s", parse_handle, &reader, &name))
        return NULL;
    uint64_t digest = 0;
    WITHOUT_GIL(reader, gstage_recorded_digest(reader, name, &digest, &error));
    return status ? raise_error(&error) : PyLong_FromUnsignedLongLong(digest);
}

PyMethodDef reference_methods[] = {
    {"reference_make", reference_make, METH_VARARGS, NULL},
    {"reference_reader_open", reference_reader_open, METH_VARARGS, NULL},
    {"reference_open", reference_open, METH_VARARGS, NULL},
    {"recorded_digest", recorded_digest, METH_VARARGS, NULL},
    {0}};
