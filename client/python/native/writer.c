#include "native.h"

static PyObject *writer_open(PyObject *self, PyObject *arguments) {
    (void)self;
    const char *stream;
    gstage_writer_options options = {.interrupt = check_signals};
    if (!PyArg_ParseTuple(arguments, "sydiiK", &stream, &options.directory, &options.timeout,
                          &options.rank, &options.size, &options.run))
        return NULL;
    gstage_writer *writer = NULL;
    WITHOUT_GIL(gstage_writer_open(stream, &options, &writer, &error));
    return status ? raise_error(&error) : PyLong_FromVoidPtr(writer);
}

#define PLAIN_CALL(name)                                                                           \
    static PyObject *name(PyObject *self, PyObject *handle) {                                      \
        (void)self;                                                                                \
        gstage_writer *writer;                                                                     \
        if (!parse_handle(handle, &writer))                                                        \
            return NULL;                                                                           \
        WITHOUT_GIL(gstage_##name(writer, &error));                                                \
        return none_or_raise(status, &error);                                                      \
    }

PLAIN_CALL(begin_step)
PLAIN_CALL(end_step)
PLAIN_CALL(cancel_step)
PLAIN_CALL(flush)
PLAIN_CALL(writer_close)
PLAIN_CALL(writer_abort)

/* Or reserves, and returns the address. */
static PyObject *put(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_writer *writer;
    const char *name;
    parsed_array given;
    parsed_tuple shape;
    parsed_tuple start;
    int joined;
    int is_static;
    int reserves;
    if (!PyArg_ParseTuple(arguments, "O&sO&O&O&ppp", parse_handle, &writer, &name, parse_array,
                          &given, parse_tuple, &shape, parse_tuple, &start, &joined, &is_static,
                          &reserves))
        return NULL;
    gstage_placement placement = {shape.count < 0 ? NULL : shape.values,
                                  start.count < 0 ? NULL : start.values, joined, is_static};
    void *data = NULL;
    WITHOUT_GIL(reserves ? gstage_reserve(writer, name, &given.array, &placement, &data, &error)
                         : gstage_put(writer, name, &given.array, &placement, &error));
    return status ? raise_error(&error) : PyLong_FromVoidPtr(data);
}

static PyObject *put_attribute(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_writer *writer;
    const char *variable;
    const char *name;
    const char *values;
    gstage_type type;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "O&zsiy#", parse_handle, &writer, &variable, &name, &type,
                          &values, &size))
        return NULL;
    size_t count = gstage_type_size(type) ? (size_t)size / gstage_type_size(type) : 0;
    WITHOUT_GIL(gstage_put_attribute(writer, variable, name, type, values, count, &error));
    return none_or_raise(status, &error);
}

static PyObject *progress(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_writer *writer;
    if (!parse_handle(handle, &writer))
        return NULL;
    gstage_progress now = gstage_writer_progress(writer);
    return build_tuple(3, (uint64_t[]){now.ended, now.stored, now.delivered});
}

static PyObject *copies_done(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_writer *writer;
    if (!parse_handle(handle, &writer))
        return NULL;
    return PyBool_FromLong(gstage_await_copies(writer, false, NULL) == GSTAGE_OK);
}

PyMethodDef writer_methods[] = {{"writer_open", writer_open, METH_VARARGS, NULL},
                                {"begin_step", begin_step, METH_O, NULL},
                                {"end_step", end_step, METH_O, NULL},
                                {"cancel_step", cancel_step, METH_O, NULL},
                                {"flush", flush, METH_O, NULL},
                                {"writer_close", writer_close, METH_O, NULL},
                                {"writer_abort", writer_abort, METH_O, NULL},
                                {"put", put, METH_VARARGS, NULL},
                                {"put_attribute", put_attribute, METH_VARARGS, NULL},
                                {"progress", progress, METH_O, NULL},
                                {"copies_done", copies_done, METH_O, NULL},
                                {0}};
