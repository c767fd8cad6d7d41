#include "calls.h"
#include "methods.h"

#include <gstage/worker.h>

static PyObject *worker_open(PyObject *self, PyObject *arguments) {
    (void)self;
    const char *pattern;
    gstage_worker_options options = {.interrupt = check_signals};
    if (!PyArg_ParseTuple(arguments, "szKydi|d", &pattern, &options.group, &options.expect,
                          &options.directory, &options.timeout, &options.threads, &options.age))
        return NULL;
    gstage_worker *worker = NULL;
    WITHOUT_GIL(NULL, gstage_worker_open(pattern, &options, &worker, &error));
    return status ? raise_error(&error) : PyLong_FromVoidPtr(worker);
}

static PyObject *step_stream(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_worker *worker;
    return parse_handle(handle, &worker) ? Py_BuildValue("z", gstage_step_stream(worker)) : NULL;
}

static PyObject *return_step(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_worker *worker;
    if (!parse_handle(handle, &worker))
        return NULL;
    WITHOUT_GIL(worker, gstage_return_step(worker, &error));
    return none_or_raise(status, &error);
}

PyMethodDef worker_methods[] = {{"worker_open", worker_open, METH_VARARGS, NULL},
                                {"step_stream", step_stream, METH_O, NULL},
                                {"return_step", return_step, METH_O, NULL},
                                {0}};
