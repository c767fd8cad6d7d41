#include "calls.h"
#include "methods.h"
#include "recycler.h"

/* `context` is a Python function that takes this rank's bytes, and returns those of all ranks. */
static gstage_status gather(void *context, const void *mine, size_t size, void **all, size_t *total,
                            gstage_error *error) {
    PyGILState_STATE held = PyGILState_Ensure();
    PyObject *pending[3];
    /* A pending Ctrl-C is set aside, so that the exchange that tells the other ranks takes place.
     */
    PyErr_Fetch(&pending[0], &pending[1], &pending[2]);
    PyObject *joined = PyObject_CallFunction(context, "y#", mine ? mine : "", (Py_ssize_t)size);
    char *bytes;
    Py_ssize_t length;
    *all = joined && !PyBytes_AsStringAndSize(joined, &bytes, &length) ? malloc((size_t)length + 1)
                                                                       : NULL;
    if (*all)
        memcpy(*all, bytes, *total = (size_t)length);
    Py_XDECREF(joined);
    if (pending[0])
        PyErr_Restore(pending[0], pending[1], pending[2]);
    PyGILState_Release(held);
    if (!*all && error)
        *error = (gstage_error){GSTAGE_SYSTEM_ERROR, "the communicator failed"};
    return *all ? GSTAGE_OK : GSTAGE_SYSTEM_ERROR;
}

static PyObject *reader_open(PyObject *self, PyObject *arguments) {
    (void)self;
    const char *stream;
    const char *recording = NULL;
    uint64_t run = 0;
    int flags[3];
    gstage_group group = {.gather = gather};
    gstage_reader_options options = {.group = &group, .interrupt = check_signals};
    if (!PyArg_ParseTuple(arguments, "sydizKpppiiiO|yK", &stream, &options.directory,
                          &options.timeout, &options.mode, &options.name, &options.every, &flags[0],
                          &flags[1], &flags[2], &options.threads, &group.rank, &group.size,
                          &group.context, &recording, &run))
        return NULL;
    options.skip_ended = flags[0];
    options.include_ended = flags[1];
    options.viewer = flags[2];
    gstage_reader *reader = NULL;
    WITHOUT_GIL(NULL, recording
                          ? gstage_recording_open(recording, stream, run, &options, &reader, &error)
                          : gstage_reader_open(stream, &options, &reader, &error));
    return status ? raise_error(&error) : PyLong_FromVoidPtr(reader);
}

static void close_reader(void *reader) {
    gstage_reader_leave(reader, false);
}

static void abort_reader(void *reader) {
    gstage_reader_leave(reader, true);
}

static PyObject *reader_close(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    int failed;
    if (!PyArg_ParseTuple(arguments, "O&p", parse_handle, &reader, &failed))
        return NULL;
    recyclers_release();
    if (call_defer_close(reader, failed ? abort_reader : close_reader))
        Py_RETURN_NONE;
    WITHOUT_GIL(NULL, (gstage_reader_leave(reader, failed), error.status = GSTAGE_OK));
    return none_or_raise(status, &error);
}

static void leave_by_status(int exit_status, void *reader) {
    gstage_reader_leave(reader, exit_status);
}

/* Python does not tell its exit handlers whether the program has failed. The C library does. */
static PyObject *reader_close_at_exit(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_reader *reader;
    if (!parse_handle(handle, &reader))
        return NULL;
    on_exit(leave_by_status, reader);
    Py_RETURN_NONE;
}

static PyObject *streams(PyObject *self, PyObject *arguments) {
    (void)self;
    const char *path;
    int is_recording = 0;
    char *listing = NULL;
    if (!PyArg_ParseTuple(arguments, "y|p", &path, &is_recording))
        return NULL;
    WITHOUT_GIL(NULL, (is_recording ? gstage_recording_streams : gstage_streams)(path, true,
                                                                                 &listing, &error));
    PyObject *text = status ? raise_error(&error) : PyBytes_FromString(listing);
    free(listing);
    return text;
}

static PyObject *discard(PyObject *self, PyObject *arguments) {
    (void)self;
    const char *directory;
    const char *stream;
    const char *reader;
    uint64_t steps = 0;
    if (!PyArg_ParseTuple(arguments, "ysz", &directory, &stream, &reader))
        return NULL;
    WITHOUT_GIL(NULL, gstage_discard(directory, stream, reader, &steps, &error));
    return status ? raise_error(&error) : PyLong_FromUnsignedLongLong(steps);
}

static PyObject *finish_step(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_reader *reader;
    if (!parse_handle(handle, &reader))
        return NULL;
    WITHOUT_GIL(reader, gstage_finish_step(reader, &error));
    return none_or_raise(status, &error);
}

/* Opens a step by number, or the next one if that is negative. It returns (status, text, step),
 * also for the end of the stream and for a lost writer. */
