#include "calls.h"
#include "methods.h"

static PyObject *writer_open(PyObject *self, PyObject *arguments) {
    (void)self;
    const char *stream;
    int best_effort;
    gstage_writer_options options = {.interrupt = check_signals};
    if (!PyArg_ParseTuple(arguments, "sydiiKp", &stream, &options.directory, &options.timeout,
                          &options.rank, &options.size, &options.run, &best_effort))
        return NULL;
    options.best_effort = best_effort;
    gstage_writer *writer = NULL;
    WITHOUT_GIL(NULL, gstage_writer_open(stream, &options, &writer, &error));
    return status ? raise_error(&error) : PyLong_FromVoidPtr(writer);
}

#define PLAIN_CALL(name)                                                                           \
    static PyObject *name(PyObject *self, PyObject *handle) {                                      \
        (void)self;                                                                                \
        gstage_writer *writer;                                                                     \
        if (!parse_handle(handle, &writer))                                                        \
            return NULL;                                                                           \
        WITHOUT_GIL(writer, gstage_##name(writer, &error));                                        \
        return none_or_raise(status, &error);                                                      \
    }

PLAIN_CALL(begin_step)
PLAIN_CALL(end_step)
PLAIN_CALL(cancel_step)
PLAIN_CALL(flush)
PLAIN_CALL(flush_to_disk)

static void abort_at_once(void *writer) {
    gstage_writer_abort(writer, NULL);
}

static void close_at_once(void *writer) {
    gstage_writer_finish(writer, false, NULL);
    gstage_writer_abort(writer, NULL);
}

/* Ends the stream and waits for its steps to be stored, but frees nothing. False if it has left
 * the closing to calls that are under way. */
static PyObject *writer_finish(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_writer *writer;
    if (!parse_handle(handle, &writer))
        return NULL;
    if (call_defer_close(writer, close_at_once))
        Py_RETURN_FALSE;
    WITHOUT_GIL(writer, gstage_writer_finish(writer, true, &error));
    return status || PyErr_Occurred() ? raise_error(&error) : Py_NewRef(Py_True);
}

/* After writer_finish this only frees the writer. */
static PyObject *writer_abort(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_writer *writer;
    if (!parse_handle(handle, &writer))
        return NULL;
    if (call_defer_close(writer, abort_at_once))
        Py_RETURN_NONE;
    WITHOUT_GIL(NULL, gstage_writer_abort(writer, &error));
    return none_or_raise(status, &error);
}

static PyObject *lost_static(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_writer *writer;
    PyObject *names = parse_handle(handle, &writer) ? PyList_New(0) : NULL;
    const char *text;
    for (size_t i = 0; names && (text = gstage_lost_static(writer, i)); i++) {
        PyObject *name = PyUnicode_FromString(text);
        if (!name || PyList_Append(names, name))
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

typedef struct parsed_put {
    parsed_array given;
    parsed_tuple shape, start;
} parsed_put;

/* A request is (name, array, shape, start, joined, static, local). It points into `kept`. */
static bool parse_put(PyObject *item, gstage_put_request *request, parsed_put *kept) {
    int joined;
    int is_static;
    int local;
    if (!item || !PyArg_ParseTuple(item, "sO&O&O&ppp", &request->name, parse_array, &kept->given,
                                   parse_tuple, &kept->shape, parse_tuple, &kept->start, &joined,
                                   &is_static, &local))
        return false;
    request->array = kept->given.array;
    request->placement = (gstage_placement){kept->shape.count < 0 ? NULL : kept->shape.values,
                                            kept->start.count < 0 ? NULL : kept->start.values,
                                            joined, is_static, local};
    return true;
}

/* Puts an array. If asked to reserve it instead, returns its address and the hold on its memory. */
static PyObject *put(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_writer *writer;
    PyObject *item;
    int reserves;
    gstage_put_request r;
    parsed_put kept;
    if (!PyArg_ParseTuple(arguments, "O&Op", parse_handle, &writer, &item, &reserves) ||
        !parse_put(item, &r, &kept))
        return NULL;
    void *data = NULL;
    gstage_span_hold *hold = NULL;
    WITHOUT_GIL(writer, reserves ? gstage_reserve_held(writer, r.name, &r.array, &r.placement,
                                                       &data, &hold, &error)
                                 : gstage_put(writer, r.name, &r.array, &r.placement, &error));
    if (status) {
        gstage_span_release(hold);
        return raise_error(&error);
    }
    return reserves ? build_span(data, hold) : Py_NewRef(Py_None);
}

/* Returns (status, text, the number of puts that were done). */
static PyObject *put_many(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_writer *writer;
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "O&O!", parse_handle, &writer, &PyList_Type, &list))
        return NULL;
    size_t count = (size_t)PyList_Size(list);
    gstage_put_request *requests = calloc(count + 1, sizeof *requests);
    parsed_put *kept = calloc(count + 1, sizeof *kept);
    bool parsed = (requests && kept) || PyErr_NoMemory();
    for (size_t i = 0; requests && kept && parsed && i < count; i++)
        parsed = parse_put(PyList_GetItem(list, (Py_ssize_t)i), &requests[i], &kept[i]);
    size_t done = 0;
    WITHOUT_GIL(writer,
                parsed ? gstage_put_many(writer, requests, count, &done, &error) : GSTAGE_OK);
    free(requests);
    free(kept);
    if (PyErr_Occurred())
        return NULL;
    return Py_BuildValue("iyn", (int)status, status ? error.text : "", (Py_ssize_t)done);
}

static PyObject *put_attribute(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_writer *writer;
    const char *variable;
    const char *name;
    const char *values;
    gstage_type type;
    Py_ssize_t size;
    parsed_tuple shape;
    const char *dtype;
    if (!PyArg_ParseTuple(arguments, "O&zsiy#O&s", parse_handle, &writer, &variable, &name, &type,
                          &values, &size, parse_tuple, &shape, &dtype))
        return NULL;
    gstage_form form = {.ndim = shape.count};
    memcpy(form.shape, shape.values, sizeof form.shape);
    memcpy(form.dtype, dtype, strnlen(dtype, sizeof form.dtype));
    size_t count = gstage_type_size(type) ? (size_t)size / gstage_type_size(type) : 0;
    WITHOUT_GIL(writer, gstage_put_shaped_attribute(writer, variable, name, type, values, count,
                                                    &form, &error));
    return none_or_raise(status, &error);
}

static PyObject *progress(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_writer *writer;
    if (!parse_handle(handle, &writer))
        return NULL;
    gstage_progress now = gstage_writer_progress(writer);
    return build_tuple(
        5, (uint64_t[]){now.ended, now.stored, now.delivered, now.skipped, now.on_disk});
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
                                {"flush_to_disk", flush_to_disk, METH_O, NULL},
                                {"writer_finish", writer_finish, METH_O, NULL},
                                {"lost_static", lost_static, METH_O, NULL},
                                {"writer_abort", writer_abort, METH_O, NULL},
                                {"put", put, METH_VARARGS, NULL},
                                {"put_many", put_many, METH_VARARGS, NULL},
                                {"put_attribute", put_attribute, METH_VARARGS, NULL},
                                {"progress", progress, METH_O, NULL},
                                {"copies_done", copies_done, METH_O, NULL},
                                {0}};
