#include "convert.h"

PyObject *raise_error(const gstage_error *error) {
    PyObject *errors = PyErr_Occurred() ? NULL : PyImport_ImportModule("gstage.errors");
    if (!errors)
        return NULL;
    Py_XDECREF(PyObject_CallMethod(errors, "raise_status", "iy", (int)error->status, error->text));
    Py_DECREF(errors);
    return NULL;
}

int parse_handle(PyObject *object, void *pointer) {
    *(void **)pointer = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

int parse_tuple(PyObject *object, void *tuple) {
    parsed_tuple *result = tuple;
    *result = (parsed_tuple){.count = -1};
    Py_ssize_t count = object == Py_None ? -1 : PyTuple_Size(object);
    if (count > GSTAGE_MAX_DIMS) {
        gstage_error error = {GSTAGE_INVALID, "an array has 8 dimensions at most"};
        raise_error(&error);
    }
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++)
        result->values[i] = (uint64_t)PyLong_AsLongLong(PyTuple_GetItem(object, i));
    result->count = (int)count;
    return !PyErr_Occurred();
}

/* The caller's arguments keep the memory alive, so the view need not. */
static int parse_buffer(PyObject *pair, parsed_array *result) {
    long type = PyLong_AsLong(PyTuple_GetItem(pair, 1));
    Py_buffer view;
    if (PyErr_Occurred() || PyObject_GetBuffer(PyTuple_GetItem(pair, 0), &view, PyBUF_STRIDES))
        return 0;
    result->array = (gstage_array){.data = view.buf,
                                   .type = (gstage_type)type,
                                   .ndim = view.ndim,
                                   .strides = result->strides,
                                   .memory = GSTAGE_MEMORY_HOST};
    for (int axis = 0; axis < view.ndim && axis < GSTAGE_MAX_DIMS; axis++) {
        result->array.count[axis] = (uint64_t)view.shape[axis];
        result->strides[axis] = view.strides[axis];
    }
    PyBuffer_Release(&view);
    return 1;
}

int parse_array(PyObject *object, void *array) {
    parsed_array *result = array;
    if (PyTuple_Size(object) == 2)
        return parse_buffer(object, result);
    gstage_array *a = &result->array;
    parsed_tuple shape;
    parsed_tuple strides;
    if (!PyArg_ParseTuple(object, "O&iO&O&iO&", parse_handle, &a->data, &a->type, parse_tuple,
                          &shape, parse_tuple, &strides, &a->memory, parse_handle, &a->stream))
        return 0;
    a->ndim = shape.count;
    a->strides = strides.count < 0 ? NULL : result->strides;
    memcpy(a->count, shape.values, sizeof a->count);
    memcpy(result->strides, strides.values, sizeof result->strides);
    return 1;
}

PyObject *build_tuple(int count, const uint64_t *values) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++)
        PyTuple_SetItem(tuple, i, PyLong_FromLongLong((long long)values[i]));
    return tuple;
}

static void release_hold(gstage_span_hold *hold) {
    PyThreadState *saved = PyEval_SaveThread(); /* it may wait for the GPU */
    gstage_span_release(hold);
    PyEval_RestoreThread(saved);
}

static void free_hold(PyObject *capsule) {
    release_hold(PyCapsule_GetPointer(capsule, "gstage_span_hold"));
}

PyObject *build_span(void *data, gstage_span_hold *hold) {
    PyObject *owner =
        hold ? PyCapsule_New(hold, "gstage_span_hold", free_hold) : Py_NewRef(Py_None);
    if (!owner)
        release_hold(hold);
    return Py_BuildValue("NN", PyLong_FromVoidPtr(data), owner);
}