static PyObject *open_step(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    long long number;
    double timeout;
    if (!PyArg_ParseTuple(arguments, "O&Ld", parse_handle, &reader, &number, &timeout))
        return NULL;
    gstage_step s;
    recyclers_count_step();
    WITHOUT_GIL(reader, number < 0 ? gstage_next_step_within(reader, timeout, &s, &error)
                                   : gstage_seek_step(reader, (uint64_t)number, &s, &error));
    if (PyErr_Occurred() ||
        (status && status != GSTAGE_END_OF_STREAM && status != GSTAGE_WRITER_LOST))
        return raise_error(&error);
    uint64_t fields[] = {s.run,     s.number,         s.missed,          s.missed_because,
                         s.writers, s.variable_count, s.attribute_count, s.ended};
    return Py_BuildValue("iyN", (int)status, status ? error.text : "", build_tuple(8, fields));
}

static PyObject *build_value(gstage_type type, bool known, gstage_value value) {
    if (!known)
        return Py_NewRef(Py_None);
    if (type <= GSTAGE_INT64)
        return PyLong_FromLongLong(value.i);
    return type <= GSTAGE_UINT64 ? PyLong_FromUnsignedLongLong(value.u)
                                 : PyFloat_FromDouble(value.f);
}

static PyObject *build_range(gstage_type type, const gstage_range *range) {
    return Py_BuildValue("NNK", build_value(type, range->known, range->min),
                         build_value(type, range->known, range->max), range->nan_count);
}

static PyObject *variable_names(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_reader *reader;
    PyObject *names = parse_handle(handle, &reader) ? PyList_New(0) : NULL;
    const char *text;
    for (size_t i = 0; names && !gstage_name_at(reader, i, &text, NULL); i++) {
        PyObject *name = PyUnicode_FromString(text);
        if (!name || PyList_Append(names, name))
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *find_variable(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    const char *name;
    gstage_variable v;
    gstage_error error;
    if (!PyArg_ParseTuple(arguments, "O&s", parse_handle, &reader, &name) ||
        gstage_peek_variable(reader, name, &v, &error))
        return raise_error(&error);
    PyObject *missing = PyTuple_New((Py_ssize_t)v.missing_count);
    for (size_t i = 0; missing && i < v.missing_count; i++)
        PyTuple_SetItem(missing, (Py_ssize_t)i, build_value(v.type, true, v.missing[i]));
    return Py_BuildValue("iNNNNKKdNzNN", (int)v.type, build_tuple(v.ndim, v.shape),
                         build_range(v.type, &v.range), PyBool_FromLong(v.is_static),
                         PyBool_FromLong(v.joined), v.bytes, v.stored_bytes, v.error_bound, missing,
                         v.dtype, PyBool_FromLong(v.local), PyBool_FromLong(v.overlaps));
}

/* Returns the range of the global array, for which tiles may have to be fetched. */
static PyObject *find_range(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    const char *name;
    gstage_variable v;
    if (!PyArg_ParseTuple(arguments, "O&s", parse_handle, &reader, &name))
        return NULL;
    WITHOUT_GIL(reader, gstage_find_variable(reader, name, &v, &error));
    return status || PyErr_Occurred() ? raise_error(&error) : build_range(v.type, &v.range);
}

/* Makes a list of the regions, and frees them. */
static PyObject *build_regions(const gstage_variable *v, gstage_region *regions, size_t count) {
    PyObject *list = regions ? PyList_New((Py_ssize_t)count) : PyErr_NoMemory();
    for (size_t i = 0; regions && list && i < count; i++) {
        const gstage_region *r = &regions[i];
        PyObject *item =
            Py_BuildValue("NNNin", build_tuple(v->ndim, r->start), build_tuple(v->ndim, r->count),
                          build_range(v->type, &r->range), r->rank, (Py_ssize_t)r->block);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item))
            Py_CLEAR(list);
    }
    free(regions);
    return list;
}

static PyObject *tiles(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    const char *name;
    double low;
    double high;
    size_t count;
    gstage_variable v;
    gstage_error error;
    if (!PyArg_ParseTuple(arguments, "O&sdd", parse_handle, &reader, &name, &low, &high) ||
        gstage_peek_variable(reader, name, &v, &error) ||
        gstage_find_tiles(reader, name, low, high, NULL, 0, &count, &error))
        return raise_error(&error);
    gstage_region *found = calloc(count + 1, sizeof *found);
    if (found)
        gstage_find_tiles(reader, name, low, high, found, count, &count, NULL);
    return build_regions(&v, found, count);
}

