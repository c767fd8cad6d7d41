/* Converting arguments, results and errors between Python and the C API. */
#ifndef NATIVE_CONVERT_H
#define NATIVE_CONVERT_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <gstage/binding.h>
#include <gstage/reader.h>
#include <stdlib.h>
#include <string.h>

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

#endif
