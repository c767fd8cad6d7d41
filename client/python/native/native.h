/* gstage._native: the C API, call for call. Handles are integers, which the Python layer owns. */
#ifndef NATIVE_H
#define NATIVE_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <gstage/binding.h>
#include <gstage/reader.h>
#include <stdlib.h>
#include <string.h>

typedef void closer(void *object);

/* A call on a writer or a reader, while it runs without the GIL. */
typedef struct call {
    void *object;
    closer *close; /* what was asked for meanwhile, or NULL */
    struct call *next, *outer;
} call;

void call_begin(call *own, void *object);
gstage_status call_end(call *own, gstage_status status, gstage_error *error);

/* True if calls on the object are under way, the last of which is then going to close it. */
bool call_defer_close(void *object, closer *close);

/* Runs a gstage call without the GIL. It can use `&error`; its status is left in `status`. */
#define WITHOUT_GIL(object, action)                                                                \
    gstage_error error;                                                                            \
    call running;                                                                                  \
    call_begin(&running, object);                                                                  \
    PyThreadState *saved = PyEval_SaveThread();                                                    \
    gstage_status status = (action);                                                               \
    PyEval_RestoreThread(saved);                                                                   \
    status = call_end(&running, status, &error)

/* Runs Python's signal handlers. */
extern const gstage_interrupt check_signals;

/* Raises the exception for a failure, unless a signal handler has raised one. Returns NULL. */
PyObject *raise_error(const gstage_error *error);

static inline PyObject *none_or_raise(gstage_status status, const gstage_error *error) {
    return status || PyErr_Occurred() ? raise_error(error) : Py_NewRef(Py_None);
}

typedef struct parsed_array {
    gstage_array array;
    int64_t strides[GSTAGE_MAX_DIMS];
} parsed_array;

typedef struct parsed_tuple {
    int count; /* -1 for None */
    uint64_t values[GSTAGE_MAX_DIMS];
} parsed_tuple;

/* Converters for "O&". An array is (address, type, shape, strides, memory, stream), or
 * (an object with the buffer protocol, type). */
int parse_handle(PyObject *object, void *pointer);
int parse_tuple(PyObject *object, void *tuple);
int parse_array(PyObject *object, void *array);

PyObject *build_tuple(int count, const uint64_t *values);

/* Returns (address, an object that releases the hold when it is freed). */
PyObject *build_span(void *data, gstage_span_hold *hold);

extern PyMethodDef writer_methods[], reader_methods[];

#endif