/* Lists the variable's blocks, their interiors, or its pieces. */
static PyObject *regions(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    const char *name;
    const char *kind;
    gstage_variable v;
    gstage_error error;
    if (!PyArg_ParseTuple(arguments, "O&ss", parse_handle, &reader, &name, &kind) ||
        gstage_peek_variable(reader, name, &v, &error))
        return raise_error(&error);
    bool are_pieces = !strcmp(kind, "pieces");
    __typeof__(gstage_block_at) *at = strcmp(kind, "blocks") ? gstage_interior_at : gstage_block_at;
    at = are_pieces ? gstage_piece_at : at;
    size_t count = are_pieces ? v.piece_count : v.block_count;
    gstage_status first = at(reader, name, 0, &(gstage_region){0}, &error);
    if (first && first != GSTAGE_NOT_FOUND)
        return raise_error(&error);
    gstage_region *found = calloc(count + 1, sizeof *found);
    for (size_t i = 0; found && i < count; i++)
        at(reader, name, i, &found[i], NULL);
    return build_regions(&v, found, count);
}

static PyObject *attribute_at(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    Py_ssize_t index;
    gstage_attribute a;
    gstage_error error;
    if (!PyArg_ParseTuple(arguments, "O&n", parse_handle, &reader, &index) ||
        gstage_attribute_at(reader, (size_t)index, &a, &error))
        return raise_error(&error);
    return Py_BuildValue("zsiy#Ns", a.variable, a.name, (int)a.type, a.values,
                         (Py_ssize_t)(a.count * gstage_type_size(a.type)),
                         build_tuple(a.form.ndim, a.form.shape), a.form.dtype);
}

/* Returns the first index of a variable's attributes, and the one after their last. */
static PyObject *attributes_of(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    const char *variable;
    size_t first;
    size_t count;
    gstage_error error;
    if (!PyArg_ParseTuple(arguments, "O&z", parse_handle, &reader, &variable) ||
        gstage_attributes_of(reader, variable, &first, &count, &error))
        return raise_error(&error);
    return build_tuple(2, (uint64_t[]){first, first + count});
}

/* A request is (name, start, stride, the fill value's bytes or None, array, a block or -1). */
static bool parse_request(PyObject *item, gstage_request *request, parsed_array *array) {
    parsed_tuple start;
    parsed_tuple stride;
    Py_ssize_t size;
    Py_ssize_t block;
    if (!item ||
        !PyArg_ParseTuple(item, "sO&O&z#O&n", &request->name, parse_tuple, &start, parse_tuple,
                          &stride, &request->selection.fill, &size, parse_array, array, &block))
        return false;
    memcpy(request->selection.start, start.values, sizeof start.values);
    memcpy(request->selection.stride, stride.values, sizeof stride.values);
    request->selection.in_block = block >= 0;
    request->selection.block = (size_t)block;
    request->destination = array->array;
    return true;
}

static PyObject *read_many(PyObject *self, PyObject *arguments) {
    (void)self;
    gstage_reader *reader;
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "O&O!", parse_handle, &reader, &PyList_Type, &list))
        return NULL;
    size_t count = (size_t)PyList_Size(list);
    gstage_request *requests = calloc(count + 1, sizeof *requests);
    parsed_array *arrays = calloc(count + 1, sizeof *arrays);
    bool parsed = (requests && arrays) || PyErr_NoMemory();
    for (size_t i = 0; requests && arrays && parsed && i < count; i++)
        parsed = parse_request(PyList_GetItem(list, (Py_ssize_t)i), &requests[i], &arrays[i]);
    WITHOUT_GIL(reader,
                parsed ? gstage_read_many(reader, requests, count, &error) : GSTAGE_INVALID);
    free(requests);
    free(arrays);
    return none_or_raise(status, &error);
}

static PyObject *traffic(PyObject *self, PyObject *handle) {
    (void)self;
    gstage_reader *reader;
    if (!parse_handle(handle, &reader))
        return NULL;
    gstage_traffic so_far = gstage_reader_traffic(reader);
    return build_tuple(2, (uint64_t[]){so_far.index_bytes, so_far.data_bytes});
}

PyMethodDef reader_methods[] = {{"reader_open", reader_open, METH_VARARGS, NULL},
                                {"reader_close", reader_close, METH_VARARGS, NULL},
                                {"reader_close_at_exit", reader_close_at_exit, METH_O, NULL},
                                {"streams", streams, METH_VARARGS, NULL},
                                {"discard", discard, METH_VARARGS, NULL},
                                {"attributes_of", attributes_of, METH_VARARGS, NULL},
                                {"finish_step", finish_step, METH_O, NULL},
                                {"open_step", open_step, METH_VARARGS, NULL},
                                {"variable_names", variable_names, METH_O, NULL},
                                {"find_variable", find_variable, METH_VARARGS, NULL},
                                {"regions", regions, METH_VARARGS, NULL},
                                {"find_range", find_range, METH_VARARGS, NULL},
                                {"tiles", tiles, METH_VARARGS, NULL},
                                {"attribute_at", attribute_at, METH_VARARGS, NULL},
                                {"read_many", read_many, METH_VARARGS, NULL},
                                {"traffic", traffic, METH_O, NULL},
                                {0}};
